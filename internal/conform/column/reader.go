package column

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/deltamount/deltamount/internal/conform/format"
)

// batchSize keeps a batch within the processor's cache.
const batchSize = 4096

// maxDictionaryEntries bounds the four bytes that are kept for each entry, which may itself be a bit.
const maxDictionaryEntries = format.MaxPageSize / 4

// Reader reads column chunks, one after another, reusing its memory.
type Reader struct {
	// Dictionary is the chunk's, once a batch is Indexed.
	Dictionary Values
	// Encoding is that of the last batch's page.
	Encoding format.Encoding
	// Allowance is charged for the pages, and for the copies that a rewrite makes of them. Readers
	// that one goroutine advances together have none: they all need their pages at once.
	Allowance *Allowance

	leaf          *format.Node
	pages         pageReader
	rep, def      hybrid
	values        valueDecoder
	batch         Batch
	hasDictionary bool
	started       bool
	leftInPage    int
	step          int // entries in a batch of this page
	leftInChunk   int64
	rowsLeft      int64

	dictionaryCost, pageCost int64
}

// Open starts on a chunk that must hold the given number of rows.
func (r *Reader) Open(file io.ReaderAt, leaf *format.Node, chunk *format.Chunk, rows int64) {
	r.Close()
	p := &r.pages
	p.file, p.offset, p.end, p.codec = file, chunk.Offset, chunk.Offset+chunk.Size, chunk.Codec
	r.leaf, r.hasDictionary, r.started, r.leftInPage, r.leftInChunk, r.rowsLeft = leaf, false, false, 0, chunk.NumValues, rows
	r.Dictionary.Reset(leaf.Width())
}

// Close lets go of the file, and of huge pages.
func (r *Reader) Close() {
	r.dropHugePage()
	if r.dictionaryCost >= HugePage {
		r.Dictionary = Values{}
	}
	r.pages.file, r.pages.unread, r.dictionaryCost, r.pageCost = nil, nil, 0, 0
}

// dropHugePage forgets all that points into the last page, if it was huge.
func (r *Reader) dropHugePage() {
	if r.pageCost >= HugePage {
		r.rep, r.def, r.values, r.batch = hybrid{}, hybrid{}, valueDecoder{}, Batch{}
		r.pages.dropHuge()
	}
}

// charge covers the dictionary, the page, a batch of so many bytes, and the pages being written.
func (r *Reader) charge(batchBytes int) error {
	const written, copies = 4 << 20, 4
	return r.Allowance.cover(written + r.dictionaryCost + r.pageCost + copies*int64(batchBytes))
}

// chargePage comes before the page is read.
func (r *Reader) chargePage(header format.PageHeader) error {
	const dictionaryCopies, bytesPerEntry = 5, 16
	size := int64(max(header.Size, header.UncompressedSize))
	switch r.pageCost = int64(header.Size) + size; {
	case header.Type == format.DictionaryPage:
		r.dictionaryCost = dictionaryCopies*size + bytesPerEntry*int64(header.NumValues)
	case header.Encoding == format.DeltaByteArray || header.Encoding == format.DeltaLengthByteArray:
		r.pageCost += 2 * size // one value may be all of it, and is put together elsewhere
	}
	return r.charge(0)
}

var errRowCount = errors.New("it does not hold the number of rows that the footer declares")

// Next returns the next batch, or nil at the end. The caller may change it, and use it until the
// next call. A row can span batches.
func (r *Reader) Next(ctx context.Context) (*Batch, error) {
	if err := ctx.Err(); err != nil {
		return nil, ReadError{err}
	}
	for r.leftInPage == 0 {
		if r.leftInChunk == 0 && r.rowsLeft == 0 {
			return nil, nil
		}
		if r.leftInChunk == 0 || r.pages.done() {
			return nil, errRowCount
		}
		if err := r.nextPage(0); err != nil {
			return nil, err
		}
	}
	n := min(r.leftInPage, r.step)
	r.leftInPage -= n
	if err := r.readLevels(n); err != nil {
		return nil, err
	}
	b := &r.batch
	count := Count(b.Def, r.leaf.MaxDef)
	var err error
	if b.Indexed = r.values.indexed(); b.Indexed {
		b.Indices, b.Values = resize(b.Indices, count), Values{Width: r.leaf.Width()}
		err = readHybrid(&r.values.runs, b.Indices, uint64(r.Dictionary.Len()))
	} else {
		b.Indices = b.Indices[:0]
		if b.Values, err = r.values.read(count); err == nil {
			err = r.charge(len(b.Values.Data))
		}
	}
	return b, err
}

// Skip passes the pages that end within the next rows of a column that is not repeated, and
// returns how many of the rows are left.
func (r *Reader) Skip(rows int64) (left int64, err error) {
	for err == nil && rows > 0 && int64(r.leftInPage) <= rows {
		rows, r.rowsLeft, r.leftInPage = rows-int64(r.leftInPage), r.rowsLeft-int64(r.leftInPage), 0
		if r.leftInChunk == 0 || r.pages.done() {
			break
		}
		err = r.nextPage(rows)
	}
	return rows, err
}

