package deltaread

import (
	"os"
	"testing"
)

// ParseVector is fuzzed directly, since a fuzzer would rarely get past the encoding and the checksum.
var ParseVector = parseVector

// Skipped lists why checkpoints and compactions were passed over.
func (v *Versions) Skipped() (causes []string) {
	for _, cause := range v.table.unreadable.Range {
		causes = append(causes, cause.(error).Error())
	}
	return causes
}

// CommitsOnly is the same log without its checkpoints and compactions.
func (v *Versions) CommitsOnly() *Versions {
	only := newVersions(v.log, listing{commits: v.commits})
	only.table = &incarnation{epoch: epochs.Add(1)}
	return only
}

// Used is what the cache counts against its budget.
func (c *Cache) Used() int64 {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.used
}

// ShortenPages makes a log of a few files a long one, until the test ends.
func ShortenPages(t *testing.T, files int64) {
	usual := filesPerRequest
	filesPerRequest = files
	t.Cleanup(func() { filesPerRequest = usual })
}

// WithoutLeases makes every file like another user's, until the test ends.
func WithoutLeases(t *testing.T) {
	usual := askLease
	askLease = func(*os.File) evidence { return unproven }
	t.Cleanup(func() { askLease = usual })
}

// PassOverCheckpoints treats every checkpoint as a large one, until the test ends.
func PassOverCheckpoints(t *testing.T) {
	usual := smallCheckpoint
	smallCheckpoint = 0
	t.Cleanup(func() { smallCheckpoint = usual })
}
