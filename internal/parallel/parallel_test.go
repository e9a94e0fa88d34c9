package parallel

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
)

func TestEachNumberIsVisitedOnceWithinTheLimit(t *testing.T) {
	const limit = 3
	var running atomic.Int32
	visits := make([]int, 1000)
	err := Range(t.Context(), limit, len(visits), func(_ context.Context, i int) error {
		defer running.Add(-1)
		if visits[i]++; running.Add(1) > limit {
			return errors.New("too many run at once")
		}
		return nil
	})
	for i, count := range visits {
		if err != nil || count != 1 {
			t.Fatalf("%d was visited %d times: %v", i, count, err)
		}
	}
}

func TestPanicCancelsTheOthersAndIsTheError(t *testing.T) {
	err := All(t.Context(),
		func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
		func(context.Context) error { panic("bad page") })
	if err == nil || !strings.Contains(err.Error(), "bad page") {
		t.Errorf("got %v, want the panic's cause", err)
	}
}

func TestCancelledLoopIsNoSuccess(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	visited := 0
	err := Range(ctx, 1, 10, func(context.Context, int) error { visited++; cancel(); return nil })
	if !errors.Is(err, context.Canceled) || visited != 1 {
		t.Errorf("got %v after %d items", err, visited)
	}
}
