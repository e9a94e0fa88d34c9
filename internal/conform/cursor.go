package conform

import (
	"context"
	"io"
	"math"
	"slices"
	"sort"

	"github.com/deltamount/deltamount/internal/conform/column"
)

// maxColumnBytes limits one column of one step, well within Arrow's 32-bit offsets.
const maxColumnBytes = 512 << 20

// cursor collects whole rows of one leaf.
type cursor struct {
	stream
	of           *leaf
	dictionary   *column.Values // of batch, if it is indexed
	batch        *column.Batch
	entry, value int   // the next in batch
	position     int64 // the next row of the group, not counting deleted ones
	picked       []uint32

	rep, def []uint8
	data     []byte  // the values, with nothing between them
	ends     []int32 // of byte arrays
}

func (c *cursor) openGroup(p *Plan, file io.ReaderAt, group rowGroup) {
	c.batch, c.position, c.onlyIndices = nil, 0, true
	if c.of.source != nil {
		c.open(p, file, c.of, group)
	} else {
		c.openConstant(c.of, group)
	}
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

// before returns the rows, which ascend, that are less than end.
func before(rows []int32, end int64) []int32 {
	count, _ := slices.BinarySearch(rows, int32(min(end, math.MaxInt32)))
	return rows[:count]
}

// pick collects the rows at these distances from a row of the group.
func (c *cursor) pick(ctx context.Context, first int64, rows []int32) error {
	for len(rows) > 0 {
		if err := c.move(ctx, first+int64(rows[0])-c.position, false); err != nil {
			return err
		}
		// Values are copied in runs where that is quicker, and where a row may span batches.
		run := sort.Search(len(rows), func(i int) bool { return int(rows[i]-rows[0]) > i })
		if run == len(rows) || c.leaf.node.MaxRep > 0 || c.isSpent() {
			if err := c.move(ctx, int64(run), true); err != nil {
				return err
			}
		} else {
			scattered := before(rows, int64(rows[0])+int64(len(c.batch.Def)-c.entry))
			c.collectScattered(scattered)
			run = len(scattered)
		}
		if rows = rows[run:]; c.size() > maxColumnBytes {
			return c.tooLarge()
		}
	}
	return nil
}

func (c *cursor) tooLarge() error {
	return refuse("write smaller values", "a few rows of column %q take more than the limit of %d MiB", c.leaf.path, maxColumnBytes>>20)
}

func (c *cursor) isSpent() bool { return c.batch == nil || c.entry == len(c.batch.Def) }

// move collects or passes the next rows, which the chunk must have.
func (c *cursor) move(ctx context.Context, rows int64, keep bool) (err error) {
	c.position += rows
	// In a repeated leaf, a row is whole only once the next one, or the end, is in sight.
	for rows > 0 || c.leaf.node.MaxRep > 0 {
		if c.isSpent() {
			if !keep {
				if rows, err = c.skipPages(rows); err != nil {
					return err
				}
			}
			if err := c.advance(ctx); c.batch == nil || err != nil {
				return err
			}
			continue
		}
		b, from, end := c.batch, c.entry, c.entry
		if len(b.Rep) == 0 {
			end += int(min(rows, int64(len(b.Def)-from)))
			rows -= int64(end - from)
		}
		for ; end < len(b.Rep) && (rows > 0 || b.Rep[end] > 0); end++ {
			if b.Rep[end] == 0 {
				rows--
			}
		}
		values := column.Count(b.Def[from:end], c.leaf.node.MaxDef)
		if keep {
			c.collectRun(end, values)
		}
		if c.entry, c.value = end, c.value+values; c.size() > maxColumnBytes {
			return c.tooLarge()
		}
		if end < len(b.Def) {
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

// collectRun copies the batch's next entries up to end, which have so many values.
func (c *cursor) collectRun(end, values int) {
	b := c.batch
	if c.def = append(c.def, b.Def[c.entry:end]...); len(b.Rep) > 0 {
		c.rep = append(c.rep, b.Rep[c.entry:end]...)
	}
	switch width := c.leaf.node.Width(); {
	case values == 0:
	case b.Indexed:
		c.collectEntries(c.dictionary, b.Indices[c.value:][:values])
	case width > 0:
		c.data = append(c.data, b.Values.Data[c.value*width:][:values*width]...)
	default:
		c.collectBytes(&b.Values, values, nil, c.value)
	}
}

// collectScattered copies rows that are one entry each, and all in the batch. The first is its next.
func (c *cursor) collectScattered(rows []int32) {
	b, present, picked := c.batch, c.leaf.node.MaxDef, c.picked[:0]
	start, value := c.entry-int(rows[0]), c.value
	end := start + int(rows[len(rows)-1]) + 1
	if column.Count(b.Def[c.entry:end], present) == end-c.entry {
		picked = slices.Grow(picked, len(rows))[:len(rows)]
		for i, row := range rows {
			picked[i] = uint32(value) + uint32(row-rows[0])
		}
		c.def, value = append(c.def, b.Def[c.entry:][:len(rows)]...), value+end-c.entry
	} else {
		passed := c.entry
		for _, row := range rows {
			entry := start + int(row)
			value += column.Count(b.Def[passed:entry], present)
			if c.def, passed = append(c.def, b.Def[entry]), entry+1; b.Def[entry] == present {
				picked = append(picked, uint32(value))
				value++
			}
		}
	}
	c.position += int64(end - c.entry)
	c.entry, c.value, c.picked = end, value, picked
	values := &b.Values
	if b.Indexed {
		for i, value := range picked {
			picked[i] = b.Indices[value]
		}
		values = c.dictionary
	}
	c.collectEntries(values, picked)
}

func (c *cursor) collectEntries(values *column.Values, indices []uint32) {
	if c.leaf.node.Width() > 0 {
		c.data = appendEntries(c.data, values, indices)
	} else {
		c.collectBytes(values, len(indices), indices, 0)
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
