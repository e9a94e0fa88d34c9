package conform

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/parquet/compress"

	"github.com/deltamount/deltamount/internal/conform/column"
	"github.com/deltamount/deltamount/internal/conform/format"
	"github.com/deltamount/deltamount/internal/delta"
)

func written(t testing.TB, schema delta.Schema, codec compress.Compression, batches ...arrow.RecordBatch) []byte {
	var file bytes.Buffer
	writer, err := NewWriter(&file, schema, delta.MappingNone, codec)
	check(t, err)
	for _, batch := range batches {
		check(t, writer.Write(batch))
	}
	check(t, writer.Close())
	return file.Bytes()
}

func TestWriterKeepsEveryValue(t *testing.T) {
	text, lists := typeOf(delta.String), arrayOf(arrayOf(typeOf(delta.Short)))
	schema := delta.Schema{
		{Name: "id", Type: typeOf(delta.Long)}, fieldOf("void", typeOf(delta.Void)), fieldOf("s", text),
		fieldOf("m", delta.Type{Kind: delta.Map, Key: &text, Element: &lists, ContainsNull: true}),
		fieldOf("n", structOf(fieldOf("b", typeOf(delta.Boolean)), fieldOf("d", decimalOf(22, 1)), fieldOf("f", typeOf(delta.Float)))),
	}
	shapes := []string{
		``, `,"s":"","m":[],"n":{}`, `,"s":"é","m":[{"key":"a"},{"key":"b","value":[]}],"n":{"b":true,"d":"-0.1","f":1.5}`,
		`,"m":[{"key":"","value":[null,[],[-1,null,2]]}],"n":{"b":false,"d":"123456789012345678901.2"}`,
	}
	var rows []string
	for row := range 5000 {
		rows = append(rows, fmt.Sprintf(`{"id":%d%s}`, row, shapes[scatter(row)%4]))
	}
	batch := batchOf(t, "["+strings.Join(rows, ",")+"]", ArrowSchema(schema).Fields()...)
	want, err := json.Marshal(jsonRows(t, batch)[3:])
	check(t, err)
	codecs := compress.Codecs
	for _, codec := range []compress.Compression{codecs.Uncompressed, codecs.Snappy, codecs.Gzip, codecs.Brotli, codecs.Lz4Raw, codecs.Zstd} {
		file := written(t, schema, codec, batch.NewSlice(3, 10), batch.NewSlice(10, 10), batch.NewSlice(10, 5000))
		plan, _, err := accept(t, file, Target{Schema: schema})
		check(t, err)
		chunks := plan.footer.file.RowGroups[0].Chunks
		if wantRows(t, file, string(want)); !plan.Unchanged() || chunks[0].DictionarySize > 0 || chunks[2].DictionarySize == 0 {
			t.Errorf("%s: want a canonical file, with a dictionary only where values repeat; got %+v", codec, chunks)
		}
	}
}

func TestTrustingAWriterChangesNoOutcome(t *testing.T) {
	schema := delta.Schema{
		fieldOf("i", typeOf(delta.Short)), fieldOf("f", typeOf(delta.Double)), fieldOf("nan", typeOf(delta.Float)), fieldOf("b", typeOf(delta.Boolean)),
		fieldOf("d", decimalOf(22, 1)), fieldOf("x", typeOf(delta.Binary)), fieldOf("none", typeOf(delta.Long)), fieldOf("n", structOf(fieldOf("i", typeOf(delta.Long)))),
	}
	const rows = `[{"i":-300,"f":-1.5,"nan":"NaN","b":true,"d":"-0.1","x":"/w==","n":{"i":1}}, {"i":7,"f":2,"nan":1,"d":"3","x":""}, {}]`
	file := written(t, schema, compress.Codecs.Snappy, batchOf(t, rows, ArrowSchema(schema).Fields()...))
	for _, changed := range []delta.Field{schema[0], fieldOf("i", typeOf(delta.Long)), fieldOf("i", typeOf(delta.Integer))} {
		plan, want, err := accept(t, file, Target{Schema: append(delta.Schema{changed}, schema[1:]...)})
		check(t, err)
		checker := plan.NewChecker()
		checker.TrustWriter()
		trusted := len(checker.checked)
		got, err := checker.Check(t.Context(), bytes.NewReader(file))
		if check(t, err); trusted < 4 || !reflect.DeepEqual(got, want) {
			t.Errorf("trusting %d chunks gives %v, want %v", trusted, got, want)
		}
	}

	wide, narrow := delta.Schema{fieldOf("d", decimalOf(9, 0))}, delta.Schema{fieldOf("d", decimalOf(2, 0))}
	data := batchOf(t, `[{"d":"100"}]`, ArrowSchema(wide).Fields()...).Column(0).Data()
	tooLarge := array.MakeFromData(array.NewData(ArrowType(narrow[0].Type), 1, data.Buffers(), nil, 0, 0))
	file = written(t, narrow, compress.Codecs.Snappy, array.NewRecordBatch(ArrowSchema(narrow), []arrow.Array{tooLarge}, 1))
	plan, _, _ := accept(t, file, Target{Schema: narrow})
	checker := plan.NewChecker()
	checker.TrustWriter()
	if _, err := checker.Check(t.Context(), bytes.NewReader(file)); err == nil {
		t.Error("100 passes for a decimal of two digits")
	}
}

func TestWriterBoundsRowGroups(t *testing.T) {
	long := strings.Repeat("x", 8<<10)
	batch := generated(shredRows, func(row int) any { return fmt.Sprint(row, long) })
	schema := delta.Schema{fieldOf("c0", typeOf(delta.String))}
	file := written(t, schema, compress.Codecs.Snappy, batch, batch, batch, batch, batch)
	plan, stats, err := accept(t, file, Target{Schema: schema})
	check(t, err)
	if len(plan.groups) != 3 || plan.NumRows() != 5*shredRows || stats[0].Min.Bytes != "0"+long {
		t.Errorf("got %d rows in %d row groups", plan.NumRows(), len(plan.groups))
	}
}

func TestRowsBoundsBatchesOfRepeatedLongValues(t *testing.T) {
	const rows, length = 1500, 100_000
	leaf := &format.Node{Name: "a", Physical: format.ByteArray}
	file := rawFile(leaf, rows, func(leaf *format.Node) (format.Chunk, []byte) {
		return column.Constant(leaf, 0, make([]byte, length), rows)
	})
	var total int64
	for batch, err := range batchesOf(t, file) {
		check(t, err)
		if total += batch.NumRows(); batch.NumRows()*length > 2*batchBytes {
			t.Errorf("a batch has %d rows", batch.NumRows())
		}
	}
	if total != rows {
		t.Errorf("got %d rows", total)
	}
}
