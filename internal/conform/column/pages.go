package column

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"

	"golang.org/x/sync/semaphore"

	"github.com/deltamount/deltamount/internal/conform/format"
)

// ReadError is a failure to read the file, as against a fault in it.
type ReadError struct{ Err error }

func (e ReadError) Error() string { return e.Err.Error() }
func (e ReadError) Unwrap() error { return e.Err }

const (
	readAhead     = 256 << 10
	maxHeaderSize = 16 << 20 // headers may hold whole values as statistics

	// Pages above largePage draw on one budget for the whole process, so memory does not grow with
	// the number of cores.
	largePage       = 8 << 20
	largePageBudget = 192 << 20
)

var largePages = semaphore.NewWeighted(largePageBudget)

// pageReader reads a chunk's pages in order.
type pageReader struct {
	file        io.ReaderAt
	offset, end int64 // what is not yet in the buffer
	codec       format.Codec
	buffer      []byte
	unread      []byte // a part of buffer
	plain       []byte
	reserved    int64 // of largePages
	unbudgeted  bool
}

func (p *pageReader) done() bool { return len(p.unread) == 0 && p.offset == p.end }

// fill makes n bytes unread, or all that the chunk has left.
func (p *pageReader) fill(n int) error {
	have := len(p.unread)
	if have >= n || p.offset == p.end {
		return nil
	}
	size := have + int(min(int64(max(n+1024, readAhead)-have), p.end-p.offset)) // with the next header
	p.buffer = resize(p.buffer, size)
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
			p.unread = p.unread[length:]
			return header, nil
		}
		if !errors.Is(err, io.ErrUnexpectedEOF) || p.offset == p.end || want >= maxHeaderSize {
			return header, fmt.Errorf("invalid page header: %w", err)
		}
	}
}

// next returns a page, decompressed, which the caller may change and use until the next call.
func (p *pageReader) next(ctx context.Context) (format.PageHeader, []byte, error) {
	header, err := p.header()
	if err != nil {
		return header, nil, err
	}
	size := int(header.Size)
	if int64(size-len(p.unread)) > p.end-p.offset {
		return header, nil, errors.New("a page runs past the end of its column")
	}
	if err = p.reserve(ctx, int64(size)+int64(header.UncompressedSize)); err == nil {
		err = p.fill(size)
	}
	if err != nil {
		return header, nil, err
	}
	body := p.unread[:size:size]
	p.unread = p.unread[size:]
	if header.HasCRC && crc32.ChecksumIEEE(body) != header.CRC {
		return header, nil, errors.New("a page fails its checksum")
	}
	if p.codec == format.Uncompressed || header.Raw {
		return header, body, nil
	}
	levels := header.RepSize + header.DefSize
	p.plain = slices.Grow(p.plain[:0], int(header.UncompressedSize)+zstdSlack)[:header.UncompressedSize]
	if copy(p.plain, body[:levels]); levels < header.UncompressedSize {
		if err := decompress(p.codec, p.plain[levels:], body[levels:]); err != nil {
			return header, nil, fmt.Errorf("a page cannot be decompressed: %w", err)
		}
	}
	return header, p.plain, nil
}

func (p *pageReader) reserve(ctx context.Context, size int64) error {
	if size = min(size, largePageBudget); size <= max(largePage, p.reserved) || p.unbudgeted {
		return nil
	}
	p.release() // first, so that no one waits while holding a share
	if err := largePages.Acquire(ctx, size); err != nil {
		return ReadError{err}
	}
	p.reserved = size
	return nil
}

func (p *pageReader) release() {
	if p.reserved > 0 {
		largePages.Release(p.reserved)
		p.reserved, p.buffer, p.plain = 0, nil, nil
	}
}
