package column

import (
	"bytes"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/deltamount/deltamount/internal/conform/format"
)

// Intern adds a value to the dictionary and returns its index. Readers assume that entries differ,
// so a caller who cannot promise that sets mayRepeat, for the whole chunk.
func (w *Writer) Intern(value []byte, mayRepeat bool) uint32 {
	if mayRepeat {
		if len(w.known) == 0 {
			w.rehash(64)
		}
		slot := w.slotOf(value)
		if *slot != 0 {
			return *slot - 1
		}
		*slot = uint32(w.dictionary.Len()) + 1
	}
	w.dictionary.Append(value)
	count := w.dictionary.Len()
	if mayRepeat && 3*count > len(w.known) {
		w.rehash(4 * len(w.known))
	}
	return uint32(count - 1)
}

// ExpectDictionary makes room for a dictionary of that many bytes, so that a large one is not moved
// again and again as it grows.
func (w *Writer) ExpectDictionary(size int) {
	w.dictionary.Data = slices.Grow(w.dictionary.Data, max(size-len(w.dictionary.Data), 0))
}

// slotOf is where the hash table has a value, or the empty slot where it belongs.
func (w *Writer) slotOf(value []byte) *uint32 {
	for probe := xxh3.Hash(value); ; probe++ {
		slot := &w.known[probe&uint64(len(w.known)-1)]
		if *slot == 0 || bytes.Equal(w.dictionary.At(int(*slot-1)), value) {
			return slot
		}
	}
}

func (w *Writer) rehash(slots int) {
	w.known = resize(w.known, slots)
	clear(w.known)
	for i := range w.dictionary.Len() {
		*w.slotOf(w.dictionary.At(i)) = uint32(i) + 1
	}
}

// maxDictionaryBytes is where other writers give up on a dictionary too.
const maxDictionaryBytes = 1 << 20

// WriteAll writes a whole chunk of values, with a dictionary if that pays. It changes the batch.
func (w *Writer) WriteAll(all *Batch) error {
	if all.Indexed = w.leaf.Physical != format.Boolean && w.index(all); !all.Indexed {
		w.dictionary.Reset(w.leaf.Width())
	}
	var entries, values Span
	for entries.End < len(all.Def) {
		entries = Span{entries.End, min(entries.End+batchSize, len(all.Def))}
		values = Span{values.End, values.End + Count(all.Def[entries.Start:entries.End], w.leaf.MaxDef)}
		w.piece.Reset(w.leaf.Width())
		w.piece.Indexed = all.Indexed
		w.piece.appendRange(all, entries, values)
		if err := w.Write(&w.piece); err != nil {
			return err
		}
	}
	return nil
}

// index fills in a batch's Indices, unless too few values repeat. It gives up early on ids and
// measurements, where hashing would cost more than all the rest.
func (w *Writer) index(all *Batch) bool {
	count := all.Values.Len()
	all.Indices = all.Indices[:0]
	for i := range count {
		all.Indices = append(all.Indices, w.Intern(all.Values.At(i), true))
		if i == batchSize && w.dictionary.Len() > batchSize*31/32 || len(w.dictionary.Data) > maxDictionaryBytes {
			return false
		}
	}
	return w.dictionary.Len() < count*3/4
}
