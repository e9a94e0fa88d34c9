package parquetwrite

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/deltamount/deltamount/internal/delta"
)

type properties = map[string]string

func TestFeaturesThatAreLackingAreRefusedByName(t *testing.T) {
	plain := schemaOf("id long")
	for name, table := range map[string]layout{
		"icebergCompatV3":  {schema: plain, features: []string{"icebergCompatV3"}},
		"catalogManaged":   {schema: plain, features: []string{"catalogManaged"}},
		"checkConstraints": {schema: plain, properties: properties{"delta.constraints.c": "crc32(id) > 0"}},
		"invariants":       {schema: schemaOf(`id long {"delta.invariants":"nonsense"}`)},
		"generatedColumns": {schema: schemaOf("id long", `g long {"delta.generationExpression":"xxhash64(id)"}`), features: []string{"generatedColumns"}},
		"icebergCompatV2": {
			schema:   schemaOf("id long", `a {"type":"array","elementType":"long"}`),
			features: []string{"icebergCompatV2"}, properties: properties{"delta.enableIcebergCompatV2": "true"},
		},
	} {
		f := table.create(t, Options{})
		f.refuses(Write{}, ids(1), name)
		err := f.Check(t.Context(), ids(1))
		want(t, name+" is unsupported", errors.Is(err, delta.ErrUnsupported), true)
		refusal, _ := errors.AsType[*RefusedError](err)
		want(t, name+" blames", refusal.Input, "")
	}
}

func TestAppendOnly(t *testing.T) {
	f := layout{schema: schemaOf("id long"), properties: properties{"delta.appendOnly": "TRUE"}}.create(t, Options{})
	f.append(ids(1))
	f.refuses(Write{Mode: Overwrite}, ids(2), "appendOnly")
	wantRefusal(t, must(f.Begin(t.Context())).Remove(f.added(1)[0]), "appendOnly")
}

func TestConstraints(t *testing.T) {
	schema := schemaOf(`id long {"delta.invariants":"{\"expression\":{\"expression\":\"id < 100\"}}"}`, "p string", "s "+structOf("n long!"))
	f := layout{schema: schema, partitionBy: []string{"p"}, properties: properties{"delta.constraints.Positive": "10 / id > 0 OR p = 'free'"}}.create(t, Options{})
	loose := schemaOf("id long", "p string", "s "+structOf("n long"))
	f.refuses(Write{}, ids(1, -2).under("p=a"), "CHECK constraint positive", "id = -2, p = a")
	f.refuses(Write{}, file(loose, `{"id":1,"p":"a"}`, `{"id":2,"p":"b"}`, `{"id":100,"p":"c"}`), "invariant", "id = 100")
	f.refuses(Write{}, file(loose, `{"p":"free"}`), "invariant", "id = null")
	f.refuses(Write{}, ids(0).under("p=a"), "positive", "zero")
	f.refuses(Write{}, file(loose, `{"id":1,"s":{"n":null}}`), "s.n", "NOT NULL")
	f.append(ids(-2).under("p=free"), file(loose, `{"id":1,"s":{"n":1}}`))
	f.wantRows(`{"id":-2,"p":"free"}`, `{"id":1,"s":{"n":1}}`)

	layout{schema: loose, properties: properties{"delta.constraints.never": "1 = 2"}}.create(t, Options{}).refuses(Write{}, ids(1), "never")
}

func TestCharAndVarcharLengths(t *testing.T) {
	declared := func(text string) string { return fmt.Sprintf(` {%q:%q}`, declaredTypeKey, text) }
	nested := structOf("char string", `tags {"type":"map","keyType":"string","valueType":{"type":"array","elementType":"string"}}`, "d decimal(5,2)")
	schema := schemaOf("code string"+declared("varchar(2)"), "s "+nested+declared("struct<char:string,tags:map<char(1),array<varchar(3)>>,d:decimal(5,2)>"))
	f := layout{schema: schema}.create(t, Options{})
	f.append(file(schema, `{"code":"éé","s":{"char":"unlimited","tags":[{"key":"k","value":["abc",null]}]}}`, `{}`))
	f.refuses(Write{}, file(schema, `{"code":"abc"}`), `"code"`, `"abc"`, "2")
	f.refuses(Write{}, file(schema, `{"s":{"tags":[{"key":"kk","value":[]}]}}`), `"kk"`)
	f.refuses(Write{}, file(schema, `{}`, `{"s":{"tags":[{"key":"k","value":["a","abcd"]}]}}`), `"abcd"`)
}

