package deltaread

import (
	"context"
	jsonv2 "encoding/json/v2"
	"fmt"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/deltamount/deltamount/deltaread/internal/columnar"
	"github.com/deltamount/deltamount/internal/delta"
)

// loadCheckpointFiles decodes a checkpoint once for all the versions that start from it.
func (v *Versions) loadCheckpointFiles(ctx context.Context, c checkpoint) (*fileSet, error) {
	if _, err := v.openCheckpoint(ctx, c); err != nil {
		return nil, err
	}
	return load(ctx, v.log.cache, v.key(checkpointFilesKind, c.id()), func(ctx context.Context) (*fileSet, error) {
		files, err := v.readCheckpointFiles(ctx, c)
		return files, c.describe(err)
	})
}

func (v *Versions) readCheckpointFiles(ctx context.Context, c checkpoint) (*fileSet, error) {
	groups, err := v.fileGroups(ctx, c)
	if err != nil {
		return nil, err
	}
	blocks := make([]*block, len(groups))
	var partitions partitionPool
	err = v.log.inParallel(ctx, len(groups), func(ctx context.Context, i int) (err error) {
		blocks[i], err = readBlock(ctx, groups[i], &partitions)
		return err
	})
	if err != nil {
		return nil, err
	}
	stats := &checkpointStats{versions: v, checkpoint: c, blocks: blocks}
	for _, b := range blocks {
		b.stats = stats
	}
	if c.isJSON() {
		top, err := v.readJSONCheckpoint(ctx, c)
		if err != nil {
			return nil, err
		}
		blocks = append([]*block{top.added}, blocks...)
	}
	return checkpointFiles(c.version(), blocks)
}

// readBlock decodes the columns of a row group in parallel, since a checkpoint may have only one.
func readBlock(ctx context.Context, from rowGroup, partitions *partitionPool) (*block, error) {
	b := &block{}
	add := from.file.Field("add")
	if add == nil {
		return b, nil
	}
	path, size, modTime := add.Child("path"), add.Child("size"), add.Child("modificationTime")
	values, vector := add.Child("partitionValues"), add.Child("deletionVector")
	if path == nil || size == nil || modTime == nil || values == nil {
		return b, from.read(ctx, []*columnar.Field{add}, func(group *columnar.Group) error {
			for range group.Records(nil, add) {
				return fmt.Errorf("%w: its add actions lack a required column", delta.ErrInvalidLog)
			}
			return nil
		})
	}
	return b, from.read(ctx, []*columnar.Field{path, size, modTime, values, vector}, func(group *columnar.Group) error {
		var columns errgroup.Group
		for _, decode := range []func(){
			func() { b.readPaths(group, add, path, from.file.Size()) },
			func() { b.readPartitions(group, add, values, partitions) },
			func() {
				b.sizes, b.modTimes = group.Integers(add, size), group.Integers(add, modTime)
				b.readVectors(group, add, vector)
			},
		} {
			columns.Go(func() (err error) {
				defer columnar.Recover(&err)
				decode()
				return nil
			})
		}
		if err := columns.Wait(); err != nil {
			return err
		}
		b.seal()
		return nil
	})
}

// Distinct paths never compress this well. One long path, repeated, would fill memory.
const maxPathExpansion = 1024

func (b *block) readPaths(group *columnar.Group, add, field *columnar.Field, fileSize int64) {
	var paths strings.Builder
	paths.Grow(group.Bytes(field))
	b.pathEnds = make([]uint32, 0, group.Rows())
	for path := range group.Texts(add, field) {
		if paths.Write(path); int64(paths.Len()) > maxPathExpansion*fileSize {
			panic("its paths repeat")
		}
		b.appendPath(&paths)
	}
	b.paths = paths.String()
}

func (b *block) readPartitions(group *columnar.Group, add, field *columnar.Field, pool *partitionPool) {
	seen := map[string]uint32{}
	b.partitionOf = make([]uint32, 0, group.Rows())
	for packed := range group.Maps(add, field) {
		index, ok := seen[string(packed)]
		if !ok {
			index = uint32(len(b.partitions))
			seen[string(packed)] = index
			b.partitions = append(b.partitions, pool.get(packed))
		}
		b.partitionOf = append(b.partitionOf, index)
	}
}

func (b *block) readVectors(group *columnar.Group, add, field *columnar.Field) {
	for row, record := range group.Records(add, field) {
		var holder delta.Add
		if err := jsonv2.Unmarshal(record, &holder); err != nil {
			panic(err)
		}
		b.setVector(row, *holder.DeletionVector)
	}
}

// partitionPool lets the blocks of a checkpoint share their partitions.
type partitionPool struct{ byPacked sync.Map }

func (p *partitionPool) get(packed columnar.PackedMap) *partition {
	found, ok := p.byPacked.Load(string(packed))
	if !ok {
		found, _ = p.byPacked.LoadOrStore(string(packed), newPartition(packed.Unpack()))
	}
	return found.(*partition)
}
