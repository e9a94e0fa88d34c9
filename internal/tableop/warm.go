package tableop

import (
	"context"

	"github.com/deltamount/deltamount/snapshot/content"
)

// Warmed counts the files that were made ready to read.
type Warmed struct {
	Files int64 `json:"files"`
	Bytes int64 `json:"bytes"`
}

// Warm fills the cache with all that a scan of a version needs.
func (t *Table) Warm(ctx context.Context, point Point) (warmed Warmed, err error) {
	versions, err := t.Log.Refresh(ctx)
	if err != nil {
		return warmed, err
	}
	state, err := point.state(ctx, versions)
	if err != nil {
		return warmed, err
	}
	for file := range state.Files() {
		warmed.Files++
		warmed.Bytes += file.Size()
	}
	specs := func(yield func(content.Spec) bool) {
		for file := range state.Files() {
			if !yield(t.spec(state, file)) {
				return
			}
		}
	}
	return warmed, t.Content.Warm(ctx, specs, t.Track("warming", warmed.Bytes, ""))
}
