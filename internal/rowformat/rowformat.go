// Package rowformat writes a table's rows in the formats that cat offers. The text formats have their
// own encoders, because those of the Arrow library confuse null with the empty string and cannot
// write every type or value.
package rowformat

import (
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/parquet/compress"

	"github.com/deltamount/deltamount/internal/conform"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/panics"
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

// lineWriter encodes the parts of a batch on all cores.
type lineWriter struct {
	out     io.Writer
	schema  delta.Schema
	encoder func(delta.Schema, []arrow.Array) encoder
	buffers [][]byte
}

func (w *lineWriter) Write(batch arrow.RecordBatch) error {
	const leastRowsPerPart = 1000
	rows := int(batch.NumRows())
	parts := min(runtime.GOMAXPROCS(0), 1+rows/leastRowsPerPart)
	w.buffers = append(w.buffers, make([][]byte, max(0, parts-len(w.buffers)))...)
	failures := make([]error, parts)
	var group sync.WaitGroup
	for part := range parts {
		group.Go(func() {
			defer panics.Recover(&failures[part], notText)
			encode, text := w.encoder(w.schema, batch.Columns()), w.buffers[part][:0]
			for row := rows * part / parts; row < rows*(part+1)/parts; row++ {
				text = append(encode(text, row), '\n')
			}
			w.buffers[part] = text
		})
	}
	group.Wait()
	for part, text := range w.buffers[:parts] {
		if failures[part] != nil {
			return failures[part]
		}
		if _, err := w.out.Write(text); err != nil {
			return err
		}
	}
	return nil
}

func (w *lineWriter) Close() error { return nil }

// notText describes a panic while a value is formatted.
const notText = "use the arrow or parquet format, since a value cannot be written as text"

var errNotUTF8 = errors.New("a string is not UTF-8")
