package snapshot

import (
	"context"
	"errors"
	"iter"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/deltamount/deltamount/deltaread"
)

// edition names a version of one incarnation of a table. The kernel holds on to directories and
// files for long, so they hold one of these and not the version's files.
type edition struct {
	table  *Table
	epoch  uint64
	number int64
}

func (e edition) versions(ctx context.Context, age Age) (*deltaread.Versions, error) {
	versions, err := e.table.history(ctx, age)
	if errors.Is(err, deltaread.ErrNoTable) || err == nil && versions.Epoch() != e.epoch {
		return nil, ErrStale
	}
	return versions, err
}

func (e edition) view(ctx context.Context) (*view, error) {
	views := e.table.library.views
	if cached := views.get(e); cached != nil {
		return cached, nil
	}
	versions, err := e.versions(ctx, Known)
	if err != nil {
		return nil, err
	}
	if e.number < versions.Latest() && !versions.Has(e.number) {
		return nil, ErrStale
	}
	state, err := versions.State(ctx, e.number)
	if e.number == versions.Latest() {
		e.table.mu.Lock()
		e.table.unreadable.version, e.table.unreadable.err = e.number, err
		e.table.mu.Unlock()
	}
	if err != nil {
		return nil, err
	}
	return views.add(e, newView(state)), nil
}

// view is a loaded version, with the indexes that its directories need.
type view struct {
	state      *deltaread.State
	flat, hive naming
	sorted     func() []deltaread.File
	tree       func() (hiveTree, error)
	reaches    [purposes]reach
}

// maxSorted is the most files that are listed in name order, the order in which most readers open
// them. Sorting more would cost a listing more than work ahead of a reader gains.
const maxSorted = 100_000

func newView(state *deltaread.State) *view {
	v := &view{state: state, flat: newNaming(state.Definition, false), hive: newNaming(state.Definition, true)}
	v.sorted = sync.OnceValue(v.sort)
	v.tree = sync.OnceValues(func() (hiveTree, error) { return newHiveTree(v) })
	return v
}

func (v *view) naming(hive bool) *naming {
	if hive {
		return &v.hive
	}
	return &v.flat
}

func (v *view) sort() []deltaread.File {
	type named struct {
		name string
		file deltaread.File
	}
	all := make([]named, 0, v.state.Len())
	for file := range v.state.Files() {
		all = append(all, named{v.flat.name(file), file})
	}
	slices.SortFunc(all, func(a, b named) int { return strings.Compare(a.name, b.name) })
	files := make([]deltaread.File, len(all))
	for i := range all {
		files[i] = all[i].file
	}
	return files
}

// files yields the live files in listing order.
func (v *view) files() iter.Seq[deltaread.File] {
	if v.state.Len() > maxSorted {
		return v.state.Files()
	}
	return slices.Values(v.sorted())
}

// after yields the files that a reader is likely to open after the given one.
func (v *view) after(file deltaread.File) iter.Seq[deltaread.File] {
	if v.state.Len() > maxSorted {
		return v.state.After(file)
	}
	files := v.sorted()
	at, _ := slices.BinarySearchFunc(files, v.flat.name(file), func(other deltaread.File, name string) int {
		return strings.Compare(v.flat.name(other), name)
	})
	return func(yield func(deltaread.File) bool) {
		for step := 1; step < len(files) && yield(files[(at+step)%len(files)]); step++ {
		}
	}
}

// viewCache keeps the versions in use, so that the lookups that follow a listing need no I/O.
type viewCache struct {
	mu    sync.Mutex
	views *simplelru.LRU[edition, *view]
	files int
}

const (
	minViews     = 2
	maxViews     = 256
	maxViewFiles = 1_000_000
)

func newViewCache() *viewCache {
	c := &viewCache{}
	c.views, _ = simplelru.NewLRU(maxViews, func(_ edition, v *view) { c.files -= v.state.Len() }) // the size is valid
	return c
}

func (c *viewCache) get(key edition) *view {
	c.mu.Lock()
	defer c.mu.Unlock()
	v, _ := c.views.Get(key)
	return v
}

func (c *viewCache) add(key edition, v *view) *view {
	c.mu.Lock()
	defer c.mu.Unlock()
	if first, ok := c.views.Get(key); ok {
		return first
	}
	c.views.Add(key, v)
	for c.files += v.state.Len(); c.files > maxViewFiles && c.views.Len() > minViews; {
		c.views.RemoveOldest()
	}
	return v
}
