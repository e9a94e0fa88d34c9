package deltaread

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json/jsontext"
	jsonv2 "encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/deltamount/deltamount/deltaread/internal/columnar"
	"github.com/deltamount/deltamount/internal/delta"
)

// errStopped unwinds a stream whose consumer has had enough.
var errStopped = errors.New("stopped")

// Reconciled streams what a checkpoint of the version holds: protocol, metadata, transactions and
// domains, then the live files and all tombstones. Memory grows only with the file actions since the
// last checkpoint. Statistics are always JSON. It fails like Settled.
func (v *Versions) Reconciled(ctx context.Context, version int64) iter.Seq2[delta.Action, error] {
	return stream(v, version, func(emit func(delta.Action) error) error {
		if err := v.Settled(version); err != nil {
			return err
		}
		info, err := v.servableInfo(ctx, version)
		if err != nil {
			return err
		}
		actions := []delta.Action{{Protocol: info.definition.protocol}, {Metadata: info.definition.metadata}}
		for _, name := range slices.Sorted(maps.Keys(info.header.Txns)) {
			actions = append(actions, delta.Action{Txn: new(info.header.Txns[name])})
		}
		for _, name := range slices.Sorted(maps.Keys(info.header.Domains)) {
			actions = append(actions, delta.Action{DomainMetadata: new(info.header.Domains[name])})
		}
		for _, action := range actions {
			if err := emit(action); err != nil {
				return err
			}
		}
		return v.streamFiles(ctx, version, true, emit)
	})
}

// Adds streams the whole action of each live file, read from the log again, in no particular order.
func (s *State) Adds(ctx context.Context) iter.Seq2[delta.Add, error] {
	return stream(s.versions, s.Version, func(emit func(delta.Add) error) error {
		seen := make([]roaring.Bitmap, len(s.files.layers))
		left := s.Len()
		err := s.versions.streamFiles(ctx, s.Version, false, func(action delta.Action) error {
			at, ok := s.files.find(hashPath(delta.CanonicalPath(action.Add.Path)))
			if !ok {
				return errDisagreement
			}
			if !seen[at.layer].CheckedAdd(at.position) {
				return nil
			}
			left--
			return emit(*action.Add)
		})
		if err == nil && left > 0 {
			return errDisagreement
		}
		return err
	})
}

var errDisagreement = errors.New("a checkpoint and the commits disagree about the live files")

// stream turns a function that emits values into an iterator.
func stream[T any](v *Versions, version int64, produce func(emit func(T) error) error) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		stopped := false
		err := produce(func(value T) error {
			if stopped = !yield(value, nil); stopped {
				return errStopped
			}
			return nil
		})
		if err != nil && !stopped {
			var none T
			yield(none, v.describe(version, err))
		}
	}
}

// streamFiles falls back on other files only until it has emitted something. After that it fails,
// and the next call avoids the unreadable file.
func (v *Versions) streamFiles(ctx context.Context, version int64, tombstones bool, emit func(delta.Action) error) error {
	var midway error
	_, err := v.replay(ctx, version, nothingInMemory, func(p plan) error {
		if midway != nil {
			return nil
		}
		begun := false
		err := p.streamFiles(ctx, tombstones, func(action delta.Action) error {
			begun = true
			return emit(action)
		})
		if begun {
			midway = err
		}
		return err
	})
	return cmp.Or(midway, err)
}

// streamFiles numbers the file actions of the steps from 1, and first notes which of them are the
// last word on their file. The checkpoint's are number zero, as is a file that no step mentions.
func (p plan) streamFiles(ctx context.Context, tombstones bool, emit func(delta.Action) error) error {
	lastAction, lastAdd, number := map[fileKey]int{}, map[string]int{}, 0
	err := p.eachBatch(ctx, func(commits []*commit) {
		for _, c := range commits {
			c.inOrder(func(row int) {
				key := File{c.added, row}.key()
				number++
				lastAction[key], lastAdd[key.path] = number, number
			}, func(key fileKey) {
				number++
				lastAction[key] = number
			})
		}
	})
	if err != nil {
		return err
	}
	number = 0
	filter := func(increment int) func(delta.Action) error {
		return func(action delta.Action) error {
			if add := action.Add; add != nil {
				key := keyOf(add.Path, add.DeletionVector)
				if number += increment; lastAction[key] == number && lastAdd[key.path] == number {
					if err := emit(delta.Action{Add: add}); err != nil {
						return err
					}
				}
			}
			if remove := action.Remove; remove != nil {
				if number += increment; tombstones && lastAction[keyOf(remove.Path, remove.DeletionVector)] == number {
					return emit(delta.Action{Remove: remove})
				}
			}
			return nil
		}
	}
	if p.checkpoint != nil {
		if _, err := p.versions.openCheckpoint(ctx, p.checkpoint); err != nil {
			return err
		}
		if err := p.versions.streamCheckpoint(ctx, p.checkpoint, tombstones, filter(0)); err != nil {
			return p.checkpoint.describe(err)
		}
	}
	return p.versions.log.streamSteps(ctx, p.steps, filter(1))
}

