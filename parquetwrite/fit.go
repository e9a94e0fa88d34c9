package parquetwrite

import (
	"context"
	"io"
	"iter"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/deltamount/deltamount/internal/conform"
	"github.com/deltamount/deltamount/internal/delta"
)

// fitted is an input whose footer agrees with the table.
type fitted struct {
	Input
	tx     *Transaction
	footer *conform.Footer
	// A directory's column is either a constant, or is in the file too and must have that value.
	constants, claims map[string]delta.Value
	fills             []fill // columns that the table computes
	rules             []rule
	// plan makes the data file, unless there are fills. partitionPlan is for the partition columns,
	// if there are any.
	plan, partitionPlan *conform.Plan
}

func (tx *Transaction) fit(in Input, footer *conform.Footer) (_ *fitted, err error) {
	s := tx.shape
	if s == nil {
		return nil, refuse("write a file that has columns", "a table cannot be made from a file with no columns")
	}
	f := &fitted{Input: in, tx: tx, footer: footer, constants: map[string]delta.Value{}, claims: map[string]delta.Value{}}
	present := footer.Columns()
	if err := f.readDirectories(present); err != nil {
		return nil, err
	}
	supplied := func(column string) bool {
		_, constant := f.constants[column]
		return constant || containsFold(present, column)
	}
	if f.fills, err = s.fills(supplied); err != nil {
		return nil, err
	}
	if f.rules, err = s.rules(); err != nil {
		return nil, err
	}
	if len(s.partitions) > 0 {
		if f.partitionPlan, err = f.planFor(s.partitions, delta.MappingNone); err != nil {
			return nil, err
		}
	}
	f.plan, err = f.planFor(s.stored, s.Mapping)
	return f, err
}

func (f *fitted) readDirectories(present []string) error {
	for _, directory := range f.Partition {
		index := f.tx.shape.Schema.Index(directory.Column)
		if index < 0 {
			return refuse("rename the directory, or allow new columns with --merge-schema", "a directory names the column %q, which the table lacks", directory.Column)
		}
		column := f.tx.shape.Schema[index]
		value, err := directory.parse(column)
		if err != nil {
			return err
		}
		values := f.constants
		if containsFold(present, column.Name) {
			values = f.claims
		}
		if earlier, ok := values[column.Name]; ok && !equalValues(earlier, value) {
			return refuse("remove one of them", "two directories give column %q different values", column.Name)
		}
		values[column.Name] = value
	}
	return nil
}

// planFor conforms the input to some of the table's columns. Those to be computed come out null.
func (f *fitted) planFor(columns delta.Schema, mapping delta.Mapping) (*conform.Plan, error) {
	target := conform.Target{Schema: slices.Clone(columns), Mapping: mapping, Constants: f.constants, Incoming: true}
	wanted := make(map[string]bool, len(columns))
	for i, column := range columns {
		wanted[column.Name] = true
		if slices.ContainsFunc(f.fills, func(computed fill) bool { return computed.column == column.Name }) {
			target.Schema[i].Nullable = true
		}
	}
	for _, column := range f.tx.shape.Schema {
		if !wanted[column.Name] {
			target.Omit = append(target.Omit, column.Name)
		}
	}
	return conform.NewPlan(f.footer, target)
}

// build calls use with the result of a checked plan.
func (f *fitted) build(ctx context.Context, plan *conform.Checker, use func(data io.ReaderAt, size int64) error) error {
	if plan.Unchanged() {
		return use(f.Data, f.Size)
	}
	scratch := f.tx.newScratch(f.Size)
	defer scratch.Close()
	layout, err := plan.Build(ctx, f.Data, scratch, 0)
	if err != nil {
		return err
	}
	return use(layout.Reader(f.Data, scratch), layout.Size)
}

// rows yields some of the table's columns, with the computed ones filled in and every rule checked.
func (f *fitted) rows(ctx context.Context, columns delta.Schema) iter.Seq2[arrow.RecordBatch, error] {
	return func(yield func(arrow.RecordBatch, error) bool) {
		plan, err := f.planFor(columns, delta.MappingNone)
		if err != nil {
			yield(nil, err)
			return
		}
		for batch, err := range plan.Rows(ctx, conform.Opened(f.Data), nil) {
			if err == nil {
				batch, err = f.complete(ctx, batch)
			}
			if !yield(batch, err) || err != nil {
				return
			}
		}
	}
}

func (f *fitted) complete(ctx context.Context, batch arrow.RecordBatch) (_ arrow.RecordBatch, err error) {
	if batch, err = applyFills(ctx, f.fills, batch); err != nil {
		return nil, err
	}
	for name, claimed := range f.claims {
		column, err := columnsOf(batch, []string{name})
		if err != nil {
			return nil, err
		}
		for row := range column[0].Len() {
			if value := valueAt(column[0], row); !equalValues(value, claimed) {
				t := f.tx.shape.Schema[f.tx.shape.Schema.Index(name)].Type
				return nil, refuse("move the file to the right directory, or out of it", "the directory says that column %q is %s, but the file has %s",
					name, describeValue(t, claimed), describeValue(t, value))
			}
		}
	}
	for _, rule := range f.rules {
		if err := rule.check(ctx, batch); err != nil {
			return nil, err
		}
	}
	return batch, nil
}
