// Package columnar reads chosen columns of a checkpoint's Parquet files, by name, as cursors over
// values or as JSON records. It fetches only those columns, in few requests.
//
// Cursors and records report corrupt data by panicking, as arrow-go itself does for some pages. Every
// goroutine that uses them defers Recover.
package columnar

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/metadata"
	"golang.org/x/sync/errgroup"

	"github.com/deltamount/deltamount/internal/delta"
)

const (
	wholeFileSize  = 1 << 20   // a file up to this size takes one request
	usualTailSize  = 128 << 10 // of a larger file; most footers fit
	trailerSize    = 8
	maxFooterSize  = 64 << 20
	bridgedGap     = 256 << 10 // unwanted bytes that cost less than another request
	requestSize    = 16 << 20
	parallelRanges = 8
	chunkSlack     = 100 // arrow-go reads this far past the chunks of old parquet-mr
	// Every row names another file, so no honest checkpoint compresses this well.
	maxRowsPerByte = 16
)

// Recover turns a panic into an error that matches delta.ErrInvalidLog.
func Recover(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("%w: %v", delta.ErrInvalidLog, cause)
	}
}

// Source is where a file's bytes come from.
type Source struct {
	Size int64
	Read func(ctx context.Context, offset, length int64) (io.ReadCloser, error)
	// Open is set where small reads are cheap. Columns are then streamed, not fetched whole.
	Open func(ctx context.Context) (OpenFile, error)
}

// OpenFile is a file open for random access.
type OpenFile interface {
	io.ReaderAt
	io.Closer
}

// File is a Parquet file whose footer has been read. It is immutable and holds nothing open.
type File struct {
	source Source
	tail   span
	footer *metadata.FileMetaData
	root   *Field
}

type span struct {
	offset int64
	data   []byte
}

// Open reads the footer.
func Open(ctx context.Context, source Source) (_ *File, err error) {
	defer Recover(&err)
	size := source.Size
	if size <= trailerSize {
		panic("it is too short to be Parquet")
	}
	f := &File{source: source}
	tailSize := size
	if size > wholeFileSize {
		tailSize = usualTailSize
	}
	if err := f.readTail(ctx, tailSize); err != nil {
		return nil, err
	}
	trailer := f.tail.data[tailSize-trailerSize:]
	footerSize := int64(binary.LittleEndian.Uint32(trailer)) + trailerSize
	switch {
	case !bytes.HasSuffix(trailer, []byte("PAR1")) || footerSize > size:
		panic("it does not end like Parquet, so it may be truncated")
	case footerSize > maxFooterSize:
		panic(fmt.Sprintf("its footer is larger than the limit of %d MiB", maxFooterSize>>20))
	case footerSize > tailSize:
		if err := f.readTail(ctx, footerSize); err != nil {
			return nil, err
		}
	}
	f.parseFooter(f.tail.data[int64(len(f.tail.data))-footerSize : len(f.tail.data)-trailerSize])
	return f, nil
}

func (f *File) readTail(ctx context.Context, length int64) error {
	f.tail = span{f.source.Size - length, make([]byte, length)}
	return f.fetch(ctx, f.tail)
}

func (f *File) fetch(ctx context.Context, into span) error {
	body, err := f.source.Read(ctx, into.offset, int64(len(into.data)))
	if err != nil {
		return err
	}
	defer body.Close()
	_, err = io.ReadFull(body, into.data)
	return err
}

