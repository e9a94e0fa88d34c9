package tableop

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/conform"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/expr"
	"github.com/deltamount/deltamount/internal/panics"
	"github.com/deltamount/deltamount/internal/rowformat"
)

// Query selects rows of one version.
type Query struct {
	Point
	Columns []string // all if empty
	Where   *string
	Limit   int64 // negative for none
}

// scan is a query bound to a version.
type scan struct {
	table    *Table
	state    *deltaread.State
	where    *expr.Expr // may be nil
	schema   delta.Schema
	result   *arrow.Schema
	shown    []string
	filtered []string // shown, then the other columns that where reads
}

// Cat writes the rows that a query selects, file by file, oldest file first.
func (t *Table) Cat(ctx context.Context, query Query, format rowformat.Format, out io.Writer) (err error) {
	defer panics.Recover(&err, malformed)
	s, err := t.newScan(ctx, query)
	if err != nil {
		return err
	}
	files, err := candidates(ctx, s.state, s.where, nil)
	if err != nil {
		return err
	}
	writer, err := rowformat.NewWriter(out, format, s.schema)
	if err != nil {
		return err
	}
	if err := s.copyRows(ctx, files, query.Limit, writer); err != nil {
		return err
	}
	return writer.Close()
}

func (t *Table) newScan(ctx context.Context, query Query) (*scan, error) {
	versions, err := t.Log.Refresh(ctx)
	if err != nil {
		return nil, err
	}
	s := &scan{table: t}
	if s.state, err = query.state(ctx, versions); err != nil {
		return nil, err
	}
	if s.schema, err = project(s.state.Schema, query.Columns); err != nil {
		return nil, err
	}
	s.result, s.shown = conform.ArrowSchema(s.schema), s.schema.Names()
	if query.Where == nil {
		return s, nil
	}
	if s.where, err = compileWhere(*query.Where, s.state.Schema); err != nil {
		return nil, err
	}
	hidden := slices.DeleteFunc(s.where.Columns(), func(name string) bool { return slices.Contains(s.shown, name) })
	s.filtered = slices.Concat(s.shown, hidden)
	return s, nil
}

func project(schema delta.Schema, names []string) (delta.Schema, error) {
	if len(names) == 0 {
		return schema, nil
	}
	var chosen delta.Schema
	for _, name := range names {
		index := schema.Index(name)
		if index < 0 {
			index = schema.Index(strings.TrimSpace(name)) // as in 'id, fare'
		}
		if index < 0 {
			return nil, fmt.Errorf("--columns: %w", expr.UnknownColumn(name, schema))
		}
		if slices.ContainsFunc(chosen, func(f delta.Field) bool { return f.Name == schema[index].Name }) {
			return nil, fmt.Errorf("--columns: %q is given twice", name)
		}
		chosen = append(chosen, schema[index])
	}
	return chosen, nil
}

// batchesAhead is how many batches may wait to be written, so that the readers of later files keep working.
const batchesAhead = 32

// reading is one file's rows on their way to the output.
type reading struct {
	batches chan arrow.RecordBatch
	err     error // set before batches is closed
}

// copyRows reads later files while it writes earlier ones. With a limit it starts with one file, in
// case that is enough.
func (s *scan) copyRows(ctx context.Context, files []candidate, limit int64, writer rowformat.Writer) error {
	var readers sync.WaitGroup
	defer readers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	advance := s.table.Track("reading", totalSize(files), "")
	var started []*reading
	widest := s.table.parallelFiles(s.state)
	for done := 0; done < len(files) && limit != 0; done++ {
		window := widest
		if limit > 0 {
			window = min(window, done+1)
		}
		for next := done + len(started); len(started) < window && next < len(files); next++ {
			r := &reading{batches: make(chan arrow.RecordBatch, max(batchesAhead/widest, 1))}
			started = append(started, r)
			readers.Go(func() {
				defer close(r.batches)
				r.err = s.read(ctx, files[next], r.batches)
			})
		}
		for rows := range started[0].batches {
			batch := rows
			if limit > 0 {
				batch = batch.NewSlice(0, min(limit, batch.NumRows()))
				limit -= batch.NumRows()
			}
			if err := writer.Write(batch); err != nil || limit == 0 {
				return err
			}
			conform.Recycle(rows)
		}
		if started[0].err != nil {
			return started[0].err
		}
		started = started[1:]
		advance(files[done].file.Size())
	}
	return nil
}

func (s *scan) read(ctx context.Context, c candidate, out chan<- arrow.RecordBatch) (err error) {
	defer panics.Recover(&err, malformed)
	columns, filter := s.shown, (*conform.Filter)(nil)
	if !c.everyRow {
		columns, filter = s.filtered, filterBy(ctx, s.where, func(matches []int32, _ int64) []int32 { return matches })
	}
	for batch, err := range s.table.Content.Rows(ctx, s.table.spec(s.state, c.file), columns, filter) {
		if err != nil {
			return err
		}
		select {
		case out <- array.NewRecordBatch(s.result, batch.Columns()[:len(s.shown)], batch.NumRows()):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
