package parquetwrite

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet/compress"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/conform"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/storage"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// schemaOf reads columns such as "id long", "id long!" for NOT NULL, and `id long {"key":1}` with
// metadata. A nested type is given in JSON with no spaces.
func schemaOf(columns ...string) delta.Schema {
	var fields []string
	for _, column := range columns {
		parts := append(strings.SplitN(column, " ", 3), "{}")
		kind, required := strings.CutSuffix(parts[1], "!")
		if !strings.HasPrefix(kind, "{") {
			kind = string(quote(kind))
		}
		fields = append(fields, fmt.Sprintf(`{"name":%q,"type":%s,"nullable":%t,"metadata":%s}`, parts[0], kind, !required, parts[2]))
	}
	return must(delta.ParseSchema(`{"type":"struct","fields":[` + strings.Join(fields, ",") + `]}`))
}

func structOf(members ...string) string { return string(must(json.Marshal(schemaOf(members...)))) }

func batchOf(schema delta.Schema, rows ...string) arrow.RecordBatch {
	text := strings.NewReader("[" + strings.Join(rows, ",") + "]")
	batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, conform.ArrowSchema(schema), text)
	return must(batch, err)
}

func batches(schema delta.Schema, rows []string, size int) iter.Seq2[arrow.RecordBatch, error] {
	return func(yield func(arrow.RecordBatch, error) bool) {
		whole := batchOf(schema, rows...)
		for first := 0; first < len(rows); first += size {
			if !yield(whole.NewSlice(int64(first), int64(min(first+size, len(rows)))), nil) {
				return
			}
		}
	}
}

// file is an input that holds rows given as JSON objects.
func file(schema delta.Schema, rows ...string) Input {
	var data bytes.Buffer
	writer := must(conform.NewWriter(&data, schema, delta.MappingNone, compress.Codecs.Snappy))
	must(0, errors.Join(writer.Write(batchOf(schema, rows...)), writer.Close()))
	return Input{Name: "in.parquet", Data: bytes.NewReader(data.Bytes()), Size: int64(data.Len())}
}

func (in Input) under(dir string) Input {
	in.Partition = DirValues(dir)
	return in
}

func ids(values ...int) Input {
	var rows []string
	for _, value := range values {
		rows = append(rows, fmt.Sprintf(`{"id":%d}`, value))
	}
	return file(schemaOf("id long"), rows...)
}

// fixture is a table on local disk.
type fixture struct {
	*Table
	t   *testing.T
	dir string
}

func newFixture(t *testing.T, options Options) *fixture {
	return (&fixture{t: t, dir: filepath.Join(t.TempDir(), "table")}).reopen(options)
}

// reopen is the same table as another process sees it.
func (f *fixture) reopen(options Options) *fixture {
	stores := must(storage.NewRouter(storage.Config{}))
	table := NewTable(stores, deltaread.NewLog(stores, must(storage.ParseLocation(f.dir)), deltaread.NewCache(64<<20)), options)
	f.t.Cleanup(table.Wait)
	return &fixture{table, f.t, f.dir}
}

// layout describes a table that another writer made.
type layout struct {
	schema      delta.Schema
	features    []string
	properties  map[string]string
	partitionBy []string
}

func (l layout) metadata() delta.Action {
	metadata := completed(delta.Metadata{
		ID: "fixture", SchemaString: string(must(json.Marshal(l.schema))), PartitionColumns: l.partitionBy, Configuration: l.properties,
	})
	return delta.Action{Metadata: &metadata}
}

func (l layout) create(t *testing.T, options Options, more ...delta.Action) *fixture {
	protocol := &delta.Protocol{MinReaderVersion: 1, MinWriterVersion: 2}
	if l.features != nil {
		protocol = &delta.Protocol{MinReaderVersion: 2, MinWriterVersion: 7, WriterFeatures: l.features}
	}
	f := newFixture(t, options)
	f.put(0, append(more, delta.Action{Protocol: protocol}, l.metadata())...)
	return f
}

func (f *fixture) entryPath(version int64) string { return f.entryLocation(version).Key }

// put commits as another writer.
func (f *fixture) put(version int64, actions ...delta.Action) {
	var entry []byte
	for _, action := range actions {
		entry = append(append(entry, must(json.Marshal(action))...), '\n')
	}
	must(0, f.stores.Create(f.t.Context(), f.entryLocation(version), bytes.NewReader(entry), int64(len(entry))))
}