func (f *File) parseFooter(encoded []byte) {
	f.footer = must(metadata.NewFileMetaData(encoded, nil))
	f.footer.SetSourceFileSize(f.source.Size)
	f.footer.WriterVersion() // computed on first use, which must not be concurrent
	f.root = newField(f.footer.Schema, f.footer.Schema.Root(), 0, 0, 0)
	var rows int64
	for _, group := range f.footer.RowGroups {
		if group.NumRows < 0 || group.NumRows > f.source.Size*maxRowsPerByte-rows {
			panic("it claims more rows than its size allows")
		}
		rows += group.NumRows
	}
	if rows != f.footer.NumRows {
		panic("its row groups do not add up to its rows")
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Weight estimates the bytes of memory that the file takes.
func (f *File) Weight() int64 { return int64(len(f.tail.data) + 8*f.footer.Size()) }

// Field finds a top-level column. It returns nil if there is none.
func (f *File) Field(name string) *Field { return f.root.Child(name) }

// Groups counts the row groups.
func (f *File) Groups() int { return f.footer.NumRowGroups() }

// Group is one row group, ready to be decoded. Its cursors may be used concurrently.
type Group struct {
	file   *File
	reader *file.RowGroupReader
	spans  []span
	opened OpenFile
}

// Group prepares to read the given fields, of which any may be nil, from one row group.
func (f *File) Group(ctx context.Context, index int, fields ...*Field) (_ *Group, err error) {
	defer Recover(&err)
	g := &Group{file: f, spans: []span{f.tail}}
	properties := parquet.NewReaderProperties(nil)
	properties.BufferedStreamEnabled = true
	g.reader = must(file.NewParquetReader(io.NewSectionReader(g, 0, f.source.Size),
		file.WithMetadata(f.footer), file.WithReadProps(properties))).RowGroup(index)
	if f.tail.offset == 0 {
		return g, nil
	}
	if f.source.Open == nil {
		return g, g.prefetch(ctx, fields)
	}
	g.opened, err = f.source.Open(ctx)
	return g, err
}

func (g *Group) prefetch(ctx context.Context, fields []*Field) error {
	type extent struct{ start, end int64 }
	var wanted []extent
	for _, field := range fields {
		for _, leaf := range field.leaves() {
			chunk := must(g.reader.MetaData().ColumnChunk(leaf.column))
			start := chunk.DataPageOffset()
			if dictionary := chunk.DictionaryPageOffset(); dictionary > 0 {
				start = min(start, dictionary)
			}
			length := chunk.TotalCompressedSize()
			if start < 0 || length < 0 || length > g.file.source.Size-start {
				panic("a column lies outside the file")
			}
			wanted = append(wanted, extent{start, min(start+length+chunkSlack, g.file.tail.offset)})
		}
	}
	slices.SortFunc(wanted, func(a, b extent) int { return cmp.Compare(a.start, b.start) })
	requests, ctx := errgroup.WithContext(ctx)
	requests.SetLimit(parallelRanges)
	for len(wanted) > 0 && wanted[0].start < g.file.tail.offset {
		run := wanted[0]
		for wanted = wanted[1:]; len(wanted) > 0 && wanted[0].start <= run.end+bridgedGap; wanted = wanted[1:] {
			run.end = max(run.end, wanted[0].end)
		}
		for start := run.start; start < run.end; start += requestSize {
			piece := span{start, make([]byte, min(requestSize, run.end-start))}
			g.spans = append(g.spans, piece)
			requests.Go(func() error { return g.file.fetch(ctx, piece) })
		}
	}
	return requests.Wait()
}

// ReadAt serves the file's bytes from memory where they have been fetched.
func (g *Group) ReadAt(p []byte, offset int64) (int, error) {
	for done := 0; done < len(p); {
		at := offset + int64(done)
		i := slices.IndexFunc(g.spans, func(s span) bool { return s.offset <= at && at < s.offset+int64(len(s.data)) })
		switch {
		case i >= 0:
			done += copy(p[done:], g.spans[i].data[at-g.spans[i].offset:])
		case g.opened == nil:
			return done, io.ErrUnexpectedEOF
		default:
			n, err := g.opened.ReadAt(p[done:], at)
			return done + n, err
		}
	}
	return len(p), nil
}

// Rows counts the group's rows.
func (g *Group) Rows() int { return int(g.reader.NumRows()) }

// Bytes estimates the total length of a leaf's values.
func (g *Group) Bytes(leaf *Field) int {
	const bestCompression = 16 // keeps a false footer from sizing a buffer
	chunk := must(g.reader.MetaData().ColumnChunk(leaf.column))
	return int(max(0, min(chunk.TotalUncompressedSize(), g.file.source.Size*bestCompression)))
}

// Close releases the file.
func (g *Group) Close() {
	if g.opened != nil {
		g.opened.Close()
	}
}
