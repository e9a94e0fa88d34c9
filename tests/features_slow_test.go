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

func TestEveryOldDayIsServedAsSparkReadsIt(t *testing.T) {
	table, want, again := filepath.Join(t.TempDir(), "table"), filepath.Join(t.TempDir(), "want"), filepath.Join(t.TempDir(), "again")
	testenv.Output(t, testenv.Spark(t, "spark_calendar.py", "write", table, want))
	harness.MustCall[struct{}](t, "features.log_old_dates", map[string]string{"path": table})
	served := harness.Mount(t, table).Path("v0")
	testenv.Output(t, testenv.Spark(t, "spark_calendar.py", "read", served, again))
	harness.MustCall[struct{}](t, "features.check_same_rows", peerArgs{"want": want, "directories": []string{served, again}})
}

func TestSparkMissesNoRowWithSmallSplits(t *testing.T) {
	table := filepath.Join(t.TempDir(), "table")
	want := harness.MustCall[map[string]int64](t, "features.write_for_spark", map[string]string{"path": table})
	var got map[string]int64
	totals := testenv.Output(t, testenv.Spark(t, "spark_splits.py", harness.Mount(t, table).Path("v0")))
	harness.Check(t, json.Unmarshal([]byte(totals), &got))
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

// The daemon acts as on 32 cores. It rewrites all files at once, and then checks them all as drops.
func TestLargePagesNeedLittleMemory(t *testing.T) {
	for _, kind := range []string{"data", "uncompressed", "dictionary", "medium", "value"} {
		t.Run(kind, func(t *testing.T) {
			table := filepath.Join(t.TempDir(), "table")
			want := harness.MustCall[int64](t, "features.write_large_pages", map[string]string{"path": table, "kind": kind})
			daemon := harness.NewDaemon(t, table)
			daemon.Program, daemon.Env = harness.ReleaseBinary(t), []string{"GOMAXPROCS=32"}
			daemon.Start()
			forEach := func(pattern, command string) {
				script := `for file in ` + pattern + `; do ` + command + ` & jobs="$jobs $!"; done; for job in $jobs; do wait $job || exit; done`
				testenv.Output(t, testenv.Command(t, "sh", "-c", script, "sh", daemon.Dir, table))
			}
			forEach(`"$1"/v0/*`, `head -c 4 "$file"`)
			rewriting := daemon.PeakMemory()
			if got := harness.MustCall[int64](t, "features.count_bytes", map[string]string{"directory": daemon.Path("v0")}); got != want {
				t.Errorf("the files hold %d bytes of values, want %d", got, want)
			}
			forEach(`"$2"/*.parquet`, `cp "$file" "$1"/drop/`)
			peak := daemon.PeakMemory()
			if t.Logf("peak memory: %d MB rewriting, %d MB after the drops", rewriting/1e6, peak/1e6); peak > 512e6 {
				t.Error("want under 512 MB")
			}
		})
	}
}
