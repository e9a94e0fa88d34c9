package tableop

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/compute"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
)

const (
	maxArrowBatch = 4 << 30
	// A row group is built in memory, from slices of the batches.
	rowGroupBytes = 64 << 20
	sliceRows     = 32 << 10
)

var errCutShort = errors.New("the Arrow stream ends before its end marker, so its writer did not finish")

// endWatcher notices a read past the end, which a stream that ends with its marker never causes.
type endWatcher struct {
	io.Reader
	ended bool
}

func (w *endWatcher) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	w.ended = w.ended || n == 0 && errors.Is(err, io.EOF)
	return n, err
}

// convertArrowStream turns one stream into a Parquet file with the same types, where Parquet has them.
// Fitting it to the table is then the same work as for any other file.
func convertArrowStream(ctx context.Context, in io.Reader, out io.Writer, codec compress.Compression) (err error) {
	defer catch(&err)
	watcher := &endWatcher{Reader: in}
	reader, err := ipc.NewReader(watcher, ipc.WithBodySizeLimit(maxArrowBatch))
	if err != nil {
		return fmt.Errorf("not an Arrow stream: %w", err)
	}
	defer reader.Release()
	if err = writeParquet(ctx, reader.Schema(), array.IterFromReader(reader), out, codec); watcher.ended {
		return errCutShort
	}
	return err
}

func convertArrowFile(ctx context.Context, in *io.SectionReader, out io.Writer, codec compress.Compression) (err error) {
	defer catch(&err)
	reader, err := ipc.NewFileReader(in, ipc.WithBodySizeLimit(maxArrowBatch))
	if err != nil {
		return fmt.Errorf("the Arrow file is damaged or cut short: %w", err)
	}
	defer reader.Close()
	return writeParquet(ctx, reader.Schema(), func(yield func(arrow.RecordBatch, error) bool) {
		for i := 0; i < reader.NumRecords() && yield(reader.RecordBatch(i)); i++ {
		}
	}, out, codec)
}

func writeParquet(ctx context.Context, schema *arrow.Schema, rows batches, out io.Writer, codec compress.Compression) error {
	fields := schema.Fields()
	for i, field := range fields {
		var err error
		if fields[i], err = storableField(field); err != nil {
			return fmt.Errorf("column %q: %w", field.Name, err)
		}
	}
	stored := arrow.NewSchema(fields, new(schema.Metadata()))
	buffered := bufio.NewWriterSize(out, 1<<20)
	properties := parquet.NewWriterProperties(parquet.WithCompression(codec), parquet.WithStoreDecimalAsInteger(true))
	writer, err := pqarrow.NewFileWriter(stored, buffered, properties, pqarrow.DefaultWriterProps())
	if err != nil {
		return err
	}
	for batch, err := range rows {
		if err == nil {
			batch, err = storableBatch(ctx, batch, stored)
		}
		for start := int64(0); err == nil && start < batch.NumRows(); start += sliceRows {
			if writer.RowGroupTotalBytesWritten() > rowGroupBytes {
				writer.NewBufferedRowGroup()
			}
			err = errors.Join(writer.WriteBuffered(batch.NewSlice(start, min(start+sliceRows, batch.NumRows()))), ctx.Err())
		}
		if err != nil {
			return err
		}
	}
	return errors.Join(writer.Close(), buffered.Flush())
}

func storableField(field arrow.Field) (arrow.Field, error) {
	t, err := storableType(field.Type)
	return arrow.Field{Name: field.Name, Type: t, Nullable: true}, err
}

