package tableop

import (
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/conform"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/storage"
)

type batches = iter.Seq2[arrow.RecordBatch, error]

// pick keeps those of a file's live rows that match, or those that do not.
func (h hit) pick(rows batches, matching bool) batches {
	if h.gone == nil {
		return rows
	}
	return func(yield func(arrow.RecordBatch, error) bool) {
		gone, start := h.gone.Iterator(), uint64(0)
		for batch, err := range rows {
			if err == nil {
				var kept []int32
				for row := range int32(batch.NumRows()) {
					matches := gone.HasNext() && gone.PeekNext() == start+uint64(row)
					if matches {
						gone.Next()
					}
					if matches == matching {
						kept = append(kept, row)
					}
				}
				start += uint64(batch.NumRows())
				batch = conform.KeepRows(batch, kept)
			}
			if !yield(batch, err) || err != nil {
				return
			}
		}
	}
}

// withHiddenColumns is a state for reading files with more columns than the table shows.
func withHiddenColumns(state *deltaread.State, hidden delta.Schema) *deltaread.State {
	header, definition := *state.Header, *state.Definition
	definition.Schema = slices.Concat(definition.Schema, hidden)
	header.Definition = &definition
	return &deltaread.State{Header: &header}
}

// trackedRows yields a file's live rows with their stable row ids and commit versions, which are
// the last two columns of state. Where the file stores none, they follow from its log entry.
func (d *deletion) trackedRows(ctx context.Context, state *deltaread.State, h hit) batches {
	return func(yield func(arrow.RecordBatch, error) bool) {
		if h.add.BaseRowID == nil || h.add.DefaultRowCommitVersion == nil {
			yield(nil, fmt.Errorf("the table has rowTracking, but its log gives %s no row ids", storage.Redact(h.add.Path)))
			return
		}
		deleted := roaring64.New()
		if h.add.DeletionVector != nil {
			var err error
			if deleted, err = deltaread.ReadDeletionVector(ctx, d.Stores, d.Log.Root(), h.add.DeletionVector); err != nil {
				yield(nil, err)
				return
			}
		}
		position := int64(-1) // in the stored file
		nextID := func() int64 {
			for position++; deleted.Contains(uint64(position)); position++ {
			}
			return *h.add.BaseRowID + position
		}
		for batch, err := range d.Content.Rows(ctx, d.spec(state, h.file), nil, nil) {
			if err == nil {
				columns, id := slices.Clone(batch.Columns()), batch.NumCols()-2
				columns[id] = fillNulls(columns[id], nextID)
				columns[id+1] = fillNulls(columns[id+1], func() int64 { return *h.add.DefaultRowCommitVersion })
				batch = array.NewRecordBatch(batch.Schema(), columns, batch.NumRows())
			}
			if !yield(batch, err) || err != nil {
				return
			}
		}
	}
}

// fillNulls calls fallback once for every row, null or not.
func fillNulls(column arrow.Array, fallback func() int64) arrow.Array {
	stored, filled := column.(*array.Int64), array.NewInt64Builder(memory.DefaultAllocator)
	for row := range stored.Len() {
		value := fallback()
		if stored.IsValid(row) {
			value = stored.Value(row)
		}
		filled.Append(value)
	}
	return filled.NewArray()
}
