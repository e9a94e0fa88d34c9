package parquetwrite

import (
	"context"
	"iter"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/arrow/scalar"

	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/panics"
)

const (
	changeTypeColumn   = "_change_type"
	rowIDProperty      = "delta.rowTracking.materializedRowIdColumnName"
	rowVersionProperty = "delta.rowTracking.materializedRowCommitVersionColumnName"
)

// RowTrackingColumns are the hidden columns in which copied rows keep their row id and their commit
// version, in that order. There are none unless the table tracks rows.
func (tx *Transaction) RowTrackingColumns() delta.Schema { return tx.shape.rowTrackingColumns() }

func (s *shape) rowTrackingColumns() delta.Schema {
	id, version := s.Metadata.Configuration[rowIDProperty], s.Metadata.Configuration[rowVersionProperty]
	if !s.active("rowTracking", "delta.enableRowTracking") || id == "" || version == "" {
		return nil
	}
	long := delta.Type{Kind: delta.Long}
	return delta.Schema{{Name: id, Type: long, Nullable: true}, {Name: version, Type: long, Nullable: true}}
}

// AddRows stores rows that are copied from the table, so its constraints are not checked again.
// The batches hold every column by logical name, in the types of conform.ArrowSchema, and the
// RowTrackingColumns too if tracked is set.
func (tx *Transaction) AddRows(ctx context.Context, rows iter.Seq2[arrow.RecordBatch, error], tracked bool) error {
	columns := tx.shape.stored
	if tracked {
		columns = slices.Concat(columns, tx.RowTrackingColumns())
	}
	tx.mu.Lock()
	tx.lostRowIDs = tx.lostRowIDs || !tracked
	tx.mu.Unlock()
	return panics.Guard(func() error { return tx.storeRows(ctx, dataFiles, columns, rows) })
}

// WantsChangeData reports whether a commit that removes some rows of a file must call AddChangeData.
func (tx *Transaction) WantsChangeData() bool {
	return tx.shape.active("changeDataFeed", "delta.enableChangeDataFeed")
}

// AddChangeData stores rows, given as for AddRows, as changes of one type such as "delete". Readers
// of a commit that has any change data see no other changes, so it must then be given for all.
func (tx *Transaction) AddChangeData(ctx context.Context, changeType string, rows iter.Seq2[arrow.RecordBatch, error]) error {
	label := delta.Schema{{Name: changeTypeColumn, Type: delta.Type{Kind: delta.String}, Nullable: true}}
	labelled := mapRows(rows, func(batch arrow.RecordBatch) (arrow.RecordBatch, error) {
		labels, err := scalar.MakeArrayFromScalar(scalar.NewStringScalar(changeType), int(batch.NumRows()), memory.DefaultAllocator)
		if err != nil {
			return nil, err
		}
		fields := append(batch.Schema().Fields(), arrow.Field{Name: changeTypeColumn, Type: labels.DataType(), Nullable: true})
		return array.NewRecordBatch(arrow.NewSchema(fields, nil), append(slices.Clip(batch.Columns()), labels), batch.NumRows()), nil
	})
	return panics.Guard(func() error { return tx.storeRows(ctx, changeFiles, slices.Concat(tx.shape.stored, label), labelled) })
}
