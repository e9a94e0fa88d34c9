// Package snapshot presents Delta tables as directories of files: which folders are tables, which
// versions they have, and the name of every file in each. It needs no mount.
package snapshot

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/snapshot/content"
)

// Options are what all tables of a Library share.
type Options struct {
	Stores   *storage.Router
	LogCache *deltaread.Cache
	Content  *content.Server
	// Refresh is how old a check of the log may be when a directory is opened.
	Refresh time.Duration
}

// Library finds tables and keeps one Table for each. It is safe for concurrent use.
type Library struct {
	options Options
	views   *viewCache

	mu       sync.Mutex
	tables   map[storage.Location]*Table
	planned  map[storage.Location][]string // by folder, the subfolders that Plan added
	listings *simplelru.LRU[storage.Location, listing]
}

// NewLibrary makes no request.
func NewLibrary(options Options) *Library {
	listings, _ := simplelru.NewLRU[storage.Location, listing](1024, nil) // fails only for a size below 1
	return &Library{
		options: options, views: newViewCache(), listings: listings,
		tables: map[storage.Location]*Table{}, planned: map[storage.Location][]string{},
	}
}

// Stores is the router that the library reads through.
func (l *Library) Stores() *storage.Router { return l.options.Stores }

// Loaded returns the table at a location if it has been looked at, or nil.
func (l *Library) Loaded(at storage.Location) *Table {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.tables[at]
}

// LeadsToTable reports whether a table that was last seen with versions lies at or below a folder.
func (l *Library) LeadsToTable(at storage.Location) bool {
	return slices.ContainsFunc(l.loadedTables(), func(table *Table) bool {
		return at.Contains(table.Location()) && table.lastCheck().versions != nil
	})
}

func (l *Library) loadedTables() []*Table {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Values(l.tables))
}

// keep registers a table, unless another caller was first.
func (l *Library) keep(table *Table) *Table {
	l.mu.Lock()
	defer l.mu.Unlock()
	if first := l.tables[table.Location()]; first != nil {
		return first
	}
	l.tables[table.Location()] = table
	return table
}

// TableStatus describes a loaded table as of its last check.
type TableStatus struct {
	Location string `json:"location"`
	Version  int64  `json:"version"` // -1 if none is known
	Error    string `json:"error,omitempty"`
}

// Status describes the tables that have been looked at. It makes no request.
func (l *Library) Status() []TableStatus {
	tables := l.loadedTables()
	statuses := make([]TableStatus, 0, len(tables))
	for _, table := range tables {
		last := table.lastCheck()
		if version, isNewer := table.committedSince(last); isNewer {
			statuses = append(statuses, TableStatus{Location: table.Location().String(), Version: version})
			continue
		}
		if errors.Is(last.err, deltaread.ErrNoTable) && (!table.hasEmptyLog.Load() || l.isPlanned(table.Location())) {
			continue
		}
		status := TableStatus{Location: table.Location().String(), Version: -1}
		if last.versions != nil {
			status.Version = last.versions.Latest()
		}
		if err := cmp.Or(last.err, table.latestError(status.Version)); err != nil {
			status.Error = err.Error()
		}
		statuses = append(statuses, status)
	}
	slices.SortFunc(statuses, func(a, b TableStatus) int { return cmp.Compare(a.Location, b.Location) })
	return statuses
}
