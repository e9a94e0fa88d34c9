package parquetwrite

import (
	"bytes"
	"context"
	"io"
	"iter"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"golang.org/x/sync/semaphore"

	"github.com/deltamount/deltamount/internal/conform"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/parallel"
)

// maxPartitions stops a file that is partitioned by an id before it becomes a file for each row.
const maxPartitions = 100_000

// These are variables so that tests can reach them with little data.
var (
	runBytes   int64 = 24 << 20 // rows are sorted in memory, this much at a time
	spillBytes int64 = 4 << 30  // every partition gets a file when this much has gone to disk
)

// splitters bounds how many runs the whole process holds in memory.
var splitters = semaphore.NewWeighted(2)

// grouping numbers partitions in the order that it meets them.
type grouping struct {
	shape   *shape
	numbers map[string]int32
	values  []delta.PartitionValues

	// Looking a key up costs more than decoding its row, so the last answers are kept.
	key, previous []byte
	last          int32
	recent        [256]recentWord // by lowest byte
}

type recentWord struct {
	word, number int32
	valid        bool
}

func newGrouping(s *shape) *grouping { return &grouping{shape: s, numbers: map[string]int32{}} }

// assign appends the number of each row's partition.
func (g *grouping) assign(numbers []int32, batch arrow.RecordBatch) ([]int32, error) {
	columns, err := columnsOf(batch, g.shape.partitions.Names())
	if err != nil {
		return nil, err
	}
	words := onlyWords(columns)
	for row := range int(batch.NumRows()) {
		var number int32
		if words == nil {
			number, err = g.numberOf(columns, row)
		} else if seen := &g.recent[uint8(words[row])]; seen.valid && seen.word == words[row] {
			number = seen.number
		} else {
			number, err = g.numberOf(columns, row)
			*seen = recentWord{words[row], number, err == nil}
		}
		if err != nil {
			return nil, err
		}
		numbers = append(numbers, number)
	}
	return numbers, nil
}

// onlyWords gives the values of a lone integer or date column with no nulls, or else nil.
func onlyWords(columns []arrow.Array) []int32 {
	if kind := columns[0].DataType().ID(); len(columns) > 1 || kind != arrow.INT32 && kind != arrow.DATE32 || columns[0].NullN() > 0 {
		return nil
	}
	return arrow.GetValues[int32](columns[0].Data(), 1)
}

func (g *grouping) numberOf(columns []arrow.Array, row int) (int32, error) {
	g.previous, g.key = g.key, appendRowKey(g.previous[:0], columns, row)
	if bytes.Equal(g.key, g.previous) {
		return g.last, nil
	}
	number, ok := g.numbers[string(g.key)]
	if !ok {
		if len(g.values) == maxPartitions {
			return 0, refuse("partition by columns with fewer values, or write the rows in parts", "the rows fall into more than %d partitions", maxPartitions)
		}
		values, err := g.shape.partitionValues(rowValues(columns, row))
		if err != nil {
			return 0, err
		}
		number = int32(len(g.values))
		g.numbers[string(g.key)], g.values = number, append(g.values, values)
	}
	g.last = number
	return number, nil
}

// splitter sorts rows by partition, a run at a time, and if there are several keeps them in one Arrow
// file. So it holds two files and a run however many partitions there are, and each gets one file.
type splitter struct {
	tx      *Transaction
	kind    *fileKind
	columns delta.Schema
	schema  *arrow.Schema
	groups  *grouping

	run      [][]arrow.Array // by column
	numbers  []int32         // the partition of each row of the run
	runBytes int64

	spill    *spool
	writer   *ipc.FileWriter
	segments map[int32][]int // by partition, the indexes of its batches in the spill
	sizes    map[int32]int64 // by partition, the bytes of those batches
	spilled  int
}

func (tx *Transaction) split(ctx context.Context, kind *fileKind, columns delta.Schema, rows iter.Seq2[arrow.RecordBatch, error]) error {
	if err := splitters.Acquire(ctx, 1); err != nil {
		return err
	}
	defer splitters.Release(1)
	s := &splitter{
		tx: tx, kind: kind, columns: columns, schema: conform.ArrowSchema(columns), groups: newGrouping(tx.shape),
		run: make([][]arrow.Array, len(columns)),
	}
	defer s.dropSpill()
	for batch, err := range rows {
		if err == nil {
			err = s.take(ctx, batch)
		}
		if err != nil {
			return err
		}
	}
	return s.storeAll(ctx)
}

func (s *splitter) take(ctx context.Context, batch arrow.RecordBatch) (err error) {
	if s.numbers, err = s.groups.assign(s.numbers, batch); err != nil {
		return err
	}
	arrays, err := columnsOf(batch, s.columns.Names())
	if err != nil {
		return err
	}
	for i, column := range arrays {
		column.Retain()
		s.run[i] = append(s.run[i], column)
		s.runBytes += int64(column.Data().SizeInBytes())
	}
	// Each row also takes a partition number, and a place in the order.
	switch s.runBytes += 8 * batch.NumRows(); {
	case s.runBytes < runBytes:
		return nil
	case s.spill != nil && s.spill.size() >= spillBytes:
		return s.storeAll(ctx)
	default:
		return s.spillRun()
	}
}

