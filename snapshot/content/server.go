// Package content turns a live file's log entry into the size and the bytes that readers get, and
// works ahead of readers so that they seldom wait for a store or a rewrite.
package content

import (
	"context"
	"errors"
	"iter"
	"log/slog"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/cache"
	"github.com/deltamount/deltamount/internal/conform"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/storage"
)

// retrySizeAfter keeps a listing from asking a failing store twice for each footer.
const retrySizeAfter = 2 * time.Second

// Spec is one served file.
type Spec struct {
	Table storage.Location
	State *deltaread.State
	File  deltaread.File
	Hive  bool // partition columns are left out
}

// Next gives the files that a reader is likely to open after this one, in that order. It is called
// from other goroutines, also after the call that took it has returned. It may be nil.
type Next func() iter.Seq[Spec]

// Server is safe for concurrent use. Closing its cache stops its work in the background.
type Server struct {
	stores *storage.Router
	cache  *cache.Cache
	logger *slog.Logger

	shapes    *cache.Memory[shapeKey, *shape]
	verdicts  *cache.Memory[cache.Key, *verdict]
	unsettled *cache.Memory[cache.Key, time.Time] // when a footer last could not be read
	guessed   *cache.Memory[cache.Key, struct{}]  // files that were given an unsettled size
	overflows *cache.Sizes                        // true sizes of files that outgrew their reserve

	scans    *cache.Memory[scanKey, *scan]
	prepared *cache.Memory[preparation, struct{}] // done ahead of a reader who has not come yet
	workers  map[*task]*semaphore.Weighted
}

// NewServer makes no request.
func NewServer(stores *storage.Router, c *cache.Cache, logger *slog.Logger) *Server {
	return &Server{
		stores:    stores,
		cache:     c,
		logger:    logger,
		shapes:    cache.NewMemory[shapeKey, *shape](16<<20, nil),
		verdicts:  cache.NewMemory[cache.Key, *verdict](64<<20, nil),
		unsettled: cache.NewMemory[cache.Key, time.Time](1<<20, nil),
		guessed:   cache.NewMemory[cache.Key, struct{}](4<<20, nil),
		overflows: c.LoadSizes(),
		scans:     cache.NewMemory[scanKey, *scan](1<<20, nil),
		prepared:  cache.NewMemory[preparation, struct{}](4<<20, nil),
		workers:   newWorkers(),
	}
}

// Size is the length of the served file. It depends on the table alone, and takes at most a footer.
// If that cannot be read, the size is the stored one and is not settled: do not remember it.
func (s *Server) Size(ctx context.Context, spec Spec, next Next) (size int64, settled bool) {
	f := s.describe(spec)
	if size, ok := s.loggedSize(ctx, f); ok {
		return size, true
	}
	size, err := s.footerSize(ctx, f, s.onDemand(sizing, f, next), nil)
	if err != nil {
		s.guessed.Put(f.key, struct{}{}, 0)
		return spec.File.Size(), false // Open reports the cause
	}
	return size, true
}

// loggedSize is the served size, if that can be told without the file.
func (s *Server) loggedSize(ctx context.Context, f liveFile) (int64, bool) {
	if f.unpadded {
		return 0, true
	}
	if size, ok := s.overflows.Get(f.key); ok {
		return size, true
	}
	target, err := f.target()
	switch {
	case err != nil:
		return f.File.Size(), true // it will never open
	case conform.MustChange(target, f.deletedRows()):
		return conform.Reserve(target, f.File.Size(), f.deletedRows()), true
	case !f.shape.oneStorage || len(f.unloggedPartitions()) > 0:
		return 0, false
	}
	// A local footer costs less than loading the statistics, and is never wrong.
	if at, err := s.stores.Locate(f.Table, f.File.Path()); err != nil || at.IsLocal() {
		return 0, false
	}
	return f.File.Size(), f.State.StatsNameEveryColumn(ctx, f.File)
}

// footerSize is given the scan that it works ahead of, or nil.
func (s *Server) footerSize(ctx context.Context, f liveFile, n notice, sc *scan) (int64, error) {
	if v, ok := s.verdicts.Get(f.key); ok {
		return v.size, nil
	}
	if failed, ok := s.unsettled.Get(f.key); ok && time.Since(failed) < retrySizeAfter {
		return 0, errors.New("the footer could not be read a moment ago")
	}
	stored, err := s.openStored(ctx, f)
	var v *verdict
	if err == nil {
		defer stored.Close()
		if sc != nil && stored.lacksTail() && sc.affordsWhole(stored.size, s.cache.Room()) {
			stored.remote.Want(0, stored.size)
		}
		if stored.wantTail(f.shape) {
			n.missed()
		}
		v, err = s.judge(ctx, f, stored)
	}
	if err != nil {
		s.unsettled.Put(f.key, time.Now(), 0)
		return 0, err
	}
	return v.size, nil
}

// Empty is the zero-row file that stands for an empty table.
func (s *Server) Empty(definition *delta.Definition) ([]byte, error) {
	return conform.Empty(definition.Schema)
}
