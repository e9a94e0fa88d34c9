package parquetwrite

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"slices"
	"time"
	"uuid"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"golang.org/x/sync/errgroup"

	"github.com/deltamount/deltamount/internal/conform"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/panics"
	"github.com/deltamount/deltamount/internal/step"
	"github.com/deltamount/deltamount/internal/storage"
)

// maxUploads is how many files of one write are in flight at once.
const maxUploads = 32

// fileKind tells data files from change data files.
type fileKind struct {
	folder []string
	prefix string
}

var (
	dataFiles   = &fileKind{prefix: "part-"}
	changeFiles = &fileKind{folder: []string{"_change_data"}, prefix: "cdc-"}
)

// upload stores a file durably under a new name.
func (tx *Transaction) upload(ctx context.Context, kind *fileKind, partition delta.PartitionValues, data io.ReaderAt, size int64) (delta.Add, error) {
	root := tx.table.Root()
	at := root.Join(kind.folder...).Join(tx.shape.directory(partition)...).Join(kind.prefix + uuid.NewV4().String() + ".parquet")
	if err := step.Reach("write.store"); err != nil {
		return delta.Add{}, err
	}
	tx.mu.Lock()
	tx.stored = append(tx.stored, at)
	tx.mu.Unlock()
	switch err := tx.table.stores.CreateUnreferenced(ctx, at, data, size); {
	case errors.Is(err, storage.ErrUnknownOutcome):
		// Only the outcome of a log entry is the outcome of a write.
		return delta.Add{}, fmt.Errorf("storing a data file: %s", err.Error())
	case err != nil && !errors.Is(err, fs.ErrExist): // a file with this name is ours, after a lost reply
		return delta.Add{}, err
	}
	add := delta.Add{Path: storage.LogPath(root, at), PartitionValues: partition, Size: size, ModificationTime: time.Now().UnixMilli(), DataChange: true}
	return add, step.Reach("write.stored")
}

// record puts a stored file in the transaction.
func (tx *Transaction) record(kind *fileKind, add delta.Add, rows int64, columns []conform.ColumnStats) (err error) {
	if kind == changeFiles {
		tx.mu.Lock()
		defer tx.mu.Unlock()
		tx.changeData = append(tx.changeData, delta.CDC{Path: add.Path, PartitionValues: add.PartitionValues, Size: add.Size})
	} else if add.Stats, err = tx.shape.statistics.encode(rows, columns); err == nil {
		tx.add(newFile{add, rows})
	}
	return err
}

// A file that is made of rows holds two row groups of them in memory. A table has room for two such
// files at once, each encoded on all cores, or for many parts of a split.
const (
	rowGroupBytes = 16 << 20
	encodingRoom  = 2 * rowGroupBytes
)

// storeRows stores some columns of rows, which hold the partition columns too, by partition.
func (tx *Transaction) storeRows(ctx context.Context, kind *fileKind, columns delta.Schema, rows iter.Seq2[arrow.RecordBatch, error]) error {
	s := tx.shape
	if len(s.partitions) > 0 {
		return tx.splitRows(ctx, kind, columns, rows)
	}
	return tx.withEncoded(ctx, columns, s.Mapping, s.codec, rows, func(data io.ReaderAt, size int64, footer *conform.Footer) error {
		plan, err := conform.NewPlan(footer, conform.Target{Schema: s.stored, Mapping: s.Mapping})
		if err != nil {
			return err
		}
		checker := plan.NewChecker()
		checker.TrustWriter()
		stats, err := checker.Check(ctx, data)
		if err != nil {
			return err
		}
		add, err := tx.upload(ctx, kind, delta.PartitionValues{}, data, size)
		if err != nil {
			return err
		}
		return tx.record(kind, add, footer.NumRows(), s.withPhysicalPaths(stats))
	})
}

// withPhysicalPaths renames the statistics of a plan that reads a stored file.
func (s *shape) withPhysicalPaths(stats []conform.ColumnStats) []conform.ColumnStats {
	for i := 0; i < len(stats) && s.Mapping != delta.MappingNone; i++ {
		fields, path := s.Schema, slices.Clone(stats[i].Path)
		for depth, name := range path {
			field := fields[fields.Index(name)]
			path[depth], fields = field.PhysicalName(s.Mapping), field.Type.Fields
		}
		stats[i].Path = path
	}
	return stats
}

// withEncoded calls use with a temporary file of some columns of rows, unless there are no rows.
func (tx *Transaction) withEncoded(
	ctx context.Context, columns delta.Schema, mapping delta.Mapping, codec compress.Compression,
	rows iter.Seq2[arrow.RecordBatch, error], use func(data io.ReaderAt, size int64, footer *conform.Footer) error,
) error {
	file := tx.newScratch(scratchMemory / 4)
	defer file.Close()
	out := io.NewOffsetWriter(file, 0)
	writer, err := conform.NewWriter(out, columns, mapping, codec)
	if err == nil {
		err = tx.encode(ctx, writer, mapRows(rows, projection(columns)))
	}
	if err != nil {
		return err
	}
	size, _ := out.Seek(0, io.SeekCurrent) // which is never before the start
	footer, err := conform.ReadFooter(file, size)
	if err != nil || footer.NumRows() == 0 {
		return err
	}
	return use(file, size, footer)
}

func (tx *Transaction) encode(ctx context.Context, writer *conform.Writer, rows iter.Seq2[arrow.RecordBatch, error]) error {
	if err := tx.table.encoding.Acquire(ctx, rowGroupBytes); err != nil {
		return err
	}
	defer tx.table.encoding.Release(rowGroupBytes)
	for batch, err := range rows {
		if err == nil {
			err = errors.Join(ctx.Err(), writer.Write(batch))
		}
		if err != nil {
			return err
		}
	}
	return writer.Close()
}

// projection returns a function that keeps the named columns of a batch, in their order.
func projection(columns delta.Schema) func(arrow.RecordBatch) (arrow.RecordBatch, error) {
	wanted, schema := columns.Names(), conform.ArrowSchema(columns)
	return func(batch arrow.RecordBatch) (arrow.RecordBatch, error) {
		arrays, err := columnsOf(batch, wanted)
		if err != nil {
			return nil, err
		}
		return array.NewRecordBatch(schema, arrays, batch.NumRows()), nil
	}
}

func mapRows(rows iter.Seq2[arrow.RecordBatch, error], change func(arrow.RecordBatch) (arrow.RecordBatch, error)) iter.Seq2[arrow.RecordBatch, error] {
	return func(yield func(arrow.RecordBatch, error) bool) {
		for batch, err := range rows {
			if err == nil {
				batch, err = change(batch)
			}
			if !yield(batch, err) || err != nil {
				return
			}
		}
	}
}

// readAhead makes the next batches on another core while the last is used.
func readAhead(rows iter.Seq2[arrow.RecordBatch, error]) iter.Seq2[arrow.RecordBatch, error] {
	return func(yield func(arrow.RecordBatch, error) bool) {
		batches, stop := make(chan arrow.RecordBatch, 2), make(chan struct{})
		var reader errgroup.Group
		read := func() error {
			defer close(batches)
			for batch, err := range rows {
				if err != nil {
					return err
				}
				select {
				case batches <- batch:
				case <-stop:
					return nil
				}
			}
			return nil
		}
		reader.Go(func() error { return panics.Guard(read) })
		defer reader.Wait() //nolint:errcheck // the input must outlive it, even if its rows are not wanted
		defer close(stop)
		for batch := range batches {
			if !yield(batch, nil) {
				return
			}
		}
		if err := reader.Wait(); err != nil {
			yield(nil, err)
		}
	}
}
