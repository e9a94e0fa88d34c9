// Package parallel runs loops on a bounded number of goroutines.
package parallel

import (
	"context"
	"runtime"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/deltamount/deltamount/internal/panics"
)

// Cores is how many goroutines can compute at once. A mount later raises GOMAXPROCS above it.
var Cores = runtime.GOMAXPROCS(0)

// Range calls work for each number below count, starting them in order and at most limit at once.
// The first error or panic cancels the others and is returned. Failing that, the result is ctx.Err().
func Range(ctx context.Context, limit, count int, work func(ctx context.Context, i int) error) error {
	group, working := errgroup.WithContext(ctx)
	var taken atomic.Int64
	drain := func() error {
		for i := taken.Add(1) - 1; i < int64(count) && working.Err() == nil; i = taken.Add(1) - 1 {
			if err := work(working, int(i)); err != nil {
				return err
			}
		}
		return nil
	}
	for range min(limit, count) {
		group.Go(func() error { return panics.Guard(drain) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

// Each is Range over the items of a slice.
func Each[T any](ctx context.Context, limit int, items []T, work func(context.Context, T) error) error {
	return Range(ctx, limit, len(items), func(ctx context.Context, i int) error { return work(ctx, items[i]) })
}

// All runs every task at once, and ends as Range does.
func All(ctx context.Context, tasks ...func(context.Context) error) error {
	return Range(ctx, len(tasks), len(tasks), func(ctx context.Context, i int) error { return tasks[i](ctx) })
}
