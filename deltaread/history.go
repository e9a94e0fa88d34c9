package deltaread

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"
	"strconv"
	"strings"
	"time"

	"github.com/deltamount/deltamount/internal/delta"
)

// Summary is a line of a table's history. A version that survives only as a checkpoint has just its
// number and time.
type Summary struct {
	Version      int64     `json:"version"`
	Time         time.Time `json:"time"`
	Operation    string    `json:"operation"`
	User         string    `json:"user,omitempty"`
	FilesAdded   int64     `json:"files_added"`
	FilesRemoved int64     `json:"files_removed"`
	BytesAdded   int64     `json:"bytes_added"`
	BytesRemoved int64     `json:"bytes_removed"`
}

// Summary describes one commit. Calls for neighbouring versions make it read ahead.
func (v *Versions) Summary(ctx context.Context, version int64) (Summary, error) {
	moment, err := v.Time(ctx, version)
	if err != nil {
		return Summary{}, err
	}
	var summary Summary
	if i, ok := v.findCommit(version); ok {
		commit, err := loadInTurn(ctx, v, commitKind, i, v.log.readCommit)
		if err != nil {
			return Summary{}, v.describe(version, err)
		}
		summary = commit.summary
	}
	summary.Version, summary.Time = version, moment
	return summary, nil
}

// loadInTurn loads something of the commit at an index. If a neighbour's is in memory, the caller is
// probably walking the history, so those further on are loaded with it.
func loadInTurn[T weighed](ctx context.Context, v *Versions, kind cacheKind, index int,
	read func(context.Context, logFile) (T, error),
) (T, error) {
	const windowFiles, windowBytes = 4 * parallelRequests, 8 << 20
	cached := func(i int) (value T, ok bool) {
		if i < 0 || i >= len(v.commits) {
			return value, false
		}
		return lookUp[T](v.log.cache, v.key(kind, v.commits[i].file().id()))
	}
	value, ok := cached(index)
	if ok {
		return value, nil
	}
	direction := 0
	if _, ok := cached(index - 1); ok {
		direction = +1
	} else if _, ok := cached(index + 1); ok {
		direction = -1
	}
	window := []logFile{v.commits[index].file()}
	for i, size := index+direction, int64(0); direction != 0 && 0 <= i && i < len(v.commits); i += direction {
		if size += v.commits[i].size; size > windowBytes || len(window) == windowFiles {
			break
		}
		window = append(window, v.commits[i].file())
	}
	values, err := loadAll(ctx, v, kind, window, read)
	if len(window) > 1 && (errors.Is(err, delta.ErrInvalidLog) || errors.Is(err, errChanged)) {
		values, err = loadAll(ctx, v, kind, window[:1], read) // the fault may be another commit's
	}
	if err != nil {
		if errors.Is(err, errChanged) {
			v.log.mustList.Store(true)
		}
		return value, err
	}
	return values[0], nil
}

// Time is a version's in-commit timestamp, or else the modification time of its commit file, to the
// millisecond. Only the first needs a read.
func (v *Versions) Time(ctx context.Context, version int64) (time.Time, error) {
	since, err := v.inCommitTimesSince(ctx)
	if err != nil {
		return time.Time{}, v.describe(version, err)
	}
	milliseconds, err := v.commitTime(ctx, version, since)
	return time.UnixMilli(milliseconds).UTC(), v.describe(version, err)
}

// inCommitTimesSince is the first version whose time is in its commit.
func (v *Versions) inCommitTimesSince(ctx context.Context) (int64, error) {
	if since := v.timesSince.Load(); since != nil {
		return *since, nil
	}
	since := int64(noLimit)
	// A broken newest commit leaves the other versions their times.
	for _, index := range []int{len(v.replayable) - 1, len(v.replayable) - 2, 0} {
		if index < 0 || index >= len(v.replayable) {
			break
		}
		info, err := v.info(ctx, v.replayable[index])
		if err == nil {
			since = info.definition.inCommitTimesSince()
			break
		} else if !errors.Is(err, delta.ErrInvalidLog) {
			return 0, err
		}
	}
	v.timesSince.Store(&since)
	return since, nil
}

func (d *definition) inCommitTimesSince() int64 {
	if d.missingAction() != "" || !d.protocol.Supports("inCommitTimestamp") ||
		!strings.EqualFold(d.metadata.Property("delta.enableInCommitTimestamps"), "true") {
		return noLimit
	}
	// Absent if the table has had them from the start.
	since, _ := strconv.ParseInt(d.metadata.Property("delta.inCommitTimestampEnablementVersion"), 10, 64)
	return since
}

func (v *Versions) commitTime(ctx context.Context, version, inCommitSince int64) (int64, error) {
	i, ok := v.findCommit(version)
	switch {
	case ok && version >= inCommitSince:
		milliseconds, err := loadInTurn(ctx, v, timeKind, i, v.log.readInCommitTime)
		return int64(milliseconds), err
	case ok:
		return v.commits[i].modTime, nil
	case len(v.checkpointsAt(version)) > 0:
		return v.checkpointsAt(version)[0][0].modTime, nil
	case len(v.compactionsTo(version)) > 0:
		return v.compactionsTo(version)[0].modTime, nil
	default:
		return 0, v.explain(version)
	}
}

type inCommitTime int64

func (inCommitTime) Weight() int64 { return 8 }

// readInCommitTime usually reads one line, since the protocol puts commitInfo first.
func (l *Log) readInCommitTime(ctx context.Context, file logFile) (inCommitTime, error) {
	for action, err := range l.actions(ctx, file) {
		if err != nil {
			return 0, err
		}
		if action.CommitInfo != nil {
			return inCommitTime(cmp.Or(action.CommitInfo.InCommitTimestamp, file.modTime)), nil
		}
	}
	return inCommitTime(file.modTime), nil
}

// At is the newest version whose time is at or before a moment. It fails if that may be a version
// that the log can no longer replay.
func (v *Versions) At(ctx context.Context, moment time.Time) (int64, error) {
	version, err := v.newestAt(ctx, moment.UnixMilli())
	if err != nil {
		return 0, fmt.Errorf("%s at %s: %w", v.log.root, moment.UTC().Format(time.RFC3339Nano), err)
	}
	return version, nil
}

func (v *Versions) newestAt(ctx context.Context, moment int64) (int64, error) {
	since, err := v.inCommitTimesSince(ctx)
	if err != nil {
		return 0, err
	}
	// In-commit timestamps increase, so they are searched. Modification times need not.
	firstStamped, _ := slices.BinarySearch(v.replayable, since)
	index := firstStamped - 1 + sort.Search(len(v.replayable)-firstStamped, func(i int) bool {
		if err != nil {
			return true
		}
		var milliseconds int64
		milliseconds, err = v.commitTime(ctx, v.replayable[firstStamped+i], since)
		return milliseconds > moment
	})
	if err != nil {
		return 0, err
	}
	for ; 0 <= index && index < firstStamped; index-- {
		if milliseconds, err := v.commitTime(ctx, v.replayable[index], since); err != nil {
			return 0, err
		} else if milliseconds <= moment {
			break
		}
	}
	switch {
	case len(v.replayable) == 0:
		return 0, v.explain(v.latest)
	case index < 0:
		return 0, ErrBeforeHistory
	}
	version := v.replayable[index]
	if version < v.latest && !v.Has(version+1) {
		if milliseconds, err := v.commitTime(ctx, version, since); err != nil || milliseconds < moment {
			return 0, cmp.Or(err, v.explain(version+1))
		}
	}
	return version, nil
}