func (r *Reader) readLevels(n int) error {
	b, rows := &r.batch, n
	if b.Rep = b.Rep[:0]; r.leaf.MaxRep > 0 {
		b.Rep = resize(b.Rep, n)
		if err := readHybrid(&r.rep, b.Rep, uint64(r.leaf.MaxRep)+1); err != nil {
			return err
		}
		if rows = Count(b.Rep, 0); !r.started && b.Rep[0] != 0 {
			return errors.New("it starts in the middle of a row")
		}
	}
	if r.started, r.rowsLeft = true, r.rowsLeft-int64(rows); r.rowsLeft < 0 {
		return errRowCount
	}
	if b.Def = resize(b.Def, n); r.leaf.MaxDef == 0 {
		clear(b.Def)
		return nil
	}
	return readHybrid(&r.def, b.Def, uint64(r.leaf.MaxDef)+1)
}

// nextPage leaves a data page unread if it has no more entries than will be skipped.
func (r *Reader) nextPage(skipped int64) error {
	r.dropHugePage()
	header, err := r.pages.header()
	if err != nil {
		return err
	}
	count := int(header.NumValues)
	if header.Type == format.DataPage || header.Type == format.DataPageV2 {
		if r.leftInChunk -= int64(count); r.leftInChunk < 0 {
			return errRowCount
		}
		if r.leftInPage = count; count > 0 && int64(count) <= skipped {
			r.pages.skipBody(header)
			return nil
		}
	}
	if err := r.chargePage(header); err != nil {
		return err
	}
	body, err := r.pages.body(header)
	if err != nil {
		return err
	}
	switch {
	case header.Type == format.DictionaryPage:
		return r.readDictionary(header, body)
	case header.Type == format.IndexPage || count == 0:
		return nil
	case header.Type == format.DataPage:
		if r.rep, body, err = cutLevels(body, header.RepEncoding, r.leaf.MaxRep, count); err == nil {
			r.def, body, err = cutLevels(body, header.DefEncoding, r.leaf.MaxDef, count)
		}
	case header.Type == format.DataPageV2:
		r.rep = hybrid{data: body[:header.RepSize], width: levelWidth(r.leaf.MaxRep)}
		r.def = hybrid{data: body[header.RepSize:][:header.DefSize], width: levelWidth(r.leaf.MaxDef)}
		body = body[header.RepSize+header.DefSize:]
	default:
		err = fmt.Errorf("page type %d is not supported", header.Type)
	}
	if err != nil {
		return err
	}
	r.Encoding = header.Encoding
	if err := r.values.start(r.leaf, header.Encoding, body); err != nil {
		return err
	}
	// Batches are copied several times on their way, so those of long values are kept to about a page.
	valueSize := max(len(body)/count+r.values.prefixes.highest(count), len(r.Dictionary.Data)/max(r.Dictionary.Len(), 1), 1)
	r.step = min(max(pageBytes/valueSize, 1), batchSize)
	return nil
}

func (r *Reader) readDictionary(header format.PageHeader, body []byte) error {
	if r.hasDictionary || header.NumValues > maxDictionaryEntries || header.Encoding != format.Plain && header.Encoding != format.PlainDictionary {
		return errors.New("it has an invalid dictionary")
	}
	if err := r.values.start(r.leaf, format.Plain, body); err != nil {
		return err
	}
	entries, err := r.values.read(int(header.NumValues))
	if err != nil {
		return err
	}
	if r.hasDictionary = true; len(body) >= HugePage {
		r.Dictionary = entries // the page is dropped before the next is read, so nothing overwrites it
	} else {
		r.Dictionary.appendRange(&entries, 0, entries.Len())
	}
	return nil
}

// cutLevels splits one kind of levels off the front of a version 1 page.
func cutLevels(page []byte, encoding format.Encoding, highest uint8, count int) (levels hybrid, rest []byte, err error) {
	levels.width = levelWidth(highest)
	switch size := (count*int(levels.width) + 7) / 8; {
	case highest == 0:
		rest = page
	case encoding == format.RLE:
		levels.data, rest, err = cutPrefixed(page)
	case encoding == format.BitPacked && size <= len(page):
		levels.packed, levels.left, rest = reverseBits(page[:size], int(levels.width)), uint64(count), page[size:]
	default:
		err = errors.New("a page has invalid levels")
	}
	return levels, rest, err
}

// reverseBits turns the deprecated packing, most significant bit first, into the usual one.
func reverseBits(packed []byte, width int) []byte {
	out := make([]byte, len(packed))
	for bit := range len(packed) * 8 / width * width {
		to := bit - bit%width + width - 1 - bit%width
		out[to/8] |= packed[bit/8] >> (7 - bit%8) & 1 << (to % 8)
	}
	return out
}
