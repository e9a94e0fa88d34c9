package snapshot

import (
	"context"
	"errors"
	"slices"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/storage"
)

// Plan shows a new subfolder as a table without versions, so that a first drop can create it. It
// reports false inside a table, unless that is only planned: it then becomes a plain folder.
func (l *Library) Plan(ctx context.Context, at storage.Location, name string) (bool, error) {
	table, err := l.Table(ctx, at, Fresh)
	if err != nil || name == delta.LogDir || table != nil && !l.isOnlyPlanned(ctx, at) {
		return false, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !slices.Contains(l.planned[at], name) {
		l.planned[at] = append(l.planned[at], name)
	}
	return true, nil
}

// PlanMissing plans the folders on the way to a table, unless that table exists.
func (l *Library) PlanMissing(ctx context.Context, at storage.Location, names []string) error {
	if table, err := l.Table(ctx, at.Join(names...), Fresh); table != nil || err != nil {
		return err
	}
	for i, name := range names {
		err := l.FindSubfolder(ctx, at, name)
		if errors.Is(err, ErrNoName) || err == nil && i == len(names)-1 {
			_, err = l.Plan(ctx, at, name)
		}
		if err != nil {
			return err
		}
		at = at.Join(name)
	}
	return nil
}

// Unplan undoes Plan, and reports false if there is more to the folder than a plan.
func (l *Library) Unplan(ctx context.Context, at storage.Location, name string) bool {
	if !l.isOnlyPlanned(ctx, at.Join(name)) {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.planned[at] = slices.DeleteFunc(l.planned[at], func(planned string) bool { return planned == name })
	return true
}

// fulfilPlan leaves a table that now exists, and the folders above it, to the store: they go when it does.
func (l *Library) fulfilPlan(at storage.Location) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for parent, name := at.Split(); name != ""; parent, name = parent.Split() {
		if names, ok := l.planned[parent]; ok {
			l.planned[parent] = slices.DeleteFunc(names, func(planned string) bool { return planned == name })
		}
	}
}

func (l *Library) isOnlyPlanned(ctx context.Context, at storage.Location) bool {
	if !l.isPlannedTable(at) {
		return false
	}
	_, err := l.keep(newTable(l, at)).Versions(ctx, Fresh)
	return errors.Is(err, deltaread.ErrNoTable)
}

// isPlanned is true of a table that Plan added, and of a folder on the way to one.
func (l *Library) isPlanned(at storage.Location) bool {
	parent, name := at.Split()
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Contains(l.planned[parent], name)
}

func (l *Library) isPlannedTable(at storage.Location) bool {
	l.mu.Lock()
	isFolder := len(l.planned[at]) > 0
	l.mu.Unlock()
	return !isFolder && l.isPlanned(at)
}
