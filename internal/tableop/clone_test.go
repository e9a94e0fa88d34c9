package tableop

import (
	"os"
	"strings"
	"testing"

	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/testenv/logtest"
	"github.com/deltamount/deltamount/tests/harness"
)

func TestCloneChangesOnlyLocations(t *testing.T) {
	const commit = `{"commitInfo":{"userMetadata":"<nightly>","timestamp":"noon","notebook":{"path":"a"},"big":12345678901234567890}}
{"add": {"future": {"path": "a"}, "path": "FOLDERa", "size": 1, "deletionVector": {"storageType":"KIND","pathOrInlineDv":"VECTOR","maxRowIndex":7}}}
{"remove":{"path":"FOLDERb","stats":"{}","tags":{"k":null}}}
{"cdc":{"path":"FOLDERc","tags":{"k":"v"}}}
{"future":{"path":"d"}}
`
	source, clone := logtest.New(t).Create(), logtest.New(t)
	source.Commit(strings.NewReplacer("FOLDER", "", "KIND", "u", "VECTOR", "^-aqEH.-t@S}K{vb[*k^").Replace(commit))
	_, err := localTable(t, source.Dir).Clone(t.Context(), localTable(t, clone.Dir).Log.Root())
	harness.Check(t, err)
	got, err := os.ReadFile(clone.Path(delta.CommitName(1)))
	harness.Check(t, err)
	folder := "file://" + source.Dir + "/"
	vector := folder + "deletion_vector_d2c639aa-8816-431a-aaf6-d3fe2512ff61.bin"
	if want := strings.NewReplacer("FOLDER", folder, "KIND", "p", "VECTOR", vector).Replace(commit); string(got) != want {
		t.Errorf("the clone has\n%s\nwant\n%s", got, want)
	}
}
