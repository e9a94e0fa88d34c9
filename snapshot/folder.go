package snapshot

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/storage"
)

// listing is a plain folder's subfolders, sorted. It spares `ls -l` the requests for each name.
type listing struct {
	names []string
	taken time.Time
}

const listingLifetime = 10 * time.Second

// Table returns the table at a location, or nil if that is a plain folder. A table whose log is
// broken is still a table.
func (l *Library) Table(ctx context.Context, at storage.Location, age Age) (*Table, error) {
	table := l.Loaded(at)
	known := table != nil
	if !known {
		table = newTable(l, at)
	} else if age != Fresh && !errors.Is(table.lastCheck().err, deltaread.ErrNoTable) {
		return table, nil
	}
	_, err := table.Versions(ctx, age)
	if err == nil || known && !errors.Is(err, deltaread.ErrNoTable) || l.isPlannedTable(at) {
		return l.keep(table), nil
	}
	hasLog, err := l.isStoredFolder(ctx, at.Join(delta.LogDir))
	if err != nil {
		return nil, err
	}
	if table.hasEmptyLog.Store(hasLog); !hasLog {
		return nil, nil
	}
	return l.keep(table), nil
}

// Subfolders lists a plain folder, sorted.
func (l *Library) Subfolders(ctx context.Context, at storage.Location) ([]string, error) {
	var names []string
	for object, err := range l.Stores().List(ctx, at, "") {
		if err != nil {
			return nil, err
		}
		if object.IsDir && isFileName(object.Name) {
			names = append(names, object.Name)
		}
	}
	slices.Sort(names)
	l.mu.Lock()
	defer l.mu.Unlock()
	if !at.IsLocal() {
		l.listings.Add(at, listing{names, time.Now()})
	}
	names = slices.Concat(names, l.planned[at])
	slices.Sort(names)
	return slices.Compact(names), nil
}

// JustListed reports, with no request, whether Subfolders gave this name a moment ago.
func (l *Library) JustListed(at storage.Location, name string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	recent, ok := l.listings.Get(at)
	_, found := slices.BinarySearch(recent.names, name)
	return ok && found && time.Since(recent.taken) < listingLifetime
}

// FindSubfolder fails with ErrNoName if Subfolders would not list the name.
func (l *Library) FindSubfolder(ctx context.Context, at storage.Location, name string) error {
	if l.isPlanned(at.Join(name)) {
		return nil
	}
	stored, err := l.isStoredFolder(ctx, at.Join(name))
	if err == nil && !stored {
		return ErrNoName
	}
	return err
}

func (l *Library) isStoredFolder(ctx context.Context, at storage.Location) (bool, error) {
	if at.IsLocal() {
		object, err := l.Stores().Stat(ctx, at)
		if errors.Is(err, fs.ErrNotExist) {
			return false, nil
		}
		return object.IsDir, err
	}
	for _, err := range l.Stores().List(ctx, at, "") {
		return err == nil, err
	}
	return false, nil
}

// isFileName is false for the parts of a cloud key that a directory cannot hold.
func isFileName(name string) bool {
	return name != "" && name != "." && name != ".." && len(name) <= maxKernelName && !strings.ContainsAny(name, "/\x00")
}
