// Package conform turns a Parquet file into one that has exactly a given schema and rows.
package conform

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/parquet/compress"

	"github.com/deltamount/deltamount/internal/delta"
)

var errPending = errors.ErrUnsupported

// Causes for which a footer cannot be read; test with errors.Is.
var (
	ErrNotParquet = errors.New("not a Parquet file, or one that is cut short")
	ErrEncrypted  = errors.New("the Parquet file is encrypted")
)

// InputError is any fault of the file itself (as against I/O or cancellation).
type InputError struct {
	Cause  error
	Remedy string // for someone who is writing the file to a table
}

func (e *InputError) Error() string { return e.Cause.Error() }
func (e *InputError) Unwrap() error { return e.Cause }

// Footer is a file's parsed metadata. It is immutable, and keeps the bytes it was parsed from.
type Footer struct{}

// Chunk is where one column of one row group is stored.
type Chunk struct {
	RowGroup, Column int
	Offset, Length   int64
}

// ReadFooter reads and checks a file's metadata.
func ReadFooter(r io.ReaderAt, size int64) (*Footer, error) { return nil, errPending }

// ParseFooter is ReadFooter given the file's last FooterLength bytes, or more.
func ParseFooter(tail []byte, size int64) (*Footer, error) { return nil, errPending }

// FooterLength is the length of the tail that ParseFooter needs, these eight bytes included.
func FooterLength(last8 []byte) (int64, error) { return 0, errPending }

// NumRows counts the stored rows.
func (f *Footer) NumRows() int64 { return 0 }

// Chunks lists the column chunks by row group, then column.
func (f *Footer) Chunks() []Chunk { return nil }

// Columns names the top-level columns.
func (f *Footer) Columns() []string { return nil }

// Target is what a file is conformed to.
type Target struct {
	Schema    delta.Schema           // the columns of the result, in order
	Mapping   delta.Mapping          // how to find them in a stored file, or name them if Incoming
	Constants map[string]delta.Value // by logical name; they win over a stored column
	Deleted   *roaring64.Bitmap      // may be nil

	// Incoming marks a file that is being written to a table. Columns are found by logical name in
	// any case, conversions must be lossless, unknown columns are an error, and the result has the
	// physical names and field ids of Mapping.
	Incoming bool
	Omit     []string // columns of an incoming file to leave out, such as partition columns
}

// MustChange reports whether the log alone shows that a file cannot be served as it is.
func MustChange(t Target, deletedRows int64) bool { return false }

// OneStorage reports whether every writer stores these types alike.
func OneStorage(schema delta.Schema) bool { return false }

// Reserve is the served size of a changed file, from its log entry alone.
func Reserve(t Target, storedSize, deletedRows int64) int64 { return 0 }

// Plan says how one file becomes a Target. It is immutable.
type Plan struct{}

// NewPlan does no I/O.
func NewPlan(f *Footer, t Target) (*Plan, error) { return nil, errPending }

// Unchanged reports whether the stored bytes already are the target.
func (p *Plan) Unchanged() bool { return false }

// Needs lists the stored chunks that Build decodes: none for a pure splice.
func (p *Plan) Needs() []Chunk { return nil }

// NumRows counts the rows of the result.
func (p *Plan) NumRows() int64 { return 0 }

// Size is a size to Build with that uses what the footer tells: the stored size if the file is
// unchanged or is a splice that fits in it, the exact size of another splice, else an upper estimate.
func (p *Plan) Size() int64 { return 0 }

// ScratchFile takes rewritten chunks, from several goroutines at once.
type ScratchFile interface {
	io.WriterAt
	Truncate(size int64) error
}

// OverflowError says that a file cannot be built in the size asked for. It can in Need.
type OverflowError struct{ Need int64 }

func (e *OverflowError) Error() string { return fmt.Sprintf("the file needs %d bytes", e.Need) }

// Build makes the file, padded to size unless that is 0. A pure splice that fits touches neither
// stored nor scratch, and both may be nil. Whatever does not fit is rewritten more tightly if there
// is a scratch file, which may read any chunk; failing that the error is an *OverflowError.
func (p *Plan) Build(ctx context.Context, stored io.ReaderAt, scratch ScratchFile, size int64) (*Layout, error) {
	return nil, errPending
}

// ColumnStats describes a column, or a member of a struct, that is not itself a struct.
type ColumnStats struct {
	Path        []string // the names in the result
	Type        delta.Type
	Nulls, NaNs int64       // rows; a null struct counts for its members
	Min, Max    delta.Value // exact, leaving NaN out; Null if there is no value, and for arrays, maps and variants
}

// Check decodes every page that the result is made from, and returns the result's statistics.
// It finds every fault that Build would, and checks CRCs, lengths, UTF-8 and NOT NULL.
func (p *Plan) Check(ctx context.Context, stored io.ReaderAt) ([]ColumnStats, error) {
	return nil, errPending
}

// Empty is a file with the schema and no rows.
func Empty(schema delta.Schema) ([]byte, error) { return nil, errPending }

// SchemaOf is the table schema that holds a file's values. Every column is nullable, and pandas'
// unnamed index is left out.
func SchemaOf(f *Footer) (delta.Schema, error) { return nil, errPending }

// ArrowSchema is the schema of the batches that Rows yields and Writer takes.
func ArrowSchema(schema delta.Schema) *arrow.Schema { return nil }

// Rows reads the named columns (nil for all) of a conformed file, in that order. A batch is valid
// until the next one, unless retained.
func Rows(ctx context.Context, conformed io.ReaderAt, size int64, columns []string) iter.Seq2[arrow.RecordBatch, error] {
	return func(yield func(arrow.RecordBatch, error) bool) { yield(nil, errPending) }
}

// Writer makes a table's data file from batches.
type Writer struct{}

// NewWriter writes the columns of schema under the physical names and ids of mapping.
func NewWriter(w io.Writer, schema delta.Schema, mapping delta.Mapping, codec compress.Compression) (*Writer, error) {
	return nil, errPending
}

// Write adds rows whose columns are those of ArrowSchema, by position.
func (w *Writer) Write(batch arrow.RecordBatch) error { return errPending }

// Close writes the footer. It does not close the io.Writer.
func (w *Writer) Close() error { return errPending }
