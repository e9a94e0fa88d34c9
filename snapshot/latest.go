package snapshot

import (
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/deltamount/deltamount/deltaread"
)

const (
	// maxListed bounds how many listings of latest/ keep their names openable.
	maxListed = 16384
	// lookBack is how many versions are searched for a name that another host listed.
	lookBack = 100
)

// Latest is the newest version's directory. A table that awaits its first drop has no such name.
func (t *Table) Latest(ctx context.Context, age Age, hive bool) (Dir, error) {
	versions, err := t.Versions(ctx, age)
	if errors.Is(err, deltaread.ErrNoTable) && t.library.isPlanned(t.Location()) {
		err = ErrNoName
	}
	if err != nil {
		return Dir{}, err
	}
	return Dir{edition: edition{t, versions.Epoch(), versions.Latest()}, hive: hive}, nil
}

// ListLatest lists the newest version, and lets LookupLatest find these names from now on.
func (t *Table) ListLatest(ctx context.Context) (Listing, error) {
	dir, err := t.Latest(ctx, Fresh, false)
	if err != nil {
		return nil, err
	}
	listing, err := dir.entries(ctx)
	if err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.listed) == 0 || t.listed[len(t.listed)-1] != dir.edition {
		t.listed = append(t.listed[max(0, len(t.listed)+1-maxListed):], dir.edition)
	}
	return listing, nil
}

// LookupLatest finds a file that latest/ lists now or listed earlier. Readers list first and open
// later, and a commit in between must not break them.
func (t *Table) LookupLatest(ctx context.Context, name string) (File, bool) {
	id, ok := parseID(name)
	if !ok {
		return File{}, false
	}
	for candidate, err := range t.recentEditions(ctx) {
		var file File
		if err == nil {
			file, err = Dir{edition: candidate}.find(ctx, name, id)
		}
		if err == nil {
			return file, true
		}
		if !errors.Is(err, ErrNoName) && !errors.Is(err, ErrStale) {
			return unreadableFile(t, id, err), true
		}
	}
	return File{}, false
}

// recentEditions yields what latest/ has listed, then the log's last versions, each newest first.
func (t *Table) recentEditions(ctx context.Context) iter.Seq2[edition, error] {
	return func(yield func(edition, error) bool) {
		t.mu.Lock()
		listed := t.listed
		t.mu.Unlock()
		for _, candidate := range slices.Backward(listed) {
			if !yield(candidate, nil) {
				return
			}
		}
		versions, err := t.Versions(ctx, Fresh)
		if err != nil {
			yield(edition{}, err)
			return
		}
		all := versions.All()
		for _, number := range slices.Backward(all[max(0, len(all)-lookBack):]) {
			if !yield(edition{t, versions.Epoch(), number}, nil) {
				return
			}
		}
	}
}
