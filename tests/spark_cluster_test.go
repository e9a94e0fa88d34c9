//go:build slow

package tests

import (
	"slices"
	"strings"
	"testing"

	"github.com/deltamount/deltamount/internal/testenv"
	"github.com/deltamount/deltamount/tests/harness"
)

func TestSparkClusterReadsAndAppends(t *testing.T) {
	const rows = "SELECT range AS id, 'r' || range % 5 AS region FROM range"
	lake := t.TempDir()
	harness.WriteDelta(t, harness.DeltaWrite{Path: lake + "/sales", SQL: rows + "(10000)", PartitionBy: []string{"region"}})
	daemon := harness.Mount(t, lake)

	spark := testenv.Spark(t, "spark_cluster.py", daemon.Path("sales", "v0"), daemon.Path("sales", "drop", "job"), "10000")
	if read := testenv.Output(t, spark); !strings.HasSuffix(read, `{"count": 10000, "total": 49995000}`) {
		t.Errorf("Spark read %s", read)
	}
	if names := harness.Names(t, daemon.Path("sales")); !slices.Contains(names, "v1") || slices.Contains(names, "v2") {
		t.Errorf("the job did not make exactly one version: %q", names)
	}
	harness.WantRows(t, lake+"/sales", rows+"(20000)", harness.Deltalake)
}
