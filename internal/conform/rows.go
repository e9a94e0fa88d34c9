package conform

import (
	"context"
	"fmt"
	"io"
	"iter"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/deltamount/deltamount/internal/conform/column"
	"github.com/deltamount/deltamount/internal/delta"
)

const (
	// A batch has about batchBytes, and at most batchRows.
	batchBytes = 8 << 20
	batchRows  = 64 << 10
	// The footer does not tell how large rows are, so a batch grows in steps, doubling up to this many rows.
	maxStepRows = 2048
	// maxColumnBytes limits one column of one step, well within Arrow's 32-bit offsets.
	maxColumnBytes = 512 << 20
)

// Rows reads the named columns (nil for all) of a conformed file, in that order, with the types of
// ArrowSchema. The garbage collector owns the batches, unless they are recycled.
func Rows(ctx context.Context, conformed io.ReaderAt, size int64, columns []string) iter.Seq2[arrow.RecordBatch, error] {
	return func(yield func(arrow.RecordBatch, error) bool) {
		rows, err := openRows(conformed, size, columns)
		if err != nil {
			yield(nil, err)
			return
		}
		for rows.left > 0 {
			if batch, err := rows.next(ctx); !yield(batch, err) || err != nil {
				return
			}
		}
	}
}

type rowReader struct {
	file    io.ReaderAt
	plan    *Plan // nil if no column is wanted
	schema  *arrow.Schema
	cursors []cursor // by leaf
	left    int64

	nextGroup   int
	leftInGroup int64
}

func openRows(file io.ReaderAt, size int64, columns []string) (*rowReader, error) {
	footer, err := ReadFooter(file, size)
	if err != nil {
		return nil, err
	}
	names := footer.Columns()
	if columns == nil {
		columns = names
	}
	var schema delta.Schema
	for _, name := range columns {
		i := slices.Index(names, name)
		if i < 0 {
			return nil, fmt.Errorf("there is no column %q", name)
		}
		t, err := shape{Node: footer.file.Root.Children[i]}.deltaType(name)
		if err != nil {
			return nil, err
		}
		schema = append(schema, delta.Field{Name: name, Type: *t, Nullable: true})
	}
	r := &rowReader{file: file, schema: ArrowSchema(schema), left: footer.rows}
	if len(schema) == 0 {
		return r, nil
	}
	if r.plan, err = NewPlan(footer, Target{Schema: schema}); err != nil {
		return nil, err
	}
	for _, l := range r.plan.leaves {
		if l.source == nil {
			return nil, fmt.Errorf("column %q is asked for twice", l.path)
		}
	}
	r.cursors = make([]cursor, len(r.plan.leaves))
	return r, nil
}

func (r *rowReader) next(ctx context.Context) (_ arrow.RecordBatch, err error) {
	defer recovered(&err)
	rows := min(r.left, batchRows)
	columns := make([]arrow.Array, r.schema.NumFields())
	if r.plan != nil {
		if rows, err = r.gather(ctx, rows); err != nil {
			return nil, err
		}
		for i, node := range r.plan.root.Children {
			data, err := r.assemble(node, r.schema.Field(i).Type, 0, int(rows))
			if err != nil {
				return nil, err
			}
			columns[i] = array.MakeFromData(data)
		}
	}
	r.left -= rows
	return array.NewRecordBatch(r.schema, columns, rows), nil
}

// gather has every cursor collect the same rows, and returns how many.
func (r *rowReader) gather(ctx context.Context, limit int64) (rows int64, err error) {
	for i := range r.cursors {
		r.cursors[i].startBatch(int(min(limit, int64(batchBytes/8/len(r.cursors)))))
	}
	for size := 0; rows < limit && size < batchBytes; {
		if r.leftInGroup == 0 {
			r.openGroup()
		}
		step := min(max(rows, 16), maxStepRows, limit-rows, r.leftInGroup)
		size = 0
		for i := range r.cursors {
			if err := r.cursors[i].take(ctx, int(step)); err != nil {
				return 0, err
			}
			size += r.cursors[i].size()
		}
		rows, r.leftInGroup = rows+step, r.leftInGroup-step
	}
	return rows, nil
}

func (r *rowReader) openGroup() {
	group := r.plan.groups[r.nextGroup]
	r.nextGroup, r.leftInGroup = r.nextGroup+1, group.kept
	for i := range r.cursors {
		c := &r.cursors[i]
		c.batch, c.onlyIndices = nil, true
		c.open(r.plan, r.file, &r.plan.leaves[i], group)
	}
}

// cursor collects whole rows of one leaf.
type cursor struct {
	stream
	dictionary   *column.Values // of batch, if it is indexed
	batch        *column.Batch
	entry, value int // the next in batch

	rep, def []uint8
	data     []byte  // the values, with nothing between them
	ends     []int32 // of byte arrays
}

