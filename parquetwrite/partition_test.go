package parquetwrite

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"

	"github.com/deltamount/deltamount/internal/conform"
	"github.com/deltamount/deltamount/internal/delta"
)

func TestDirectoriesPartitionANewTable(t *testing.T) {
	f := newFixture(t, Options{})
	f.append(ids(1).under("job/zip=10/kind=a%2Fb"))
	f.append(ids(2).under("zip=007/kind="+delta.HiveNull), ids(3))
	want(t, "partition columns", fmt.Sprint(f.state().Metadata.PartitionColumns), "[zip kind]")
	f.wantRows(`{"id":1,"zip":"10","kind":"a/b"}`, `{"id":2,"zip":"007"}`, `{"id":3}`)

	typed := newFixture(t, Options{})
	typed.append(file(schemaOf("id long", "day integer"), `{"id":1,"day":7}`).under("DAY=07"))
	typed.wantRows(`{"id":1,"day":7}`)
	want(t, "stored columns", fmt.Sprint(footerOf(typed.stored(typed.added(0)[0].Path)).Columns()), "[id]")
}

func TestPartitionValuesThatWouldChangeAreRefused(t *testing.T) {
	table := func(column string) *fixture {
		return layout{schema: schemaOf("id long", column), partitionBy: []string{"p"}}.create(t, Options{})
	}
	text := schemaOf("id long", "p string")
	f := table("p string")
	f.refuses(Write{}, file(text, `{"p":"a"}`, `{"p":"b"}`).under("p=a"), `"p" is "a"`, `has "b"`)
	f.refuses(Write{}, file(text, `{"p":null}`).under("p=a"), "has null")
	f.refuses(Write{}, file(text, `{"p":"a"}`, `{"p":"b"}`, `{"p":""}`), `"p"`, "null")
	f.refuses(Write{}, ids(1).under("p="), "empty")
	f.refuses(Write{}, ids(1).under("p=%FF"), `"\xff"`)
	f.refuses(Write{}, ids(1).under("p=a/p=b"), "two directories")
	f.refuses(Write{}, ids(1).under("q=a"), `"q"`)
	table("p long").refuses(Write{}, ids(1).under("p=1.5"), `"1.5"`)
	table("p long!").refuses(Write{}, ids(1), "NOT NULL")
	table("p long!").refuses(Write{}, ids(1).under("p="+delta.HiveNull), "NOT NULL")
	table("p timestamp").refuses(Write{}, ids(1).under("p=2026-01-01 10%3A00%3A00"), "no time zone")
	table("p timestamp_ntz").refuses(Write{}, ids(1).under("p=2026-01-01T10:00:00+02:00"), "has a time zone")
	table("p binary").refuses(Write{}, file(schemaOf("id long", "p binary"), `{"p":"/w=="}`), "cannot hold")
	table("p date").refuses(Write{}, file(schemaOf("id long", "p date"), `{"p":5000000}`), "cannot hold")
}

