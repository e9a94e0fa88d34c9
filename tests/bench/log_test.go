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
	table := generate(t, "log_only", map[string]int{"files": 1_000_000, "versions": 10})
	compareListing(t, "Start, mount and list 1,000,000 files", table, []int{9}, 2)
}

func TestListManyVersions(t *testing.T) {
	table := generate(t, "log_only", map[string]int{"files": 2000, "versions": 2000})
	compareListing(t, "List 100 random versions of 2,000", table, rand.New(rand.NewPCG(1, 2)).Perm(2000)[:100], 5)
}
