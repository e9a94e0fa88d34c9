package content

import (
	"context"
	"fmt"
	"io"
	"iter"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/deltamount/deltamount/internal/conform"
	"github.com/deltamount/deltamount/internal/delta"
)

// Rows yields the rows that a mount would serve for a file, decoded from the stored bytes: the named
// columns in that order, all for nil, or the first if none is named. The filter may be nil. Of a
// large remote file it fetches no other column.
func (s *Server) Rows(ctx context.Context, spec Spec, columns []string, filter *conform.Filter) iter.Seq2[arrow.RecordBatch, error] {
	return func(yield func(arrow.RecordBatch, error) bool) {
		f := s.describe(spec)
		if err := s.eachBatch(ctx, f, columns, filter, func(batch arrow.RecordBatch) bool { return yield(batch, nil) }); err != nil {
			yield(nil, f.fault(err))
		}
	}
}

func (s *Server) eachBatch(ctx context.Context, f liveFile, columns []string, filter *conform.Filter, yield func(arrow.RecordBatch) bool) error {
	schema, err := selection(f.State.Schema, columns)
	if err != nil {
		return err
	}
	stored, err := s.openStored(ctx, f)
	if err != nil {
		return err
	}
	defer stored.Close()
	stored.wantFirst(f.shape)
	plan, _, err := s.plan(ctx, f, stored, schema)
	if err != nil {
		return err
	}
	for batch, err := range plan.Rows(ctx, func(chunks []conform.Chunk) io.ReaderAt { return s.expecting(stored, chunks) }, filter) {
		if err != nil || !yield(batch) {
			stored.forgetIfBad(err)
			return err
		}
	}
	return nil
}

func selection(schema delta.Schema, columns []string) (chosen delta.Schema, err error) {
	switch {
	case columns == nil:
		return schema, nil
	case len(columns) == 0:
		return schema[:min(len(schema), 1)], nil // a Parquet file needs a column to hold a count of rows
	}
	for _, name := range columns {
		index := schema.Index(name)
		if index < 0 {
			return nil, fmt.Errorf("the table has no column %q", name)
		}
		chosen = append(chosen, schema[index])
	}
	return chosen, nil
}
