package tableop

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/extensions"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet/compress"

	"github.com/deltamount/deltamount/internal/rowformat"
	"github.com/deltamount/deltamount/internal/testenv/logtest"
	"github.com/deltamount/deltamount/parquetwrite"
	"github.com/deltamount/deltamount/tests/harness"
)

func arrowStream(t testing.TB, columnType arrow.DataType, valuesJSON string) []byte {
	values, _, err := array.FromJSON(memory.DefaultAllocator, columnType, strings.NewReader(valuesJSON))
	harness.Check(t, err)
	return streamOf(t, values)
}

func streamOf(t testing.TB, values arrow.Array) []byte {
	schema := arrow.NewSchema([]arrow.Field{{Name: "c", Type: values.DataType(), Nullable: true}}, nil)
	var stream bytes.Buffer
	writer := ipc.NewWriter(&stream, ipc.WithSchema(schema))
	harness.Check(t, writer.Write(array.NewRecordBatch(schema, []arrow.Array{values}, int64(values.Len()))))
	harness.Check(t, writer.Close())
	return stream.Bytes()
}

// writtenAs writes a stream to a new table, and returns the table's rows as CSV or else the error.
func writtenAs(t *testing.T, stream []byte) string {
	table := localTable(t, t.TempDir())
	if _, err := table.Write(t.Context(), Sources{}, []Stream{{"in", bytes.NewReader(stream)}}, parquetwrite.Append); err != nil {
		return err.Error()
	}
	var out strings.Builder
	harness.Check(t, table.Cat(t.Context(), Query{Limit: -1}, rowformat.CSV, &out))
	return out.String()
}

func TestArrowValuesAreKeptOrRefused(t *testing.T) {
	nanos, seconds := &arrow.TimestampType{Unit: arrow.Nanosecond}, &arrow.TimestampType{Unit: arrow.Second, TimeZone: "+02:00"}
	for _, c := range []struct {
		typ          arrow.DataType
		values, want string
	}{
		{arrow.PrimitiveTypes.Uint32, `[4294967295]`, "c\n4294967295\n"},
		{arrow.PrimitiveTypes.Uint64, `[9223372036854775808]`, `column "c": the uint64 value 9223372036854775808 would change`},
		{arrow.FixedWidthTypes.Float16, `[1.5, null]`, "c\n1.5\n\n"},
		{nanos, `[-1000]`, "c\n1969-12-31T23:59:59.999999\n"},
		{nanos, `[1001]`, "00:00:00.000001001"},
		{seconds, `[60]`, "c\n1970-01-01T00:01:00Z\n"},
		{seconds, `[9223372036855]`, "would change"},
		{arrow.FixedWidthTypes.Date64, `[1]`, "would change"},
		{&arrow.Decimal64Type{Precision: 18, Scale: 2}, `["-1.25"]`, "c\n-1.25\n"},
		{&arrow.Decimal256Type{Precision: 38, Scale: 2}, `["-1.25"]`, "c\n-1.25\n"},
		{&arrow.Decimal256Type{Precision: 39}, `["1"]`, "cannot hold the Arrow type"},
		{&arrow.FixedSizeBinaryType{ByteWidth: 2}, `["AP8="]`, "c\nAP8=\n"},
		{extensions.NewUUIDType(), `["00000000-0000-0000-0000-0000000000ff"]`, "c\n00000000-0000-0000-0000-0000000000ff\n"},
		{arrow.FixedSizeListOf(1, arrow.PrimitiveTypes.Uint8), `[null, [7]]`, "c\n\n[7]\n"},
		{&arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Uint8, ValueType: arrow.BinaryTypes.String}, `["a", null, "", "a"]`, "c\na\n\n\"\"\na\n"},
		{&arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Int8, ValueType: arrow.BinaryTypes.String}, `[null]`, "c\n\n"},
		{arrow.FixedWidthTypes.Time64us, `[1]`, "cannot hold the Arrow type"},
		{arrow.Null, `[null]`, "only nulls and no type"},
	} {
		if got := writtenAs(t, arrowStream(t, c.typ, c.values)); !strings.Contains(got, c.want) {
			t.Errorf("%s %s: got %q, want %q", c.typ, c.values, got, c.want)
		}
	}
}

