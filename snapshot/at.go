package snapshot

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/parallel"
)

// LatestName is the name of the directory that follows the newest version.
const LatestName = "latest"

// parallelLogReads hides a store's latency when one commit after another must be read.
const parallelLogReads = 32

// At names the directory that held the table's rows at a date or time, which it returns parsed.
func (t *Table) At(ctx context.Context, text string) (name string, moment time.Time, err error) {
	moment, err = delta.ParseTime(text)
	if err != nil {
		return "", moment, ErrNoName
	}
	// Commits only add later times, so a recent check answers for any time before its last commit.
	number, versions, err := t.versionAt(ctx, Recent, moment)
	if err == nil && number == versions.Latest() {
		number, versions, err = t.versionAt(ctx, Fresh, moment)
	}
	switch {
	case errors.Is(err, deltaread.ErrBeforeHistory), errors.Is(err, deltaread.ErrNoTable):
		return "", moment, ErrNoName
	case err != nil:
		return "", moment, err
	case number == versions.Latest() && moment.After(time.Now()):
		return LatestName, moment, nil
	default:
		return VersionName(number), moment, nil
	}
}

func (t *Table) versionAt(ctx context.Context, age Age, moment time.Time) (int64, *deltaread.Versions, error) {
	versions, err := t.Versions(ctx, age)
	if err != nil {
		return 0, nil, err
	}
	number, err := versions.At(ctx, moment)
	return number, versions, err
}

// Times lists the commit times, spelled as At takes them.
func (t *Table) Times(ctx context.Context) ([]string, error) {
	versions, err := t.Versions(ctx, Fresh)
	if errors.Is(err, deltaread.ErrNoTable) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	names := make([]string, len(versions.All()))
	err = parallel.Range(ctx, parallelLogReads, len(names), func(ctx context.Context, i int) error {
		committed, err := versions.Time(ctx, versions.All()[i])
		names[i] = committed.UTC().Format("2006-01-02T15:04:05.000Z")
		return err
	})
	slices.Sort(names)
	return slices.Compact(names), err
}
