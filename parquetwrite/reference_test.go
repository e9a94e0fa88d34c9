package parquetwrite

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/storage"
)

func (f *fixture) refer(inputs ...Input) error {
	var references []Reference
	for _, in := range inputs {
		path := filepath.Join(f.t.TempDir(), "a b.parquet")
		must(0, os.WriteFile(path, bytesOf(in), 0o600))
		references = append(references, Reference{Location: must(storage.ParseLocation(path)), Size: in.Size, Partition: in.Partition})
	}
	tx := must(f.Begin(f.t.Context()))
	defer tx.Discard()
	if err := tx.AddReferences(f.t.Context(), references, nil, func() {}); err != nil {
		return err
	}
	_, err := tx.Commit(f.t.Context(), Operation{Name: "IMPORT"})
	return err
}

func TestReferences(t *testing.T) {
	f := newFixture(t, Options{})
	must(0, f.refer(ids(1, 2).under("p=a")))
	want(t, "stats", f.added(0)[0].Stats, `{"numRecords":2,"minValues":{"id":1},"maxValues":{"id":2},"nullCount":{"id":0}}`)
	both := schemaOf("id long", "p string")
	must(0, f.refer(file(both, `{"id":3,"p":"b"}`), ids()))
	f.wantRows(`{"id":1,"p":"a"}`, `{"id":2,"p":"a"}`, `{"id":3,"p":"b"}`)
	want(t, "files in the table's folder", len(f.files()), 2)

	wantRefusal(t, f.refer(file(both, `{"p":"a"}`, `{"p":"b"}`)), "a b.parquet", "span")
	wantRefusal(t, f.refer(file(schemaOf("ID long"), `{"ID":1}`)), `"ID"`)
	wantRefusal(t, f.refer(file(schemaOf("id string"), `{"id":"x"}`)), `"id"`)
	wantRefusal(t, layout{schema: both}.create(t, Options{}).refer(ids(1).under("p=a")), "only a directory")
	wantRefusal(t, layout{schema: both, properties: properties{"delta.constraints.c": "id > 1"}}.create(t, Options{}).refer(ids(1)), "CHECK")
	renamed := layout{schema: schemaOf("id long " + mapped(1)), features: []string{"columnMapping"}, properties: properties{"delta.columnMapping.mode": "name"}}
	wantRefusal(t, renamed.create(t, Options{}).refer(ids(1)), `"c1"`)
}

func TestReferenceMayNotHoldAnotherColumnsPhysicalName(t *testing.T) {
	// The column "old" was once named "p", as the partition column now is.
	named := func(id int, physical string) string {
		return fmt.Sprintf(`{%q:%d,%q:%q}`, delta.FieldIDKey, id, delta.PhysicalNameKey, physical)
	}
	f := layout{
		schema: schemaOf("id long "+named(1, "id"), "old string "+named(2, "p"), "p string "+named(3, "part")), partitionBy: []string{"p"},
		features: []string{"columnMapping"}, properties: properties{"delta.columnMapping.mode": "name"},
	}.create(t, Options{})
	must(0, f.refer(ids(1).under("p=a")))
	err := f.refer(file(schemaOf("id long", "p string"), `{"id":2,"p":"b"}`))
	f.wantRows(`{"id":1,"p":"a"}`)
	wantRefusal(t, err, `"p"`, `"old"`)
}

func TestReferencesHaveBoundsForClusteringColumns(t *testing.T) {
	schema := schemaOf("id long", "x double")
	f := layout{schema: schema, features: []string{"clustering", "domainMetadata"}}.create(t, Options{},
		delta.Action{DomainMetadata: &delta.DomainMetadata{Domain: "delta.clustering", Configuration: `{"clusteringColumns":[["id"]]}`}})
	must(0, f.refer(file(schema, `{"id":1,"x":0.5}`, `{"id":2,"x":1.5}`)))
	want(t, "stats", f.added(1)[0].Stats, `{"numRecords":2,"minValues":{"id":1,"x":0.5},"maxValues":{"id":2,"x":1.5},"nullCount":{"id":0,"x":0}}`)
}
