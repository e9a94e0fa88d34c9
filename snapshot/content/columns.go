package content

import (
	"context"
	"time"
)

// settleTime lets a reader touch all its columns, so that the next file's are fetched together.
const settleTime = 2 * time.Millisecond

// followReads decides whether a newly opened file's reads are watched. Reads of a whole file pass
// the daemon by, so one that was fetched ahead is not served whole until they have been seen once.
func (s *Server) followReads(f liveFile, file *File, next Next) {
	stored, mark := file.stored, preparation{reading, f.key}
	if stored.remote != nil {
		if _, prepared := s.prepared.Get(mark); prepared || !stored.remote.Has(0, stored.size) {
			if chunks := place(file.verdict.chunks, file.layout); len(chunks) > 0 {
				file.ahead = s.newReadAhead(stored, chunks)
				s.carryColumns(f, file.ahead, next)
				return
			}
		}
	}
	if file.verdict.unchanged {
		if file.whole = stored.local; stored.remote != nil {
			file.whole = stored.remote.Whole()
		}
	}
}

// carryColumns has the columns used in one file fetched in the next ones: in fewer than the reader
// has been through, so that stopping early wastes less than was read.
func (s *Server) carryColumns(f liveFile, ahead *readAhead, next Next) {
	prepared, visited := false, 0 // guarded by ahead.mu
	ahead.expected = func() bool {
		_, marked := s.prepared.Take(preparation{reading, f.key})
		prepared = prepared || marked
		return marked
	}
	if next == nil {
		return
	}
	ahead.learned = func(columns map[int]bool) {
		sc := s.scanOf(reading, f)
		if visited == 0 {
			visited = sc.visit(f.key, prepared)
		}
		if files := min(visited-1, reading.files); files > 0 {
			ahead.trust = ahead.window
			sc.start(s, func(ctx context.Context) {
				time.Sleep(settleTime)
				s.fetchColumns(ctx, next, columns, files)
			})
		}
	}
}

func (s *Server) fetchColumns(ctx context.Context, next Next, columns map[int]bool, files int) {
	bytes := min(reading.bytes, s.cache.Limit()/8)
	for spec := range next() {
		if files--; files < 0 || bytes <= 0 || ctx.Err() != nil {
			return
		}
		if spec.File.Size() > smallFile {
			s.background(func() error {
				covered, err := s.fetchColumnsOf(ctx, s.describe(spec, nil), columns, bytes)
				bytes -= covered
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
	ahead.columns, ahead.trust = columns, ahead.window
	covered, started := ahead.wantFromStart()
	if started {
		s.prepared.Put(preparation{reading, f.key}, struct{}{}, 0)
	}
	return covered, nil
}
