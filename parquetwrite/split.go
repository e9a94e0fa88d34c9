package parquetwrite

import (
	"context"
	"io"
	"iter"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"golang.org/x/sync/semaphore"

	"github.com/deltamount/deltamount/internal/conform"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/parallel"
)

// splitLimits is a variable so that tests can reach them with little data. MaxParts stops a file that
// is partitioned by an id before it becomes a file for each row.
var splitLimits = conform.Splitter{MaxParts: 100_000, RoundBytes: 4 << 30, GroupRows: 1 << 20, BlockBytes: 512 << 10}

// splitters bounds how many files the whole process splits at once.
var splitters = semaphore.NewWeighted(4)

// split stores the result of a plan as a file for each partition. Keys is the plan for the partition columns.
func (tx *Transaction) split(ctx context.Context, kind *fileKind, plan, keys *conform.Plan, data io.ReaderAt) error {
	if err := splitters.Acquire(ctx, 1); err != nil {
		return err
	}
	defer splitters.Release(1)
	splitter := splitLimits
	splitter.NewSpill = func(size int64) conform.Spill { return tx.newScratch(size) }
	return splitter.Split(ctx, plan, keys, data, func(parts []*conform.Part) (err error) {
		partitions := make([]delta.PartitionValues, len(parts))
		for i, part := range parts {
			if partitions[i], err = tx.shape.partitionValues(part.Values); err != nil {
				return err
			}
		}
		return parallel.Range(ctx, maxUploads, len(parts), func(ctx context.Context, i int) error {
			return tx.storePart(ctx, kind, partitions[i], parts[i])
		})
	})
}

func (tx *Transaction) storePart(ctx context.Context, kind *fileKind, partition delta.PartitionValues, part *conform.Part) error {
	memory := min(part.Size, scratchMemory)
	if err := tx.table.encoding.Acquire(ctx, memory); err != nil {
		return err
	}
	defer tx.table.encoding.Release(memory)
	pages := tx.newScratch(part.Size)
	defer pages.Close()
	layout, stats, err := part.Build(ctx, tx.shape.codec, pages)
	if err != nil {
		return err
	}
	add, err := tx.upload(ctx, kind, partition, layout.Reader(nil, pages), layout.Size)
	if err != nil {
		return err
	}
	return tx.record(kind, add, part.Rows, stats)
}

// splitRows makes a temporary file of rows, and splits that.
func (tx *Transaction) splitRows(ctx context.Context, kind *fileKind, columns delta.Schema, rows iter.Seq2[arrow.RecordBatch, error]) error {
	s := tx.shape
	// A null is refused with the partition's other faults.
	keyColumns := slices.Clone(s.partitions)
	all := slices.Clone(columns)
	for i := range keyColumns {
		if keyColumns[i].Nullable = true; all.Index(keyColumns[i].Name) < 0 {
			all = append(all, keyColumns[i])
		}
	}
	return tx.withEncoded(ctx, all, delta.MappingNone, compress.Codecs.Snappy, rows, func(data io.ReaderAt, _ int64, footer *conform.Footer) error {
		plan, err := conform.NewPlan(footer, conform.Target{Schema: columns, Mapping: s.Mapping, Incoming: true, Omit: all[len(columns):].Names()})
		if err != nil {
			return err
		}
		keys, err := conform.NewPlan(footer, conform.Target{Schema: keyColumns})
		if err != nil {
			return err
		}
		return tx.split(ctx, kind, plan, keys, data)
	})
}
