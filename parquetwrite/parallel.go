package parquetwrite

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"
)

// forEach works on items in parallel, and stops at the first error.
func forEach[T any](ctx context.Context, items []T, work func(context.Context, T) error) error {
	group, working := errgroup.WithContext(ctx)
	group.SetLimit(maxUploads)
	for i := 0; i < len(items) && working.Err() == nil; i++ {
		group.Go(guarded(func() error { return work(working, items[i]) }))
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

func together(ctx context.Context, tasks ...func(context.Context) error) error {
	return forEach(ctx, tasks, func(ctx context.Context, task func(context.Context) error) error { return task(ctx) })
}

// guarded turns a panic into an error, because the Arrow and Parquet libraries panic on bad input.
func guarded(work func() error) func() error {
	return func() (err error) {
		defer func() {
			if cause := recover(); cause != nil {
				err = fmt.Errorf("the data could not be processed: %v", cause)
			}
		}()
		return work()
	}
}
