// Package column reads and writes the pages of one Parquet column chunk, in batches of levels and
// values. Dictionary indices stay indices, memory is bounded by the page, and damaged pages give
// errors, not panics.
package column

import (
	"bytes"
	"encoding/binary"
	"slices"
)

// Values holds values in their plain encoding, except that a boolean takes a byte.
type Values struct {
	Width int // of each value, or 0 for byte arrays, which each follow a four-byte length
	Data  []byte
	Ends  []uint32 // where each byte array ends in Data
}

// Len counts the values.
func (v *Values) Len() int {
	if v.Width == 0 {
		return len(v.Ends)
	}
	return len(v.Data) / v.Width
}

// offset is where value i starts in Data; i may be Len.
func (v *Values) offset(i int) int {
	if v.Width > 0 || i == 0 {
		return i * v.Width
	}
	return int(v.Ends[i-1])
}

// At is the bytes of value i.
func (v *Values) At(i int) []byte {
	if v.Width == 0 {
		return v.Data[v.offset(i)+4 : v.Ends[i]]
	}
	return v.Data[i*v.Width:][:v.Width]
}

// Reset empties the values and keeps their memory.
func (v *Values) Reset(width int) { *v = Values{width, v.Data[:0], v.Ends[:0]} }

// Append adds one value.
func (v *Values) Append(value []byte) {
	if v.Width == 0 {
		v.Data = binary.LittleEndian.AppendUint32(v.Data, uint32(len(value)))
		v.Ends = append(v.Ends, uint32(len(v.Data)+len(value)))
	}
	if len(value) >= HugePage {
		v.Data = withRoom(v.Data, len(value)+1<<20) // with room for some ordinary ones
	}
	v.Data = append(v.Data, value...)
}

// appendRange adds values from up to end of other, which may be an earlier state of v itself.
func (v *Values) appendRange(other *Values, from, end int) {
	start, stop := other.offset(from), other.offset(end)
	if v.Width == 0 {
		shift := uint32(len(v.Data) - start)
		for _, valueEnd := range other.Ends[from:end] {
			v.Ends = append(v.Ends, valueEnd+shift)
		}
	}
	v.Data = append(v.Data, other.Data[start:stop]...)
}

// Batch is consecutive entries of a column. An entry has a value if its definition level is the
// column's highest.
type Batch struct {
	Rep     []uint8 // empty unless the column is repeated
	Def     []uint8 // one for each entry, even in a required column
	Indexed bool    // whether the values are Indices into the chunk's dictionary
	Indices []uint32
	Values  Values
}

func (b *Batch) valueCount() int {
	if b.Indexed {
		return len(b.Indices)
	}
	return b.Values.Len()
}

// Count tells how many levels have the given value.
func Count(levels []uint8, level uint8) int { return bytes.Count(levels, []byte{level}) }

// Span is the entries from Start up to End.
type Span struct{ Start, End int }

// Remove drops spans of entries, given in order, with their values.
func (b *Batch) Remove(spans []Span, maxDef uint8) {
	if len(spans) == 0 {
		return
	}
	old := *b
	dense := len(old.Indices)+old.Values.Len() == len(old.Def)
	if dense && len(b.Rep) == 0 && (b.Indexed || b.Values.Width > 0) { // the levels are all alike
		if b.Indexed {
			b.Indices = without(b.Indices, spans, 1)
		} else {
			b.Values.Data = without(b.Values.Data, spans, b.Values.Width)
		}
		b.Def = b.Def[:b.valueCount()]
		return
	}
	count := func(from, end int) int {
		if dense {
			return end - from
		}
		return Count(old.Def[from:end], maxDef)
	}
	b.Reset(old.Values.Width)
	entry, value := 0, 0
	for i := 0; i <= len(spans); i++ {
		gap := Span{len(old.Def), len(old.Def)}
		if i < len(spans) {
			gap = spans[i]
		}
		// Counted before the move, which may overwrite them.
		kept, dropped := count(entry, gap.Start), count(gap.Start, gap.End)
		b.appendRange(&old, Span{entry, gap.Start}, Span{value, value + kept})
		entry, value = gap.End, value+kept+dropped
	}
}

// without closes the gaps that spans leave, in items that each take width elements.
func without[T uint8 | uint32](items []T, spans []Span, width int) []T {
	kept := spans[0].Start * width
	for i, gap := range spans {
		end := len(items)
		if i+1 < len(spans) {
			end = spans[i+1].Start * width
		}
		kept += copy(items[kept:], items[gap.End*width:end])
	}
	return items[:kept]
}

// Reset empties the batch and keeps its memory.
func (b *Batch) Reset(width int) {
	b.Rep, b.Def, b.Indices = b.Rep[:0], b.Def[:0], b.Indices[:0]
	b.Values.Reset(width)
}

func (b *Batch) appendRange(other *Batch, entries, values Span) {
	if len(other.Rep) > 0 {
		b.Rep = append(b.Rep, other.Rep[entries.Start:entries.End]...)
	}
	b.Def = append(b.Def, other.Def[entries.Start:entries.End]...)
	switch {
	case values.Start == values.End:
	case other.Indexed:
		b.Indices = append(b.Indices, other.Indices[values.Start:values.End]...)
	default:
		b.Values.appendRange(&other.Values, values.Start, values.End)
	}
}

// resize returns a slice of length n with undefined content, in s's memory if that is enough.
func resize[T any](s []T, n int) []T { return slices.Grow(s[:0], n)[:n] }
