package deltaread

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"weak"
)

// Versions is what a log held at one moment. It is immutable.
type Versions struct {
	log   *Log
	table *incarnation
	listing
	checkpoints []checkpoint
	compactions []logFile
	replayable  []int64
	latest      int64
	timesSince  *atomic.Pointer[int64] // see inCommitTimesSince
}

// incarnation is a table from its creation until it is deleted or its history is rewritten.
type incarnation struct {
	epoch        uint64
	firstDefined int64    // the first version that has a schema
	unreadable   sync.Map // why, by id, a checkpoint or a compaction is to be tried last
	// While someone holds the newest files, the next version starts from them, even if they are too
	// large for the cache.
	newestFiles atomic.Pointer[weak.Pointer[fileSet]]
}

var epochs atomic.Uint64

func newVersions(log *Log, found listing) *Versions {
	v := &Versions{log: log, listing: found, latest: -1, timesSince: new(atomic.Pointer[int64])}
	v.checkpoints, v.compactions = sortOut(found.others)
	named := v.Checkpoints()
	for _, compaction := range v.compactions {
		named = append(named, compaction.Version)
	}
	for _, commit := range v.commits {
		named = append(named, commit.version)
	}
	slices.Sort(named)
	for _, version := range slices.Compact(named) {
		v.latest = version
		if v.HasCommit(version) && v.canStartAt(version) || len(v.checkpointsAt(version)) > 0 ||
			slices.ContainsFunc(v.compactionsTo(version), func(c logFile) bool { return v.canStartAt(c.First) }) {
			v.replayable = append(v.replayable, version)
		}
	}
	return v
}

// extended adds commits that follow the latest. The slices are shared with v: only the newest
// Versions of a log is ever extended, so appending overwrites nothing that another can see.
func (v *Versions) extended(news []commitEntry) *Versions {
	if len(news) == 0 {
		return v
	}
	next := *v
	next.timesSince = new(atomic.Pointer[int64])
	next.commits = append(v.commits, news...)
	for _, commit := range news {
		next.replayable, next.latest = append(next.replayable, commit.version), commit.version
	}
	return &next
}

// continues reports whether v is provably the same table as an earlier listing showed.
func (v *Versions) continues(earlier *Versions) bool {
	if v.latest < earlier.latest {
		return false
	}
	overlap := false
	for _, commit := range earlier.commits {
		if i, ok := v.findCommit(commit.version); ok {
			if v.commits[i] != commit {
				return false
			}
			overlap = true
		}
	}
	return overlap || slices.ContainsFunc(earlier.others, func(f logFile) bool { return slices.Contains(v.others, f) })
}

// Latest is the newest version in the log. After a gap it is not in All, and reading it fails.
func (v *Versions) Latest() int64 { return v.latest }

// All lists the versions that can be replayed, oldest first. The slice is shared: do not change it.
func (v *Versions) All() []int64 { return slices.Clip(v.replayable) }

// Has reports whether a version is in All.
func (v *Versions) Has(version int64) bool {
	_, ok := slices.BinarySearch(v.replayable, version)
	return ok
}

// HasCommit reports whether the version's own commit file is still in the log.
func (v *Versions) HasCommit(version int64) bool {
	_, ok := v.findCommit(version)
	return ok
}

// Checkpoints lists the versions that have a complete checkpoint, oldest first. In a long log a
// recent checkpoint may be missing from it.
func (v *Versions) Checkpoints() []int64 {
	versions := make([]int64, len(v.checkpoints))
	for i, checkpoint := range v.checkpoints {
		versions[i] = checkpoint.version()
	}
	return slices.Compact(versions)
}

// Epoch identifies this incarnation of the table within the process. A version number means the same
// rows for as long as the epoch is the same.
func (v *Versions) Epoch() uint64 { return v.table.epoch }

func (v *Versions) key(kind cacheKind, id uint64) cacheKey { return cacheKey{v.table.epoch, kind, id} }

func (v *Versions) endsInCommit() bool { return v.HasCommit(v.latest) && v.Has(v.latest) }

func (v *Versions) canStartAt(version int64) bool { return version == 0 || v.Has(version-1) }

func (v *Versions) findCommit(version int64) (int, bool) {
	return slices.BinarySearchFunc(v.commits, version, func(e commitEntry, version int64) int {
		return cmp.Compare(e.version, version)
	})
}

func (v *Versions) checkpointsAt(version int64) []checkpoint {
	return between(v.checkpoints, checkpoint.version, version, version)
}

func (v *Versions) compactionsTo(version int64) []logFile {
	return between(v.compactions, func(c logFile) int64 { return c.Version }, version, version)
}

// between returns the items of a sorted slice whose versions are from first to last.
func between[T any](items []T, version func(T) int64, first, last int64) []T {
	items = items[sort.Search(len(items), func(i int) bool { return version(items[i]) >= first }):]
	return items[:sort.Search(len(items), func(i int) bool { return version(items[i]) > last })]
}

type gap struct{ first, last int64 }

// missingBefore finds the oldest commits whose absence keeps a version from being replayed.
func (v *Versions) missingBefore(version int64) gap {
	missing := gap{last: version}
	if i, _ := slices.BinarySearch(v.replayable, version); i > 0 {
		missing.first = v.replayable[i-1] + 1
	}
	for v.HasCommit(missing.first) {
		missing.first++
	}
	if i, _ := v.findCommit(missing.first); i < len(v.commits) {
		missing.last = min(version, v.commits[i].version-1)
	}
	return missing
}

// explain says why a version is not in All.
func (v *Versions) explain(version int64) error {
	switch {
	case version < 0 || version > v.latest:
		return fmt.Errorf("%w: the latest is %d", ErrNoVersion, v.latest)
	case len(v.replayable) > 0 && version < v.replayable[0]:
		return fmt.Errorf("%w: the oldest that the log can replay is %d", ErrNoVersion, v.replayable[0])
	}
	missing := v.missingBefore(version)
	commits := fmt.Sprintf("commit %d is", missing.first)
	if missing.last > missing.first {
		commits = fmt.Sprintf("commits %d to %d are", missing.first, missing.last)
	}
	return fmt.Errorf("the log has a gap: %s missing and no checkpoint covers that; restore the log from a backup", commits)
}

// describe names the table and the version in an error.
func (v *Versions) describe(version int64, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s, version %d: %w", v.log.root, version, err)
}
