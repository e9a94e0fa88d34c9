package snapshot

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/storage"
)

var (
	// ErrNoName marks a name that a directory does not hold. It is apart from fs.ErrNotExist, since
	// an object that is missing from the store is a failure.
	ErrNoName = errors.New("no such name")
	// ErrStale marks a directory or file whose version has left the log since it was found, or whose
	// table was deleted or created again.
	ErrStale = errors.New("the version is no longer in the log")
)

// Age is how old a check of the log may be.
type Age int

// The ages, from the laxest. Options.Refresh extends the last two.
const (
	Known  Age = iota // any check that succeeded
	Recent            // a second where a check is a request; as Fresh on local disk
	Fresh             // begun after the call
)

// Table is one table's versions.
type Table struct {
	library *Library
	log     *deltaread.Log
	seed    uint64 // sets its files' IDs apart from other tables'
	// hasEmptyLog tells a broken table from a deleted one, while neither has a version.
	hasEmptyLog atomic.Bool

	mu         sync.Mutex
	checked    check
	changed    time.Time // of the last call to Changed
	committed  int64     // the version given to it
	listed     []edition // what Latest has given, oldest first
	unreadable struct {  // the last version that failed to load
		version int64
		err     error
	}
}

// check is the outcome of looking at the log. A failed one keeps the versions known before it.
type check struct {
	versions *deltaread.Versions
	err      error
	began    time.Time
}

func newTable(library *Library, at storage.Location) *Table {
	log := deltaread.NewLog(library.Stores(), at, library.options.LogCache)
	return &Table{library: library, log: log, seed: xxh3.HashString(at.String())}
}

// Location is the table's folder.
func (t *Table) Location() storage.Location { return t.log.Root() }

// Log is the table's log, for writers to share.
func (t *Table) Log() *deltaread.Log { return t.log }

// Changed says that this process has committed, so that no Age hides the new version.
func (t *Table) Changed(version int64) {
	if version == 0 {
		t.library.fulfilPlan(t.Location())
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.changed, t.committed = time.Now(), version
}

// IsShown reports whether the folder still appears as a table: it has a log's folder, or is planned.
func (t *Table) IsShown(ctx context.Context) (bool, error) {
	table, err := t.library.Table(ctx, t.Location(), Fresh)
	return table != nil, err
}

// committedSince gives the version of this process's last commit, if that came after a check began.
func (t *Table) committedSince(last check) (int64, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.committed, t.changed.After(last.began)
}

func (t *Table) lastCheck() check {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.checked
}

// LastCheck repeats what Versions last learned from the log.
func (t *Table) LastCheck() (*deltaread.Versions, error) {
	last := t.lastCheck()
	return last.versions, last.err
}

// Versions checks the log, unless the last check is young enough.
func (t *Table) Versions(ctx context.Context, age Age) (*deltaread.Versions, error) {
	limit := t.library.options.Refresh
	if age == Recent && !t.Location().IsLocal() {
		limit = max(limit, time.Second)
	}
	t.mu.Lock()
	last, changed := t.checked, t.changed
	t.mu.Unlock()
	began := time.Now()
	young := last.err == nil && began.Sub(last.began) < limit && last.began.After(changed)
	if last.versions != nil && (age == Known || young) {
		return last.versions, nil
	}

	versions, err := t.log.Refresh(ctx)
	t.record(check{versions, err, began})
	if err == nil && last.versions == nil {
		t.library.fulfilPlan(t.Location())
	}
	return versions, err
}

// record never lets the known versions go back. A call that began earlier can have looked later, and
// its caller goes on to ask for the version that it saw.
func (t *Table) record(outcome check) {
	t.mu.Lock()
	defer t.mu.Unlock()
	newer, isLast := 0, outcome.began.After(t.checked.began)
	if found, known := outcome.versions, t.checked.versions; found != nil && known != nil {
		newer = cmp.Or(cmp.Compare(found.Epoch(), known.Epoch()), cmp.Compare(found.Latest(), known.Latest()))
	}
	if isLast {
		t.checked.began, t.checked.err = outcome.began, outcome.err
	}
	answered := outcome.err == nil || errors.Is(outcome.err, deltaread.ErrNoTable)
	if newer > 0 || newer == 0 && isLast && answered {
		t.checked.versions = outcome.versions
	}
}

// history is Versions for a caller that wants a version by its number. Versions never change, so
// the ones already known still serve while the store is unreachable.
func (t *Table) history(ctx context.Context, age Age) (*deltaread.Versions, error) {
	versions, err := t.Versions(ctx, age)
	if known := t.lastCheck().versions; err != nil && known != nil {
		return known, nil
	}
	return versions, err
}

func (t *Table) latestError(latest int64) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.unreadable.version != latest {
		return nil
	}
	return t.unreadable.err
}

// VersionName is the name of a version's directory.
func VersionName(version int64) string { return "v" + strconv.FormatInt(version, 10) }

// Version finds the directory that VersionName names, flat or as a hive tree.
func (t *Table) Version(ctx context.Context, name string, hive bool) (Dir, error) {
	number, err := strconv.ParseInt(strings.TrimPrefix(name, "v"), 10, 64)
	if err != nil || VersionName(number) != name {
		return Dir{}, ErrNoName
	}
	versions, err := t.history(ctx, Recent)
	if err == nil && !versions.Has(number) {
		versions, err = t.Versions(ctx, Fresh)
	}
	if errors.Is(err, deltaread.ErrNoTable) || err == nil && !versions.Has(number) {
		return Dir{}, ErrNoName
	}
	if err != nil {
		return Dir{}, err
	}
	return Dir{edition: edition{t, versions.Epoch(), number}, hive: hive}, nil
}
