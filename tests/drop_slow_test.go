//go:build slow

package tests

import (
	"fmt"
	"strings"
	"testing"

	"github.com/deltamount/deltamount/internal/testenv"
	"github.com/deltamount/deltamount/tests/harness"
)

func TestFaultAtEachStepOfEveryKindOfDrop(t *testing.T) { faultEachStep(t, true) }

// Each round has a new table, or checkpoints of its thousands of files would take most of the time.
func TestAThousandKills(t *testing.T) {
	for round := range uint64(40) {
		t.Run(fmt.Sprint(round), func(t *testing.T) { killAtRandom(t, round+1, 25) })
	}
}

func TestDropDirectoriesMatchModelAtLength(t *testing.T) {
	for seed := range uint64(8) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { runDropModel(t, seed+2, 3000) })
	}
}

func TestSparkAppendsEachJobAsOneVersion(t *testing.T) {
	lake := t.TempDir()
	harness.WriteDelta(t, harness.DeltaWrite{Path: lake + "/t", SQL: toolRows + "(10)", PartitionBy: []string{"region"}})
	table := dropTable{t, harness.Mount(t, lake), "t"}
	spark := testenv.Spark(t, "spark_drops.py", table.path(""))
	if outcomes := testenv.Output(t, spark); !strings.HasSuffix(outcomes, "ok ok failed ok ok") {
		t.Errorf("the jobs ended as %s", outcomes)
	}
	if latest := table.latest(); latest != 4 {
		t.Errorf("four jobs made %d versions", latest)
	}
	harness.WantRows(t, table.source(), toolRows+"(50)", harness.Deltalake)
	table.mustShell(`grep -rq stranger --include='*.reason.txt' rejected/out`)
}

func TestWritersJostlingForNamesAtLength(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { jostle(t, seed+2, 200) })
	}
}
