package conform

import (
	"context"
	"io"
	"iter"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
)

const (
	// A batch has about batchBytes, and at most batchRows.
	batchBytes = 8 << 20
	batchRows  = 64 << 10
	// The footer does not tell how large rows are, so a batch grows in steps, doubling up to this many rows.
	maxStepRows = 2048
)

// Opener returns the stored file, for a reader that is about to go through these chunks of it.
type Opener func([]Chunk) io.ReaderAt

// Opened is the Opener of a file that needs no notice.
func Opened(stored io.ReaderAt) Opener { return func([]Chunk) io.ReaderAt { return stored } }

// Filter chooses rows by some columns. The others are decoded only in the pages that hold a chosen row.
type Filter struct {
	Columns []string
	// Select appends the positions to keep, in order, from a batch of those columns.
	Select func(batch arrow.RecordBatch, rows []int32) ([]int32, error)
}

// Rows decodes the plan's result straight from the stored file, with the types of ArrowSchema. The
// filter may be nil. The garbage collector owns the batches, unless they are recycled.
func (p *Plan) Rows(ctx context.Context, open Opener, filter *Filter) iter.Seq2[arrow.RecordBatch, error] {
	return func(yield func(arrow.RecordBatch, error) bool) {
		if err := p.eachBatch(ctx, open, filter, func(batch arrow.RecordBatch) bool { return yield(batch, nil) }); err != nil {
			yield(nil, err)
		}
	}
}

func (p *Plan) eachBatch(ctx context.Context, open Opener, filter *Filter, yield func(arrow.RecordBatch) bool) error {
	schema := ArrowSchema(p.target.Schema)
	isEarly := func(field arrow.Field) bool { return filter == nil || slices.Contains(filter.Columns, field.Name) }
	early := p.newRowReader(open, schema, isEarly)
	late := p.newRowReader(open, schema, func(field arrow.Field) bool { return !isEarly(field) })
	every := make([]int32, min(p.rows, batchRows))
	for i := range every {
		every[i] = int32(i)
	}
	var selected []int32
	for first := int64(0); first < p.rows; {
		tested, err := early.read(ctx, first, every[:min(p.rows-first, batchRows)])
		if err != nil {
			return err
		}
		chosen := every[:tested.NumRows()]
		if filter != nil {
			if selected, err = filter.Select(tested, selected[:0]); err != nil {
				return err
			}
			chosen = selected
		}
		handedOn := false
		for len(chosen) > 0 {
			rest, err := late.read(ctx, first, chosen)
			if err != nil {
				return err
			}
			kept := tested
			if handedOn = rest.NumRows() == tested.NumRows(); !handedOn {
				kept = KeepRows(tested, chosen[:rest.NumRows()])
			}
			columns := make([]arrow.Array, schema.NumFields())
			early.place(kept, columns)
			late.place(rest, columns)
			if chosen = chosen[rest.NumRows():]; !yield(array.NewRecordBatch(schema, columns, rest.NumRows())) {
				return nil
			}
		}
		if first += tested.NumRows(); !handedOn {
			Recycle(tested)
		}
	}
	return nil
}

// rowReader reads some columns of a plan's result, moving only forwards.
type rowReader struct {
	plan    *Plan
	open    Opener
	file    io.ReaderAt // nil until the first row is read
	schema  *arrow.Schema
	indexes []int     // of the columns, in the plan
	cursors []*cursor // of their leaves
	byLeaf  []*cursor // the same, by their index in the plan

	nextGroup            int
	groupStart, groupEnd int64 // of the open row group, in rows of the result
}

func (p *Plan) newRowReader(open Opener, schema *arrow.Schema, wanted func(arrow.Field) bool) *rowReader {
	r := &rowReader{plan: p, open: open, byLeaf: make([]*cursor, len(p.leaves))}
	var fields []arrow.Field
	for i, node := range p.root.Children {
		if !wanted(schema.Field(i)) {
			continue
		}
		r.indexes, fields = append(r.indexes, i), append(fields, schema.Field(i))
		for leaf := node.First; leaf < node.End; leaf++ {
			r.byLeaf[leaf] = &cursor{of: &p.leaves[leaf]}
			r.cursors = append(r.cursors, r.byLeaf[leaf])
		}
	}
	r.schema = arrow.NewSchema(fields, nil)
	return r
}

// place puts a batch's columns where the plan has them.
func (r *rowReader) place(batch arrow.RecordBatch, columns []arrow.Array) {
	for i, index := range r.indexes {
		columns[index] = batch.Column(i)
	}
}

// read returns the rows at these distances from first, or as many of them as make a batch.
func (r *rowReader) read(ctx context.Context, first int64, rows []int32) (_ arrow.RecordBatch, err error) {
	defer recovered(&err)
	count, columns := len(rows), make([]arrow.Array, len(r.indexes))
	if len(columns) > 0 {
		if count, err = r.collect(ctx, first, rows); err != nil {
			return nil, err
		}
	}
	for i, index := range r.indexes {
		data, err := r.assemble(r.plan.root.Children[index], r.schema.Field(i).Type, 0, count)
		if err != nil {
			return nil, err
		}
		columns[i] = array.MakeFromData(data)
	}
	return array.NewRecordBatch(r.schema, columns, int64(count)), nil
}

// collect has every cursor take the same rows, and returns how many.
func (r *rowReader) collect(ctx context.Context, first int64, rows []int32) (count int, err error) {
	for _, c := range r.cursors {
		c.startBatch(min(len(rows), batchBytes/8/len(r.cursors)))
	}
	for size := 0; count < len(rows) && size < batchBytes; {
		step := rows[count:min(count+min(max(count, 16), maxStepRows), len(rows))]
		if row := first + int64(step[0]); row >= r.groupEnd {
			r.openGroupOf(row)
		}
		step, size = before(step, r.groupEnd-first), 0
		for _, c := range r.cursors {
			if err := c.pick(ctx, first-r.groupStart, step); err != nil {
				return 0, err
			}
			size += c.size()
		}
		count += len(step)
	}
	return count, nil
}

func (r *rowReader) openGroupOf(row int64) {
	for ; r.groupEnd <= row; r.nextGroup++ {
		r.groupStart, r.groupEnd = r.groupEnd, r.groupEnd+r.plan.groups[r.nextGroup].kept
	}
	groups := r.plan.groups[r.nextGroup-1:]
	if r.file == nil {
		r.file = r.open(r.plan.chunks(groups, func(leaf int, _ rowGroup) bool { return r.byLeaf[leaf] != nil }))
	}
	for _, c := range r.cursors {
		c.openGroup(r.plan, r.file, groups[0])
	}
}
