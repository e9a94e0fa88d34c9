package column

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"runtime/debug"

	"github.com/deltamount/deltamount/internal/conform/format"
)

// ReadError is a failure to read the file, as against a fault in it.
type ReadError struct{ Err error }

func (e ReadError) Error() string { return e.Err.Error() }
func (e ReadError) Unwrap() error { return e.Err }

const (
	readAhead     = 256 << 10
	maxHeaderSize = 16 << 20 // headers may hold whole values as statistics
)

// pageReader reads a chunk's pages in order.
type pageReader struct {
	file        io.ReaderAt
	offset, end int64 // what is not yet in the buffer
	codec       format.Codec
	buffer      []byte
	unread      []byte // a part of buffer
	plain       []byte
}

func (p *pageReader) done() bool { return len(p.unread) == 0 && p.offset == p.end }

// fill makes n bytes unread, or all that the chunk has left.
func (p *pageReader) fill(n int) error {
	have := len(p.unread)
	if have >= n || p.offset == p.end {
		return nil
	}
	size := have + int(min(int64(max(n+1024, readAhead)-have), p.end-p.offset)) // with the next header
	if cap(p.buffer) < size {
		p.dropHuge()
	}
	p.buffer = withRoom(p.buffer[:0], size)[:size]
	copy(p.buffer, p.unread)
	p.unread = p.buffer
	read, err := p.file.ReadAt(p.buffer[have:], p.offset)
	if p.offset += int64(read); read == size-have {
		return nil
	}
	if err == nil || errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return ReadError{err}
}

func (p *pageReader) header() (format.PageHeader, error) {
	for want := 256; ; want *= 8 {
		if err := p.fill(want); err != nil {
			return format.PageHeader{}, err
		}
		header, length, err := format.DecodePageHeader(p.unread)
		if err == nil {
			if p.unread = p.unread[length:]; int64(int(header.Size)-len(p.unread)) > p.end-p.offset {
				return header, errors.New("a page runs past the end of its column")
			}
			return header, nil
		}
		if !errors.Is(err, io.ErrUnexpectedEOF) || p.offset == p.end || want >= maxHeaderSize {
			return header, fmt.Errorf("invalid page header: %w", err)
		}
	}
}

func (p *pageReader) skipBody(header format.PageHeader) {
	buffered := min(int(header.Size), len(p.unread))
	p.unread, p.offset = p.unread[buffered:], p.offset+int64(int(header.Size)-buffered)
}

// body returns the page whose header was just read, decompressed. The caller may change it, and use
// it until the next header is read.
func (p *pageReader) body(header format.PageHeader) ([]byte, error) {
	size := int(header.Size)
	if err := p.fill(size); err != nil {
		return nil, err
	}
	body := p.unread[:size:size]
	p.unread = p.unread[size:]
	if header.HasCRC && crc32.ChecksumIEEE(body) != header.CRC {
		return nil, errors.New("a page fails its checksum")
	}
	if p.codec == format.Uncompressed || header.Raw {
		return body, nil
	}
	levels := header.RepSize + header.DefSize
	p.plain = withRoom(p.plain[:0], int(header.UncompressedSize)+zstdSlack)[:header.UncompressedSize]
	plain := p.plain
	if copy(plain, body[:levels]); levels < header.UncompressedSize {
		if err := decompress(p.codec, plain[levels:], body[levels:]); err != nil {
			return nil, fmt.Errorf("a page cannot be decompressed: %w", err)
		}
	}
	if p.dropHuge(); size >= HugePage {
		debug.FreeOSMemory() // the collector allows garbage in proportion to what it last found in use
	}
	return plain, nil
}

// dropHuge leaves huge buffers to whoever still uses them.
func (p *pageReader) dropHuge() {
	if p.buffer, p.plain = emptied(p.buffer), emptied(p.plain); p.buffer == nil {
		p.unread = bytes.Clone(p.unread)
	}
}