func TestGeneratedAndDefaultColumns(t *testing.T) {
	schema := schemaOf("at timestamp", `day date! {"delta.generationExpression":"CAST(at AS DATE)"}`,
		`size long {"CURRENT_DEFAULT":"40 + 2"}`, `twice long {"delta.generationExpression":"size * 2"}`)
	f := layout{schema: schema, partitionBy: []string{"day"}, features: []string{"generatedColumns", "allowColumnDefaults"}}.create(t, Options{})
	const at = `"at":"2026-03-01T23:00:00Z"`
	f.append(file(schemaOf("at timestamp"), `{`+at+`}`))
	f.append(file(schemaOf("at timestamp", "size long", "twice integer"), `{`+at+`}`).under("day=2026-03-01"))
	f.wantRows(`{`+at+`,"day":"2026-03-01","size":42,"twice":84}`, `{`+at+`,"day":"2026-03-01"}`)
	f.refuses(Write{}, file(schemaOf("at timestamp"), `{`+at+`}`).under("day=2026-03-02"), `generated column "day"`)
	f.refuses(Write{}, file(schemaOf("at timestamp", "twice long"), `{`+at+`,"twice":1}`), `generated column "twice"`)
	f.refuses(Write{}, file(schemaOf("at timestamp"), `{}`), `"day"`, "NOT NULL")

	inactive := layout{schema: schemaOf("id long", `g long {"delta.generationExpression":"id + 1"}`)}.create(t, Options{})
	inactive.append(ids(1))
	inactive.wantRows(`{"id":1}`)
}

func TestIdentityColumns(t *testing.T) {
	table := func(start, step int64, more string) *fixture {
		key := fmt.Sprintf(`key long! {"delta.identity.start":%d,"delta.identity.step":%d%s}`, start, step, more)
		return layout{schema: schemaOf(key, "id long"), features: []string{"identityColumns"}}.create(t, Options{})
	}
	explicit := file(schemaOf("key long"), `{"key":0}`)

	f := table(1, 10, `,"delta.identity.highWaterMark":25`)
	f.refuses(Write{}, explicit, `"key"`, "identityColumns")
	raced := false
	f.write(Write{BeforeCommit: func(int64) error {
		if !raced {
			raced = true
			f.reopen(Options{}).append(ids(1))
		}
		return nil
	}}, ids(2, 3))
	f.wantRows(`{"key":31,"id":1}`, `{"key":41,"id":2}`, `{"key":51,"id":3}`)
	want(t, "high water mark", string(f.state().Schema[0].Metadata[highWaterMarkKey]), "51")

	down := table(-1, -2, `,"delta.identity.allowExplicitInsert":true`)
	down.append(explicit)
	down.append(ids(1, 2))
	down.wantRows(`{"key":0}`, `{"key":-1,"id":1}`, `{"key":-3,"id":2}`)
	table(math.MaxInt64, 1, "").refuses(Write{}, ids(1, 2), "run out")
}

