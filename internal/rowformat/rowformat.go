// Package rowformat writes a table's rows in the formats that cat offers. The text formats have their
// own encoders, because those of the Arrow library confuse null with the empty string and cannot
// write every type or value.
package rowformat

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/parquet/compress"

	"github.com/deltamount/deltamount/internal/conform"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/panics"
	"github.com/deltamount/deltamount/internal/parallel"
)

// Format is a way to write rows.
type Format string

// The formats.
const (
	Table     Format = "table"
	CSV       Format = "csv"
	JSONLines Format = "jsonl"
	Arrow     Format = "arrow"
	Parquet   Format = "parquet"
)

// Formats lists them all.
var Formats = []Format{Table, CSV, JSONLines, Arrow, Parquet}

// Writer takes batches whose columns are those of conform.ArrowSchema. Close ends the output, so it
// is not called after a failure: what was written must not look complete.
type Writer interface {
	Write(arrow.RecordBatch) error
	Close() error
}

// NewWriter may write a header at once.
func NewWriter(out io.Writer, format Format, schema delta.Schema) (Writer, error) {
	switch format {
	case Table:
		return newTableWriter(out, schema), nil
	case CSV:
		_, err := out.Write(csvHeader(schema))
		return &lineWriter{out: out, schema: schema, encoder: csvLines}, err
	case JSONLines:
		return &lineWriter{out: out, schema: schema, encoder: jsonLines}, nil
	case Arrow:
		return ipc.NewWriter(out, ipc.WithSchema(conform.ArrowSchema(schema))), nil
	case Parquet:
		return conform.NewWriter(out, schema, delta.MappingNone, compress.Codecs.Snappy)
	default:
		return nil, fmt.Errorf("unknown format %q", format)
	}
}

// An encoder appends the text of one element of an array, or of one row of a batch. It panics with
// an error for a value that has no faithful text.
type encoder func(out []byte, i int) []byte

// lineWriter encodes the parts of a batch on all cores, and writes each in its turn.
type lineWriter struct {
	out     io.Writer
	schema  delta.Schema
	encoder func(delta.Schema, []arrow.Array) encoder
	buffers sync.Pool
}

func (w *lineWriter) Write(batch arrow.RecordBatch) error {
	const partRows = 2048
	rows := int(batch.NumRows())
	// Each part passes on whether it, or one before it, has failed.
	turns := make([]chan error, (rows+partRows-1)/partRows+1)
	for i := range turns {
		turns[i] = make(chan error, 1)
	}
	turns[0] <- nil
	// One more than the cores keeps them busy while a part waits for its turn.
	_ = parallel.Range(context.Background(), parallel.Cores+1, len(turns)-1, func(_ context.Context, part int) error {
		text, ok := w.buffers.Get().(*[]byte)
		if !ok {
			text = new([]byte)
		}
		defer w.buffers.Put(text)
		var failure error
		*text, failure = w.encode((*text)[:0], batch, part*partRows, min((part+1)*partRows, rows))
		if failure = cmp.Or(<-turns[part], failure); failure == nil {
			_, failure = w.out.Write(*text)
		}
		turns[part+1] <- failure
		return nil
	})
	return <-turns[len(turns)-1]
}

func (w *lineWriter) encode(text []byte, batch arrow.RecordBatch, from, end int) (_ []byte, err error) {
	defer panics.Recover(&err, notText)
	encode := w.encoder(w.schema, batch.Columns())
	for row := from; row < end; row++ {
		text = append(encode(text, row), '\n')
	}
	return text, nil
}

func (w *lineWriter) Close() error { return nil }

// notText describes a panic while a value is formatted.
const notText = "use the arrow or parquet format, since a value cannot be written as text"

var errNotUTF8 = errors.New("a string is not UTF-8")