// storableType is a type with the same values that the Parquet writer takes.
func storableType(t arrow.DataType) (arrow.DataType, error) {
	switch t := t.(type) {
	case arrow.ExtensionType:
		return storableType(t.StorageType())
	case *arrow.DictionaryType:
		return storableType(t.ValueType)
	case *arrow.StringViewType:
		return arrow.BinaryTypes.LargeString, nil
	case *arrow.BinaryViewType:
		return arrow.BinaryTypes.LargeBinary, nil
	case *arrow.Date64Type:
		return arrow.FixedWidthTypes.Date32, nil
	case *arrow.Decimal32Type, *arrow.Decimal64Type:
		narrow := t.(arrow.DecimalType)
		return &arrow.Decimal128Type{Precision: narrow.GetPrecision(), Scale: narrow.GetScale()}, nil
	case *arrow.TimestampType:
		return &arrow.TimestampType{Unit: max(t.Unit, arrow.Millisecond), TimeZone: t.TimeZone}, nil
	case *arrow.StructType:
		fields := t.Fields()
		for i := range fields {
			var err error
			if fields[i], err = storableField(fields[i]); err != nil {
				return nil, err
			}
		}
		return arrow.StructOf(fields...), nil
	case *arrow.MapType:
		key, keyErr := storableType(t.KeyType())
		item, itemErr := storableType(t.ItemType())
		if err := errors.Join(keyErr, itemErr); err != nil {
			return nil, err
		}
		return arrow.MapOf(key, item), nil
	case *arrow.ListType, *arrow.LargeListType, *arrow.FixedSizeListType:
		element, err := storableType(t.(arrow.ListLikeType).Elem())
		if err != nil {
			return nil, err
		}
		if t.ID() == arrow.LIST {
			return arrow.ListOf(element), nil
		}
		return arrow.LargeListOf(element), nil
	case *arrow.DurationType, *arrow.MonthIntervalType, *arrow.DayTimeIntervalType, *arrow.MonthDayNanoIntervalType, arrow.NestedType:
		return nil, fmt.Errorf("a table cannot hold the Arrow type %s; cast it first", t)
	default:
		return t, nil
	}
}

func storableBatch(ctx context.Context, batch arrow.RecordBatch, stored *arrow.Schema) (arrow.RecordBatch, error) {
	columns := make([]arrow.Array, batch.NumCols())
	for i, column := range batch.Columns() {
		err := array.ValidateFull(column)
		if err == nil {
			columns[i], err = storable(ctx, column, stored.Field(i).Type)
		}
		if err != nil {
			return nil, fmt.Errorf("column %q: %w", batch.ColumnName(i), err)
		}
	}
	return array.NewRecordBatch(stored, columns, batch.NumRows()), nil
}

// storable converts values to their storableType, or fails if one would change.
func storable(ctx context.Context, values arrow.Array, to arrow.DataType) (arrow.Array, error) {
	switch v := values.(type) {
	case array.ExtensionArray:
		return storable(ctx, v.Storage(), to)
	case *array.Dictionary:
		dictionary, err := storable(ctx, v.Dictionary(), to)
		if err != nil {
			return nil, err
		}
		return compute.TakeArray(ctx, dictionary, v.Indices())
	case *array.Decimal32:
		return widenDecimals(v, v.Values(), to), nil
	case *array.Decimal64:
		return widenDecimals(v, v.Values(), to), nil
	}
	nested, ok := to.(arrow.NestedType)
	if !ok {
		return compute.CastArray(ctx, values, compute.SafeCastOptions(to))
	}
	data := values.Data()
	children := make([]arrow.ArrayData, len(data.Children()))
	for i, child := range data.Children() {
		converted, err := storable(ctx, array.MakeFromData(child), nested.Fields()[i].Type)
		if err != nil {
			return nil, err
		}
		children[i] = converted.Data()
	}
	buffers := data.Buffers()
	if fixed, ok := values.DataType().(*arrow.FixedSizeListType); ok {
		offsets := make([]int64, data.Offset()+data.Len()+1)
		for i := range offsets {
			offsets[i] = int64(i) * int64(fixed.Len())
		}
		buffers = []*memory.Buffer{buffers[0], memory.NewBufferBytes(arrow.GetBytes(offsets))}
	}
	return array.MakeFromData(array.NewData(to, data.Len(), buffers, children, data.NullN(), data.Offset())), nil
}

func widenDecimals[T ~int32 | ~int64](values arrow.Array, unscaled []T, to arrow.DataType) arrow.Array {
	builder := array.NewDecimal128Builder(memory.DefaultAllocator, to.(*arrow.Decimal128Type))
	for i, value := range unscaled {
		if values.IsNull(i) {
			builder.AppendNull()
		} else {
			builder.Append(decimal128.FromI64(int64(value)))
		}
	}
	return builder.NewArray()
}
