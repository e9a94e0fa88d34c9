package conform

import (
	"fmt"
	"testing"
)

func TestRangeIndexOfAnyNameIsData(t *testing.T) {
	for name, want := range map[string]label{`"id"`: "id", `7`: "7", `1.5`: "1.5", `["a", "b"]`: `["a", "b"]`, `null`: ""} {
		var got label
		if index := namedRange(fmt.Appendf(nil, `{"index_columns": [{"kind": "range", "name": %s, "stop": 3, "step": 1}]}`, name)); index != nil {
			got = index.Name
		}
		if got != want {
			t.Errorf("the name %s gives the column %q, want %q", name, got, want)
		}
	}
}
