package conform

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/deltamount/deltamount/internal/conform/column"
	"github.com/deltamount/deltamount/internal/parallel"
)

// worker is the memory for decoding, and perhaps rewriting, one chunk at a time.
type worker struct {
	stream
	splitMemory
	writer column.Writer
	pages  []byte // not yet in the scratch file
}

var idleWorkers = sync.Pool{New: func() any { return new(worker) }}

// job is work on one chunk of the result. It is run again if it ends in column.ErrOutgrown.
type job struct {
	size int64
	run  func(context.Context, *worker) error
}

// Remote marks work on a file whose reads may wait for a store, so that it holds up none on local files.
func Remote(ctx context.Context) context.Context { return column.Remote(ctx) }

// runJobs uses every core, within a bound for the whole process. Among neighbours the large jobs
// go first, so that the cores finish together while the file is still read roughly in order.
func runJobs(ctx context.Context, jobs []job) error {
	for neighbours := range slices.Chunk(jobs, column.MaxWorkers) {
		slices.SortStableFunc(neighbours, func(a, b job) int { return cmp.Compare(b.size, a.size) })
	}
	queue := make(chan job, len(jobs))
	for _, j := range jobs {
		queue <- j
	}
	close(queue)
	group, ctx := errgroup.WithContext(ctx)
	for range min(len(jobs), parallel.Cores, column.MaxWorkers) {
		group.Go(func() error {
			for j := range queue {
				var allowance column.Allowance
				err := column.ErrOutgrown
				for errors.Is(err, column.ErrOutgrown) {
					err = j.runWithin(ctx, &allowance)
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

func (j job) runWithin(ctx context.Context, allowance *column.Allowance) (err error) {
	if err := allowance.Acquire(ctx); err != nil {
		return err
	}
	defer allowance.Release()
	defer recovered(&err)
	w := idleWorkers.Get().(*worker)
	w.reader.Allowance = allowance
	if err = j.run(ctx, w); err == nil && allowance.IsUsual() && cap(w.pages) < 4*spillSize {
		idleWorkers.Put(w)
	}
	return err
}
