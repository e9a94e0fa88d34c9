package column

import (
	"bytes"
	"hash/crc32"
	"math/bits"
	"slices"

	"github.com/deltamount/deltamount/internal/conform/format"
)

const (
	pageBytes   = 1 << 20
	pageEntries = 1 << 16
	// tightPageEntries gives the codec more to match, and saves headers where a column is almost nothing.
	tightPageEntries = 1 << 20
	tightPageBytes   = 8 << 20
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
	dictionary  Dictionary

	plain, packed, other, page []byte
}

// Open starts a chunk. The page that emit gets is valid only during the call.
func (w *Writer) Open(leaf *format.Node, compression Compression, emit func(page []byte) error) {
	w.leaf, w.compression, w.emit, w.Encoding = leaf, compression, emit, format.Plain
	w.chunk = format.Chunk{Codec: codecs[compression]}
	w.chunk.Encodings.Add(format.RLE)
	w.pending.Reset(leaf.Width())
	w.dictionary.Reset(leaf.Width())
}

// Write adds a batch. Its indices are those that Intern returned.
func (w *Writer) Write(b *Batch) error {
	if !b.Indexed && len(b.Values.Data) >= HugePage { // a page of its own spares a copy
		if err := w.flush(); err != nil {
			return err
		}
		return w.writePage(b)
	}
	return w.write(b, Span{0, len(b.Def)}, Span{0, b.valueCount()})
}

func (w *Writer) write(b *Batch, entries, values Span) error {
	if w.pending.valueCount() == 0 {
		w.pending.Indexed = b.Indexed
	}
	switched := b.Indexed != w.pending.Indexed && values.End > values.Start
	if !switched && w.fullness() > 0 && w.fullness() < longRowFactor && len(b.Rep) > 0 {
		rest := entries // of the row in progress
		if length := bytes.IndexByte(b.Rep[entries.Start:entries.End], 0); length >= 0 {
			rest.End = rest.Start + length
		}
		restValues := Span{values.Start, values.Start + Count(b.Def[rest.Start:rest.End], w.leaf.MaxDef)}
		if w.pending.appendRange(b, rest, restValues); rest == entries {
			return nil
		}
		entries.Start, values.Start = rest.End, restValues.End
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
	limit, byteLimit := pageEntries, pageBytes
	if w.compression >= Zstd {
		limit = tightPageEntries
	}
	if w.compression == TightZstd {
		byteLimit = tightPageBytes
	}
	return max(len(w.pending.Def)/limit, len(w.pending.Values.Data)/byteLimit)
}

func (w *Writer) flush() error {
	if len(w.pending.Def) == 0 {
		return nil
	}
	defer w.pending.Reset(w.leaf.Width())
	return w.writePage(&w.pending)
}

func (w *Writer) writePage(b *Batch) error {
	header := format.PageHeader{Type: format.DataPage, NumValues: int32(len(b.Def))}
	w.plain = appendLevels(appendLevels(w.plain[:0], b.Rep, w.leaf.MaxRep), b.Def, w.leaf.MaxDef)
	if levels := len(w.plain); len(b.Indices) > 0 {
		w.packIndices(&header, levels, b.Indices)
	} else {
		w.packValues(&header, levels, &b.Values)
	}
	w.chunk.NumValues += int64(len(b.Def))
	w.plain, w.other = emptied(w.plain), emptied(w.other)
	return w.emit(w.finishPage(header))
}

// offer compresses w.plain, and keeps it as the page unless an earlier offer was smaller.
func (w *Writer) offer(header *format.PageHeader, encoding format.Encoding) {
	w.other = w.compression.compress(w.other, w.plain)
	if first := header.UncompressedSize == 0; first || len(w.other) < len(w.packed) {
		w.packed, w.other = w.other, w.packed
		header.Encoding, header.UncompressedSize = encoding, int32(len(w.plain))
	}
}

func (w *Writer) packIndices(header *format.PageHeader, levels int, indices []uint32) {
	offer := func(width int) {
		w.plain = appendHybrid(append(w.plain[:levels], byte(width)), indices, uint(width))
		w.offer(header, format.RLEDictionary)
	}
	width := max(bits.Len(uint(w.dictionary.Entries.Len()-1)), 1)
	offer(width)
	// A deleted row shifts the bits that follow, which hides a repeating pattern from the codec.
	// Whole bytes stay aligned.
	if patterned := len(w.packed) < len(w.plain)*7/8; width%8 != 0 && (patterned || w.compression >= Zstd) {
		offer((width + 7) / 8 * 8)
	}
}

func (w *Writer) packValues(header *format.PageHeader, levels int, values *Values) {
	physical := w.leaf.Physical
	w.plain = withRoom(w.plain, len(values.Data))
	candidates := []format.Encoding{usableEncoding(w.Encoding, physical), format.Plain, tightEncodings[physical]}
	if values.Len() == 0 {
		candidates = candidates[1:2]
	} else if w.compression != TightZstd {
		candidates = candidates[:1]
	}
	for i, encoding := range candidates {
		if !slices.Contains(candidates[:i], encoding) {
			w.plain = appendValues(w.plain[:levels], values, physical, encoding)
			w.offer(header, encoding)
		}
	}
}

func (w *Writer) finishPage(header format.PageHeader) []byte {
	header.Size, header.CRC, header.HasCRC = int32(len(w.packed)), crc32.ChecksumIEEE(w.packed), true
	page := append(withRoom(header.Append(w.page[:0]), len(w.packed)), w.packed...)
	w.chunk.Encodings.Add(header.Encoding)
	w.chunk.Size += int64(len(page))
	w.chunk.UncompressedSize += int64(len(page)-len(w.packed)) + int64(header.UncompressedSize)
	w.page, w.packed = emptied(page), emptied(w.packed)
	return page
}

// Finish emits the last data page and then the dictionary page, if the chunk's DictionarySize says
// there is one. The chunk lacks its offset and statistics.
func (w *Writer) Finish() (format.Chunk, error) {
	if err := w.flush(); err != nil || w.dictionary.Entries.Len() == 0 {
		return w.chunk, err
	}
	plain := w.dictionary.Entries.Data
	if w.leaf.Physical == format.Boolean {
		plain = appendValues(nil, &w.dictionary.Entries, format.Boolean, format.Plain)
	}
	w.packed = w.compression.compress(w.packed, plain)
	header := format.PageHeader{
		Type: format.DictionaryPage, NumValues: int32(w.dictionary.Entries.Len()), UncompressedSize: int32(len(plain)),
	}
	if len(plain) >= HugePage {
		w.dictionary = Dictionary{}
	}
	page := w.finishPage(header)
	w.chunk.DictionarySize = int64(len(page))
	return w.chunk, w.emit(page)
}
