package conform

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/parquet"

	"github.com/deltamount/deltamount/internal/delta"
)

// filterOn keeps the rows whose value in a column of longs passes.
func filterOn(name string, passes func(id int) bool) *Filter {
	return &Filter{Columns: []string{name}, Select: func(batch arrow.RecordBatch, rows []int32) ([]int32, error) {
		for row, id := range batch.Column(0).(*array.Int64).Int64Values() {
			if passes(int(id)) {
				rows = append(rows, int32(row))
			}
		}
		return rows, nil
	}}
}

// mixedRow is a row as it is stored, and as it is read with an added constant and an added field.
func mixedRow(id int) (stored, read string) {
	list, text, flag, nested, nestedRead := "null", "null", "null", "null", "null"
	if id%7 != 0 {
		length := int(scatter(id) % 4)
		if id == 4000 {
			length = 9000 // spans batches
		}
		list = "[" + strings.TrimSuffix(strings.Repeat(fmt.Sprint(id, ","), length), ",") + "]"
	}
	if id%5 != 0 || id > 6000 {
		text, flag = fmt.Sprintf(`"%x"`, scatter(id%700)), fmt.Sprint(scatter(id)%3 == 0)
	}
	if id%11 != 0 {
		nested, nestedRead = fmt.Sprintf(`{"x":%d}`, id%90), fmt.Sprintf(`{"new":null,"x":%d}`, id%90)
	}
	return fmt.Sprintf(`{"b":%s,"id":%d,"l":%s,"n":%s,"s":%s}`, flag, id, list, nested, text),
		fmt.Sprintf(`{"b":%s,"id":%d,"l":%s,"n":%s,"p":"constant","s":%s}`, flag, id, list, nestedRead, text)
}

func TestFilteredRowsMatchAModel(t *testing.T) {
	const rows = 9000
	stored, read := make([]string, rows), make([]string, rows)
	for id := range rows {
		stored[id], read[id] = mixedRow(id)
	}
	batch := batchOf(t, "["+strings.Join(stored, ",")+"]",
		arrowField("l", arrow.ListOf(int64Type)), arrowField("id", int64Type), arrowField("s", stringType),
		arrowField("b", arrow.FixedWidthTypes.Boolean), arrowField("n", arrow.StructOf(arrowField("x", int32Type))))
	long := typeOf(delta.Long)
	target := Target{Constants: map[string]delta.Value{"p": {Bytes: "constant"}}, Schema: delta.Schema{
		fieldOf("s", typeOf(delta.String)), fieldOf("p", typeOf(delta.String)), fieldOf("id", long), fieldOf("l", arrayOf(long)),
		fieldOf("n", structOf(fieldOf("new", long), fieldOf("x", long))), fieldOf("b", typeOf(delta.Boolean)),
	}}
	some := deletedShare(4000, 0.2)
	some.AddRange(5000, 7900)
	smallPages := []parquet.WriterProperty{parquet.WithDataPageSize(200), parquet.WithBatchSize(100)}
	for layout, options := range map[string][]parquet.WriterProperty{
		"large pages": {snappy},
		"fallback":    append(smallPages, parquet.WithDictionaryPageSizeLimit(3000), parquet.WithMaxRowGroupLength(2600)),
		"deltas": append(smallPages, noIndices, parquet.WithDataPageVersion(parquet.DataPageV2),
			parquet.WithEncodingFor("n.x", parquet.Encodings.DeltaBinaryPacked), parquet.WithEncodingFor("s", parquet.Encodings.DeltaByteArray)),
	} {
		file := fileOf(t, batch, options...)
		for selection, passes := range map[string]func(id int) bool{
			"all":    nil,
			"none":   func(int) bool { return false },
			"ends":   func(id int) bool { return id == 0 || id == rows-1 },
			"sparse": func(id int) bool { return scatter(id)%400 == 0 || id == 4000 },
			"tenth":  func(id int) bool { return scatter(id+1)%10 == 0 },
			"runs":   func(id int) bool { return id/300%5 == 3 },
			"dense":  func(id int) bool { return id%1000 != 999 },
		} {
			for _, target.Deleted = range []*roaring64.Bitmap{roaring64.New(), some} {
				var filter *Filter
				if passes != nil {
					filter = filterOn("id", passes)
				}
				var got, want []string
				for id := range rows {
					if !target.Deleted.Contains(uint64(id)) && (passes == nil || passes(id)) {
						want = append(want, read[id])
					}
				}
				for batch, err := range planOf(t, file, target).Rows(t.Context(), Opened(bytes.NewReader(file)), filter) {
					check(t, err)
					for _, row := range jsonRows(t, batch) {
						var compact bytes.Buffer
						check(t, json.Compact(&compact, row))
						got = append(got, compact.String())
					}
					Recycle(batch)
				}
				if !slices.Equal(got, want) {
					t.Errorf("%s, %s, %d deleted: the %d rows differ from the model's %d", layout, selection, target.Deleted.GetCardinality(), len(got), len(want))
				}
			}
		}
	}
}

func TestFilteredRowsOfManyBatchesStayAligned(t *testing.T) {
	const rows = 3*batchRows + 5
	text := func(id int) string { return strings.Repeat(fmt.Sprint(id%50), 150) } // so that a batch of ids takes several of texts
	file := fileOf(t, generated(rows, func(id int) any { return int64(id) }, func(id int) any { return text(id) }), parquet.WithMaxRowGroupLength(100_000))
	passes := func(id int) bool { return id < batchRows || id > 2*batchRows && id%9 != 0 }
	next := 0
	for batch, err := range planOf(t, file, Target{Schema: schemaOf(t, file)}).Rows(t.Context(), Opened(bytes.NewReader(file)), filterOn("c0", passes)) {
		check(t, err)
		for row, id := range batch.Column(0).(*array.Int64).Int64Values() {
			for !passes(next) {
				next++
			}
			if got := batch.Column(1).(*array.String).Value(row); int(id) != next || got != text(next) {
				t.Fatalf("got %d and %.10q, want row %d", id, got, next)
			}
			next++
		}
		Recycle(batch)
	}
	if next != rows {
		t.Errorf("the rows end at %d, want %d", next, rows)
	}
}

func TestAFilterSparesTheChunksWithoutAMatch(t *testing.T) {
	file := fileOf(t, generated(30, func(id int) any { return int64(id) }, func(id int) any { return fmt.Sprint(id) }), parquet.WithMaxRowGroupLength(10))
	for match, want := range map[int]string{-1: "0.0 1.0 2.0", 25: "0.0 1.0 2.0 2.1"} {
		var announced []string
		open := func(chunks []Chunk) io.ReaderAt {
			for _, chunk := range chunks {
				announced = append(announced, fmt.Sprint(chunk.RowGroup, ".", chunk.Column))
			}
			return bytes.NewReader(file)
		}
		for _, err := range planOf(t, file, Target{Schema: schemaOf(t, file)}).Rows(t.Context(), open, filterOn("c0", func(id int) bool { return id == match })) {
			check(t, err)
		}
		if got := strings.Join(announced, " "); got != want {
			t.Errorf("for row %d it reads %q, want %q", match, got, want)
		}
	}
}

func TestRecycledMemoryIsLentOnce(t *testing.T) {
	batch := batchOf(t, `[{"l":[]},{"l":["a"]}]`, arrowField("l", arrow.ListOf(stringType)))
	Recycle(KeepRows(batch, []int32{0}))
	lent := map[*byte]bool{}
	for range 1000 {
		first := &newBuffer(1)[:1][0]
		if lent[first] {
			t.Fatal("one buffer has two users")
		}
		lent[first] = true
	}
}
