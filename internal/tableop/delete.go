package tableop

import (
	"context"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/expr"
	"github.com/deltamount/deltamount/internal/parallel"
	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/parquetwrite"
)

// Deleted is the outcome of Delete, or what it would be.
type Deleted struct {
	Change
	RowsDeleted int64 `json:"rows_deleted"`
	// FilesRewritten counts the removed files that had rows to keep.
	FilesRewritten int64 `json:"files_rewritten"`
}

// hit is a live file and the rows of it that match.
type hit struct {
	file deltaread.File
	add  delta.Add
	rows int64
	// gone holds their positions among the file's live rows. It is nil if they are all of them.
	gone *roaring64.Bitmap
}

// deletion is one delete, on the version that its transaction read.
type deletion struct {
	*Table
	tx    *parquetwrite.Transaction
	state *deltaread.State
	where *expr.Expr
}

// Delete removes the rows for which a condition is true. It commits nothing if there are none.
func (t *Table) Delete(ctx context.Context, where string, dryRun bool) (deleted Deleted, err error) {
	err = t.transact(ctx, func(tx *parquetwrite.Transaction) (err error) {
		d := &deletion{Table: t, tx: tx}
		if d.state, err = tx.State(ctx); err != nil {
			return err
		}
		if d.where, err = compileWhere(where, d.state.Schema); err != nil {
			return err
		}
		if err := tx.CheckRemovable(); err != nil {
			return err
		}
		hits, err := d.findHits(ctx)
		if err != nil {
			return err
		}
		deleted.Change = Change{Version: d.state.Version, FilesRemoved: int64(len(hits))}
		for _, h := range hits {
			if deleted.RowsDeleted += h.rows; h.gone != nil {
				deleted.FilesRewritten++
			}
		}
		if dryRun || len(hits) == 0 {
			return nil
		}
		// Readers infer the changes of a commit that removes only whole files.
		withChangeData := tx.WantsChangeData() && deleted.FilesRewritten > 0
		if err := tx.WhileProbing(ctx, func(ctx context.Context) error { return d.apply(ctx, hits, withChangeData) }); err != nil {
			return err
		}
		result, err := tx.Commit(ctx, parquetwrite.Operation{
			Name: "DELETE", User: t.User, Parameters: map[string]string{"predicate": where},
			Metrics: map[string]int64{"numDeletedRows": deleted.RowsDeleted, "numRemovedFiles": deleted.FilesRemoved},
		})
		deleted.Change = committed(result)
		return err
	})
	return deleted, err
}

func (d *deletion) findHits(ctx context.Context) ([]hit, error) {
	logged := map[fileID]hit{}
	files, err := candidates(ctx, d.state, d.where, func(add delta.Add) {
		stored, _ := add.NumRecords()
		add.Stats = "" // they can be most of a large table's log
		logged[idOfAdd(add)] = hit{add: add, rows: stored - deletedRows(add)}
	})
	if err != nil {
		return nil, err
	}
	hits := make([]hit, len(files))
	advance := d.Track("searching", totalSize(files), "")
	err = parallel.Range(ctx, d.parallelFiles(d.state), len(files), func(ctx context.Context, i int) error {
		h := &hits[i]
		*h = logged[idOfFile(files[i].file)]
		h.file = files[i].file
		defer advance(h.file.Size())
		if !files[i].everyRow {
			return d.search(ctx, h)
		}
		if h.rows > 0 {
			return nil
		}
		// The log has no count, or one that would spare the file.
		stored, err := d.footerRows(ctx, h.add.Path, h.add.Size)
		h.rows = stored - deletedRows(h.add)
		return err
	})
	return slices.DeleteFunc(hits, func(h hit) bool { return h.rows == 0 }), err
}

// search reads only the columns of the condition.
func (d *deletion) search(ctx context.Context, h *hit) error {
	gone := roaring64.New()
	var position uint64
	var found []uint64
	recordOnly := filterBy(ctx, d.where, func(matches []int32, tested int64) []int32 {
		found = found[:0]
		for _, row := range matches {
			found = append(found, position+uint64(row))
		}
		gone.AddMany(found)
		position += uint64(tested)
		return matches[:0]
	})
	for _, err := range d.Content.Rows(ctx, d.spec(d.state, h.file), d.where.Columns(), recordOnly) {
		if err != nil {
			return err
		}
	}
	if h.rows = int64(gone.GetCardinality()); uint64(h.rows) < position {
		gone.RunOptimize()
		h.gone = gone
	}
	return nil
}

func (d *deletion) apply(ctx context.Context, hits []hit, withChangeData bool) error {
	var work []hit
	var bytes int64
	for _, h := range hits {
		if err := d.tx.Remove(h.add); err != nil {
			return err
		}
		if h.gone != nil || withChangeData {
			work, bytes = append(work, h), bytes+h.file.Size()
		}
	}
	advance := d.Track("rewriting", bytes, "")
	tracked := withHiddenColumns(d.state, d.tx.RowTrackingColumns())
	return parallel.Each(ctx, d.parallelFiles(d.state), work, func(ctx context.Context, h hit) error {
		defer advance(h.file.Size())
		if withChangeData {
			if err := d.tx.AddChangeData(ctx, "delete", h.pick(d.Content.Rows(ctx, d.spec(d.state, h.file), nil, nil), true)); err != nil {
				return err
			}
		}
		switch {
		case h.gone == nil:
			return nil
		case d.tx.CanAddRemainder(h.add):
			return d.addRemainder(ctx, h)
		case len(d.tx.RowTrackingColumns()) == 0:
			return d.tx.AddRows(ctx, h.pick(d.Content.Rows(ctx, d.spec(d.state, h.file), nil, nil), false), false)
		default:
			return d.tx.AddRows(ctx, h.pick(d.trackedRows(ctx, tracked, h), false), true)
		}
	})
}

func (d *deletion) addRemainder(ctx context.Context, h hit) error {
	served, err := d.Content.OpenToCopy(ctx, d.spec(d.state, h.file))
	if err != nil {
		return err
	}
	defer served.Close()
	input := parquetwrite.Input{Name: storage.Redact(h.add.Path), Data: served, Size: served.Size()}
	return d.tx.AddRemainder(ctx, h.add, input, h.gone)
}
