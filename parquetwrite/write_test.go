package parquetwrite

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/parquet/compress"

	"github.com/deltamount/deltamount/internal/delta"
)

func bytesOf(in Input) []byte { return must(io.ReadAll(io.NewSectionReader(in.Data, 0, in.Size))) }

func TestFileThatFitsIsStoredAsItIs(t *testing.T) {
	f, in := newFixture(t, Options{}), ids(3, 1, 2)
	result := f.write(Write{ID: "one", User: "ann"}, in)
	want(t, "result", result, Result{Rows: 3, Files: 1, Bytes: in.Size, TableID: f.state().Metadata.ID})
	add := f.added(0)[0]
	want(t, "same bytes", bytes.Equal(f.stored(add.Path), bytesOf(in)), true)
	want(t, "stats", add.Stats, `{"numRecords":3,"minValues":{"id":1},"maxValues":{"id":3},"nullCount":{"id":0}}`)
	info := f.actions(0)[0].CommitInfo
	want(t, "commitInfo", fmt.Sprintf("%s %s %s %s", info.Operation, info.UserName, info.TxnID, info.OperationParameters), `WRITE ann one map[mode:"Append" partitionBy:"[]"]`)
	want(t, "protocol", fmt.Sprint(f.state().Protocol), "{1 2 [] []}")
}

func TestInputIsConvertedOrRefused(t *testing.T) {
	f := layout{schema: schemaOf("id integer!", "name string", "note string")}.create(t, Options{})
	f.append(file(schemaOf("NAME string", "Id long"), `{"NAME":"a","Id":1}`))
	f.wantRows(`{"id":1,"name":"a"}`)
	f.refuses(Write{}, ids(5, 1<<40), "in.parquet", `"id"`, "1099511627776")
	f.refuses(Write{}, file(schemaOf("id integer"), `{"id":null}`), `"id"`, "NOT NULL")
	f.refuses(Write{}, file(schemaOf("id integer", "extra long"), `{"id":1}`), `"extra"`, "--merge-schema")
	f.refuses(Write{}, Input{Name: "a.csv", Data: strings.NewReader("id,name\n1,a\n2,b\n"), Size: 16}, "a.csv", "not a Parquet file")
	wantRefusal(t, f.Check(t.Context(), file(schemaOf("id string"), `{"id":"x"}`)), `"id"`)
	want(t, "check of a good file", f.Check(t.Context(), ids(1)), nil)
}

func TestCorruptPagesAreRefusedOnEveryPath(t *testing.T) {
	schema := schemaOf("p long", "id long")
	good := file(schema, `{"p":1,"id":1}`, `{"p":2,"id":2}`)
	for _, chunk := range footerOf(bytesOf(good)).Chunks() {
		data := bytesOf(good)
		copy(data[chunk.Offset+chunk.Length-12:], bytes.Repeat([]byte{0xff}, 12))
		bad := Input{Name: "bad.parquet", Data: bytes.NewReader(data), Size: good.Size}
		for _, table := range []layout{
			{schema: schema},
			{schema: schema, partitionBy: []string{"p"}},
			{schema: schema, properties: map[string]string{"delta.constraints.c": "id + p > 0"}},
		} {
			table.create(t, Options{}).refuses(Write{}, bad, "bad.parquet", "corrupt")
		}
	}
}

func TestNoRowsMakeAVersionWithNoFile(t *testing.T) {
	f := newFixture(t, Options{})
	want(t, "files", f.append(ids()).Files, 0)
	want(t, "schema", f.state().Schema[0].Name, "id")
	f.append(ids(1))
	want(t, "version", f.write(Write{Mode: Overwrite}, ids()).Version, 2)
	f.wantRows()
	_, err := newFixture(t, Options{}).try(Write{})
	wantRefusal(t, err, "no input")
}

func TestModes(t *testing.T) {
	schema := schemaOf("id long", "at timestamp")
	const early, late = `"at":"2026-01-01T00:00:00Z"`, `"at":"2026-01-02T00:00:00Z"`
	f := newFixture(t, Options{})
	f.write(Write{Mode: ErrorIfExists, PartitionBy: []string{"AT"}}, file(schema, `{"id":1,`+early+`}`, `{"id":2,`+late+`}`, `{"id":3}`))
	_, err := f.try(Write{Mode: ErrorIfExists}, ids(4))
	want(t, "ErrorIfExists", errors.Is(err, fs.ErrExist), true)
	want(t, "Ignore", f.write(Write{Mode: Ignore}, ids(4)), Result{Skipped: true})
	f.refuses(Write{PartitionBy: []string{"id"}}, ids(4), `partitioned by ["at"]`)

	// Another writer spells the same partition differently.
	respelled := f.added(0)[0]
	for _, add := range f.added(0) {
		if strings.HasPrefix(add.PartitionValues["at"], "2026-01-01") {
			respelled = add
		}
	}
	respelled.PartitionValues = delta.PartitionValues{"at": "2026-01-01 00:00:00"}
	f.put(1, delta.Action{Add: &respelled})
	f.write(Write{Mode: OverwritePartitions}, file(schema, `{"id":5,`+early+`}`, `{"id":6}`))
	f.wantRows(`{"id":5,`+early+`}`, `{"id":2,`+late+`}`, `{"id":6}`)
	f.write(Write{Mode: Overwrite}, ids(7))
	f.wantRows(`{"id":7}`)
}

