package tests

import (
	"flag"
	"testing"

	"github.com/deltamount/deltamount/tests/harness"
)

var (
	modelFirstSeed = flag.Int("model.first", 0, "the seed of the first random table history")
	modelHistories = flag.Int("model.histories", 20, "how many random table histories to check")
)

// Random schemas, column mappings, schema changes, deletions and ways of storing a file.
func TestRandomHistoriesMatchModel(t *testing.T) {
	t.Parallel()
	type history struct {
		Source string `json:"source"`
		Mount  string `json:"mount"`
		Seed   int    `json:"seed"`
	}
	daemon := harness.Mount(t, t.TempDir())
	for seed := *modelFirstSeed; seed < *modelFirstSeed+*modelHistories; seed++ {
		rows, err := harness.Call[int](t, "model.check", history{daemon.Source, daemon.Dir, seed})
		if err != nil || rows == 0 {
			t.Errorf("seed %d, %d rows: %v", seed, rows, err)
		}
	}
}
