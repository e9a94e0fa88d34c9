package deltaread

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/deltamount/deltamount/internal/delta"
)

// plan is one way to replay a version: a start, then files that follow it with no gap.
type plan struct {
	versions   *Versions
	start      int64      // -1 for the empty table
	checkpoint checkpoint // nil if the start is empty or already in memory
	steps      []logFile  // commits and compactions, oldest first
}

// Starting from an older version in memory is often cheaper than reading a checkpoint. The costs are
// in bytes of file. A small checkpoint is always read, so that a log pieced together by hand, whose
// checkpoint and commits disagree, reads the same in any order.
const (
	stepCost       = 64 << 10
	checkpointCost = 256 << 10
)

var smallCheckpoint int64 = 256 << 10 // tests lower it

// isSmall is false for a checkpoint with a UUID in its name, whose files may be in sidecars of any size.
func (c checkpoint) isSmall() bool {
	return c.size() <= smallCheckpoint && (c[0].Parts > 0 || c[0].listedName == delta.CheckpointName(c.version()))
}

// plan walks back from a version to the cheapest start. It avoids the files that usable rejects.
func (v *Versions) plan(version int64, inMemory func(int64) bool, usable func(id uint64) bool) (plan, bool) {
	var steps []logFile
	var nearest plan
	var budget int64
	at := version
	for at >= 0 && !inMemory(at) {
		if nearest.checkpoint == nil {
			candidates := v.checkpointsAt(at)
			if i := slices.IndexFunc(candidates, func(c checkpoint) bool { return usable(c.id()) }); i >= 0 {
				nearest, budget = plan{v, at, candidates[i], steps}, candidates[i].size()+checkpointCost
				if candidates[i].isSmall() {
					budget = 0
				}
			}
		}
		step, ok := v.stepTo(at, inMemory, usable)
		if budget -= step.size + stepCost; !ok || nearest.checkpoint != nil && (budget < 0 || step.First == 0) {
			slices.Reverse(nearest.steps)
			return nearest, nearest.checkpoint != nil
		}
		steps, at = append(steps, step), step.First-1
	}
	slices.Reverse(steps)
	return plan{v, at, nil, steps}, true
}

// stepTo prefers the longest compaction, unless it would skip a better start.
func (v *Versions) stepTo(version int64, inMemory func(int64) bool, usable func(id uint64) bool) (logFile, bool) {
	i, hasCommit := v.findCommit(version)
	hasCommit = hasCommit && (v.canStartAt(version) || version <= v.table.firstDefined)
	for _, compaction := range v.compactionsTo(version) {
		skipsStart := inMemory(version-1) || len(between(v.checkpoints, checkpoint.version, compaction.First, version-1)) > 0
		if usable(compaction.id()) && v.canStartAt(compaction.First) && (!hasCommit || !skipsStart) {
			return compaction, true
		}
	}
	if !hasCommit {
		return logFile{}, false
	}
	return v.commits[i].file(), true
}

// unreadableError marks a checkpoint or a compaction that other files may stand in for.
type unreadableError struct {
	id uint64
	error
}

func (e *unreadableError) Unwrap() error { return e.error }

func markUnreadable(id uint64, err error) error {
	if errors.Is(err, delta.ErrInvalidLog) {
		return &unreadableError{id, err}
	}
	return err
}

// memory holds on to the starts that planning finds in the cache, which may evict them.
type memory[T any] struct {
	find  func(version int64) (T, bool)
	found map[int64]T
}

func newMemory[T any](find func(version int64) (T, bool)) memory[T] {
	return memory[T]{find, map[int64]T{}}
}

func (m memory[T]) has(version int64) bool {
	value, ok := m.find(version)
	if ok {
		m.found[version] = value
	}
	return ok
}

func nothingInMemory(int64) bool { return false }

// errForeignCommits ends a plan that starts in memory and meets a feature that cannot be read. Whoever
// drops such a feature writes a checkpoint, so that readers need not understand those commits.
var errForeignCommits = errors.New("the commits need a feature that is not supported")

func (p plan) startsInMemory() bool { return p.checkpoint == nil && p.start >= 0 }

// replay runs plans for a version until one works. If the log has been cleaned up since v was
// listed, it goes on with the files that are there now. It also returns the error of the first
// unreadable file that it did without.
func (v *Versions) replay(ctx context.Context, version int64, inMemory func(int64) bool, run func(plan) error) (skipped, err error) {
	if skipped, err = v.tryPlans(version, inMemory, run); !errors.Is(err, errChanged) && !errors.Is(err, errForeignCommits) {
		return skipped, err
	}
	current, err := v.relisted(ctx)
	if err != nil {
		return nil, err
	}
	return current.tryPlans(version, nothingInMemory, run)
}

// relisted lists the log again. It fails unless the table is still the same one.
func (v *Versions) relisted(ctx context.Context) (*Versions, error) {
	v.log.mustList.Store(true)
	current, err := v.log.Refresh(ctx)
	if errors.Is(err, ErrNoTable) || err == nil && current.table != v.table {
		return nil, fmt.Errorf("%w: the table was deleted or replaced", ErrNoVersion)
	}
	return current, err
}

func (v *Versions) tryPlans(version int64, inMemory func(int64) bool, run func(plan) error) (skipped, err error) {
	if !v.Has(version) {
		return nil, v.explain(version)
	}
	var failed []uint64
	untried := func(id uint64) bool { return !slices.Contains(failed, id) }
	trusted := func(id uint64) bool {
		cause, failedBefore := v.table.unreadable.Load(id)
		if failedBefore && skipped == nil {
			skipped = cause.(error)
		}
		return !failedBefore
	}
	for {
		p, ok := v.plan(version, inMemory, trusted)
		if !ok {
			if p, ok = v.plan(version, inMemory, untried); !ok {
				return nil, cmp.Or(skipped, v.explain(version))
			}
		}
		var unreadable *unreadableError
		if err := run(p); !errors.As(err, &unreadable) {
			return skipped, afterSkipping(skipped, err)
		}
		v.table.unreadable.Store(unreadable.id, unreadable.error)
		failed = append(failed, unreadable.id)
	}
}

func afterSkipping(skipped, err error) error {
	if skipped == nil || err == nil {
		return err
	}
	return fmt.Errorf("%w; and without that file, %w", skipped, err)
}
