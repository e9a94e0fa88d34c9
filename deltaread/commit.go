package deltaread

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/deltamount/deltamount/internal/delta"
)

// commit is a parsed JSON file: a commit, a compaction or the top file of a v2 checkpoint.
type commit struct {
	tableActions []delta.Action // all that concern no data file
	added        *block
	removed      []removal
	summary      Summary
	weight       int64
}

type removal struct {
	fileKey
	addsBefore int // its place among the adds
}

// fileKey is the identity of a logical file.
type fileKey struct{ path, vector string }

func keyOf(path string, vector *delta.DeletionVector) fileKey {
	return fileKey{delta.CanonicalPath(path), vector.ID()}
}

func (c *commit) Weight() int64 { return c.weight }

// inOrder visits the file actions as they stand in the file. The protocol forbids a commit whose
// meaning depends on that, but for one that does, Spark lets the last action win.
func (c *commit) inOrder(add func(row int), remove func(fileKey)) {
	row := 0
	for _, removal := range c.removed {
		for ; row < removal.addsBefore; row++ {
			add(row)
		}
		remove(removal.fileKey)
	}
	for ; row < c.added.len(); row++ {
		add(row)
	}
}

func (l *Log) readCommit(ctx context.Context, file logFile) (*commit, error) {
	const fixedWeight, removalWeight = 300, 64
	c := &commit{weight: fixedWeight}
	var added blockBuilder
	for line, err := range l.actions(ctx, file) {
		if err != nil {
			return nil, err
		}
		action := line.Action
		if add := action.Add; add != nil {
			added.add(add)
			c.summary.FilesAdded++
			c.summary.BytesAdded += add.Size
		}
		if remove := action.Remove; remove != nil {
			key := keyOf(remove.Path, remove.DeletionVector)
			c.removed = append(c.removed, removal{key, int(c.summary.FilesAdded)})
			c.summary.FilesRemoved++
			c.summary.BytesRemoved += remove.Size
			c.weight += int64(removalWeight + len(key.path) + len(key.vector))
		}
		if info := action.CommitInfo; info != nil {
			c.summary.Operation, c.summary.User = info.Operation, info.UserName
		}
		if action.Add, action.Remove, action.CDC, action.CommitInfo = nil, nil, nil, nil; action != (delta.Action{}) {
			c.tableActions = append(c.tableActions, action)
			c.weight += actionWeight(action)
		}
	}
	c.added = added.finish()
	c.weight += c.added.weight
	if file.Kind == delta.CompactionFile && !c.isReconciled() {
		return nil, fmt.Errorf("%s: %w: its actions are not reconciled", file.name(), delta.ErrInvalidLog)
	}
	return c, nil
}

// isReconciled reports whether no action overrides another. Some compactions are just their commits
// run together, newest first, and would replay to other files.
func (c *commit) isReconciled() bool {
	type subject struct {
		kind string
		fileKey
	}
	seen, count := map[subject]bool{}, 0
	note := func(kind string, key fileKey) {
		seen[subject{kind, key}] = true
		count++
	}
	c.inOrder(func(row int) {
		key := File{c.added, row}.key()
		note("file", key)
		note("add", fileKey{path: key.path})
	}, func(key fileKey) { note("file", key) })
	for _, action := range c.tableActions {
		switch {
		case action.Protocol != nil:
			note("protocol", fileKey{})
		case action.Metadata != nil:
			note("metadata", fileKey{})
		case action.Txn != nil:
			note("txn", fileKey{path: action.Txn.AppID})
		case action.DomainMetadata != nil:
			note("domain", fileKey{path: action.DomainMetadata.Domain})
		}
	}
	return len(seen) == count
}

func (c *commit) needsUnknownFeature() bool {
	return slices.ContainsFunc(c.tableActions, func(a delta.Action) bool { return a.Protocol != nil && a.Protocol.CheckReadable() != nil })
}

func actionWeight(action delta.Action) int64 {
	weight := 300
	if action.Metadata != nil {
		weight += len(action.Metadata.SchemaString)
	}
	if action.DomainMetadata != nil {
		weight += len(action.DomainMetadata.Configuration)
	}
	return int64(weight)
}

// loadAll returns something of each file, from the cache or else read in parallel.
func loadAll[T weighed](ctx context.Context, v *Versions, kind cacheKind, files []logFile,
	read func(context.Context, logFile) (T, error),
) ([]T, error) {
	values := make([]T, len(files))
	var missing []int
	for i, file := range files {
		var ok bool
		if values[i], ok = lookUp[T](v.log.cache, v.key(kind, file.id())); !ok {
			missing = append(missing, i)
		}
	}
	err := v.log.inParallel(ctx, len(missing), func(ctx context.Context, i int) error {
		file := files[missing[i]]
		value, err := read(ctx, file)
		if err == nil {
			values[missing[i]] = value
			v.log.cache.put(v.key(kind, file.id()), value)
		} else if file.Kind == delta.CompactionFile {
			return markUnreadable(file.id(), err)
		}
		return err
	})
	return values, err
}

// eachBatch parses a plan's steps a few hundred at a time, which bounds the memory of a long replay.
func (p plan) eachBatch(ctx context.Context, apply func([]*commit)) error {
	const batchSize = 512
	for batch := range slices.Chunk(p.steps, batchSize) {
		commits, err := loadAll(ctx, p.versions, commitKind, batch, p.versions.log.readCommit)
		if err != nil {
			return err
		}
		if p.startsInMemory() && slices.ContainsFunc(commits, (*commit).needsUnknownFeature) {
			return errForeignCommits
		}
		apply(commits)
	}
	return nil
}

// Actions streams one commit, whether or not its version can be replayed.
func (v *Versions) Actions(ctx context.Context, version int64) iter.Seq2[delta.Line, error] {
	return func(yield func(delta.Line, error) bool) {
		i, ok := v.findCommit(version)
		if !ok {
			yield(delta.Line{}, v.describe(version, fmt.Errorf("%w: its commit is not in the log", ErrNoVersion)))
			return
		}
		for action, err := range v.log.actions(ctx, v.commits[i].file()) {
			if errors.Is(err, errChanged) {
				v.log.mustList.Store(true)
			}
			if !yield(action, v.describe(version, err)) {
				return
			}
		}
	}
}
