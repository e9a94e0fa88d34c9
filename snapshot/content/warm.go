package content

import (
	"context"
	"iter"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/deltamount/deltamount/internal/conform"
)

const (
	warmCapacity = 128 << 20 // stored bytes of the files being warmed at once
	warmWorkers  = 64
	warmStep     = 16 << 20
)

// Warm fetches and rewrites all that reading the files would, and stops at the first failure. It
// calls progress, one call at a time, with amounts that add up to the files' stored sizes.
func (s *Server) Warm(ctx context.Context, specs iter.Seq[Spec], progress func(bytes int64)) error {
	group, working := errgroup.WithContext(ctx)
	room := semaphore.NewWeighted(warmCapacity)
	var reporting sync.Mutex
	report := func(bytes int64) {
		reporting.Lock()
		defer reporting.Unlock()
		progress(bytes)
	}
	for spec := range specs {
		weight := min(max(spec.File.Size(), warmCapacity/warmWorkers), warmCapacity/2)
		if room.Acquire(working, weight) != nil {
			break
		}
		group.Go(func() error {
			defer room.Release(weight)
			f := s.describe(spec)
			if err := s.warm(working, f, report); err != nil {
				return f.fault(err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

func (s *Server) warm(ctx context.Context, f liveFile, report func(int64)) error {
	file, err := s.openAtAnySize(ctx, f)
	if err != nil {
		return err
	}
	defer file.Close()
	unreported := file.stored.size
	if remote := file.stored.remote; remote != nil {
		for _, needed := range storedSpans(file.layout) {
			for offset := needed.start; offset < needed.end; offset += warmStep {
				length := min(warmStep, needed.end-offset)
				remote.Want(offset, length)
				remote.Want(offset+length, min(warmStep, needed.end-offset-length))
				if err := remote.Await(ctx, offset, length); err != nil {
					return err
				}
				length = min(length, unreported)
				unreported -= length
				report(length)
			}
		}
	}
	report(unreported)
	return nil
}

// storedSpans returns the stored ranges that a layout uses, joined where a request would cost more than the gap.
func storedSpans(layout *conform.Layout) (spans []span) {
	for _, extent := range layout.Extents {
		if extent.From != conform.Stored {
			continue
		}
		next := span{extent.Offset, extent.Offset + extent.Length}
		if n := len(spans) - 1; n >= 0 && next.start <= spans[n].end+smallFile && next.end+smallFile >= spans[n].start {
			spans[n] = span{min(spans[n].start, next.start), max(spans[n].end, next.end)}
		} else {
			spans = append(spans, next)
		}
	}
	return spans
}
