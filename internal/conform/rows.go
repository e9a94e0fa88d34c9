package conform

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"

	"github.com/deltamount/deltamount/internal/conform/format"
	"github.com/deltamount/deltamount/internal/delta"
)

// A batch has about batchBytes, as far as the footer tells, and at most batchRows.
const (
	batchBytes = 8 << 20
	batchRows  = 64 << 10
)

// Rows reads the named columns (nil for all) of a conformed file, in that order, with the types of
// ArrowSchema. A batch is valid until the next one, unless retained.
func Rows(ctx context.Context, conformed io.ReaderAt, size int64, columns []string) iter.Seq2[arrow.RecordBatch, error] {
	return func(yield func(arrow.RecordBatch, error) bool) {
		rows, err := openRows(ctx, conformed, size, columns)
		if err != nil {
			yield(nil, err)
			return
		}
		defer rows.close()
		for {
			batch, err := rows.next()
			if batch == nil && err == nil || !yield(batch, err) || err != nil {
				return
			}
		}
	}
}

type rowReader struct {
	records pqarrow.RecordReader // nil if no column is wanted
	schema  *arrow.Schema
	order   []int // for each wanted column, its place in the records
	left    int64
}

func openRows(ctx context.Context, conformed io.ReaderAt, size int64, columns []string) (_ *rowReader, err error) {
	defer recovered(&err)
	footer, err := ReadFooter(conformed, size) // first, since it holds the footer to limits
	if err != nil {
		return nil, err
	}
	names := footer.Columns()
	if columns == nil {
		columns = names
	}
	var schema delta.Schema
	var wanted []int
	for _, name := range columns {
		i := slices.Index(names, name)
		if i < 0 {
			return nil, fmt.Errorf("there is no column %q", name)
		}
		t, err := shape{Node: footer.file.Root.Children[i]}.deltaType(name)
		if err != nil {
			return nil, err
		}
		schema, wanted = append(schema, delta.Field{Name: name, Type: *t}), append(wanted, i)
	}
	rows := &rowReader{schema: ArrowSchema(schema), left: footer.rows}
	if len(wanted) == 0 || footer.rows == 0 {
		return rows, nil
	}
	read := slices.Compact(slices.Sorted(slices.Values(wanted)))
	for _, i := range wanted {
		place, _ := slices.BinarySearch(read, i)
		rows.order = append(rows.order, place)
	}
	var leaves []int
	for _, i := range read {
		for node, leaf := footer.file.Root.Children[i], 0; leaf < node.End-node.First; leaf++ {
			leaves = append(leaves, node.First+leaf)
		}
	}
	rows.records, err = openRecords(ctx, io.NewSectionReader(conformed, 0, size), leaves, rowsPerBatch(footer.file, leaves))
	return rows, err
}

func rowsPerBatch(f *format.File, leaves []int) int64 {
	widest := int64(1)
	for _, group := range f.RowGroups {
		var width int64
		for _, leaf := range leaves {
			chunk := &group.Chunks[leaf]
			width += max(chunk.UncompressedSize, 8*chunk.NumValues) / max(group.NumRows, 1)
		}
		widest = max(widest, width)
	}
	return min(max(batchBytes/widest, 1), batchRows)
}

func openRecords(ctx context.Context, source *io.SectionReader, leaves []int, batchSize int64) (pqarrow.RecordReader, error) {
	properties := parquet.NewReaderProperties(memory.DefaultAllocator)
	properties.BufferedStreamEnabled, properties.BufferSize = true, 64<<10 // or whole chunks are read into memory
	stored, err := file.NewParquetReader(source, file.WithReadProps(properties))
	if err != nil {
		return nil, err
	}
	// Not Parallel: a panic in the library's own goroutines could not be recovered.
	reader, err := pqarrow.NewFileReader(stored, pqarrow.ArrowReadProperties{BatchSize: batchSize}, memory.DefaultAllocator)
	if err != nil {
		return nil, err
	}
	return reader.GetRecordReader(ctx, leaves, nil)
}

// next returns nil at the end.
func (r *rowReader) next() (_ arrow.RecordBatch, err error) {
	defer recovered(&err)
	if r.left == 0 {
		return nil, nil
	}
	rows := min(r.left, batchRows)
	columns := make([]arrow.Array, len(r.order))
	if r.records != nil {
		if !r.records.Next() {
			if err := r.records.Err(); err != nil && !errors.Is(err, io.EOF) {
				return nil, err
			}
			return nil, refuse(remedyRewrite, "the file is corrupt: it has fewer rows than its footer declares")
		}
		record := r.records.RecordBatch()
		rows = record.NumRows()
		for i, place := range r.order {
			if columns[i] = retype(record.Column(place), r.schema.Field(i).Type); int64(columns[i].Len()) != rows || rows > r.left {
				return nil, refuse(remedyRewrite, "the file is corrupt: its columns differ in length")
			}
		}
	}
	r.left -= rows
	return array.NewRecordBatch(r.schema, columns, rows), nil
}

func (r *rowReader) close() {
	var ignored error // nothing is lost by a failure to free memory
	defer recovered(&ignored)
	if r.records != nil {
		r.records.Release()
	}
}
