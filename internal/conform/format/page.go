package format

import (
	"errors"
	"fmt"
)

// MaxPageSize limits a page, compressed or not. Writers aim at 1 MiB, and DuckDB at up to 100 MB.
const MaxPageSize = 256 << 20

// Codec is a compression codec.
type Codec int32

// The codecs.
const (
	Uncompressed Codec = iota
	Snappy
	Gzip
	LZO
	Brotli
	HadoopLZ4
	Zstd
	LZ4Raw
)

// Encoding is how values or levels are laid out in a page.
type Encoding int32

// The encodings.
const (
	Plain Encoding = iota
	_
	PlainDictionary
	RLE
	BitPacked
	DeltaBinaryPacked
	DeltaLengthByteArray
	DeltaByteArray
	RLEDictionary
	ByteStreamSplit
)

// PageType tells what a page holds.
type PageType int32

// The page types.
const (
	DataPage PageType = iota
	IndexPage
	DictionaryPage
	DataPageV2
)

// PageHeader precedes each page.
type PageHeader struct {
	Type                   PageType
	Size, UncompressedSize int32
	CRC                    uint32
	HasCRC                 bool
	NumValues              int32
	Encoding               Encoding

	DefEncoding, RepEncoding Encoding // DataPage
	DefSize, RepSize         int32    // DataPageV2, whose levels are never compressed
	Raw                      bool     // DataPageV2: nor are its values
}

// DecodePageHeader also returns the header's length. The error is io.ErrUnexpectedEOF if data is too short.
func DecodePageHeader(data []byte) (h PageHeader, length int, err error) {
	d := &decoder{data: data}
	var seen fieldSet
	for f := range d.structure().members {
		switch seen.add(f); f.id {
		case 1:
			h.Type = PageType(f.int32())
		case 2:
			h.UncompressedSize = f.int32()
		case 3:
			h.Size = f.int32()
		case 4:
			h.CRC, h.HasCRC = uint32(f.int32()), true
		case 5, 7:
			h.decodeV1(f)
		case 8:
			h.decodeV2(f)
		default:
			f.skip()
		}
	}
	seen.require(d.structure(), 1<<1|1<<2|1<<3)
	switch smaller := min(h.Size, h.UncompressedSize); {
	case d.err != nil:
		return h, 0, d.err
	case min(smaller, h.NumValues, h.DefSize, h.RepSize) < 0 || int64(h.DefSize)+int64(h.RepSize) > int64(smaller):
		return h, 0, errors.New("impossible sizes")
	case max(h.Size, h.UncompressedSize) > MaxPageSize:
		return h, 0, fmt.Errorf("the page is larger than the limit of %d MiB", MaxPageSize>>20)
	}
	return h, len(data) - len(d.data), nil
}

// decodeV1 reads the header of a data page or of a dictionary, which start alike.
func (h *PageHeader) decodeV1(header field) {
	for f := range header.members {
		switch {
		case f.id == 1:
			h.NumValues = f.int32()
		case f.id == 2:
			h.Encoding = Encoding(f.int32())
		case f.id == 3 && header.id == 5:
			h.DefEncoding = Encoding(f.int32())
		case f.id == 4 && header.id == 5:
			h.RepEncoding = Encoding(f.int32())
		default:
			f.skip()
		}
	}
}

func (h *PageHeader) decodeV2(header field) {
	for f := range header.members {
		switch f.id {
		case 1:
			h.NumValues = f.int32()
		case 4:
			h.Encoding = Encoding(f.int32())
		case 5:
			h.DefSize = f.int32()
		case 6:
			h.RepSize = f.int32()
		case 7:
			h.Raw = !f.bool()
		default:
			f.skip()
		}
	}
}

// Append encodes the header of a DataPage, with run-length levels, or of a DictionaryPage.
func (h PageHeader) Append(data []byte) []byte {
	e := &encoder{data: data}
	e.structElement(func() {
		e.int32(1, int32(h.Type))
		e.int32(2, h.UncompressedSize)
		e.int32(3, h.Size)
		if h.HasCRC {
			e.int32(4, int32(h.CRC))
		}
		if h.Type == DictionaryPage {
			e.structure(7, func() { e.int32(1, h.NumValues); e.int32(2, int32(Plain)) })
			return
		}
		e.structure(5, func() {
			e.int32(1, h.NumValues)
			e.int32(2, int32(h.Encoding))
			e.int32(3, int32(RLE))
			e.int32(4, int32(RLE))
		})
	})
	return e.data
}