func (f *fixture) try(write Write, inputs ...Input) (Result, error) {
	write.Inputs = inputs
	return f.Write(f.t.Context(), write)
}

func (f *fixture) write(write Write, inputs ...Input) Result {
	f.t.Helper()
	result, err := f.try(write, inputs...)
	if err != nil {
		f.t.Fatal(err)
	}
	return result
}

func (f *fixture) append(inputs ...Input) Result {
	f.t.Helper()
	return f.write(Write{}, inputs...)
}

// refuses checks that a write is refused with all the words, and leaves no trace.
func (f *fixture) refuses(write Write, input Input, words ...string) {
	f.t.Helper()
	before := f.files()
	_, err := f.try(write, input)
	wantRefusal(f.t, err, words...)
	if after := f.files(); !slices.Equal(before, after) {
		f.t.Errorf("a refused write changed the files from %q to %q", before, after)
	}
}

func wantRefusal(t *testing.T, err error, words ...string) {
	t.Helper()
	if _, ok := errors.AsType[*RefusedError](err); !ok {
		t.Fatalf("got %v, want a refusal with %q", err, words)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("%q lacks %q", err, word)
		}
	}
}

func (f *fixture) files() (paths []string) {
	_ = filepath.WalkDir(f.dir, func(path string, entry fs.DirEntry, err error) error { // there may be no table yet
		if err == nil && !entry.IsDir() {
			paths = append(paths, strings.TrimPrefix(path, f.dir+"/"))
		}
		return nil
	})
	return paths
}

func (f *fixture) state() *deltaread.State {
	versions := must(f.log.Refresh(f.t.Context()))
	return must(versions.State(f.t.Context(), versions.Latest()))
}

func (f *fixture) actions(version int64) (actions []delta.Action) {
	for line := range bytes.Lines(must(os.ReadFile(f.entryPath(version)))) {
		actions = append(actions, delta.Action{})
		must(0, json.Unmarshal(line, &actions[len(actions)-1]))
	}
	return actions
}

func (f *fixture) added(version int64) (adds []delta.Add) {
	for _, action := range f.actions(version) {
		if action.Add != nil {
			adds = append(adds, *action.Add)
		}
	}
	return adds
}

func (f *fixture) stored(path string) []byte {
	return must(f.stores.ReadAll(f.t.Context(), must(f.stores.Resolve(f.t.Context(), f.Root(), path))))
}

func footerOf(data []byte) *conform.Footer {
	return must(conform.ReadFooter(bytes.NewReader(data), int64(len(data))))
}

func jsonRows(batch arrow.RecordBatch) []string {
	var text strings.Builder
	must(0, array.RecordToJSON(batch, &text))
	return slices.Collect(strings.Lines(text.String()))
}

// read conforms a stored file to a target, as a reader would.
func (f *fixture) read(path string, target conform.Target) (rows []string) {
	data, scratch := f.stored(path), &scratch{}
	defer scratch.Close()
	built := must(must(conform.NewPlan(footerOf(data), target)).Build(f.t.Context(), bytes.NewReader(data), scratch, 0))
	served := built.Reader(bytes.NewReader(data), scratch)
	plan := must(conform.NewPlan(must(conform.ReadFooter(served, built.Size)), conform.Target{Schema: target.Schema}))
	for batch, err := range plan.Rows(f.t.Context(), conform.Opened(served), nil) {
		rows = append(rows, jsonRows(must(batch, err))...)
	}
	return rows
}

// wantRows checks the newest version. A column that a row leaves out is null.
func (f *fixture) wantRows(rows ...string) {
	f.t.Helper()
	state := f.state()
	var got []string
	for live := range state.Files() {
		target := conform.Target{Schema: state.Schema, Mapping: state.Mapping, Constants: map[string]delta.Value{}}
		for _, index := range state.Partitioning {
			column := state.Schema[index]
			target.Constants[column.Name] = must(delta.ParseValue(column.Type, live.PartitionValues()[column.PhysicalName(state.Mapping)]))
		}
		got = append(got, f.read(live.Path(), target)...)
	}
	want := jsonRows(batchOf(state.Schema, rows...))
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		f.t.Errorf("version %d has %d rows, want %d\n got %.300s\nwant %.300s", state.Version, len(got), len(want), got[:min(len(got), 9)], want[:min(len(want), 9)])
	}
}

func want[T comparable](t *testing.T, what string, got, wanted T) {
	t.Helper()
	if got != wanted {
		t.Errorf("%s: got %v, want %v", what, got, wanted)
	}
}