// pandas gives this type to a category column in which every value is missing.
func TestArrowDictionaryOfNullsFitsAnyColumn(t *testing.T) {
	index := arrow.PrimitiveTypes.Int8
	missing := array.NewDictionaryArray(&arrow.DictionaryType{IndexType: index, ValueType: arrow.Null},
		array.MakeArrayOfNull(memory.DefaultAllocator, index, 2), array.NewNull(0))
	got := writtenAs(t, append(arrowStream(t, arrow.BinaryTypes.String, `["a"]`), streamOf(t, missing)...))
	if got != "c\na\n\n\n" && got != "c\n\n\na\n" { // the two files come in any order
		t.Errorf("got %q, want one value and two nulls", got)
	}
}

func TestLargeArrowBatchesAreSlicedRight(t *testing.T) {
	var given []string
	want := bytes.NewBufferString("c\n")
	for i := range sliceRows + 100 {
		if i%7 == 0 {
			given = append(given, "null")
			fmt.Fprintln(want)
		} else {
			given = append(given, fmt.Sprintf(`{"a":["%d",null]}`, i))
			fmt.Fprintf(want, `"{""a"":[""%d"",null]}"`+"\n", i)
		}
	}
	columnType := arrow.StructOf(arrow.Field{Name: "a", Type: arrow.LargeListOf(arrow.BinaryTypes.LargeString), Nullable: true})
	if got := writtenAs(t, arrowStream(t, columnType, "["+strings.Join(given, ",")+"]")); got != want.String() {
		t.Errorf("got %.200s ... %s", got, got[max(0, len(got)-200):])
	}
}

func FuzzArrowStream(f *testing.F) {
	f.Add(arrowStream(f, arrow.ListOf(arrow.BinaryTypes.String), `[["a", null], null]`))
	f.Add(arrowStream(f, &arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Int8, ValueType: arrow.BinaryTypes.String}, `["a", "a"]`))
	f.Fuzz(func(t *testing.T, stream []byte) {
		in := bytes.NewReader(stream)
		err := convertArrowStream(t.Context(), in, io.Discard, compress.Codecs.Snappy)
		if read := stream[:len(stream)-in.Len()]; err == nil && !bytes.HasSuffix(read, make([]byte, 4)) {
			t.Error("a stream with no end marker was taken")
		}
	})
}

func TestArrowTextThatIsNotUTF8IsRefused(t *testing.T) {
	stream := bytes.Replace(arrowStream(t, arrow.BinaryTypes.String, `["caf_e"]`), []byte("caf_"), []byte("caf\xe9"), 1)
	if got := writtenAs(t, stream); !strings.Contains(got, `column "c"`) || !strings.Contains(got, "not UTF-8") {
		t.Errorf("got %q", got)
	}
}

func TestArrowDecimalBeyondItsPrecisionIsRefused(t *testing.T) {
	for precision, beyond := range map[int32][]byte{5: {4: 1}, 18: {8: 1}, 20: {12: 1}} {
		stream := arrowStream(t, &arrow.Decimal128Type{Precision: precision}, `["12345"]`)
		value := stream[bytes.LastIndex(stream, []byte{0x39, 0x30, 0, 0}):]
		copy(value[2:], beyond[2:])
		if got := writtenAs(t, stream); !strings.Contains(got, `column "c"`) {
			t.Errorf("precision %d: got %q", precision, got)
		}
	}
}

func TestArrowRowsGetTheTablesCodec(t *testing.T) {
	log := logtest.New(t).Create(logtest.Metadata(map[string]string{"delta.parquet.compression.codec": "zstd"}))
	table := localTable(t, log.Dir)
	table.Options.MergeSchema = true
	_, err := table.Write(t.Context(), Sources{}, []Stream{{"in", bytes.NewReader(arrowStream(t, arrow.PrimitiveTypes.Int64, "[1]"))}}, parquetwrite.Append)
	harness.Check(t, err)
	names, err := filepath.Glob(filepath.Join(log.Dir, "*.parquet"))
	harness.Check(t, err)
	stored, err := os.ReadFile(names[0])
	harness.Check(t, err)
	if zstdMagic := []byte{0x28, 0xb5, 0x2f, 0xfd}; !bytes.Contains(stored, zstdMagic) {
		t.Error("the stored file has no zstd frame")
	}
}
