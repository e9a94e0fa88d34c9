//go:build slow

package tests

import (
	"testing"

	"github.com/deltamount/deltamount/internal/testenv/synthetic"
	"github.com/deltamount/deltamount/tests/harness"
)

// The table is larger than the memory allowed, and its last file than the cache and the memory
// that stands in for it together.
func TestGigabyteScanStaysInsideTheCacheAndMemory(t *testing.T) {
	table := synthetic.New(t, 8, false).
		Append(synthetic.Files{Count: 20, Rows: 400_000, RowGroups: 2}).
		Append(synthetic.Files{Count: 2, Rows: 400_000, RowGroups: 2, DeleteEvery: 100}).
		Append(synthetic.Files{Count: 1, Rows: 7_000_000, RowGroups: 4})
	m := newCachedMount(t, table, "--cache-size", "200MB")
	m.Program = harness.ReleaseBinary(t)
	m.Start()
	m.scanWithinLimit(200e6)
}
