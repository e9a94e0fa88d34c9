package conform

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/deltamount/deltamount/internal/conform/column"
	"github.com/deltamount/deltamount/internal/conform/format"
)

// stream reads one stored chunk as batches of the result's leaf: deleted rows gone, levels mapped,
// values converted. It is reused from chunk to chunk.
type stream struct {
	reader      column.Reader
	counter     *counter // in place of the reader, for a chunk that has no bytes
	leaf        *leaf
	group       int
	deleted     roaring64.IntPeekable64 // nil if the row group lost no rows
	nextDeleted int64
	row         int64 // the next to start
	dropped     bool  // whether the row in progress is deleted
	spans       []column.Span
	// onlyIndices is for a caller that takes values from entriesOf, and looks at no fresh ones.
	onlyIndices bool

	// A dictionary entry is converted when it is first used, so that the values of deleted rows
	// neither fail a conversion nor reach the result.
	renumber  []uint32 // by stored index: unused, or whatever the caller put
	used      int
	fresh     []uint32 // the stored indices that the last batch used first
	gathered  column.Values
	entries   column.Values // those used so far, converted, for entriesOf
	converted column.Values
	value     []byte
}

const unused = math.MaxUint32

func (s *stream) open(p *Plan, file io.ReaderAt, l *leaf, group rowGroup) {
	s.leaf, s.group, s.deleted, s.row, s.renumber, s.used = l, group.index, nil, group.firstRow, s.renumber[:0], 0
	s.entries.Reset(l.node.Width())
	if group.kept < group.NumRows {
		s.deleted = p.target.Deleted.Iterator()
		s.deleted.AdvanceIfNeeded(uint64(group.firstRow))
		s.takeDeleted()
	}
	chunk := &group.Chunks[l.source.First]
	if s.counter = nil; chunk.Size == 0 {
		index := p.footer.index
		s.counter, s.reader.Encoding = &counter{value: index.Start + group.firstRow*index.Step, step: index.Step, left: group.NumRows}, format.Plain
	}
	s.reader.Open(file, l.source, chunk, group.NumRows)
}

// openConstant is open for a leaf with no source. It reads the chunk that a served file would have.
func (s *stream) openConstant(l *leaf, group rowGroup) {
	chunk, pages := column.Constant(l.node, l.levels[0].to, l.constant, int(group.kept))
	s.leaf, s.group, s.deleted, s.counter = &leaf{node: l.node, path: l.path, source: l.node}, group.index, nil, nil
	s.reader.Open(bytes.NewReader(pages), l.node, &chunk, group.kept)
}

// skipPages passes as many of the next rows as it can without decoding them, and returns the rest.
func (s *stream) skipPages(rows int64) (int64, error) {
	if s.counter != nil || s.deleted != nil || s.leaf.source.MaxRep > 0 { // then a page's header does not count its rows
		return rows, nil
	}
	rows, err := s.reader.Skip(rows)
	return rows, s.explain(err)
}

func (s *stream) explain(err error) error {
	if failed, ok := errors.AsType[column.ReadError](err); ok {
		return failed.Err
	}
	if err != nil {
		return refuse(remedyRewrite, "column %q is corrupt in row group %d: %v", s.leaf.path, s.group, err)
	}
	return nil
}

func (s *stream) read(ctx context.Context) (*column.Batch, error) {
	if s.counter != nil && ctx.Err() == nil {
		return s.counter.next(), nil
	}
	return s.reader.Next(ctx)
}

// close frees what a huge dictionary took, before the one that is written is compressed.
func (s *stream) close() {
	if len(s.reader.Dictionary.Data) >= column.HugePage {
		s.renumber, s.gathered, s.converted, s.value = nil, column.Values{}, column.Values{}, nil
	}
	s.reader.Close()
}

// next returns nil at the end. The batch's Values are the ones to look at: if it is Indexed, they
// are the dictionary entries that s.fresh names.
func (s *stream) next(ctx context.Context) (*column.Batch, error) {
	batch, err := s.read(ctx)
	if batch == nil || err != nil {
		return nil, s.explain(err)
	}
	if s.deleted != nil {
		batch.Remove(s.deletedSpans(batch), s.leaf.source.MaxDef)
	}
	if s.leaf.borrowed {
		s.keepSharedLevels(batch)
	}
	if err := s.mapLevels(batch); err != nil {
		return nil, err
	}
	return batch, s.convert(batch)
}

// chunkReader calls visit for every batch of a leaf's chunk.
type chunkReader func(ctx context.Context, s *stream, file io.ReaderAt, leaf int, group rowGroup, visit func(*column.Batch) error) error

func (p *Plan) readChunk(ctx context.Context, s *stream, file io.ReaderAt, leaf int, group rowGroup, visit func(*column.Batch) error) error {
	s.open(p, file, &p.leaves[leaf], group)
	defer s.close()
	for {
		batch, err := s.next(ctx)
		if batch == nil || err != nil {
			return err
		}
		if err := visit(batch); err != nil {
			return err
		}
	}
}

