package conform

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"strings"
	"sync"
	"testing"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"

	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/testenv"
)

var check = testenv.Check

func typeOf(kind delta.Kind) delta.Type { return delta.Type{Kind: kind} }
func decimalOf(precision, scale int) delta.Type {
	return delta.Type{Kind: delta.Decimal, Precision: precision, Scale: scale}
}
func arrayOf(element delta.Type) delta.Type {
	return delta.Type{Kind: delta.Array, Element: &element, ContainsNull: true}
}
func structOf(fields ...delta.Field) delta.Type {
	return delta.Type{Kind: delta.Struct, Fields: fields}
}
func fieldOf(name string, t delta.Type) delta.Field {
	return delta.Field{Name: name, Type: t, Nullable: true}
}

func arrowField(name string, t arrow.DataType) arrow.Field {
	return arrow.Field{Name: name, Type: t, Nullable: true}
}

var (
	int32Type  = arrow.PrimitiveTypes.Int32
	int64Type  = arrow.PrimitiveTypes.Int64
	stringType = arrow.BinaryTypes.String
	snappy     = parquet.WithCompression(compress.Codecs.Snappy)
	zstd       = parquet.WithCompression(compress.Codecs.Zstd)
	noIndices  = parquet.WithDictionaryDefault(false)
)

func batchOf(t testing.TB, rows string, fields ...arrow.Field) arrow.RecordBatch {
	t.Helper()
	batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, arrow.NewSchema(fields, nil), strings.NewReader(rows))
	check(t, err)
	return batch
}

// fileOf has the Arrow library write a file.
func fileOf(t testing.TB, batch arrow.RecordBatch, options ...parquet.WriterProperty) []byte {
	t.Helper()
	var out bytes.Buffer
	writer, err := pqarrow.NewFileWriter(batch.Schema(), &out, parquet.NewWriterProperties(options...), pqarrow.DefaultWriterProps())
	check(t, err)
	check(t, writer.Write(batch))
	check(t, writer.Close())
	return out.Bytes()
}

// generated is a batch of columns c0, c1 and so on, whose values are int64, int32, float64 or string.
func generated(rows int, columns ...func(row int) any) arrow.RecordBatch {
	var fields []arrow.Field
	var arrays []arrow.Array
	for i, value := range columns {
		var t arrow.DataType
		switch value(0).(type) {
		case int64:
			t = int64Type
		case int32:
			t = int32Type
		case float64:
			t = arrow.PrimitiveTypes.Float64
		default:
			t = stringType
		}
		builder := array.NewBuilder(memory.DefaultAllocator, t)
		for row := range rows {
			switch v := value(row).(type) {
			case int64:
				builder.(*array.Int64Builder).Append(v)
			case int32:
				builder.(*array.Int32Builder).Append(v)
			case float64:
				builder.(*array.Float64Builder).Append(v)
			case string:
				builder.(*array.StringBuilder).Append(v)
			default:
				builder.AppendNull()
			}
		}
		fields, arrays = append(fields, arrowField(fmt.Sprint("c", i), t)), append(arrays, builder.NewArray())
	}
	return array.NewRecordBatch(arrow.NewSchema(fields, nil), arrays, int64(rows))
}

// scatter is a fixed pseudo-random function.
func scatter(row int) uint64 {
	x := uint64(row+1) * 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	return x ^ x>>27
}

// deletedShare deletes about the given share of rows, at random.
func deletedShare(rows int, share float64) *roaring64.Bitmap {
	deleted := roaring64.New()
	for row := range rows {
		if float64(scatter(row+7777)>>11) < share*(1<<53) {
			deleted.Add(uint64(row))
		}
	}
	return deleted
}

type memoryScratch struct {
	lock sync.Mutex
	data []byte
}

func (m *memoryScratch) WriteAt(p []byte, offset int64) (int, error) {
	m.lock.Lock()
	defer m.lock.Unlock()
	m.data = append(m.data, make([]byte, max(int(offset)+len(p)-len(m.data), 0))...)
	return copy(m.data[offset:], p), nil
}

func (m *memoryScratch) Truncate(size int64) error {
	m.data = m.data[:size]
	return nil
}

func footerOf(t testing.TB, file []byte) *Footer {
	t.Helper()
	footer, err := ReadFooter(bytes.NewReader(file), int64(len(file)))
	check(t, err)
	return footer
}

func schemaOf(t testing.TB, file []byte) delta.Schema {
	t.Helper()
	schema, err := SchemaOf(footerOf(t, file))
	check(t, err)
	return schema
}

func planOf(t testing.TB, file []byte, target Target) *Plan {
	t.Helper()
	plan, err := NewPlan(footerOf(t, file), target)
	check(t, err)
	return plan
}

func build(t testing.TB, plan *Plan, file []byte, size int64) []byte {
	t.Helper()
	scratch := &memoryScratch{}
	layout, err := plan.Build(t.Context(), bytes.NewReader(file), scratch, size)
	check(t, err)
	built, err := io.ReadAll(io.NewSectionReader(layout.Reader(bytes.NewReader(file), bytes.NewReader(scratch.data)), 0, layout.Size))
	check(t, err)
	return built
}

// batchesOf reads the named columns of a file, or all.
func batchesOf(t testing.TB, file []byte, columns ...string) iter.Seq2[arrow.RecordBatch, error] {
	t.Helper()
	schema := schemaOf(t, file)
	if all := schema; columns != nil {
		schema = nil
		for _, name := range columns {
			schema = append(schema, all[all.Index(name)])
		}
	}
	return planOf(t, file, Target{Schema: schema}).Rows(t.Context(), Opened(bytes.NewReader(file)), nil)
}

// rowsOf is what Rows reads, as a JSON array.
func rowsOf(t testing.TB, file []byte, columns ...string) string {
	t.Helper()
	rows := []json.RawMessage{}
	for batch, err := range batchesOf(t, file, columns...) {
		check(t, err)
		rows = append(rows, jsonRows(t, batch)...)
	}
	text, err := json.Marshal(rows)
	check(t, err)
	return string(text)
}

func jsonRows(t testing.TB, batch arrow.RecordBatch) (rows []json.RawMessage) {
	text, err := batch.MarshalJSON()
	check(t, err)
	check(t, json.Unmarshal(text, &rows))
	return rows
}

// wantRows has both Rows and the Arrow library read a file.
func wantRows(t testing.TB, file []byte, want string) {
	t.Helper()
	table, err := pqarrow.ReadTable(t.Context(), bytes.NewReader(file), nil, pqarrow.ArrowReadProperties{}, memory.DefaultAllocator)
	check(t, err)
	rows := []json.RawMessage{}
	for batches := array.NewTableReader(table, 0); batches.Next(); {
		rows = append(rows, jsonRows(t, batches.RecordBatch())...)
	}
	library, err := json.Marshal(rows)
	check(t, err)
	for reader, got := range map[string]string{"the library": string(library), "Rows": rowsOf(t, file)} {
		if got != want {
			t.Errorf("%s reads\n%.1000s, want\n%.1000s", reader, got, want)
		}
	}
}
