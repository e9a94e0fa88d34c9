package conform

import (
	"context"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/deltamount/deltamount/internal/conform/column"
	"github.com/deltamount/deltamount/internal/conform/format"
)

// splitMemory is what a worker needs for a split.
type splitMemory struct {
	sorter          column.Sorter
	piece, resolved column.Batch
	data            []byte
	rowKeys, keys   []uint32
}

// leafSorter sorts one leaf of consecutive row groups.
type leafSorter struct {
	*round
	*worker
	index  int
	blocks *[]spilledBlock

	row    int64  // the next to start, within the round
	bucket uint32 // of the row in progress
}

func (s *leafSorter) sort(ctx context.Context, groups []rowGroup) error {
	l := &s.checker.leaves[s.index]
	*s.blocks = nil
	s.row = groups[0].firstRow - s.groups[0].firstRow
	s.sorter.Reset(l.node)
	for _, group := range groups {
		var decided, shared bool
		err := s.checker.checkChunk(ctx, &s.stream, s.stored, s.index, group, func(batch *column.Batch) error {
			if !batch.Indexed {
				return s.add(batch)
			}
			if !decided {
				decided, shared = true, s.canShare(group.Chunks[l.source.First].NumValues)
			}
			if shared {
				s.share(batch)
				return s.add(batch)
			}
			for resolved := range batch.Resolved(s.entriesOf(batch), l.node.MaxDef, &s.resolved) {
				if err := s.add(resolved); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return s.flush()
}

// canShare reports whether the stored dictionary is worth keeping in memory until the parts are made.
func (s *leafSorter) canShare(values int64) bool {
	stored, spilled := &s.reader.Dictionary, &s.leaves[s.index]
	if s.leaf.node.Physical == format.Boolean { // readers have no dictionaries for these
		return false
	}
	limit := min(column.MaxDictionaryBytes, sharedDictionaryBytes/len(s.leaves))
	spilled.lock.Lock()
	defer spilled.lock.Unlock()
	return max(len(stored.Data), len(spilled.dictionary.Entries.Data)) < limit && column.DictionaryPays(stored.Len(), int(values))
}

// share makes a batch's indices those of the leaf's dictionary.
func (s *leafSorter) share(batch *column.Batch) {
	spilled := &s.leaves[s.index]
	spilled.lock.Lock()
	for i, index := range s.fresh {
		s.renumber[index] = spilled.dictionary.Intern(batch.Values.At(i))
	}
	spilled.lock.Unlock()
	s.applyRenumbering(batch)
}

func (s *leafSorter) add(batch *column.Batch) error {
	blockBytes := min(max(s.BlockBytes, leastPieceBytes*len(s.buckets)), maxBlockBytes)
	if !s.sorter.Takes(batch) || s.sorter.Size() >= blockBytes {
		if err := s.flush(); err != nil {
			return err
		}
	}
	keys, err := s.bucketsOf(batch)
	if err == nil {
		s.sorter.Add(batch, keys)
	}
	return err
}

// bucketsOf gives the bucket of each entry.
func (s *leafSorter) bucketsOf(batch *column.Batch) ([]uint32, error) {
	rows := len(batch.Def)
	if len(batch.Rep) > 0 {
		rows = column.Count(batch.Rep, 0)
	}
	s.rowKeys = slices.Grow(s.rowKeys[:0], rows)[:rows]
	if err := readFull(s.spill, arrow.GetBytes(s.rowKeys), 4*s.row); err != nil {
		return nil, err
	}
	if s.row += int64(rows); len(batch.Rep) == 0 {
		return s.rowKeys, nil
	}
	keys, next := s.keys[:0], s.rowKeys
	for _, rep := range batch.Rep {
		if rep == 0 {
			s.bucket, next = next[0], next[1:]
		}
		keys = append(keys, s.bucket)
	}
	s.keys = keys
	return keys, nil
}

func (s *leafSorter) flush() error {
	if s.sorter.Size() == 0 {
		return nil
	}
	block, data := s.sorter.Sort(s.checker.leaves[s.index].node, len(s.buckets))
	offset, err := s.append(data)
	spilled := spilledBlock{Block: block, offset: offset}
	if size := block.TableEntry(block.Last + 2); s.tables.Add(size) <= keptTableBytes {
		spilled.table = slices.Clone(data[:size])
	}
	*s.blocks = append(*s.blocks, spilled)
	if len(data) > 2*maxBlockBytes { // too much to keep for the next chunk
		s.sorter = column.Sorter{}
		s.sorter.Reset(s.checker.leaves[s.index].node)
	}
	return err
}
