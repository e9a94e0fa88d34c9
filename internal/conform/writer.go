package conform

import (
	"io"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"

	"github.com/deltamount/deltamount/internal/delta"
)

// A row group is held in memory until it has this many rows, or has taken this many bytes of batches.
const (
	writerGroupRows  = 1 << 20
	writerGroupBytes = 64 << 20
)

// Writer makes a table's data file from batches.
type Writer struct {
	file     *pqarrow.FileWriter
	columns  delta.Schema
	schema   *arrow.Schema
	buffered int64
}

// NewWriter writes the columns of schema under the physical names and ids of mapping.
func NewWriter(w io.Writer, schema delta.Schema, mapping delta.Mapping, codec compress.Compression) (_ *Writer, err error) {
	defer recovered(&err)
	writer := &Writer{columns: schema, schema: arrow.NewSchema(arrowNaming{true, mapping}.fields(schema), nil)}
	properties := parquet.NewWriterProperties(parquet.WithCompression(codec), parquet.WithCreatedBy(createdBy),
		parquet.WithMaxRowGroupLength(writerGroupRows), parquet.WithStoreDecimalAsInteger(true))
	unclosed := struct{ io.Writer }{w}
	writer.file, err = pqarrow.NewFileWriter(writer.schema, unclosed, properties, pqarrow.DefaultWriterProps())
	return writer, err
}

// Write adds rows whose columns are those of ArrowSchema, by position.
func (w *Writer) Write(batch arrow.RecordBatch) (err error) {
	defer recovered(&err)
	if batch.NumRows() == 0 {
		return nil
	}
	if w.buffered >= writerGroupBytes {
		w.file.NewBufferedRowGroup()
		w.buffered = 0
	}
	columns := make([]arrow.Array, len(w.columns))
	for i := range columns {
		field := w.schema.Field(i)
		columns[i] = retype(batch.Column(i), field.Type)
		if hasForbiddenNull(columns[i], field, 0, columns[i].Len()) {
			return refuse(remedyNulls, "column %q has a null where the table says NOT NULL", w.columns[i].Name)
		}
		w.buffered += usedBytes(columns[i], 0, columns[i].Len())
	}
	return w.file.WriteBuffered(array.NewRecordBatch(w.schema, columns, batch.NumRows()))
}

// Close writes the footer. It does not close the io.Writer.
func (w *Writer) Close() (err error) {
	defer recovered(&err)
	return w.file.Close()
}

// eachChild visits the ranges of a nested array's children that lie under the given range.
func eachChild(values arrow.Array, from, end int, visit func(child arrow.Array, field arrow.Field, from, end int)) {
	switch nested := values.(type) {
	case *array.Struct:
		for i := range nested.NumField() {
			visit(nested.Field(i), nested.DataType().(*arrow.StructType).Field(i), from, end)
		}
	case array.ListLike:
		if from < end {
			first, _ := nested.ValueOffsets(from)
			_, last := nested.ValueOffsets(end - 1)
			visit(nested.ListValues(), nested.DataType().(arrow.ListLikeType).ElemField(), int(first), int(last))
		}
	}
}

// hasForbiddenNull looks for what the library would write as a zero.
func hasForbiddenNull(values arrow.Array, field arrow.Field, from, end int) (found bool) {
	if _, nested := field.Type.(arrow.NestedType); field.Nullable && !nested {
		return false
	}
	check := func(from, end int) {
		eachChild(values, from, end, func(child arrow.Array, field arrow.Field, from, end int) {
			found = found || hasForbiddenNull(child, field, from, end)
		})
	}
	for row, hasNulls := from, values.NullN() > 0; hasNulls && row < end; row++ {
		if values.IsNull(row) {
			if !field.Nullable {
				return true
			}
			check(from, row)
			from = row + 1
		}
	}
	check(from, end)
	return found
}

// usedBytes is the size of a range's values, however large the buffers that it is a slice of.
func usedBytes(values arrow.Array, from, end int) int64 {
	size := 4 * int64(end-from)
	if fixed, ok := values.DataType().(arrow.FixedWidthDataType); ok {
		size = int64(fixed.BitWidth()*(end-from)) / 8
	}
	if text, ok := values.(array.BinaryLike); ok && from < end {
		size += text.ValueOffset64(end-1) + int64(text.ValueLen(end-1)) - text.ValueOffset64(from)
	}
	eachChild(values, from, end, func(child arrow.Array, _ arrow.Field, from, end int) { size += usedBytes(child, from, end) })
	return size
}