func TestAwkwardPartitionValuesStayTextInsideTheTable(t *testing.T) {
	var rows []string
	for i, value := range []string{"..", "../../x", "/", "/etc", "a\x00b", strings.Repeat("é", 150), "%41", "a b+c", "x=y", delta.HiveNull, "null", `"\`, "\n"} {
		rows = append(rows, fmt.Sprintf(`{"id":%d,"p":%s}`, i, quote(value)))
	}
	f := newFixture(t, Options{})
	f.write(Write{PartitionBy: []string{"p"}}, file(schemaOf("id long", "p string"), rows...))
	f.wantRows(rows...)
	want(t, "files", len(f.files()), len(rows)+1)
	want(t, "entries beside the table", len(must(filepath.Glob(f.dir+"/../*"))), 1)
	for _, path := range f.files() {
		want(t, path+" is at most one directory deep", strings.Count(path, "/") <= 1, true)
	}
}

func TestZerosOfBothSignsAreTwoPartitions(t *testing.T) {
	schema := schemaOf("id long", "p double")
	for _, zeros := range [][2]string{{"0.0", "-0.0"}, {"-0.0", "0.0"}} {
		for _, groupRows := range []int64{1, 2} {
			f := layout{schema: schema, partitionBy: []string{"p"}}.create(t, Options{})
			rows := []string{`{"id":1,"p":` + zeros[0] + "}", `{"id":2,"p":` + zeros[1] + "}"}
			want(t, "files", f.write(Write{}, inSmallGroups(schema, rows, groupRows, 1)).Files, 2)
		}
	}
}

func TestEveryTypeCanPartition(t *testing.T) {
	schema := schemaOf("id long", "a boolean", "b byte", "c short", "d integer", "e long", "f float", "g double",
		"h decimal(30,2)", "i string", "j binary", "k date", "l timestamp", "m timestamp_ntz")
	rows := []string{
		`{"id":1,"a":true,"b":-1,"c":2,"d":3,"e":4,"f":0.1,"g":1e300,"h":"-1234567890123456789012.50","i":"x","j":"YWI=","k":"0001-01-01",` +
			`"l":"1969-12-31T23:59:59.999999Z","m":"2026-01-01T00:00:00.000001"}`,
		`{"id":2,"a":false,"b":0,"c":0,"d":0,"e":0,"f":0,"g":0,"h":"0","k":"1970-01-01"}`, `{"id":3}`, `{"id":4}`,
	}
	f := newFixture(t, Options{})
	want(t, "files", f.write(Write{PartitionBy: schema[1:].Names()}, file(schema, rows...)).Files, 3)
	f.wantRows(rows...)
}

// randomColumn returns a type as schemaOf takes it, and a source of its values in JSON.
func randomColumn(random *rand.Rand, depth int) (string, func() string) {
	quoted := func(kind string) string {
		if strings.HasPrefix(kind, "{") {
			return kind
		}
		return `"` + kind + `"`
	}
	several := func(item func() string) string {
		items := make([]string, random.IntN(3))
		for i := range items {
			items[i] = item()
		}
		return "[" + strings.Join(items, ",") + "]"
	}
	primitives := [][]string{
		{"void", "null"}, {"boolean", "true", "false"}, {"byte", "1", "-2"}, {"short", "3", "4"}, {"date", "5", "6"}, {"double", "0.5", "7"},
		{"decimal(20,1)", `"1.5"`, `"-8"`}, {"string", `""`, `"a"`, `"longer"`}, {"string", `""`}, {"binary", `"YQ=="`},
	}
	primitive := primitives[random.IntN(len(primitives))]
	kind, value := primitive[0], func() string { return primitive[1+random.IntN(len(primitive)-1)] }
	if depth > 0 {
		inner, member := randomColumn(random, depth-1)
		switch random.IntN(3) {
		case 0:
			kind, value = structOf("a "+inner), func() string { return `{"a":` + member() + `}` }
		case 1:
			kind, value = `{"type":"array","elementType":`+quoted(inner)+`}`, func() string { return several(member) }
		default:
			kind = `{"type":"map","keyType":"string","valueType":` + quoted(inner) + `}`
			value = func() string { return several(func() string { return `{"key":"k","value":` + member() + `}` }) }
		}
	}
	nullsInFour := random.IntN(5) * random.IntN(2)
	return kind, func() string {
		if random.IntN(4) < nullsInFour {
			return "null"
		}
		return value()
	}
}

// inSmallGroups is file by another writer, with row groups of a few rows, and dictionaries that may fill up.
func inSmallGroups(schema delta.Schema, rows []string, groupRows, dictionaryBytes int64) Input {
	var data bytes.Buffer
	properties := parquet.NewWriterProperties(parquet.WithMaxRowGroupLength(groupRows), parquet.WithDictionaryPageSizeLimit(dictionaryBytes),
		parquet.WithBatchSize(4), parquet.WithDataPageSize(16))
	writer := must(pqarrow.NewFileWriter(conform.ArrowSchema(schema), &data, properties, pqarrow.DefaultWriterProps()))
	for group := range slices.Chunk(rows, int(groupRows)) {
		must(0, writer.Write(batchOf(schema, group...)))
	}
	must(0, writer.Close())
	return Input{Name: "in.parquet", Data: bytes.NewReader(data.Bytes()), Size: int64(data.Len())}
}

func TestSplittingKeepsEveryRowOfAnyType(t *testing.T) {
	defer func(limits conform.Splitter) { splitLimits = limits }(splitLimits)
	const partitions = 4
	for seed := range uint64(48) {
		random := rand.New(rand.NewPCG(seed, 0))
		columns, rows := []string{"id long", "p integer"}, make([]string, 80)
		for id := range rows {
			rows[id] = fmt.Sprintf(`{"id":%d,"p":%d`, id, random.IntN(1+id*partitions/len(rows)))
		}
		for column := range 8 {
			kind, value := randomColumn(random, column%4)
			columns = append(columns, fmt.Sprintf("c%d %s", column, kind))
			for id := range rows {
				rows[id] += fmt.Sprintf(`,"c%d":%s`, column, value())
			}
		}
		for id := range rows {
			rows[id] += "}"
		}
		inRounds := seed%4 == 1
		splitLimits.GroupRows, splitLimits.RoundBytes = []int64{1, 7, 1 << 20}[seed%3], map[bool]int64{true: 1, false: 1 << 30}[inRounds]
		f := layout{schema: schemaOf(columns...), partitionBy: []string{"p"}}.create(t, Options{})
		var files int64
		if tx := must(f.Begin(t.Context())); seed%4 == 0 {
			must(0, tx.AddRows(t.Context(), batches(tx.shape.Schema, rows, 1+random.IntN(20)), false))
			files = must(tx.Commit(t.Context(), Operation{})).Files
		} else {
			files = f.write(Write{}, inSmallGroups(tx.shape.Schema, rows, 5+random.Int64N(30), 1<<random.IntN(8))).Files
		}
		if f.wantRows(rows...); files > partitions != inRounds {
			t.Errorf("seed %d gives %d files", seed, files)
		}
	}
}

func TestPartitionsThatShareALowByteStayApart(t *testing.T) {
	var rows []string
	for i, day := range []int{0, 256, 0, 1, -256, 256, 256, 1, 257, 0} {
		rows = append(rows, fmt.Sprintf(`{"id":%d,"day":%d}`, i, day))
	}
	f := newFixture(t, Options{})
	want(t, "files", f.write(Write{PartitionBy: []string{"day"}}, file(schemaOf("id long", "day integer"), rows...)).Files, 5)
	f.wantRows(rows...)
}
