package parquetwrite

import (
	"fmt"
	"testing"
)

// restoreMetadata commits the metadata of another layout as a restore does.
func (f *fixture) restoreMetadata(old layout) {
	tx := must(f.Begin(f.t.Context()))
	must(0, tx.SetMetadata(*old.metadata().Metadata))
	must(tx.Commit(f.t.Context(), Operation{Name: "RESTORE"}))
}

// A table that is replaced starts its identity values again, so an old mark may be the further one.
func TestRestoredIdentityMarkIsTheFurtherOne(t *testing.T) {
	for _, test := range []struct{ step, old, current, next int }{{1, 50, 3, 51}, {1, 3, 50, 51}, {-1, -50, -3, -51}, {-1, -3, -50, -51}} {
		marked := func(mark int) layout {
			key := fmt.Sprintf(`key long {"delta.identity.start":0,"delta.identity.step":%d,%q:%d}`, test.step, highWaterMarkKey, mark)
			return layout{schema: schemaOf(key, "id long"), features: []string{"identityColumns"}}
		}
		f := marked(test.current).create(t, Options{})
		f.restoreMetadata(marked(test.old))
		f.append(ids(1))
		f.wantRows(fmt.Sprintf(`{"key":%d,"id":1}`, test.next))
	}
}

func TestRestoreLeavesCommitTimestampsAloneUnderThePreviewsNames(t *testing.T) {
	const enabled, since = "delta.enableInCommitTimestamps", "delta.inCommitTimestampEnablementVersion"
	off := layout{schema: schemaOf("id long"), features: []string{"inCommitTimestamp-preview"}}
	on := off
	on.properties = properties{enabled + "-preview": "true", since + "-preview": "0"}
	for _, test := range []struct{ current, old layout }{{on, off}, {off, on}} {
		f := test.current.create(t, Options{})
		f.restoreMetadata(test.old)
		want(t, "properties", fmt.Sprint(f.state().Metadata.Configuration), fmt.Sprint(test.current.properties))
	}
}
