//go:build bench

package bench

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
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
			total := 0
			for _, version := range versions {
				total += countNames(t, daemon.Path(fmt.Sprint("v", version)))
			}
			return strconv.Itoa(total)
		}))
	}, peer{deltalakeName, target, func() result {
		return deltalake(t, "list_files", args{"path": table, "versions": versions})
	}})
}

func countNames(t *testing.T, path string) int {
	dir, err := os.Open(path)
	harness.Check(t, err)
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	harness.Check(t, err)
	return len(names)
}

func TestListManyFiles(t *testing.T) {
	table := logOnly(t, 1_000_000, 10, 10)
	compareListing(t, "Start, mount and list 1,000,000 files", table, []int{9}, 2)
}

func TestListManyVersions(t *testing.T) {
	table := logOnly(t, 2000, 2000, 100)
	compareListing(t, "List 100 random versions of 2,000", table, rand.New(rand.NewPCG(1, 2)).Perm(2000)[:100], 5)
}
