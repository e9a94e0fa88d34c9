package column

import (
	"bytes"
	"math/bits"

	"github.com/deltamount/deltamount/internal/conform/format"
)

const (
	pageBytes   = 1 << 20
	pageEntries = 1 << 16
	// tightPageEntries saves page headers in columns that compress to almost nothing.
	tightPageEntries = 1 << 21
	// A page ends with a row, unless the row alone would make it this many times too large.
	longRowFactor = 16
)

// Writer writes column chunks, one after another, reusing its memory. Data pages go out as they
// fill. The dictionary is complete only at the end, and the caller puts it in front of them.
type Writer struct {
	// Encoding is preferred for values that are not indexed.
	Encoding format.Encoding

	leaf        *format.Node
	compression Compression
	emit        func(page []byte) error
	chunk       format.Chunk
	pending     Batch
	dictionary  Values
	known       map[string]uint32

	plain, packed, other, page []byte
}

// Open starts a chunk. The page that emit gets is valid only during the call.
func (w *Writer) Open(leaf *format.Node, compression Compression, emit func(page []byte) error) {
	w.leaf, w.compression, w.emit, w.known, w.Encoding = leaf, compression, emit, nil, format.Plain
	w.chunk = format.Chunk{Codec: compression.codec()}
	w.chunk.Encodings.Add(format.RLE)
	w.pending.reset(leaf.Width())
	w.dictionary.Reset(leaf.Width())
}

// Intern adds a value to the dictionary and returns its index. Readers assume that entries differ,
// so a caller who cannot promise that sets mayRepeat, for the whole chunk.
func (w *Writer) Intern(value []byte, mayRepeat bool) uint32 {
	index := uint32(w.dictionary.Len())
	if mayRepeat {
		if earlier, ok := w.known[string(value)]; ok {
			return earlier
		}
		if w.known == nil {
			w.known = map[string]uint32{}
		}
		w.known[string(value)] = index
	}
	w.dictionary.Append(value)
	return index
}

// Write adds a batch. Its indices are those that Intern returned.
func (w *Writer) Write(b *Batch) error {
	entries, values := Span{0, len(b.Def)}, Span{0, len(b.Indices) + b.Values.Len()}
	if len(w.pending.Indices)+w.pending.Values.Len() == 0 {
		w.pending.Indexed = b.Indexed
	}
	switched := b.Indexed != w.pending.Indexed && values.End > 0
	if !switched && w.fullness() > 0 && w.fullness() < longRowFactor && len(b.Rep) > 0 {
		if entries.Start = bytes.IndexByte(b.Rep, 0); entries.Start < 0 {
			entries.Start = entries.End
		}
		values.Start = Count(b.Def[:entries.Start], w.leaf.MaxDef)
		if w.pending.appendRange(b, Span{0, entries.Start}, Span{0, values.Start}); entries.Start == entries.End {
			return nil
		}
	}
	if switched || w.fullness() > 0 {
		if err := w.flush(); err != nil {
			return err
		}
		w.pending.Indexed = b.Indexed
	}
	w.pending.appendRange(b, entries, values)
	return nil
}

// fullness is how many whole pages are pending.
func (w *Writer) fullness() int {
	limit := pageEntries
	if w.compression == TightZstd {
		limit = tightPageEntries
	}
	return max(len(w.pending.Def)/limit, len(w.pending.Values.Data)/pageBytes)
}

func (w *Writer) flush() error {
	b := &w.pending
	if len(b.Def) == 0 {
		return nil
	}
	header := format.PageHeader{Type: format.DataPage, NumValues: int32(len(b.Def))}
	w.plain = appendLevels(appendLevels(w.plain[:0], b.Rep, w.leaf.MaxRep), b.Def, w.leaf.MaxDef)
	if len(b.Indices) > 0 {
		width := max(bits.Len(uint(w.dictionary.Len()-1)), 1)
		w.plain = appendHybrid(append(w.plain, byte(width)), b.Indices, uint(width))
		header.Encoding, header.UncompressedSize = format.RLEDictionary, int32(len(w.plain))
		w.packed = w.compression.compress(w.packed, w.plain)
	} else {
		w.packValues(&header)
	}
	w.chunk.NumValues += int64(len(b.Def))
	b.reset(w.leaf.Width())
	return w.emit(w.finishPage(header))
}

// packValues compresses the levels in w.plain and the pending values into w.packed.
func (w *Writer) packValues(header *format.PageHeader) {
	values, levels := &w.pending.Values, len(w.plain)
	candidates := []format.Encoding{usableEncoding(w.Encoding, w.leaf.Physical), format.Plain, tightEncodings[w.leaf.Physical]}
	if values.Len() == 0 {
		candidates = candidates[1:2]
	} else if w.compression != TightZstd {
		candidates = candidates[:1]
	}
	var tried format.EncodingSet
	for _, encoding := range candidates {
		if tried.Has(encoding) {
			continue
		}
		w.plain = appendValues(w.plain[:levels], values, w.leaf.Physical, encoding)
		if w.other = w.compression.compress(w.other, w.plain); tried == 0 || len(w.other) < len(w.packed) {
			w.packed, w.other = w.other, w.packed
			header.Encoding, header.UncompressedSize = encoding, int32(len(w.plain))
		}
		tried.Add(encoding)
	}
}

func (w *Writer) finishPage(header format.PageHeader) []byte {
	header.Size = int32(len(w.packed))
	w.page = append(header.Append(w.page[:0]), w.packed...)
	w.chunk.Encodings.Add(header.Encoding)
	w.chunk.Size += int64(len(w.page))
	w.chunk.UncompressedSize += int64(len(w.page)-len(w.packed)) + int64(header.UncompressedSize)
	return w.page
}

// Finish emits the last data page and then the dictionary page, if the chunk's DictionarySize says
// there is one. The chunk lacks its offset and statistics.
func (w *Writer) Finish() (format.Chunk, error) {
	if err := w.flush(); err != nil || w.dictionary.Len() == 0 {
		return w.chunk, err
	}
	w.plain = appendValues(w.plain[:0], &w.dictionary, w.leaf.Physical, format.Plain)
	w.packed = w.compression.compress(w.packed, w.plain)
	page := w.finishPage(format.PageHeader{
		Type: format.DictionaryPage, NumValues: int32(w.dictionary.Len()), UncompressedSize: int32(len(w.plain)),
	})
	w.chunk.DictionarySize = int64(len(page))
	return w.chunk, w.emit(page)
}
