// Package columnar reads chosen columns of a checkpoint's Parquet files, by name, as cursors over
// values or as JSON records. It fetches only those columns, in few requests.
//
// Corrupt data is reported by panicking, which keeps error checks out of the inner loops. Every
// goroutine that decodes defers Recover.
package columnar

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/deltamount/deltamount/internal/conform"
	"github.com/deltamount/deltamount/internal/conform/column"
	"github.com/deltamount/deltamount/internal/conform/format"
	"github.com/deltamount/deltamount/internal/delta"
)

const (
	wholeFileSize  = 1 << 20   // a file up to this size takes one request
	usualTailSize  = 128 << 10 // of a larger file; most footers fit
	trailerSize    = 8
	bridgedGap     = 256 << 10 // unwanted bytes that cost less than another request
	requestSize    = 16 << 20
	parallelRanges = 8
	// Every row names another file, so no honest checkpoint compresses this well.
	maxRowsPerByte = 16
)

// Recover turns a panic into an error, which matches delta.ErrInvalidLog unless a read failed.
func Recover(err *error) {
	switch cause := recover().(type) {
	case nil:
	case column.ReadError:
		*err = cause.Err
	default:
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
	footer *format.File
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
		panic(conform.ErrNotParquet)
	}
	f := &File{source: source}
	tailSize := size
	if size > wholeFileSize {
		tailSize = usualTailSize
	}
	if err := f.readTail(ctx, tailSize); err != nil {
		return nil, err
	}
	footerSize, err := conform.FooterLength(f.tail.data[tailSize-trailerSize:])
	if refusal := (*conform.InputError)(nil); errors.As(err, &refusal) {
		panic(refusal.Cause) // the remedy is meant for data files
	}
	if footerSize > size {
		panic(conform.ErrNotParquet)
	}
	if footerSize > tailSize {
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
	var err error
	if f.footer, err = format.DecodeFile(encoded); err != nil {
		panic(err)
	}
	if f.root = newField(f.footer.Root); f.root == nil {
		panic("it has no columns")
	}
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

// Size is in bytes.
func (f *File) Size() int64 { return f.source.Size }

// Weight estimates the bytes of memory that the file takes.
func (f *File) Weight() int64 {
	return int64(len(f.tail.data) + 400*len(f.footer.Leaves)*(1+f.Groups()))
}

// Field finds a top-level column. It returns nil if there is none.
func (f *File) Field(name string) *Field { return f.root.Child(name) }

// Groups counts the row groups.
func (f *File) Groups() int { return len(f.footer.RowGroups) }

// Group is one row group, ready to be decoded. Its cursors may be used concurrently.
type Group struct {
	file *File
	format.RowGroup
	ctx    context.Context
	spans  []span
	opened OpenFile
}

// Group prepares to read the given fields, of which any may be nil, from one row group.
func (f *File) Group(ctx context.Context, index int, fields ...*Field) (_ *Group, err error) {
	defer Recover(&err)
	g := &Group{file: f, RowGroup: f.footer.RowGroups[index], ctx: ctx, spans: []span{f.tail}}
	if f.tail.offset == 0 || g.NumRows == 0 {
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
			chunk := g.chunk(leaf)
			wanted = append(wanted, extent{chunk.Offset, min(chunk.Offset+chunk.Size, g.file.tail.offset)})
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

func (g *Group) chunk(leaf *Field) *format.Chunk {
	if g.NumRows == 0 {
		return &format.Chunk{} // writers give these all sorts of offsets
	}
	chunk := &g.Chunks[leaf.node.First]
	if chunk.Offset < 0 || chunk.Size < 0 || chunk.Size > g.file.source.Size-chunk.Offset {
		panic("a column lies outside the file")
	}
	return chunk
}

// Rows counts the group's rows.
func (g *Group) Rows() int { return int(g.NumRows) }

// Bytes estimates the total length of a leaf's values.
func (g *Group) Bytes(leaf *Field) int {
	const bestCompression = 16 // keeps a false footer from sizing a buffer
	return int(max(0, min(g.chunk(leaf.leaves()[0]).UncompressedSize, g.file.source.Size*bestCompression)))
}

// Close releases the file.
func (g *Group) Close() {
	if g.opened != nil {
		g.opened.Close()
	}
}
