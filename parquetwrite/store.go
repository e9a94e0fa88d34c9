package parquetwrite

import (
	"context"
	"io"
	"maps"
	"slices"

	"golang.org/x/sync/semaphore"

	"github.com/deltamount/deltamount/internal/conform"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/parallel"
)

// readers bounds how many inputs of the whole process are held as rows at once.
var readers = semaphore.NewWeighted(4)

// onlyPartition returns the partition that all rows are in, or nil if the statistics of the
// partition columns do not show one.
func (f *fitted) onlyPartition(stats []conform.ColumnStats) (delta.PartitionValues, error) {
	values := make([]delta.Value, len(stats))
	for i, column := range stats {
		constant := column.Nulls == 0 && column.NaNs == 0 && !column.Min.Null && equalValues(column.Min, column.Max)
		if values[i] = column.Min; !constant && column.Nulls != f.footer.NumRows() {
			return nil, nil
		}
	}
	for i, column := range f.tx.shape.partitions {
		if claimed, ok := f.claims[column.Name]; ok && equalValues(claimed, values[i]) {
			delete(f.claims, column.Name)
		}
	}
	return f.tx.shape.partitionValues(values)
}

// checkPartitions reads the partition columns, and is onlyPartition for what they hold.
func (f *fitted) checkPartitions(ctx context.Context) (delta.PartitionValues, error) {
	if f.partitionPlan == nil {
		return delta.PartitionValues{}, nil
	}
	stats, err := f.partitionPlan.Check(ctx, f.Data)
	if err != nil {
		return nil, err
	}
	return f.onlyPartition(stats)
}

// checkRows checks the rules and the directories' claims, reading only the columns that they name.
func (f *fitted) checkRows(ctx context.Context) error {
	if len(f.rules)+len(f.claims) == 0 {
		return nil
	}
	needed := slices.Collect(maps.Keys(f.claims))
	for _, rule := range f.rules {
		needed = append(needed, rule.columns...)
	}
	columns := f.tx.shape.Schema[:1] // a rule may name no column, and rows need one
	if len(needed) > 0 {
		columns = slices.DeleteFunc(slices.Clone(f.tx.shape.Schema), func(column delta.Field) bool { return !slices.Contains(needed, column.Name) })
	}
	if err := readers.Acquire(ctx, 1); err != nil {
		return err
	}
	defer readers.Release(1)
	for _, err := range f.rows(ctx, columns) {
		if err != nil {
			return err
		}
	}
	return nil
}

// store keeps the input as one file, with as many of its own bytes as it can, or else rewrites it.
func (f *fitted) store(ctx context.Context) error {
	s := f.tx.shape
	if f.footer.NumRows() == 0 {
		return nil
	}
	if err := f.footer.CheckOwnStart(f.Data); err != nil {
		return err
	}
	recompress := f.tx.table.options.Compression != "" && !f.footer.CompressedWith(s.codec)
	if len(f.fills) == 0 && (!recompress || f.partitionPlan != nil) {
		partition, err := f.checkPartitions(ctx)
		if err != nil {
			return err
		}
		return parallel.All(ctx, f.checkRows, func(ctx context.Context) error {
			if partition == nil || recompress {
				return f.tx.split(ctx, dataFiles, f.plan, f.partitionPlan, f.Data)
			}
			return f.storeWhole(ctx, partition)
		})
	}
	return parallel.All(ctx, func(ctx context.Context) error {
		plan, err := f.planFor(s.Schema, delta.MappingNone)
		if err == nil {
			_, err = plan.Check(ctx, f.Data)
		}
		return err
	}, func(ctx context.Context) error {
		return f.tx.storeRows(ctx, dataFiles, s.stored, readAhead(f.rows(ctx, s.Schema)))
	})
}

// storeWhole validates while it uploads. Nothing refers to the file before both have ended.
func (f *fitted) storeWhole(ctx context.Context, partition delta.PartitionValues) error {
	var columns []conform.ColumnStats
	var add delta.Add
	checker := f.plan.NewChecker()
	if f.FromWriter {
		checker.TrustWriter()
	}
	err := f.build(ctx, checker, func(data io.ReaderAt, size int64) error {
		return parallel.All(ctx, func(ctx context.Context) (err error) {
			columns, err = checker.Check(ctx, f.Data)
			return err
		}, func(ctx context.Context) (err error) {
			add, err = f.tx.upload(ctx, dataFiles, partition, data, size)
			return err
		})
	})
	if err != nil {
		return err
	}
	return f.tx.record(dataFiles, add, f.plan.NumRows(), columns)
}
