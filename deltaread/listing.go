package deltaread

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/storage"
)

// stamp is what a listing says of a file.
type stamp struct {
	size     int64
	modTime  int64 // milliseconds
	revision uint64
}

func stampOf(object storage.Object) stamp {
	return stamp{object.Size, object.ModTime.UnixMilli(), xxh3.HashString(object.Revision)}
}

// commitEntry is a commit file, kept small because there is one for every version.
type commitEntry struct {
	version int64
	stamp
}

func (e commitEntry) file() logFile {
	return logFile{Kind: delta.CommitFile, First: e.version, Version: e.version, stamp: e.stamp}
}

// logFile is a commit, a compaction, or a part of a checkpoint.
type logFile struct {
	delta.LogName
	stamp
	listedName string // empty for a commit
}

func (f logFile) name() string {
	if f.Kind == delta.CommitFile {
		return delta.CommitName(f.Version)
	}
	return f.listedName
}

// id tells the file from the others of its table, and from a later one of the same name.
func (f logFile) id() uint64 {
	if f.Kind == delta.CommitFile {
		return uint64(f.Version)
	}
	return xxh3.HashStringSeed(f.listedName, f.revision)
}

// listing holds the files of a log in the order of their names.
type listing struct {
	commits []commitEntry
	others  []logFile
}

const noLimit = math.MaxInt64

// listRange lists the files whose names start with a version from first on, until stop accepts the
// version of the next one. It also returns that version, or noLimit at the end of the log.
func (l *Log) listRange(ctx context.Context, first int64, stop func(version int64) bool) (listing, int64, error) {
	var found listing
	for object, err := range l.stores.List(ctx, l.dir, delta.VersionPrefix(first)) {
		if err != nil {
			return listing{}, 0, err
		}
		name, ok := delta.ParseLogName(object.Name)
		switch {
		case !ok || object.IsDir:
		case stop(name.First):
			return found, name.First, nil
		case name.Kind == delta.CommitFile:
			found.commits = append(found.commits, commitEntry{name.Version, stampOf(object)})
		case object.Size > 0:
			found.others = append(found.others, logFile{name, stampOf(object), object.Name})
		}
	}
	return found, noLimit, nil
}

func toTheEnd(int64) bool { return false }

// filesPerRequest is the length of a page of a cloud's listing. Tests shorten it.
var filesPerRequest int64 = 1000

// listAll lists a long log in a cloud as several ranges at once. That is the only use of
// _last_checkpoint: if it is missing or wrong, the last range is merely longer or empty.
func (l *Log) listAll(ctx context.Context) (listing, error) {
	const mostRanges = 16
	files, previous := int64(0), int64(-1)
	found, next, err := l.listRange(ctx, 0, func(version int64) bool {
		files++
		enough := files > filesPerRequest && version > previous && !l.root.IsLocal()
		previous = version
		return enough
	})
	if err != nil || next == noLimit {
		return found, err
	}
	left := max(LastCheckpoint(ctx, l.stores, l.root)-next, 0)
	ranges := make([]listing, min(1+left/filesPerRequest, mostRanges))
	length := left / int64(len(ranges))
	err = l.inParallel(ctx, len(ranges), func(ctx context.Context, i int) (err error) {
		first := next + int64(i)*length
		ranges[i], _, err = l.listRange(ctx, first, func(version int64) bool { return i < len(ranges)-1 && version >= first+length })
		return err
	})
	for _, more := range ranges {
		found = listing{append(found.commits, more.commits...), append(found.others, more.others...)}
	}
	return found, err
}

// LastCheckpoint is the version that a table's _last_checkpoint names, or -1 if that cannot be read.
// It is only a hint.
func LastCheckpoint(ctx context.Context, stores *storage.Router, table storage.Location) int64 {
	body, err := stores.Read(ctx, table.Join(delta.LogDir, delta.LastCheckpointName), 0, -1)
	if err != nil {
		return -1
	}
	defer body.Close()
	var pointer struct{ Version int64 }
	if json.NewDecoder(io.LimitReader(body, delta.MaxLogLine)).Decode(&pointer) != nil {
		return -1
	}
	return max(pointer.Version, -1)
}

