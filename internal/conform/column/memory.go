package column

import (
	"context"
	"errors"
	"runtime"
	"runtime/debug"
	"slices"

	"golang.org/x/sync/semaphore"

	"github.com/deltamount/deltamount/internal/parallel"
)

const (
	// totalMemory is for all chunks of one budget that are decoded at once. One that needs more runs alone.
	totalMemory = 192 << 20
	// usualMemory is what a chunk of ordinary pages needs to be rewritten.
	usualMemory = 16 << 20
	// MaxWorkers is how many one file may have. On a stalled store they leave a share for other files.
	MaxWorkers = totalMemory/usualMemory - 1

	// HugePage is the size from which a buffer is dropped as soon as it has served.
	HugePage = 32 << 20
)

// A chunk keeps its share while it waits for a store, so those have a budget of their own.
var localBudget, remoteBudget = semaphore.NewWeighted(totalMemory), semaphore.NewWeighted(totalMemory)

type remoteKey struct{}

// Remote marks work whose reads may wait for a store.
func Remote(ctx context.Context) context.Context { return context.WithValue(ctx, remoteKey{}, true) }

// ErrOutgrown ends the reading of a chunk that needs more memory than is free. Waiting for it while
// holding some could deadlock, so the caller lets go of all, acquires again and starts over.
var ErrOutgrown = errors.New("the chunk needs more memory than is free")

// Allowance is one worker's share of the memory for decoding.
type Allowance struct {
	budget       *semaphore.Weighted
	held, wanted int64
}

// Acquire waits for the usual share, or for more after ErrOutgrown.
func (a *Allowance) Acquire(ctx context.Context) error {
	// There are more shares than cores, if they fit, so that files on a stalled store seldom take them all.
	share := min(max(a.wanted, usualMemory, totalMemory/int64(4*parallel.Cores)), totalMemory)
	if a.budget = localBudget; ctx.Value(remoteKey{}) != nil {
		a.budget = remoteBudget
	}
	if err := a.budget.Acquire(ctx, share); err != nil {
		return err
	}
	a.held = share
	return nil
}

// Release gives the share back. A large one is collected first, or on a busy machine the next
// chunks would allocate faster than the collector frees.
func (a *Allowance) Release() {
	if !a.IsUsual() && a.held >= totalMemory/3 {
		runtime.GC()
	}
	a.budget.Release(a.held)
	a.held = 0
}

// IsUsual reports whether the worker's buffers are small enough to be kept for another chunk.
func (a *Allowance) IsUsual() bool { return a.wanted == 0 }

// cover extends the share to so many bytes. A nil allowance covers anything.
func (a *Allowance) cover(bytes int64) error {
	if a == nil || bytes <= a.held {
		return nil
	}
	bytes = min(bytes, totalMemory)
	if a.wanted = bytes; bytes > a.held && !a.budget.TryAcquire(bytes-a.held) {
		a.wanted = max(bytes, 2*a.held) // so that growing pages start over only a few times
		return ReadError{ErrOutgrown}
	}
	a.held = bytes
	return nil
}

// withRoom returns data with room for n more bytes. Before a huge buffer is made, the huge ones that
// were dropped are freed: the collector would otherwise let several pile up.
func withRoom(data []byte, n int) []byte {
	if cap(data)-len(data) >= n || n < HugePage {
		return slices.Grow(data, n)
	}
	debug.FreeOSMemory()
	return append(make([]byte, 0, len(data)+n), data...)
}

// emptied is a buffer to use again, unless it is huge.
func emptied(buffer []byte) []byte {
	if cap(buffer) >= HugePage {
		return nil
	}
	return buffer[:0]
}
