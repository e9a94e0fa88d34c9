//go:build bench

package bench

import (
	"math/rand/v2"
	"testing"

	"github.com/deltamount/deltamount/tests/harness"
)

// logOnly is a table without data, with checkpoints that deltalake wrote at an interval.
func logOnly(t *testing.T, files, versions, interval int) string {
	table := generate(t, "log_only", map[string]int{"files": files, "versions": versions})
	deltalake(t, "checkpoint", args{"path": table, "every": interval})
	return table
}

// compareListing includes the daemon's start in our time.
func compareListing(t *testing.T, job, table string, versions []int, target float64) {
	compare(t, job, 5, func() result {
		daemon := newDaemon(t, table)
		return finish(t, daemon, timed(func() string {
			daemon.Start()
			return harness.MustCall[string](t, "bench_scan.count_names", args{"path": daemon.Dir, "versions": versions})
		}))
	}, peer{deltalakeName, target, func() result {
		return deltalake(t, "list_files", args{"path": table, "versions": versions})
	}})
}

func TestListManyFiles(t *testing.T) {
	table := logOnly(t, 1_000_000, 10, 10)
	compareListing(t, "Start, mount and list 1,000,000 files", table, []int{9}, 2)
}

func TestListManyVersions(t *testing.T) {
	table := logOnly(t, 2000, 2000, 100)
	compareListing(t, "List 100 random versions of 2,000", table, rand.New(rand.NewPCG(1, 2)).Perm(2000)[:100], 5)
}