func TestRowTrackingAndCommitTimestampsFollowTheWinner(t *testing.T) {
	future := time.Now().Add(time.Hour).UnixMilli()
	f := layout{
		schema: schemaOf("id long"), features: []string{"rowTracking", "domainMetadata", "inCommitTimestamp"},
		properties: properties{"delta.enableRowTracking": "true", "delta.enableInCommitTimestamps": "true"},
	}.create(t, Options{}, delta.Action{CommitInfo: &delta.CommitInfo{InCommitTimestamp: future}})
	f.write(Write{BeforeCommit: func(version int64) error {
		if version == 1 {
			f.reopen(Options{}).append(ids(1, 2, 3))
		}
		return nil
	}}, ids(4, 5))
	add, info := f.added(2)[0], f.actions(2)[0].CommitInfo
	want(t, "first row id and version", fmt.Sprint(*add.BaseRowID, *add.DefaultRowCommitVersion), "3 2")
	want(t, "high water mark", f.state().Domains[rowTrackingDomain].Configuration, `{"rowIdHighWaterMark":4}`)
	want(t, "timestamp", info.InCommitTimestamp, future+2)
	want(t, "preserved", string(info.Tags["delta.rowTracking.preserved"]), `"true"`)

	preview := layout{
		schema: schemaOf("id long"), features: []string{"inCommitTimestamp-preview"},
		properties: properties{"delta.enableInCommitTimestamps-preview": "true"},
	}.create(t, Options{}, delta.Action{CommitInfo: &delta.CommitInfo{InCommitTimestamp: future}})
	preview.append(ids(1))
	want(t, "timestamp under the preview's names", preview.actions(1)[0].CommitInfo.InCommitTimestamp, future+1)

	suspended := layout{schema: schemaOf("id long"), features: []string{"rowTracking"}, properties: properties{"delta.rowTrackingSuspended": "true"}}.create(t, Options{})
	suspended.append(ids(1))
	want(t, "row id when suspended", suspended.added(1)[0].BaseRowID, nil)
}

func TestOverwriteRemovesAFileByItsWholeIdentity(t *testing.T) {
	live := delta.Add{
		Path: "a%20b.parquet", PartitionValues: delta.PartitionValues{}, Size: 9, BaseRowID: new(int64(5)), DefaultRowCommitVersion: new(int64(0)),
		DeletionVector: &delta.DeletionVector{StorageType: "u", PathOrInlineDV: "ab^-aqEH.-t@S}K{vb[*k^", Offset: new(int32(1)), SizeInBytes: 40, Cardinality: 6},
	}
	f := layout{schema: schemaOf("id long")}.create(t, Options{}, delta.Action{Add: &live})
	f.write(Write{Mode: Overwrite}, ids(1))
	f.wantRows(`{"id":1}`)
	remove := *f.actions(1)[1].Remove
	remove.DeletionTimestamp = 0
	want(t, "remove", string(must(json.Marshal(remove))), `{"path":"a%20b.parquet","dataChange":true,"extendedFileMetadata":true,"partitionValues":{},"size":9,`+
		`"deletionVector":`+string(must(json.Marshal(live.DeletionVector)))+`,"baseRowId":5,"defaultRowCommitVersion":0}`)
}

func TestIcebergTablesStorePartitionColumnsLast(t *testing.T) {
	schema := schemaOf("p long "+mapped(1), "id long "+mapped(2))
	f := layout{
		schema: schema, partitionBy: []string{"p"}, features: []string{"columnMapping", "icebergCompatV1"},
		properties: properties{"delta.enableIcebergCompatV1": "true", "delta.columnMapping.mode": "name"},
	}.create(t, Options{})
	f.append(ids(1).under("p=1"), file(schemaOf("p long", "id long"), `{"p":2}`, `{"p":3}`))
	for _, add := range f.added(1) {
		want(t, "stored columns", slices.Equal(footerOf(f.stored(add.Path)).Columns(), []string{"c2", "c1"}), true)
	}
	f.wantRows(`{"p":1,"id":1}`, `{"p":2}`, `{"p":3}`)
}

func TestSetMetadataKeepsWhatMustNotGoBack(t *testing.T) {
	const key = `key long {"delta.identity.start":1,"delta.identity.step":1,"delta.columnMapping.id":1,"delta.columnMapping.physicalName":"c1"}`
	f := layout{schema: schemaOf(key), features: []string{"identityColumns", "columnMapping"}, properties: properties{"delta.columnMapping.mode": "name"}}.
		create(t, Options{MergeSchema: true})
	old := f.state().Metadata
	f.append(ids(1, 2))
	tx := must(f.Begin(t.Context()))
	must(0, tx.SetMetadata(old))
	must(tx.Commit(t.Context(), Operation{Name: "RESTORE"}))
	state := f.state()
	want(t, "columns, mark and last id", fmt.Sprintf("%s %s %s", state.Schema.Names(), state.Schema[0].Metadata[highWaterMarkKey], state.Metadata.Configuration[maxColumnIDProperty]), "[key] 2 2")
}