// list reads the whole folder.
func (l *Log) list(ctx context.Context) (*Versions, error) {
	found, err := l.listAll(ctx)
	if err != nil {
		return nil, err
	}
	if found.commits, err = l.withoutUnfinished(ctx, found.commits); err != nil {
		return nil, err
	}
	known := l.current
	if known != nil && slices.Equal(found.commits, known.commits) && slices.Equal(found.others, known.others) {
		return known, nil
	}
	versions, err := l.withoutFalseGaps(ctx, found)
	if err != nil {
		return nil, err
	}
	if versions.latest < 0 {
		return nil, ErrNoTable
	}
	if known != nil && versions.continues(known) {
		versions.table = known.table
	} else {
		versions.table = &incarnation{epoch: epochs.Add(1)}
		if versions.table.firstDefined, err = versions.findFirstSchema(ctx); err != nil {
			return nil, err
		}
	}
	skipped, _ := slices.BinarySearch(versions.replayable, versions.table.firstDefined)
	versions.replayable = versions.replayable[skipped:]
	return versions, nil
}

// withoutFalseGaps adds the commits that a listing missed because they were made during it.
func (l *Log) withoutFalseGaps(ctx context.Context, found listing) (*Versions, error) {
	for {
		versions := newVersions(l, found)
		if versions.latest < 0 || versions.Has(versions.latest) {
			return versions, nil
		}
		missing := versions.missingBefore(versions.latest)
		run, err := l.probeFrom(ctx, missing.first)
		if len(run) == 0 {
			return versions, err
		}
		at, _ := versions.findCommit(missing.first)
		found.commits = slices.Insert(found.commits, at, run[:min(int64(len(run)), missing.last-missing.first+1)]...)
	}
}

// findFirstSchema skips the versions that some pipelines commit before they know the columns.
func (v *Versions) findFirstSchema(ctx context.Context) (int64, error) {
	const patience = 8
	for version := int64(0); version <= patience && v.latest > 0; version++ {
		i, ok := v.findCommit(version)
		if !ok {
			break
		}
		metadata, err := v.log.firstMetadata(ctx, v.commits[i].file())
		switch {
		case errors.Is(err, delta.ErrInvalidLog), errors.Is(err, errChanged):
			return 0, nil // reading the version will say so
		case err != nil:
			return 0, fmt.Errorf("version %d: %w", version, err)
		case metadata != nil && metadata.SchemaString != "":
			return version, nil
		}
	}
	return 0, nil
}

func (l *Log) firstMetadata(ctx context.Context, file logFile) (*delta.Metadata, error) {
	for action, err := range l.actions(ctx, file) {
		if err != nil || action.Metadata != nil {
			return action.Metadata, err
		}
	}
	return nil, nil
}

// checkpoint is a checkpoint with all its parts.
type checkpoint []logFile

func (c checkpoint) version() int64 { return c[0].Version }

func (c checkpoint) id() (id uint64) {
	for _, part := range c {
		id += part.id()
	}
	return id
}

func (c checkpoint) size() (size int64) {
	for _, part := range c {
		size += part.size
	}
	return size
}

// sortOut groups the files other than commits. Both results are in order of version.
func sortOut(others []logFile) (checkpoints []checkpoint, compactions []logFile) {
	type attempt struct{ version, parts int64 }
	partial := map[attempt]checkpoint{}
	for _, file := range others {
		switch key := (attempt{file.Version, file.Parts}); {
		case file.Kind == delta.CompactionFile:
			compactions = append(compactions, file)
		case file.Parts == 0:
			checkpoints = append(checkpoints, checkpoint{file})
		default:
			if partial[key] = append(partial[key], file); int64(len(partial[key])) == file.Parts {
				checkpoints = append(checkpoints, partial[key])
			}
		}
	}
	slices.SortStableFunc(compactions, func(a, b logFile) int { return cmp.Compare(a.Version, b.Version) })
	return checkpoints, compactions
}