func emitAll(lines iter.Seq2[delta.Line, error], emit func(delta.Action) error) error {
	for line, err := range lines {
		if err == nil {
			err = emit(line.Action)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// streamSteps fetches small files ahead, in parallel, and streams large ones.
func (l *Log) streamSteps(ctx context.Context, steps []logFile, emit func(delta.Action) error) error {
	const smallFile = 256 << 10
	for batch := range slices.Chunk(steps, 2*parallelRequests) {
		fetched := make([][]byte, len(batch))
		err := l.inParallel(ctx, len(batch), func(ctx context.Context, i int) error {
			if batch[i].size > smallFile {
				return nil
			}
			body, err := l.source(batch[i]).read(ctx, 0, -1)
			if err != nil {
				return err
			}
			defer body.Close()
			fetched[i], err = io.ReadAll(body)
			return err
		})
		for i := 0; i < len(batch) && err == nil; i++ {
			if fetched[i] != nil {
				err = emitAll(parseActions(bytes.NewReader(fetched[i]), batch[i]), emit)
			} else {
				err = emitAll(l.actions(ctx, batch[i]), emit)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

var (
	addFields = []string{
		"path", "partitionValues", "size", "modificationTime", "dataChange", "stats", "stats_parsed", "tags",
		"deletionVector", "baseRowId", "defaultRowCommitVersion", "clusteringProvider",
	}
	removeFields = []string{
		"path", "deletionTimestamp", "dataChange", "extendedFileMetadata", "partitionValues", "size",
		"deletionVector", "baseRowId", "defaultRowCommitVersion",
	}
)

func (v *Versions) streamCheckpoint(ctx context.Context, c checkpoint, tombstones bool, emit func(delta.Action) error) error {
	groups, err := v.fileGroups(ctx, c)
	if err == nil && c.isJSON() {
		err = emitAll(v.log.actions(ctx, c[0]), emit)
	}
	for i := 0; i < len(groups) && err == nil; i++ {
		fields := []*columnar.Field{groups[i].file.Field("add").Select(addFields...)}
		if tombstones {
			fields = append(fields, groups[i].file.Field("remove").Select(removeFields...))
		}
		err = groups[i].emitFileActions(ctx, fields, emit)
	}
	return err
}

// emitFileActions decodes on another goroutine. That overlaps with the consumer's work, and keeps
// the recovery from corrupt pages away from the consumer's own panics.
func (g rowGroup) emitFileActions(ctx context.Context, fields []*columnar.Field, emit func(delta.Action) error) error {
	const batchSize = 256
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	batches := make(chan []delta.Action, 1)
	var readErr error
	go func() {
		defer close(batches)
		var batch []delta.Action
		send := func() error {
			select {
			case batches <- batch:
				batch = make([]delta.Action, 0, batchSize)
			case <-ctx.Done():
			}
			return ctx.Err()
		}
		readErr = g.read(ctx, fields, func(group *columnar.Group) error {
			for _, field := range fields {
				for _, record := range group.Records(nil, field) {
					if batch = append(batch, parseFileAction(record)); len(batch) == batchSize && send() != nil {
						return ctx.Err()
					}
				}
			}
			return send()
		})
	}()
	for batch := range batches {
		for _, action := range batch {
			if err := emit(action); err != nil {
				return err
			}
		}
	}
	return readErr
}

func parseFileAction(record []byte) delta.Action {
	var row struct {
		Add *struct {
			delta.Add
			ParsedStats jsontext.Value `json:"stats_parsed"`
		} `json:"add"`
		Remove *delta.Remove `json:"remove"`
	}
	if err := jsonv2.Unmarshal(record, &row, jsontext.AllowDuplicateNames(true)); err != nil {
		panic(fmt.Sprint("a file action: ", err))
	}
	if row.Add == nil {
		return delta.Action{Remove: row.Remove}
	}
	if row.Add.Path == "" {
		panic("an add action has no path")
	}
	if row.Add.Stats == "" && bytes.Contains(row.Add.ParsedStats, []byte(`"numRecords"`)) {
		row.Add.Stats = string(row.Add.ParsedStats)
	}
	return delta.Action{Add: &row.Add.Add}
}
