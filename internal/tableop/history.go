package tableop

import (
	"context"
	"slices"

	"github.com/deltamount/deltamount/deltaread"
)

// History describes the versions that can be read, newest first: all of them if limit is negative.
func (t *Table) History(ctx context.Context, limit int) ([]deltaread.Summary, error) {
	versions, err := t.Log.Refresh(ctx)
	if err != nil {
		return nil, err
	}
	all := versions.All()
	// After a gap the newest version is not among them, and leaving it out in silence would mislead.
	if !versions.Has(versions.Latest()) {
		if _, err := versions.Header(ctx, versions.Latest()); err != nil {
			return nil, err
		}
	}
	if limit >= 0 {
		all = all[max(0, len(all)-limit):]
	}
	advance := t.Track("reading", int64(len(all)), "versions")
	summaries := make([]deltaread.Summary, len(all))
	for i, version := range all {
		if summaries[i], err = versions.Summary(ctx, version); err != nil {
			return nil, err
		}
		advance(1)
	}
	slices.Reverse(summaries)
	return summaries, nil
}
