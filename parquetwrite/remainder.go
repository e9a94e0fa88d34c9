package parquetwrite

import (
	"context"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/deltamount/deltamount/internal/conform"
	"github.com/deltamount/deltamount/internal/delta"
)

// CanAddRemainder reports whether AddRemainder serves for a live file. It does not if rows must be
// given their ids, or if the log does not say which partition they are in: then AddRows does.
func (tx *Transaction) CanAddRemainder(live delta.Add) bool {
	_, err := tx.shape.partitionKey(live.PartitionValues)
	return err == nil && !tx.shape.active("rowTracking", "delta.enableRowTracking")
}

// AddRemainder stores a live file again without some of its rows. The input is that file as a mount
// serves it, and gone holds positions in it. Row groups that lose no row are copied as they are.
func (tx *Transaction) AddRemainder(ctx context.Context, live delta.Add, served Input, gone *roaring64.Bitmap) error {
	s := tx.shape
	partition := make(delta.PartitionValues, len(s.partitions))
	for _, column := range s.partitions {
		name := column.PhysicalName(s.Mapping)
		partition[name], _ = live.PartitionValues.Lookup(name)
	}
	return served.use(func(in Input, footer *conform.Footer) error {
		plan, err := conform.NewPlan(footer, conform.Target{
			Schema: s.stored, Mapping: s.Mapping, Deleted: gone, Incoming: true, Omit: s.partitions.Names(),
		})
		if err != nil {
			return err
		}
		return (&fitted{Input: in, tx: tx, footer: footer, plan: plan}).storeWhole(ctx, partition)
	})
}
