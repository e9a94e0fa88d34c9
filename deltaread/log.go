// Package deltaread turns a table's log into immutable states. A Log follows the list of files, a
// Versions is that list at one moment, and from it come a version's Header, which is cheap, and its
// State, which has the live files. All that is parsed lives in one Cache, and versions share it.
package deltaread

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync/atomic"
	"time"

	"github.com/deltamount/deltamount/deltaread/internal/columnar"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/parallel"
	"github.com/deltamount/deltamount/internal/storage"
)

// Errors that callers tell apart.
var (
	ErrNoTable       = errors.New("not a Delta table: it has no _delta_log with a commit or a checkpoint")
	ErrNoVersion     = errors.New("no such version")
	ErrBeforeHistory = errors.New("the time is before the oldest version that the log still holds")
)

// Every check finds new commits and a replaced table. New checkpoints and holes in old history take
// a whole listing, which a short log always gets. A longer one waits in proportion to its length,
// so that listing takes about a hundredth of the time.
const (
	shortLog          = 32
	localWaitPerFile  = 300 * time.Microsecond
	remoteWaitPerFile = 20 * time.Millisecond
	// A folder changed this recently may change again with no new modification time.
	clockTick = 50 * time.Millisecond
)

const parallelRequests = 32

// Log follows one table's log. It is safe for concurrent use.
type Log struct {
	stores *storage.Router
	cache  *Cache
	root   storage.Location
	dir    storage.Location

	checksBegun atomic.Uint64
	mustList    atomic.Bool
	doubted     atomic.Pointer[[]commitEntry] // see doubt
	turn        chan struct{}                 // holds a token during a check, and guards the rest

	lastCheck  uint64
	lastErr    error
	current    *Versions
	listedAt   time.Time
	listedTime time.Time // a local folder's modification time at the last listing, if it was settled
	probedTime time.Time // the same at the last check, settled or not
}

// NewLog does no I/O.
func NewLog(stores *storage.Router, root storage.Location, cache *Cache) *Log {
	return &Log{stores: stores, cache: cache, root: root, dir: root.Join(delta.LogDir), turn: make(chan struct{}, 1)}
}

// Root is the table's folder.
func (l *Log) Root() storage.Location { return l.root }

// Refresh sees every commit that was complete before the call. Concurrent calls share one check. It
// returns the same pointer if nothing changed.
func (l *Log) Refresh(ctx context.Context) (*Versions, error) {
	begunBefore := l.checksBegun.Load()
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if l.lastCheck <= begunBefore {
		check := l.checksBegun.Add(1)
		versions, err := l.check(ctx)
		if err != nil && ctx.Err() != nil {
			return nil, err // no answer for the others
		}
		if err == nil || errors.Is(err, ErrNoTable) {
			l.current = versions
		}
		l.lastCheck, l.lastErr = check, err
	}
	if l.lastErr != nil {
		return nil, fmt.Errorf("%s: %w", l.root, l.lastErr)
	}
	return l.current, nil
}

func (l *Log) check(ctx context.Context) (*Versions, error) {
	if err := l.reviewDoubts(ctx); err != nil {
		return nil, err
	}
	var folderTime time.Time
	probedBefore := l.probedTime
	waitPerFile := remoteWaitPerFile
	if l.root.IsLocal() {
		waitPerFile = localWaitPerFile
		if folder, err := l.stores.Stat(ctx, l.dir); err == nil {
			if l.probedTime = folder.ModTime; time.Since(folder.ModTime) > clockTick {
				folderTime = folder.ModTime
			}
		}
	}
	untouched := !folderTime.IsZero() && folderTime.Equal(l.listedTime)
	if known := l.current; !l.mustList.Swap(false) && known != nil && known.endsInCommit() {
		wait := time.Duration(len(known.commits)-shortLog) * waitPerFile
		if untouched || time.Since(l.listedAt) < wait {
			if versions, err := l.follow(ctx, known, untouched, !l.probedTime.Equal(probedBefore)); !errors.Is(err, errChanged) {
				return versions, err
			}
		}
	}
	versions, err := l.list(ctx)
	if err != nil {
		l.mustList.Store(true)
		return nil, err
	}
	l.listedAt, l.listedTime = time.Now(), folderTime
	return versions, nil
}

// follow finds the commits after the known ones, or fails with errChanged if more has happened.
func (l *Log) follow(ctx context.Context, known *Versions, untouched, justTouched bool) (*Versions, error) {
	var tail []commitEntry
	var err error
	if l.root.IsLocal() {
		tail, err = l.probeTail(ctx, known, untouched)
	}
	// A change that no next commit explains may be a commit beyond a gap, which only names show.
	if !l.root.IsLocal() || justTouched && len(tail) == 1 {
		var found listing
		found, _, err = l.listRange(ctx, known.latest, toTheEnd)
		tail = found.commits
	}
	if err != nil {
		return nil, err
	}
	if len(tail) == 0 || tail[0] != known.commits[len(known.commits)-1] ||
		tail[len(tail)-1].version != known.latest+int64(len(tail)-1) {
		return nil, errChanged
	}
	news, err := l.withoutUnfinished(ctx, tail[1:])
	if err != nil {
		return nil, err
	}
	return known.extended(news), nil
}

// probeTail is a listing from the newest known commit on, without reading the folder.
func (l *Log) probeTail(ctx context.Context, known *Versions, untouched bool) ([]commitEntry, error) {
	tail, err := l.probeFrom(ctx, known.latest)
	if err != nil || untouched {
		return tail, err
	}
	// Cleanup starts with the oldest commit.
	if err := l.source(known.commits[0].file()).confirm(ctx); err != nil {
		return nil, err
	}
	beyond, err := l.probeFrom(ctx, known.latest+int64(len(tail))+1)
	return append(tail, beyond...), err
}

// probeFrom finds the unbroken run of commits that starts at a version.
func (l *Log) probeFrom(ctx context.Context, version int64) ([]commitEntry, error) {
	var run []commitEntry
	for ; ; version++ {
		object, err := l.stores.Stat(ctx, l.dir.Join(delta.CommitName(version)))
		if errors.Is(err, fs.ErrNotExist) || err == nil && object.IsDir {
			return run, nil
		} else if err != nil {
			return nil, err
		}
		run = append(run, commitEntry{version, stampOf(object)})
	}
}

// inParallel runs count jobs, as many at once as suits the store, and returns the first error.
func (l *Log) inParallel(ctx context.Context, count int, job func(ctx context.Context, i int) error) error {
	workers := parallelRequests
	if l.root.IsLocal() {
		workers = parallel.Cores
	}
	return parallel.Range(ctx, workers, count, func(ctx context.Context, i int) (err error) {
		defer columnar.Recover(&err)
		return job(ctx, i)
	})
}