// startBatch leaves the values to the arrays that were made of them. It makes room for as many
// bytes as the last batch had, or else guesses from the number of rows.
func (c *cursor) startBatch(rows int) {
	room := len(c.data) + len(c.data)/16
	if c.data == nil {
		room, c.def = rows*8, make([]uint8, 0, rows)
	}
	c.rep, c.def, c.ends, c.data = c.rep[:0], c.def[:0], c.ends[:0], newBuffer(room)
}

func (c *cursor) size() int { return len(c.data) + 4*len(c.def) }

// take collects the next rows, which the chunk must have.
func (c *cursor) take(ctx context.Context, rows int) error {
	// In a repeated leaf, a row is whole only once the next one, or the end, is in sight.
	for rows > 0 || c.leaf.node.MaxRep > 0 {
		if c.batch == nil || c.entry == len(c.batch.Def) {
			if err := c.advance(ctx); c.batch == nil || err != nil {
				return err
			}
			continue
		}
		end := c.entry
		if len(c.batch.Rep) == 0 {
			end = min(end+rows, len(c.batch.Def))
			rows -= end - c.entry
		}
		for ; end < len(c.batch.Rep) && (rows > 0 || c.batch.Rep[end] > 0); end++ {
			if c.batch.Rep[end] == 0 {
				rows--
			}
		}
		if c.collect(end); c.size() > maxColumnBytes {
			return refuse("write smaller values", "a few rows of column %q take more than the limit of %d MiB", c.leaf.path, maxColumnBytes>>20)
		}
		if end < len(c.batch.Def) {
			break
		}
	}
	return nil
}

func (c *cursor) advance(ctx context.Context) (err error) {
	if c.batch, err = c.next(ctx); c.batch == nil || err != nil {
		return err
	}
	if c.entry, c.value = 0, 0; c.batch.Indexed {
		c.dictionary = c.entriesOf(c.batch)
	}
	return nil
}

// collect copies the batch's entries up to end.
func (c *cursor) collect(end int) {
	b := c.batch
	if c.def = append(c.def, b.Def[c.entry:end]...); len(b.Rep) > 0 {
		c.rep = append(c.rep, b.Rep[c.entry:end]...)
	}
	from, width := c.value, c.leaf.node.Width()
	c.entry, c.value = end, from+column.Count(b.Def[c.entry:end], c.leaf.node.MaxDef)
	switch {
	case from == c.value:
	case width > 0 && b.Indexed:
		c.data = appendEntries(c.data, c.dictionary, b.Indices[from:c.value])
	case width > 0:
		c.data = append(c.data, b.Values.Data[from*width:c.value*width]...)
	case b.Indexed:
		c.collectBytes(c.dictionary, c.value-from, b.Indices[from:c.value], 0)
	default:
		c.collectBytes(&b.Values, c.value-from, nil, from)
	}
}

// appendEntries appends values of a fixed width.
func appendEntries(data []byte, dictionary *column.Values, indices []uint32) []byte {
	width, entries := dictionary.Width, dictionary.Data
	data = slices.Grow(data, width*len(indices))[:len(data)+width*len(indices)]
	switch out := data[len(data)-width*len(indices):]; width {
	case 4:
		for i, index := range indices {
			*(*[4]byte)(out[4*i : 4*i+4]) = [4]byte(entries[4*int(index) : 4*int(index)+4])
		}
	case 8:
		for i, index := range indices {
			*(*[8]byte)(out[8*i : 8*i+8]) = [8]byte(entries[8*int(index) : 8*int(index)+8])
		}
	default:
		for i, index := range indices {
			copy(out[width*i:], dictionary.At(int(index)))
		}
	}
	return data
}

// collectBytes copies the byte arrays that indices name or, if there are none, those from first on.
func (c *cursor) collectBytes(values *column.Values, count int, indices []uint32, first int) {
	data, ends, source, sourceEnds := c.data, c.ends, values.Data, values.Ends
	for i := 0; i < count && len(data) <= maxColumnBytes; i++ {
		at, start := first+i, uint32(4)
		if indices != nil {
			at = int(indices[i])
		}
		if at > 0 {
			start += sourceEnds[at-1]
		}
		data = appendShort(data, source[start:sourceEnds[at]])
		ends = append(ends, int32(len(data)))
	}
	c.data, c.ends = data, ends
}

// appendShort is append, and spares most short values a call by copying past their end.
func appendShort(data, value []byte) []byte {
	const word = 16
	if len(value) > word || cap(value) < word || cap(data)-len(data) < word {
		return append(data, value...)
	}
	*(*[word]byte)(data[len(data) : len(data)+word]) = [word]byte(value[:word])
	return data[:len(data)+len(value)]
}
