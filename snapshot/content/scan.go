package content

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/deltamount/deltamount/internal/cache"
	"github.com/deltamount/deltamount/internal/panics"
	"github.com/deltamount/deltamount/internal/storage"
)

// scanPause is the longest wait between two files that still suggests a scan.
const scanPause = 5 * time.Second

// Readers ask for every size before they open a file, so a tiny file is fetched whole in place of its
// footer. `ls -l` looks the same, so the bet is bounded for each scan, in time too for a slow link.
const (
	tinyFile    = 256 << 10
	maxBetBytes = 64 << 20
	maxBetTime  = time.Second
)

// task is one kind of work that can be done for the next files of a scan. It starts when readers
// have had to wait for it in two files, and goes on for as long as they come for its results. So a
// look at one file, or a scan of cached ones, starts nothing.
type task struct {
	files int   // the most to prepare
	bytes int64 // the same, by cost
	// A job takes its cost from capacity while it runs, but at least capacity / workers.
	capacity, workers int64
	cost              func(storedSize int64) int64
}

var (
	sizing  = &task{files: 1024, bytes: 64 << 20, capacity: 64 << 20, workers: 64, cost: footerCost}
	opening = &task{files: 1024, bytes: 256 << 20, capacity: 64 << 20, workers: 64, cost: func(size int64) int64 {
		if size <= smallFile {
			return size
		}
		return footerCost(size)
	}}
	rewriting = &task{files: 128, bytes: 256 << 20, capacity: 32 << 20, workers: 16, cost: func(size int64) int64 { return size }}
	reading   = &task{files: 32, bytes: 128 << 20}
)

func footerCost(int64) int64 { return 32 << 10 }

func newWorkers() map[*task]*semaphore.Weighted {
	workers := map[*task]*semaphore.Weighted{}
	for _, t := range []*task{sizing, opening, rewriting} {
		workers[t] = semaphore.NewWeighted(t.capacity)
	}
	return workers
}

func (t *task) weight(storedSize int64) int64 {
	return min(max(t.cost(storedSize), t.capacity/t.workers), t.capacity)
}

type preparation struct {
	task *task
	file cache.Key
}

// notice is told when work for a file turns out not to have been done yet. It may be nil.
type notice func()

func (n notice) missed() {
	if n != nil {
		n()
	}
}

type scanKey struct {
	task    *task
	table   storage.Location
	version int64
	hive    bool
}

// scan is the progress of readers through one directory, for one task.
type scan struct {
	mu      sync.Mutex
	last    cache.Key
	at      time.Time
	files   int // visited since the scan began
	slack   int // visits before the prepared files run low
	walking bool
	pending func(context.Context)

	used      usage // what was last seen to be read
	unwatched int   // files served whole since then

	spent      int64 // bytes of the files fetched whole for their footers
	firstSpent time.Time
}

func (s *Server) scanOf(t *task, f liveFile) *scan {
	key := scanKey{t, f.Table, f.State.Version, f.Hive}
	known, ok := s.scans.Get(key)
	if !ok {
		known = new(scan)
		s.scans.Put(key, known, 256)
	}
	return known
}

// visit counts a file and returns how many the scan has had.
func (sc *scan) visit(file cache.Key, prepared bool) int {
	sc.mu.Lock()
	defer sc.mu.Unlock()
	if !prepared && time.Since(sc.at) > scanPause {
		sc.files, sc.last, sc.spent = 0, cache.Key{}, 0
	}
	if sc.at = time.Now(); file != sc.last {
		sc.last = file
		sc.files++
	}
	return sc.files
}

// affordsWhole reports whether to fetch all of a file whose footer is needed, and counts it if so.
func (sc *scan) affordsWhole(size, room int64) bool {
	sc.mu.Lock()
	defer sc.mu.Unlock()
	if sc.spent == 0 {
		sc.firstSpent = time.Now()
	}
	if size > tinyFile || sc.spent+size > min(maxBetBytes, room/8) || time.Since(sc.firstSpent) > maxBetTime {
		return false
	}
	sc.spent += size
	return true
}

// start runs one walk at a time. Of those asked for meanwhile, only the last runs.
func (sc *scan) start(s *Server, walk func(context.Context)) {
	sc.mu.Lock()
	defer sc.mu.Unlock()
	if sc.pending = walk; sc.walking {
		return
	}
	sc.walking = true
	s.cache.Go(func(ctx context.Context) {
		for {
			sc.mu.Lock()
			walk := sc.pending
			sc.pending, sc.walking = nil, walk != nil
			sc.mu.Unlock()
			if walk == nil {
				return
			}
			s.background(func() error { walk(ctx); return nil })
		}
	})
}

// background only logs a failure: the reader meets it again, if it gets that far.
func (s *Server) background(work func() error) {
	err := func() (err error) {
		defer panics.Recover(&err, "internal error")
		return work()
	}()
	if err != nil {
		s.logger.Debug("work ahead of a reader failed", "error", err)
	}
}

// onDemand notes that a reader has come to a file.
func (s *Server) onDemand(t *task, f liveFile, next Next) notice {
	if next == nil {
		return nil
	}
	if _, prepared := s.prepared.Take(preparation{t, f.key}); prepared {
		s.advance(t, f, next, true)
		return nil
	}
	return func() { s.advance(t, f, next, false) }
}

func (s *Server) advance(t *task, f liveFile, next Next, prepared bool) {
	sc := s.scanOf(t, f)
	if visited := sc.visit(f.key, prepared); !prepared && visited < 2 {
		return
	}
	sc.mu.Lock()
	sc.slack--
	due := !prepared || sc.slack < 0
	sc.mu.Unlock()
	if due {
		sc.start(s, func(ctx context.Context) {
			covered := s.prepareNext(ctx, t, next, prepared)
			sc.mu.Lock()
			defer sc.mu.Unlock()
			sc.slack = covered / 8
		})
	}
}

// prepareNext starts a job for each file within the limits, and returns how many that is.
func (s *Server) prepareNext(ctx context.Context, t *task, next Next, proven bool) (covered int) {
	room := s.cache.Room()
	files, bytes := t.files, min(t.bytes, room/8)
	if !proven { // no reader has yet come for a prepared file
		files, bytes = files/8, bytes/2
	}
	for spec := range next() {
		cost := t.cost(spec.File.Size())
		// One file of any size is prepared, if the cache can hold it beside the one being read.
		if bytes -= cost; covered == files || bytes < 0 && (covered > 0 || cost > room/4) {
			break
		}
		covered++
		f := s.describe(spec)
		if _, done := s.prepared.Get(preparation{t, f.key}); done {
			continue
		}
		weight := t.weight(spec.File.Size())
		if s.workers[t].Acquire(ctx, weight) != nil {
			break
		}
		s.cache.Go(func(ctx context.Context) {
			defer s.workers[t].Release(weight)
			s.background(func() error { return s.prepare(ctx, t, f) })
		})
	}
	return covered
}

func (s *Server) prepare(ctx context.Context, t *task, f liveFile) error {
	mark := func() { s.prepared.Put(preparation{t, f.key}, struct{}{}, 0) }
	switch t {
	case sizing:
		if _, logged := s.loggedSize(ctx, f); logged {
			return nil
		}
		_, err := s.footerSize(ctx, f, mark, s.scanOf(t, f))
		return err
	case opening:
		stored, _, err := s.inspect(ctx, f, mark)
		if err != nil {
			return err
		}
		return stored.Close()
	default:
		file, err := s.open(ctx, f, nil, mark)
		if err != nil {
			return err
		}
		return file.Close()
	}
}
