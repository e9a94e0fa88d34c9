package tableop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/conform"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/expr"
	"github.com/deltamount/deltamount/snapshot/content"
)

var errLogChanged = errors.New("the log changed while it was being read")

// candidate is a live file in which a condition may be true.
type candidate struct {
	file     deltaread.File
	everyRow bool
}

func compileWhere(sql string, schema delta.Schema) (*expr.Expr, error) {
	where, err := expr.CompileCondition(sql, schema)
	if err != nil {
		return nil, fmt.Errorf("--where: %w", err)
	}
	return where, nil
}

// candidates lists the files that the log cannot rule out, oldest first. where may be nil. If keep
// is set, it is given the whole action of each.
func candidates(ctx context.Context, state *deltaread.State, where *expr.Expr, keep func(delta.Add)) ([]candidate, error) {
	var found []candidate
	// Partition values are in memory. Statistics must be read from the log, so they come second.
	pending := map[fileID]deltaread.File{}
	for file := range state.Files() {
		match := expr.EveryRow
		if where != nil {
			match = where.MatchFile(state.Definition, file.PartitionValues(), "")
		}
		if match == expr.EveryRow && keep == nil {
			found = append(found, candidate{file, true})
		} else if match != expr.NoRow {
			pending[idOfFile(file)] = file
		}
	}
	if len(pending) > 0 {
		for add, err := range state.Adds(ctx) {
			if err != nil {
				return nil, err
			}
			file, ok := pending[idOfAdd(add)]
			if !ok {
				continue
			}
			delete(pending, idOfAdd(add))
			if match := where.MatchFile(state.Definition, add.PartitionValues, add.Stats); match != expr.NoRow {
				found = append(found, candidate{file, match == expr.EveryRow})
				if keep != nil {
					keep(add)
				}
			}
		}
	}
	if len(pending) > 0 {
		return nil, errLogChanged
	}
	slices.SortFunc(found, func(a, b candidate) int {
		if order := cmp.Compare(a.file.ModificationTime(), b.file.ModificationTime()); order != 0 {
			return order
		}
		return cmp.Compare(a.file.Path(), b.file.Path())
	})
	return found, nil
}

func totalSize(files []candidate) (bytes int64) {
	for _, c := range files {
		bytes += c.file.Size()
	}
	return bytes
}

func (t *Table) spec(state *deltaread.State, file deltaread.File) content.Spec {
	return content.Spec{Table: t.Log.Root(), State: state, File: file}
}

// filterBy reads the columns of a condition. Of each batch it keeps what choose makes of the matching positions.
func filterBy(ctx context.Context, where *expr.Expr, choose func(matches []int32, tested int64) []int32) *conform.Filter {
	return &conform.Filter{Columns: where.Columns(), Select: func(batch arrow.RecordBatch, rows []int32) ([]int32, error) {
		rows, err := where.Select(ctx, batch, rows)
		if err != nil {
			return nil, fmt.Errorf("--where, on one of its rows: %w", err)
		}
		return choose(rows, batch.NumRows()), nil
	}}
}
