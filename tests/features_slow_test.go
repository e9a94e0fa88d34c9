//go:build slow

package tests

import (
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"testing"

	"github.com/deltamount/deltamount/internal/testenv"
	"github.com/deltamount/deltamount/tests/harness"
)

func TestSparkMissesNoRowWithSmallSplits(t *testing.T) {
	table := filepath.Join(t.TempDir(), "table")
	want := harness.MustCall[map[string]int64](t, "features.write_for_spark", map[string]string{"path": table})
	script := filepath.Join(testenv.Root(), "tests", "peers", "spark_splits.py")
	spark := testenv.Command(t, testenv.Peer(t, "spark/bin/python"), script, harness.Mount(t, table).Path("v0"))
	spark.Dir = t.TempDir()
	spark.Env = append(spark.Env, "JAVA_HOME="+testenv.Peer(t, "spark/lib/jvm"), "SPARK_LOCAL_IP=127.0.0.1")
	var got map[string]int64
	harness.Check(t, json.Unmarshal([]byte(testenv.Output(t, spark)), &got))
	if !maps.Equal(got, want) {
		t.Errorf("Spark finds %v, want %v", got, want)
	}
}

func TestHugeRowGroupIsRewrittenInLittleMemory(t *testing.T) {
	table := filepath.Join(t.TempDir(), "table")
	rows := harness.MustCall[int64](t, "features.write_huge", map[string]string{"path": table})
	daemon := harness.NewDaemon(t, table)
	daemon.Program = harness.ReleaseBinary(t)
	daemon.Start()
	got := harness.Query(t, fmt.Sprintf("SELECT count(*) FILTER (n0 + n7 > 0) AS n FROM '%s/*.parquet'", daemon.Path("v0")))
	if want := fmt.Sprintf(`{"n":%d}`, rows); got[0] != want {
		t.Errorf("got %s, want %s", got, want)
	}
	peak := daemon.PeakMemory()
	if t.Logf("peak memory: %d MiB", peak>>20); peak > 512e6 {
		t.Error("want under 512 MB")
	}
}