// sortedRun holds rows as they came. Those of partition p are order[starts[p]:starts[p+1]].
type sortedRun struct {
	schema  *arrow.Schema
	columns []arrow.ArrayData
	order   []int32
	starts  []int
	bytes   int64
}

// size estimates the bytes of a partition's rows.
func (r *sortedRun) size(partition int32) int64 {
	return r.bytes * int64(len(r.rows(partition))) / int64(max(len(r.order), 1))
}

func (r *sortedRun) rows(partition int32) []int32 {
	return r.order[r.starts[partition]:r.starts[partition+1]]
}

// batch copies a partition's rows. Slices would share nested data, which the library writes to.
func (r *sortedRun) batch(partition int32) arrow.RecordBatch {
	rows, arrays := r.rows(partition), make([]arrow.Array, len(r.columns))
	for i, column := range r.columns {
		arrays[i] = array.MakeFromData(gather(column, rows))
	}
	return array.NewRecordBatch(r.schema, arrays, int64(len(rows)))
}

// endRun sorts the rows taken so far, by counting.
func (s *splitter) endRun() (*sortedRun, error) {
	run := &sortedRun{schema: s.schema, bytes: s.runBytes, order: make([]int32, len(s.numbers)), starts: make([]int, len(s.groups.values)+2)}
	for _, number := range s.numbers {
		run.starts[number+2]++
	}
	for i := 2; i < len(run.starts); i++ {
		run.starts[i] += run.starts[i-1]
	}
	for row, number := range s.numbers {
		run.order[run.starts[number+1]] = int32(row)
		run.starts[number+1]++
	}
	for i := 0; i < len(s.run) && len(s.numbers) > 0; i++ {
		whole, err := array.Concatenate(s.run[i], memory.DefaultAllocator)
		if err != nil {
			return nil, err
		}
		for _, piece := range s.run[i] {
			piece.Release()
		}
		s.run[i], run.columns = nil, append(run.columns, whole.Data())
	}
	s.numbers, s.runBytes = s.numbers[:0], 0
	return run, nil
}

func (s *splitter) spillRun() error {
	run, err := s.endRun()
	if err != nil {
		return err
	}
	if s.spill == nil {
		s.spill = &spool{tempFile: tempFile{dir: s.tx.table.options.TempDir}}
		s.segments, s.sizes = map[int32][]int{}, map[int32]int64{}
		if s.writer, err = ipc.NewFileWriter(s.spill, ipc.WithSchema(s.schema)); err != nil {
			return err
		}
	}
	for number := range int32(len(s.groups.values)) {
		if len(run.rows(number)) == 0 {
			continue
		}
		if err := s.writer.Write(run.batch(number)); err != nil {
			return err
		}
		s.segments[number] = append(s.segments[number], s.spilled)
		s.sizes[number] += run.size(number)
		s.spilled++
	}
	return nil
}

func (s *splitter) readSpill() (*ipc.FileReader, error) {
	if s.spill == nil {
		return nil, nil
	}
	if err := s.writer.Close(); err != nil {
		return nil, err
	}
	data, err := s.spill.contents()
	if err != nil {
		return nil, err
	}
	return ipc.NewFileReader(io.NewSectionReader(data, 0, s.spill.size()))
}

func (s *splitter) dropSpill() {
	if s.spill != nil {
		s.spill.Close()
	}
	s.spill, s.writer, s.segments, s.sizes, s.spilled = nil, nil, nil, nil, 0
}

// storeAll gives every partition a file of the rows taken since the last call.
func (s *splitter) storeAll(ctx context.Context) error {
	defer s.dropSpill()
	if s.spill != nil { // the files will be large, and need the run's memory
		if err := s.spillRun(); err != nil {
			return err
		}
	}
	run, err := s.endRun()
	if err != nil {
		return err
	}
	spilled, err := s.readSpill()
	if err != nil {
		return err
	}
	var numbers []int32
	for number := range int32(len(s.groups.values)) {
		if len(run.rows(number)) > 0 || len(s.segments[number]) > 0 {
			numbers = append(numbers, number)
		}
	}
	return parallel.Each(ctx, maxUploads, numbers, func(ctx context.Context, number int32) error {
		rows := func(yield func(arrow.RecordBatch, error) bool) {
			for _, index := range s.segments[number] {
				if !yield(spilled.RecordBatchAt(index)) {
					return
				}
			}
			if len(run.rows(number)) > 0 {
				yield(run.batch(number), nil)
			}
		}
		return s.tx.storeFile(ctx, s.kind, s.columns, s.groups.values[number], rows, s.sizes[number]+run.size(number))
	})
}
