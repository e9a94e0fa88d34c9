package conform

import (
	"context"
	"io"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"golang.org/x/sync/errgroup"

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

// Writer makes a table's data file from batches. After an error it only repeats that error.
type Writer struct {
	shredder
	out         io.Writer
	written     int64
	compression column.Compression
	file        format.File
	pendingRows int64
	encoding    *encodingGroup // nil before the first row group is full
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
	w.leaves = plan.leaves
	w.startGroup(nil)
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

// startGroup collects the next rows in the memory of an earlier group, if there is one.
func (w *Writer) startGroup(batches []column.Batch) {
	if w.batches, w.pendingRows = batches, 0; batches == nil {
		w.batches = make([]column.Batch, len(w.leaves))
	}
	for i, node := range w.file.Leaves {
		w.batches[i].Reset(node.Width())
	}
}

// encodingGroup is a row group that is encoded while the next is collected. That work touches nothing
// of the caller's, so a Writer may be abandoned.
type encodingGroup struct {
	format.RowGroup
	batches []column.Batch
	work    errgroup.Group
}

// flush starts to encode the pending rows as a row group, its columns in parallel.
func (w *Writer) flush() {
	spare := w.writeEncoded()
	if w.err != nil || w.pendingRows == 0 {
		return
	}
	g := &encodingGroup{NumRows: w.pendingRows, Chunks: make([]format.Chunk, len(w.batches)), batches: w.batches}
	jobs := make([]job, len(g.batches))
	for i := range g.batches {
		jobs[i] = job{int64(len(g.batches[i].Values.Data)), func(_ context.Context, worker *worker) (err error) {
			g.Chunks[i], err = w.encode(worker, w.file.Leaves[i], &g.batches[i])
			return err
		}}
	}
	g.work.Go(func() error { return runJobs(context.Background(), jobs) })
	w.encoding = g
	w.startGroup(spare)
}

// writeEncoded waits for the group that is being encoded, writes it, and returns its memory.
func (w *Writer) writeEncoded() []column.Batch {
	g := w.encoding
	if w.encoding = nil; g == nil || w.err != nil {
		return nil
	}
	w.err = g.work.Wait()
	for i := 0; i < len(g.Chunks) && w.err == nil; i++ {
		chunk, pages := &g.Chunks[i], g.batches[i].Values.Data
		chunk.Offset = w.written
		w.write(pages[chunk.Size-chunk.DictionarySize:])
		w.write(pages[:chunk.Size-chunk.DictionarySize])
	}
	w.file.RowGroups, w.file.NumRows = append(w.file.RowGroups, g.RowGroup), w.file.NumRows+g.NumRows
	return g.batches
}

// encode leaves the pages, the dictionary last, in place of the batch's values.
func (w *Writer) encode(worker *worker, leaf *format.Node, all *column.Batch) (format.Chunk, error) {
	seen, nulls := bounds{leaf: leaf}, len(all.Def)-all.Values.Len()
	worker.pages = worker.pages[:0]
	worker.writer.Open(leaf, w.compression, func(page []byte) error {
		worker.pages = append(worker.pages, page...)
		return nil
	})
	distinct, err := worker.writer.WriteAll(all)
	if err != nil {
		return format.Chunk{}, err
	}
	seen.add(distinct)
	chunk, err := worker.writer.Finish()
	chunk.Stats, all.Values.Data = seen.stats(int64(nulls), maxStatLength), append(all.Values.Data[:0], worker.pages...)
	return chunk, err
}

// TrustWriter is for a file that a Writer of this process has just made. Where its footer says all
// that decoding a chunk would, the check takes that: in a top-level column that is not text and needs
// no change.
func (c *Checker) TrustWriter() {
	for i, l := range c.leaves {
		forbidsNull := slices.ContainsFunc(l.levels, func(at level) bool { return at.fault != nil })
		if l.source == nil || l.node.Parent != c.root || l.borrowed || l.convert != nil || forbidsNull || l.kind.Kind == delta.String {
			continue
		}
		for _, group := range c.groups {
			// A Writer leaves the bounds out beside a NaN.
			if stats := group.Chunks[l.source.First].Stats; stats.Min != nil && group.kept == group.NumRows {
				c.merge(chunkID{i, group.index}, tally{min: stats.Min, max: stats.Max, nulls: stats.Nulls})
			}
		}
	}
}

// Close writes the footer. It does not close the io.Writer.
func (w *Writer) Close() error {
	w.flush()
	w.writeEncoded()
	w.write(w.file.Append(nil))
	w.batches = nil
	return w.err
}