// takeDeleted returns the next deleted row, and moves on to the one after.
func (s *stream) takeDeleted() int64 {
	row := s.nextDeleted
	if s.nextDeleted = math.MaxInt64; s.deleted.HasNext() {
		s.nextDeleted = int64(s.deleted.Next())
	}
	return row
}

func (s *stream) drop(entry int) {
	if last := len(s.spans) - 1; last >= 0 && s.spans[last].End == entry {
		s.spans[last].End++
	} else {
		s.spans = append(s.spans, column.Span{Start: entry, End: entry + 1})
	}
}

func (s *stream) deletedSpans(batch *column.Batch) []column.Span {
	s.spans = s.spans[:0]
	if len(batch.Rep) == 0 {
		first := s.row
		for s.row += int64(len(batch.Def)); s.nextDeleted < s.row; {
			s.drop(int(s.takeDeleted() - first))
		}
		return s.spans
	}
	for entry, rep := range batch.Rep {
		if rep == 0 {
			if s.dropped = s.row == s.nextDeleted; s.dropped {
				s.takeDeleted()
			}
			s.row++
		}
		if s.dropped {
			s.drop(entry)
		}
	}
	return s.spans
}

// keepSharedLevels drops the values, and the entries that repeat below the shared ancestor.
func (s *stream) keepSharedLevels(batch *column.Batch) {
	batch.Indexed, batch.Indices, batch.Values = false, batch.Indices[:0], column.Values{Width: s.leaf.node.Width()}
	if len(batch.Rep) > 0 {
		kept := 0
		for entry, rep := range batch.Rep {
			if rep <= s.leaf.sharedRep {
				batch.Rep[kept], batch.Def[kept] = rep, batch.Def[entry]
				kept++
			}
		}
		batch.Rep, batch.Def = batch.Rep[:kept], batch.Def[:kept]
	}
	if s.leaf.node.MaxRep == 0 {
		batch.Rep = batch.Rep[:0]
	} else if len(batch.Rep) == 0 { // a missing list, below no stored one
		batch.Rep = append(batch.Rep, make([]uint8, len(batch.Def))...)
	}
}

func (s *stream) mapLevels(batch *column.Batch) error {
	levels := s.leaf.levels
	for stored, level := range levels {
		if level.fault != nil && column.Count(batch.Def, uint8(stored)) > 0 {
			return level.fault()
		}
	}
	if !levels.isIdentity() {
		for i, stored := range batch.Def {
			batch.Def[i] = levels[stored].to
		}
	}
	return nil
}

func (s *stream) convert(batch *column.Batch) error {
	if batch.Indexed && (!s.onlyIndices || s.leaf.convert != nil) {
		s.gatherFresh(&s.reader.Dictionary, batch)
	}
	if s.leaf.convert == nil {
		return nil
	}
	s.converted.Reset(s.leaf.node.Width())
	for i := range batch.Values.Len() {
		var ok bool
		if s.converted.Width > 0 {
			s.converted.Data, ok = s.leaf.convert(s.converted.Data, batch.Values.At(i))
		} else {
			s.value, ok = s.leaf.convert(s.value[:0], batch.Values.At(i))
			s.converted.Append(s.value)
		}
		if !ok {
			return s.leaf.cannotHold(s.leaf.source, batch.Values.At(i))
		}
	}
	batch.Values = s.converted
	return nil
}

// gatherFresh makes an indexed batch's Values the entries that no batch before it used.
func (s *stream) gatherFresh(dictionary *column.Values, batch *column.Batch) {
	if size := dictionary.Len(); len(s.renumber) < size {
		s.renumber = slices.Grow(s.renumber, size)[:size]
		for i := range s.renumber {
			s.renumber[i] = unused
		}
	}
	s.fresh = s.fresh[:0]
	s.gathered.Reset(dictionary.Width)
	renumber, indices := s.renumber, batch.Indices
	if s.used == len(renumber) {
		indices = nil
	}
	for _, index := range indices {
		if renumber[index] == unused {
			renumber[index] = 0
			s.fresh = append(s.fresh, index)
			s.gathered.Append(dictionary.At(int(index)))
		}
	}
	s.used += len(s.fresh)
	batch.Values = s.gathered
}

// entriesOf returns the converted values that an indexed batch's indices stand for, and may change
// those. A caller uses it for every such batch of a chunk, or for none.
func (s *stream) entriesOf(batch *column.Batch) *column.Values {
	if s.leaf.convert == nil {
		return &s.reader.Dictionary
	}
	for i, index := range s.fresh {
		s.renumber[index] = uint32(s.entries.Len())
		s.entries.Append(batch.Values.At(i))
	}
	s.applyRenumbering(batch)
	return &s.entries
}

// applyRenumbering changes a batch's indices to what the caller has put in s.renumber.
func (s *stream) applyRenumbering(batch *column.Batch) {
	renumber, indices := s.renumber, batch.Indices
	for i, index := range indices {
		indices[i] = renumber[index]
	}
	batch.Values = column.Values{}
}
