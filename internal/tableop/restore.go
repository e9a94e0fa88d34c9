package tableop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/parallel"
	"github.com/deltamount/deltamount/parquetwrite"
)

const clusteringDomain = "delta.clustering"

// Restored is the outcome of Restore.
type Restored struct {
	Change
	RestoredVersion int64 `json:"restored_version"`
}

// Restore commits a version with the rows, schema and properties of an earlier one.
func (t *Table) Restore(ctx context.Context, to Point) (restored Restored, err error) {
	err = t.transact(ctx, func(tx *parquetwrite.Transaction) error {
		current, err := tx.State(ctx)
		if err != nil {
			return err
		}
		old, err := to.state(ctx, tx.Versions())
		if err != nil {
			return err
		}
		restored.RestoredVersion = old.Version
		if restored.Change, err = t.restore(ctx, tx, current, old); err != nil {
			return fmt.Errorf("cannot restore version %d of %s: %w", old.Version, t.Log.Root(), err)
		}
		return nil
	})
	return restored, err
}

func (t *Table) restore(ctx context.Context, tx *parquetwrite.Transaction, current, old *deltaread.State) (Change, error) {
	if err := restoreDefinition(tx, current.Header, old.Header); err != nil {
		return Change{}, err
	}
	removed, err := onlyIn(ctx, current, old)
	if err != nil {
		return Change{}, err
	}
	added, err := onlyIn(ctx, old, current)
	if err != nil {
		return Change{}, err
	}
	for id, add := range removed {
		// One commit may not both add and remove a file; the add alone replaces it.
		if _, replaced := added[id]; !replaced {
			if err := tx.Remove(add); err != nil {
				return Change{}, err
			}
		}
	}
	if err := reconcileRowIDs(ctx, current, added); err != nil {
		return Change{}, err
	}
	advance := t.Track("checking", int64(len(added)), "files")
	err = tx.WhileProbing(ctx, func(ctx context.Context) error {
		return parallel.Each(ctx, parallelRequests, slices.Collect(maps.Values(added)), func(ctx context.Context, add delta.Add) error {
			defer advance(1)
			tx.Add(add)
			return t.checkPresent(ctx, add)
		})
	})
	if errors.Is(err, fs.ErrNotExist) {
		return Change{}, fmt.Errorf("a file is gone, as after a vacuum: %w", err)
	} else if err != nil {
		return Change{}, err
	}
	result, err := tx.Commit(ctx, parquetwrite.Operation{
		Name: "RESTORE", User: t.User, Parameters: map[string]string{"version": strconv.FormatInt(old.Version, 10)},
		Metrics: map[string]int64{"numRestoredFiles": int64(len(added)), "numRemovedFiles": int64(len(removed))},
	})
	return committed(result), err
}

func restoreDefinition(tx *parquetwrite.Transaction, current, old *deltaread.Header) error {
	needed := slices.Concat(old.Protocol.ReaderFeatures, old.WriterFeaturesInUse())
	if old.Mapping != delta.MappingNone {
		needed = append(needed, "columnMapping")
	}
	for _, feature := range needed {
		if !current.Protocol.Supports(strings.TrimSuffix(feature, "-preview")) {
			return fmt.Errorf("it has the feature %q, which the table has since dropped", feature)
		}
	}
	if current.Protocol.Supports("clustering") {
		if len(old.Partitioning) > 0 {
			return errors.New("it is partitioned, which the table's feature \"clustering\" now forbids")
		}
		// The feature stays, and needs its domain even with no columns to cluster by.
		columns := cmp.Or(old.Domains[clusteringDomain].Configuration, `{"clusteringColumns":[]}`)
		if columns != current.Domains[clusteringDomain].Configuration {
			tx.SetDomain(delta.DomainMetadata{Domain: clusteringDomain, Configuration: columns})
		}
	}
	return tx.SetMetadata(old.Metadata)
}

// reconcileRowIDs gives a file that is still live the row ids that it has now. Any other loses its
// old ones if they are taken, as after row tracking was dropped and added again.
func reconcileRowIDs(ctx context.Context, current *deltaread.State, added map[fileID]delta.Add) error {
	if len(added) == 0 || !current.Protocol.Supports("rowTracking") {
		return nil
	}
	returning := make(map[string]fileID, len(added))
	for id := range added {
		returning[id.path] = id
	}
	var taken []rowIDs
	for live, err := range current.Adds(ctx) {
		if err != nil {
			return err
		}
		if ids, ok := rowIDsOf(live); ok {
			taken = append(taken, ids)
		}
		if id, ok := returning[delta.CanonicalPath(live.Path)]; ok {
			add := added[id]
			add.BaseRowID, add.DefaultRowCommitVersion = live.BaseRowID, live.DefaultRowCommitVersion
			added[id] = add
			delete(returning, id.path)
		}
	}
	slices.SortFunc(taken, func(a, b rowIDs) int { return cmp.Compare(a.last, b.last) })
	for _, id := range returning {
		add := added[id]
		ids, ok := rowIDsOf(add)
		next, _ := slices.BinarySearchFunc(taken, ids.first, func(other rowIDs, first int64) int { return cmp.Compare(other.last, first) })
		if ok && next < len(taken) && taken[next].first <= ids.last {
			add.BaseRowID, add.DefaultRowCommitVersion = nil, nil
			added[id] = add
		}
	}
	return nil
}

type rowIDs struct{ first, last int64 }

func rowIDsOf(add delta.Add) (rowIDs, bool) {
	rows, _ := add.NumRecords()
	if add.BaseRowID == nil || rows == 0 {
		return rowIDs{}, false
	}
	return rowIDs{*add.BaseRowID, *add.BaseRowID + rows - 1}, true
}

// onlyIn returns the whole actions of a state's ownFiles.
func onlyIn(ctx context.Context, state, other *deltaread.State) (map[fileID]delta.Add, error) {
	wanted := ownFiles(state, other)
	adds := make(map[fileID]delta.Add, len(wanted))
	if len(wanted) == 0 {
		return adds, nil
	}
	for add, err := range state.Adds(ctx) {
		if err != nil {
			return nil, err
		}
		if wanted[idOfAdd(add)] != nil {
			adds[idOfAdd(add)] = add
		}
	}
	if len(adds) != len(wanted) {
		return nil, errLogChanged
	}
	return adds, nil
}

func (t *Table) checkPresent(ctx context.Context, add delta.Add) error {
	at, err := t.Stores.Locate(t.Log.Root(), add.Path)
	if err != nil {
		return err
	}
	object, err := t.Stores.Stat(ctx, at)
	if err != nil {
		return err
	}
	if object.Size != add.Size {
		return fmt.Errorf("%s has %d bytes, but had %d then", at, object.Size, add.Size)
	}
	if add.DeletionVector != nil {
		_, err = deltaread.ReadDeletionVector(ctx, t.Stores, t.Log.Root(), add.DeletionVector)
	}
	return err
}
