package column

import (
	"bytes"
	"encoding/binary"
	"iter"
	"math"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/deltamount/deltamount/internal/conform/format"
)

// Dictionary numbers distinct values in the order that it meets them.
type Dictionary struct {
	Entries Values
	slots   []uint32 // a hash table of indices, plus one
}

// Reset empties the dictionary and keeps its memory.
func (d *Dictionary) Reset(width int) {
	d.Entries.Reset(width)
	d.slots = d.slots[:0]
}

// Intern returns a value's index, and adds the value if it is new.
func (d *Dictionary) Intern(value []byte) uint32 {
	if len(d.slots) == 0 {
		d.rehash(256)
	}
	slot := d.slotOf(value)
	if *slot != 0 {
		return *slot - 1
	}
	d.Entries.Append(value)
	count := d.Entries.Len()
	// A small table is kept almost empty, since each collision is a mispredicted branch.
	if *slot = uint32(count); 3*count > len(d.slots) || 16*count > len(d.slots) && len(d.slots) < 1<<14 {
		growth := 4
		if len(d.slots) >= 1<<20 {
			growth = 2
		}
		d.rehash(growth * len(d.slots))
	}
	return uint32(count - 1)
}

// InternAll appends the indices of some of the values.
func (d *Dictionary) InternAll(indices []uint32, values *Values, span Span) []uint32 {
	known := len(indices)
	indices = slices.Grow(indices, span.End-span.Start)[:known+span.End-span.Start]
	for i, out := span.Start, indices[known:]; len(out) > 0; i, out = i+1, out[1:] {
		if width := values.Width; len(d.slots) > 0 && (width == 4 || width == 8) {
			found := d.findWords(out[:len(out)-1], values.Data[i*width:], width)
			i, out = i+found, out[found:]
		}
		out[0] = d.Intern(values.At(i))
	}
	return indices
}

// findWords looks values up until one is not found at the first try, and returns how many were.
func (d *Dictionary) findWords(indices []uint32, data []byte, width int) int {
	slots, entries := d.slots, d.Entries.Data
	for i := range indices {
		word := wordAt(data, i, width)
		slot := slots[hashWord(word)&uint64(len(slots)-1)]
		if slot == 0 || wordAt(entries, int(slot-1), width) != word {
			return i
		}
		indices[i] = slot - 1
	}
	return len(indices)
}

// wordAt reads value i of those whose width is 4 or 8.
func wordAt(data []byte, i, width int) uint64 {
	if width == 4 {
		return uint64(binary.LittleEndian.Uint32(data[4*i:]))
	}
	return binary.LittleEndian.Uint64(data[8*i:])
}

func hashWord(word uint64) uint64 {
	const goldenRatio = 0x9e3779b97f4a7c15
	return (word ^ word>>32) * goldenRatio >> 32
}

// slotOf is where the hash table has a value, or the empty slot where it belongs.
func (d *Dictionary) slotOf(value []byte) *uint32 {
	var probe uint64
	if width := d.Entries.Width; width == 4 || width == 8 {
		probe = hashWord(wordAt(value, 0, width))
	} else {
		probe = xxh3.Hash(value)
	}
	for ; ; probe++ {
		slot := &d.slots[probe&uint64(len(d.slots)-1)]
		if *slot == 0 || bytes.Equal(d.Entries.At(int(*slot-1)), value) {
			return slot
		}
	}
}

func (d *Dictionary) rehash(slots int) {
	d.slots = resize(d.slots, slots)
	clear(d.slots)
	for i := range d.Entries.Len() {
		*d.slotOf(d.Entries.At(i)) = uint32(i) + 1
	}
}

// Resolved yields an Indexed batch with the entries in place of the indices, in out's memory and in
// pieces, since a few indices may stand for a great many bytes.
func (b *Batch) Resolved(entries *Values, maxDef uint8, out *Batch) iter.Seq[*Batch] {
	return func(yield func(*Batch) bool) {
		indices := b.Indices
		for start, end := 0, 0; start < len(b.Def); start = end {
			out.Reset(entries.Width)
			out.Indexed = false
			for ; end < len(b.Def) && len(out.Values.Data) < pageBytes; end++ {
				if b.Def[end] != maxDef {
					continue
				}
				if entries.Width == 8 {
					out.Values.Data = binary.LittleEndian.AppendUint64(out.Values.Data, wordAt(entries.Data, int(indices[0]), 8))
				} else {
					out.Values.Append(entries.At(int(indices[0])))
				}
				indices = indices[1:]
			}
			if out.appendRange(b, Span{start, end}, Span{}); !yield(out) {
				return
			}
		}
	}
}

// Intern adds a value to the chunk's dictionary and returns its index. Readers assume that entries
// differ, so a caller who cannot promise that sets mayRepeat, for the whole chunk.
func (w *Writer) Intern(value []byte, mayRepeat bool) uint32 {
	if mayRepeat {
		return w.dictionary.Intern(value)
	}
	w.dictionary.Entries.Append(value)
	return uint32(w.dictionary.Entries.Len() - 1)
}

// ExpectDictionary makes room for a dictionary of that many bytes, so that a large one is not moved
// again and again as it grows.
func (w *Writer) ExpectDictionary(size int) {
	data := &w.dictionary.Entries.Data
	*data = withRoom(*data, max(size-len(*data), 0))
}

// MaxDictionaryBytes is where other writers give up on a dictionary too.
const MaxDictionaryBytes = 1 << 20

// DictionaryPays reports whether enough of so many values repeat.
func DictionaryPays(entries, values int) bool { return entries < values*3/4 }

// WriteAll writes a whole chunk of values, with a dictionary if that pays. It changes the batch.
// It returns the values, perhaps without their repeats.
func (w *Writer) WriteAll(all *Batch) (*Values, error) {
	distinct := &w.dictionary.Entries
	if all.Indexed = w.leaf.Physical != format.Boolean && w.index(all); !all.Indexed {
		w.dictionary.Reset(w.leaf.Width())
		distinct = &all.Values
	}
	var entries, values Span
	for entries.End < len(all.Def) {
		entries = Span{entries.End, min(entries.End+batchSize, len(all.Def))}
		values = Span{values.End, values.End + Count(all.Def[entries.Start:entries.End], w.leaf.MaxDef)}
		if err := w.write(all, entries, values); err != nil {
			return nil, err
		}
	}
	return distinct, nil
}

// index fills in a batch's Indices, unless too few values repeat. It gives up early on ids and
// measurements, where hashing would cost more than all the rest.
func (w *Writer) index(all *Batch) bool {
	count, entries := all.Values.Len(), &w.dictionary.Entries
	all.Indices = resize(all.Indices, count)[:0]
	for start := 0; start < count; start += batchSize {
		all.Indices = w.dictionary.InternAll(all.Indices, &all.Values, Span{start, min(start+batchSize, count)})
		// This many would be expected so far, if values were drawn evenly from the most that would fit.
		most := float64(MaxDictionaryBytes) * float64(count) / float64(len(all.Values.Data))
		if expected := -most * math.Expm1(-float64(len(all.Indices))/most); float64(entries.Len()) > expected {
			return false
		}
	}
	return DictionaryPays(entries.Len(), count)
}
