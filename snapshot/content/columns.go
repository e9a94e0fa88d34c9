package content

import (
	"context"
	"maps"
	"time"
)

const (
	// settleTime lets a reader touch all its columns, so that the next file's are fetched together.
	settleTime = 2 * time.Millisecond
	// maxUnwatched is how many files in a row a scan is believed to read whole with no proof.
	maxUnwatched = 7
	// wholeLead is how many files are fetched ahead for each one that was read whole.
	wholeLead = 4
)

// usage is the columns that a reader takes from a file. It is never changed.
type usage struct {
	columns map[int]bool
	all     bool
}

// followReads decides whether a newly opened file's reads are watched, or pass the daemon by.
func (s *Server) followReads(f liveFile, file *File, next Next) {
	stored := file.stored
	if stored.remote == nil {
		if file.verdict.unchanged {
			file.whole = stored.local
		}
		return
	}
	_, prepared := s.prepared.Get(preparation{reading, f.key})
	complete := stored.remote.Has(0, stored.size)
	if complete && file.verdict.unchanged {
		if whole := stored.remote.Whole(); whole != nil && (!prepared || s.continueUnwatched(f, next)) {
			file.whole = whole
			return
		}
	}
	if prepared || !complete {
		if chunks := place(file.verdict.chunks, file.layout); len(chunks) > 0 {
			file.ahead = s.newReadAhead(stored, chunks)
			s.watchColumns(f, file.ahead, next)
		}
	}
}

// continueUnwatched takes the open of a file that was fetched whole in advance for a read of it.
func (s *Server) continueUnwatched(f liveFile, next Next) bool {
	sc := s.scanOf(reading, f)
	sc.mu.Lock()
	sc.unwatched++
	used, believed := sc.used, sc.unwatched <= maxUnwatched
	sc.mu.Unlock()
	if believed {
		s.prepared.Take(preparation{reading, f.key})
		s.carryColumns(sc, used, sc.visit(f.key, true), next)
	}
	return believed
}

func (s *Server) watchColumns(f liveFile, ahead *readAhead, next Next) {
	prepared, visited := false, 0 // guarded by ahead.mu
	ahead.expected = func() bool {
		_, marked := s.prepared.Take(preparation{reading, f.key})
		prepared = prepared || marked
		return marked
	}
	ahead.learned = func(used usage) {
		sc := s.scanOf(reading, f)
		sc.mu.Lock()
		sc.used, sc.unwatched = used, 0
		sc.mu.Unlock()
		if visited == 0 {
			visited = sc.visit(f.key, prepared)
		}
		if visited > 1 {
			ahead.trust = ahead.window
		}
		s.carryColumns(sc, used, visited, next)
	}
}

// carryColumns has the columns used in one file fetched in the next ones: in fewer than the reader
// has been through, so that stopping early wastes less than was read. A reader of all columns
// is likelier to go on, and waits longer for each file, so it gets a longer lead.
func (s *Server) carryColumns(sc *scan, used usage, visited int, next Next) {
	files := visited - 1
	if used.all {
		files *= wholeLead
	}
	if files > 0 && next != nil && len(used.columns) > 0 {
		sc.start(s, func(ctx context.Context) {
			time.Sleep(settleTime)
			s.fetchColumns(ctx, next, used.columns, min(files, reading.files))
		})
	}
}

func (s *Server) fetchColumns(ctx context.Context, next Next, columns map[int]bool, files int) {
	bytes := min(reading.bytes, s.cache.Room()/8)
	var last int64 // what the previous file took: a smaller remainder would split the next into scraps
	for spec := range next() {
		if files--; files < 0 || bytes <= last || ctx.Err() != nil {
			return
		}
		if spec.File.Size() > smallFile {
			s.background(func() (err error) {
				last, err = s.fetchColumnsOf(ctx, s.describe(spec), columns, bytes)
				bytes -= last
				return err
			})
		}
	}
}

func (s *Server) fetchColumnsOf(ctx context.Context, f liveFile, columns map[int]bool, budget int64) (covered int64, err error) {
	stored, v, err := s.inspect(ctx, f, nil)
	if err != nil {
		return 0, err
	}
	defer stored.Close()
	if v.layout == nil {
		return 0, nil // its rewrite fetches for itself
	}
	ahead := s.newReadAhead(stored, place(v.chunks, v.layout))
	ahead.window = min(ahead.window, budget)
	ahead.columns, ahead.trust = maps.Clone(columns), ahead.window
	covered, started := ahead.wantFromStart()
	if started {
		s.prepared.Put(preparation{reading, f.key}, struct{}{}, 0)
	}
	return covered, nil
}