func TestCompression(t *testing.T) {
	for name, codec := range codecs {
		f := newFixture(t, Options{Compression: name})
		f.append(ids(1, 2))
		want(t, name, footerOf(f.stored(f.added(0)[0].Path)).CompressedWith(codec), true)
		f.wantRows(`{"id":1}`, `{"id":2}`)
	}
	schema := schemaOf("id long", "p long")
	f := layout{schema: schema, partitionBy: []string{"p"}, properties: map[string]string{"delta.parquet.compression.codec": "ZSTD"}}.create(t, Options{})
	f.append(file(schema, `{"p":1}`, `{"p":2}`))
	want(t, "the table's codec", footerOf(f.stored(f.added(1)[0].Path)).CompressedWith(compress.Codecs.Zstd), true)
	if _, err := newFixture(t, Options{Compression: "rar"}).try(Write{}, ids(1)); err == nil || !strings.Contains(err.Error(), `"rar"`) {
		t.Errorf("an unknown codec gave %v", err)
	}
}

func TestNewTableTakesItsSchemaFromAllInputs(t *testing.T) {
	f := newFixture(t, Options{})
	f.append(
		file(schemaOf("id integer!", "late void"), `{"id":1}`),
		file(schemaOf("ID long", "late string", "at timestamp_ntz"), `{"ID":5000000000,"late":"x"}`))
	want(t, "schema", f.state().Metadata.SchemaString, structOf("id long", "late string", "at timestamp_ntz"))
	want(t, "protocol", fmt.Sprint(f.state().Protocol), "{3 7 [timestampNtz] [appendOnly invariants timestampNtz]}")
	f.wantRows(`{"id":1}`, `{"id":5000000000,"late":"x"}`)

	newFixture(t, Options{}).refuses(Write{}, file(schemaOf("id long", "none void"), `{"id":1}`), `"none"`, "no type")
	newFixture(t, Options{}).refuses(Write{}, file(schemaOf("id long", "ID long"), `{"id":1}`), "twice")
	newFixture(t, Options{}).refuses(Write{PartitionBy: []string{"id"}}, ids(1), "all of its columns")
	newFixture(t, Options{}).refuses(Write{PartitionBy: []string{"day"}}, ids(1), `"day"`)
	newFixture(t, Options{}).refuses(Write{PartitionBy: []string{"s"}}, file(schemaOf("id long", "s "+structOf("a long"))), "struct")
}

func mapped(id int) string {
	return fmt.Sprintf(`{"delta.columnMapping.id":%d,"delta.columnMapping.physicalName":"c%d"}`, id, id)
}

func TestMergeSchemaUnderColumnMapping(t *testing.T) {
	list := func(members ...string) string {
		return `{"type":"array","containsNull":true,"elementType":` + structOf(members...) + `}`
	}
	for _, mode := range []string{"name", "id"} {
		f := newFixture(t, Options{MergeSchema: true})
		f.put(0, delta.Action{Protocol: &delta.Protocol{MinReaderVersion: 2, MinWriterVersion: 5}}, layout{
			schema:      schemaOf("id long "+mapped(1), "p string "+mapped(2), "items "+list("a long "+mapped(4))+" "+mapped(3)),
			properties:  map[string]string{"delta.columnMapping.mode": mode, maxColumnIDProperty: "9"},
			partitionBy: []string{"p"},
		}.metadata())
		f.append(ids(1).under("p=x"))
		want(t, "actions of an append that adds no column", len(f.actions(1)), 2)
		want(t, "partition values", f.added(1)[0].PartitionValues["c2"], "x")
		want(t, "stats", strings.Contains(f.added(1)[0].Stats, `"minValues":{"c1":1}`), true)

		rows := []string{`{"id":2,"p":"y","items":[{"a":1,"b":"n"}],"s":{"at":"2026-01-01T00:00:00"}}`, `{"id":3,"p":"z"}`}
		f.append(file(schemaOf("id long", "p string", "items "+list("b string", "a long"), "s "+structOf("at timestamp_ntz")), rows...))
		f.wantRows(append(rows, `{"id":1,"p":"x"}`)...)
		want(t, "stats of a split file", strings.Contains(f.added(2)[0].Stats, `"minValues":{"c1":`), true)
		var numbered []string
		f.state().Schema.Walk(func(path []string, field delta.Field) {
			id, _ := field.ID()
			numbered = append(numbered, fmt.Sprint(strings.Join(path, "."), id))
		})
		want(t, "ids", strings.Join(numbered, " "), "id1 p2 items3 items.a4 items.b10 s11 s.at12")
		want(t, "maxColumnId", f.state().Metadata.Configuration[maxColumnIDProperty], "12")
		want(t, "protocol", fmt.Sprint(f.state().Protocol),
			"{3 7 [columnMapping timestampNtz] [appendOnly changeDataFeed checkConstraints columnMapping generatedColumns invariants timestampNtz]}")
	}
}

func TestMergeSchemaKeepsTypesAndReservedNames(t *testing.T) {
	f := layout{schema: schemaOf("id integer"), features: []string{"changeDataFeed"}, properties: map[string]string{"delta.enableChangeDataFeed": "true"}}.
		create(t, Options{MergeSchema: true})
	f.refuses(Write{}, ids(1<<40), "cannot hold")
	f.refuses(Write{}, file(schemaOf("id integer", "_change_type string"), `{"id":1}`), "_change_type")
	f.append(ids(1).under("source=web"))
	f.wantRows(`{"id":1,"source":"web"}`)
	want(t, "partition columns", len(f.state().Partitioning), 0)
}

func TestNoTableIsCreatedInALog(t *testing.T) {
	f := &fixture{t: t, dir: t.TempDir() + "/" + delta.LogDir}
	_, err := f.reopen(Options{}).try(Write{}, ids(1))
	wantRefusal(t, err, "a table's log")
}
