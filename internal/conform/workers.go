package conform

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/deltamount/deltamount/internal/conform/column"
)

// worker is the memory for decoding, and perhaps rewriting, one chunk at a time: about 10 MiB.
type worker struct {
	stream
	splitMemory
	writer column.Writer
	pages  []byte // not yet in the scratch file
}

// maxWorkers bounds memory on machines with many cores.
const maxWorkers = 24

var (
	// There are more slots than cores, so that one file on a stalled store cannot take them all.
	slots       = semaphore.NewWeighted(int64(min(4*runtime.GOMAXPROCS(0), 32)))
	idleWorkers = sync.Pool{New: func() any { return new(worker) }}
)

// job is work on one chunk of the result.
type job struct {
	size int64
	run  func(context.Context, *worker) error
}

// runJobs uses every core, within a bound for the whole process. Among neighbours the large jobs
// go first, so that the cores finish together while the file is still read roughly in order.
func runJobs(ctx context.Context, jobs []job) error {
	for neighbours := range slices.Chunk(jobs, maxWorkers) {
		slices.SortStableFunc(neighbours, func(a, b job) int { return cmp.Compare(b.size, a.size) })
	}
	queue := make(chan job, len(jobs))
	for _, j := range jobs {
		queue <- j
	}
	close(queue)
	group, ctx := errgroup.WithContext(ctx)
	for range min(len(jobs), runtime.GOMAXPROCS(0), maxWorkers) {
		group.Go(func() error {
			for j := range queue {
				if err := j.runInSlot(ctx); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

func (j job) runInSlot(ctx context.Context) (err error) {
	if err := slots.Acquire(ctx, 1); err != nil {
		return err
	}
	defer slots.Release(1)
	defer recovered(&err)
	w := idleWorkers.Get().(*worker)
	if err = j.run(ctx, w); err == nil && cap(w.pages) < 4*spillSize {
		idleWorkers.Put(w)
	}
	return err
}
