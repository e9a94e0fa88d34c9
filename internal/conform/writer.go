package conform

import (
	"context"
	"io"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/parquet/compress"

	"github.com/deltamount/deltamount/internal/conform/column"
	"github.com/deltamount/deltamount/internal/conform/format"
	"github.com/deltamount/deltamount/internal/delta"
)

const (
	// A row group is held in memory until it has this many rows, or this many bytes of plain values.
	writerGroupRows  = 1 << 20
	writerGroupBytes = 16 << 20
	// shredRows is how many rows are taken at a time.
	shredRows = 1024
)

// idleBatches lets the files of a partitioned write use one another's memory.
var idleBatches sync.Pool

// Writer makes a table's data file from batches. After an error it only repeats that error.
type Writer struct {
	shredder
	out         io.Writer
	written     int64
	compression column.Compression
	file        format.File
	pendingRows int64
	err         error
}

// NewWriter writes the columns of schema under the physical names and ids of mapping.
func NewWriter(out io.Writer, schema delta.Schema, mapping delta.Mapping, codec compress.Compression) (*Writer, error) {
	compression, err := compressionOf(codec)
	if err != nil {
		return nil, err
	}
	plan, err := NewPlan(emptyFooter, Target{Schema: schema, Mapping: mapping, Incoming: true})
	if err != nil {
		return nil, err
	}
	for i, node := range plan.root.Children {
		if !schema[i].Nullable {
			node.Repetition = format.Required
		}
	}
	w := &Writer{out: out, compression: compression, file: format.File{Root: plan.root, Leaves: plan.root.Index(), CreatedBy: createdBy}}
	w.leaves, w.batches = plan.leaves, make([]column.Batch, len(plan.leaves))
	if idle, ok := idleBatches.Get().(*[]column.Batch); ok && len(*idle) == len(w.batches) {
		w.batches = *idle
	}
	for i, node := range w.file.Leaves {
		w.batches[i].Reset(node.Width())
	}
	w.write([]byte(format.Magic))
	return w, w.err
}

func (w *Writer) write(data []byte) {
	if w.err == nil && len(data) > 0 {
		_, w.err = w.out.Write(data)
		w.written += int64(len(data))
	}
}

// Write adds rows whose columns are those of ArrowSchema, by position.
func (w *Writer) Write(batch arrow.RecordBatch) error {
	for from, rows := 0, int(batch.NumRows()); from < rows && w.err == nil; from += shredRows {
		w.addRange(batch, from, min(from+shredRows, rows))
	}
	return w.err
}

func (w *Writer) addRange(batch arrow.RecordBatch, from, end int) {
	defer recovered(&w.err)
	if w.err = w.addRows(w.file.Root, batch, from, end); w.err != nil {
		return
	}
	size := 0
	for i := range w.batches {
		b := &w.batches[i]
		size += len(b.Rep) + len(b.Def) + len(b.Values.Data) + 4*len(b.Values.Ends)
	}
	if w.pendingRows += int64(end - from); w.pendingRows >= writerGroupRows || size >= writerGroupBytes {
		w.flush()
	}
}

// flush encodes the pending rows as a row group, its columns in parallel.
func (w *Writer) flush() {
	if w.err != nil || w.pendingRows == 0 {
		return
	}
	group := format.RowGroup{NumRows: w.pendingRows, Chunks: make([]format.Chunk, len(w.batches))}
	jobs := make([]job, len(w.batches))
	for i := range w.batches {
		jobs[i] = job{int64(len(w.batches[i].Values.Data)), func(_ context.Context, worker *worker) (err error) {
			group.Chunks[i], err = w.encode(worker, w.file.Leaves[i], &w.batches[i])
			return err
		}}
	}
	if w.err = runJobs(context.Background(), jobs); w.err != nil {
		return
	}
	for i := range group.Chunks {
		chunk, pages := &group.Chunks[i], w.batches[i].Values.Data
		chunk.Offset = w.written
		w.write(pages[chunk.Size-chunk.DictionarySize:])
		w.write(pages[:chunk.Size-chunk.DictionarySize])
		w.batches[i].Reset(w.file.Leaves[i].Width())
	}
	w.file.RowGroups, w.file.NumRows, w.pendingRows = append(w.file.RowGroups, group), w.file.NumRows+group.NumRows, 0
}

// encode leaves the pages, the dictionary last, in place of the batch's values.
func (w *Writer) encode(worker *worker, leaf *format.Node, all *column.Batch) (format.Chunk, error) {
	seen, nulls := bounds{leaf: leaf}, len(all.Def)-all.Values.Len()
	seen.add(&all.Values)
	worker.pages = worker.pages[:0]
	worker.writer.Open(leaf, w.compression, func(page []byte) error {
		worker.pages = append(worker.pages, page...)
		return nil
	})
	if err := worker.writer.WriteAll(all); err != nil {
		return format.Chunk{}, err
	}
	chunk, err := worker.writer.Finish()
	chunk.Stats, all.Values.Data = seen.stats(int64(nulls), maxStatLength), append(all.Values.Data[:0], worker.pages...)
	return chunk, err
}

// Close writes the footer. It does not close the io.Writer.
func (w *Writer) Close() error {
	w.flush()
	w.write(w.file.Append(nil))
	idleBatches.Put(new(w.batches))
	w.batches = nil
	return w.err
}
