package conform

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/parquet/compress"

	"github.com/deltamount/deltamount/internal/delta"
)

type spillFile struct{ *os.File }

func newSpillFile(t *testing.T) spillFile {
	file, err := os.CreateTemp(t.TempDir(), "")
	check(t, err)
	return spillFile{file}
}

func (f spillFile) Close() { f.File.Close() }

// The rows span batches and blocks, and the parts span row groups.
func TestSplitKeepsRowsInOrderWithTheirStatistics(t *testing.T) {
	defer func(limit int64) { keptTableBytes = limit }(keptTableBytes)
	keptTableBytes = 500
	text := typeOf(delta.String)
	columns := delta.Schema{
		fieldOf("id", typeOf(delta.Long)), fieldOf("few", text), fieldOf("many", text), fieldOf("list", arrayOf(typeOf(delta.Integer))),
		fieldOf("n", structOf(fieldOf("f", typeOf(delta.Double)), fieldOf("d", decimalOf(22, 1)), fieldOf("b", typeOf(delta.Boolean)))),
	}
	keys := delta.Schema{fieldOf("k", text), fieldOf("j", typeOf(delta.Long))}
	all := append(columns[:len(columns):len(columns)], keys...)
	var rows []string
	want := map[string][]string{}
	for row := range 20_000 {
		random := int(uint32(scatter(row)))
		k, j := []string{`"a"`, `"b"`, "null"}[random%3], fmt.Sprint(row/7000)
		nested := []string{"null", `{"f":"NaN"}`, fmt.Sprintf(`{"f":%d.5,"d":"-%d.1","b":true}`, row%90, row)}[random/3%3]
		own := fmt.Sprintf(`{"id":%d,"few":"v%d","many":"w%d","list":[%snull],"n":%s`, row, row%11, random, strings.Repeat("7,", row%5), nested)
		rows = append(rows, fmt.Sprintf(`%s,"k":%s,"j":%s}`, own, k, j))
		want[k+j] = append(want[k+j], own+"}")
	}
	fileOf := func(schema delta.Schema, rows []string) []byte {
		return written(t, schema, compress.Codecs.Snappy, batchOf(t, "["+strings.Join(rows, ",")+"]", ArrowSchema(schema).Fields()...))
	}
	file := fileOf(all, rows)
	plan, _, err := accept(t, file, Target{Schema: columns, Omit: keys.Names()})
	check(t, err)
	keyPlan, _, err := accept(t, file, Target{Schema: keys, Omit: columns.Names()})
	check(t, err)
	splitter := Splitter{MaxParts: 9, RoundBytes: 1 << 30, GroupRows: 1000, BlockBytes: 1, NewSpill: func(int64) Spill { return newSpillFile(t) }}
	check(t, splitter.Split(t.Context(), plan, keyPlan, bytes.NewReader(file), func(parts []*Part) error {
		for _, part := range parts {
			key := fmt.Sprintf("%q%d", part.Values[0].Bytes, part.Values[1].Int)
			if part.Values[0].Null {
				key = "null" + key[2:]
			}
			scratch := newSpillFile(t)
			layout, stats, err := part.Build(t.Context(), compress.Codecs.Zstd, scratch)
			check(t, err)
			built, err := io.ReadAll(io.NewSectionReader(layout.Reader(nil, scratch), 0, layout.Size))
			check(t, err)
			scratch.Close()
			checked, wantStats, err := accept(t, built, Target{Schema: columns})
			check(t, err)
			if groups := (len(want[key]) + 999) / 1000; !checked.Unchanged() || len(checked.groups) != groups || !reflect.DeepEqual(stats, wantStats) {
				t.Errorf("%s: %d row groups, want %d; statistics %v, want %v", key, len(checked.groups), groups, stats, wantStats)
			}
			if !reflect.DeepEqual(rowsAsText(t, built), rowsAsText(t, fileOf(columns, want[key]))) {
				t.Errorf("%s has other rows", key)
			}
			delete(want, key)
		}
		return nil
	}))
	if len(want) > 0 {
		t.Errorf("%d parts are missing", len(want))
	}
	splitter.MaxParts--
	if err := splitter.Split(t.Context(), plan, keyPlan, bytes.NewReader(file), nil); err == nil || !strings.Contains(err.Error(), "more than 8 partitions") {
		t.Errorf("with too many parts: %v", err)
	}
}

func rowsAsText(t *testing.T, file []byte) (text string) {
	for batch, err := range batchesOf(t, file) {
		check(t, err)
		encoded, err := json.Marshal(batch)
		check(t, err)
		text += string(encoded)
	}
	return text
}
