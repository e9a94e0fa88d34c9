package content

import (
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/deltamount/deltamount/internal/conform"
)

// Rows yields a file's rows as a mount serves them: the named columns in that order, or all for nil.
// It fetches and rewrites no other column. A batch is valid until the next one, unless retained.
func (s *Server) Rows(ctx context.Context, spec Spec, columns []string) iter.Seq2[arrow.RecordBatch, error] {
	return func(yield func(arrow.RecordBatch, error) bool) {
		names, indexes, err := selection(spec, columns)
		if err != nil {
			yield(nil, err)
			return
		}
		file, err := s.openColumns(ctx, spec, indexes)
		if err != nil {
			yield(nil, err)
			return
		}
		defer file.Close()
		for batch, err := range conform.Rows(ctx, file, file.Size(), names) {
			if err != nil {
				err = liveFile{Spec: spec}.fault(err)
			}
			if !yield(batch, err) || err != nil {
				return
			}
		}
	}
}

// OpenToCopy is Open for a caller that has told no reader the size, and that reads the whole file.
func (s *Server) OpenToCopy(ctx context.Context, spec Spec) (*File, error) {
	indexes := make([]int, len(spec.State.Schema))
	for i := range indexes {
		indexes[i] = i
	}
	return s.openColumns(ctx, spec, indexes)
}

// openColumns opens a file of some columns, and starts to fetch them.
func (s *Server) openColumns(ctx context.Context, spec Spec, indexes []int) (*File, error) {
	f := s.describe(spec, indexes)
	file, err := s.openAtAnySize(ctx, f)
	if err != nil {
		return nil, f.fault(err)
	}
	if chunks := place(file.verdict.chunks, file.layout); len(chunks) > 0 {
		file.ahead = s.newReadAhead(file.stored, chunks)
		file.ahead.expectAll()
	}
	return file, nil
}

// selection returns the columns' names as the schema spells them, and the indexes of those to conform.
func selection(spec Spec, columns []string) (names []string, indexes []int, err error) {
	if columns == nil {
		return nil, nil, nil
	}
	schema := spec.State.Schema
	names = make([]string, len(columns))
	for i, name := range columns {
		index := schema.Index(name)
		if index < 0 {
			return nil, nil, fmt.Errorf("the table has no column %q", name)
		}
		names[i], indexes = schema[index].Name, append(indexes, index)
	}
	if len(indexes) == 0 {
		indexes = []int{0} // a Parquet file needs a column to hold a count of rows
	}
	slices.Sort(indexes)
	return names, slices.Compact(indexes), nil
}
