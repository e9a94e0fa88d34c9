package parquetwrite

import (
	"cmp"
	"context"
	"errors"
	"io"
	"iter"
	"os"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/deltamount/deltamount/internal/conform"
	"github.com/deltamount/deltamount/internal/delta"
)

// Input is a Parquet file to write. It must not change during the write.
type Input struct {
	Name string // for messages
	// Data and Size are the file. If Data is nil, the local file Path is opened only while it is used.
	Data io.ReaderAt
	Size int64
	Path string
	// Partition supplies columns, whether or not the table is partitioned by them.
	Partition []DirValue
}

// use calls work with the input open, and names the input in any refusal.
func (in Input) use(work func(Input, *conform.Footer) error) error {
	err := guarded(func() error {
		if in.Data == nil {
			file, err := os.Open(in.Path)
			if err != nil {
				return err
			}
			defer file.Close()
			info, err := file.Stat()
			if err != nil {
				return err
			}
			in.Data, in.Size = file, info.Size()
		}
		footer, err := conform.ReadFooter(in.Data, in.Size)
		if err != nil {
			return err
		}
		return work(in, footer)
	})()
	if refused, ok := errors.AsType[*RefusedError](err); ok && !errors.Is(err, delta.ErrUnsupported) {
		return &RefusedError{in.Name, refused.Cause, refused.Remedy}
	}
	if fault, ok := errors.AsType[*conform.InputError](err); ok {
		return &RefusedError{in.Name, fault.Cause, fault.Remedy}
	}
	return err
}

// Check fails if an input's footer and directories show that it cannot be appended.
func (t *Table) Check(ctx context.Context, input Input) error {
	tx, err := t.Begin(ctx)
	if err != nil {
		return err
	}
	if err := tx.prepare([]Input{input}, nil); err != nil {
		return err
	}
	return input.use(func(in Input, footer *conform.Footer) error {
		_, err := tx.fit(in, footer)
		return err
	})
}

// prepare creates the table's definition, or extends it, as the inputs call for.
func (tx *Transaction) prepare(inputs []Input, partitionBy []string) error {
	e := tx.evolution()
	for i := 0; e != nil && i < len(inputs); i++ {
		if err := inputs[i].use(e.includeFile); err != nil {
			return err
		}
	}
	return tx.evolve(e, partitionBy)
}

func (e *evolution) includeFile(in Input, footer *conform.Footer) error {
	columns, err := conform.SchemaOf(footer)
	if err == nil {
		e.include(columns, in.Partition)
	}
	return err
}

func (tx *Transaction) addInputs(ctx context.Context, write Write) error {
	if err := tx.prepare(write.Inputs, write.PartitionBy); err != nil {
		return err
	}
	if err := tx.table.stores.CheckAtomicCreate(ctx, tx.table.Root()); err != nil {
		return err
	}
	return forEach(ctx, write.Inputs, func(ctx context.Context, input Input) error {
		if write.Progress != nil {
			defer write.Progress()
		}
		return input.use(func(in Input, footer *conform.Footer) error {
			file, err := tx.fit(in, footer)
			if err != nil {
				return err
			}
			return file.store(ctx)
		})
	})
}

// forEach works on items in parallel, and stops at the first error.
func forEach[T any](ctx context.Context, items []T, work func(context.Context, T) error) error {
	group, working := errgroup.WithContext(ctx)
	group.SetLimit(maxUploads)
	for i := 0; i < len(items) && working.Err() == nil; i++ {
		group.Go(guarded(func() error { return work(working, items[i]) }))
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

// fitted is an input whose footer agrees with the table.
type fitted struct {
	Input
	tx     *Transaction
	footer *conform.Footer
	// A directory's column is either a constant, or is in the file too and must have that value.
	constants, claims map[string]delta.Value
	fills             []fill // columns that the table computes
	rules             []rule
	// plan makes the data file or, if there are fills, only checks the input. It leaves out the
	// partition columns, which partitionPlan checks if there are any.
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

// build calls use with the result of a plan, which has none of the schema copies that mislead Rows.
func (f *fitted) build(ctx context.Context, plan *conform.Plan, use func(data io.ReaderAt, size int64) error) error {
	scratch := &tempFile{dir: f.tx.table.options.TempDir}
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
		if err == nil {
			err = f.build(ctx, plan, func(data io.ReaderAt, size int64) error {
				for batch, err := range conform.Rows(ctx, data, size, nil) {
					if err != nil {
						// Check names a corrupt page, where the row reader only fails.
						_, fault := plan.Check(ctx, f.Data)
						return cmp.Or(fault, err)
					}
					if batch, err = f.complete(ctx, batch); err != nil || !yield(batch, nil) {
						return err
					}
				}
				return nil
			})
		}
		if err != nil {
			yield(nil, err)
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

// readers bounds how many inputs of the whole process are held as rows at once.
var readers = semaphore.NewWeighted(4)

// inspect checks the rules, reading only the columns that they and the partitioning need. It returns
// the partition that all rows are in, or nil, with rows left unchecked, if there are several.
func (f *fitted) inspect(ctx context.Context) (delta.PartitionValues, error) {
	s := f.tx.shape
	needed := map[string]bool{}
	for name := range f.claims {
		needed[name] = true
	}
	for _, rule := range f.rules {
		for _, name := range rule.columns {
			needed[name] = true
		}
	}
	values := make([]delta.Value, len(s.partitions))
	known, present := true, f.footer.Columns()
	for i, column := range s.partitions {
		value, ok := f.constants[column.Name]
		values[i] = value
		values[i].Null = value.Null || !ok
		known = known && !containsFold(present, column.Name)
	}
	if known && len(f.rules)+len(f.claims) == 0 {
		return s.partitionValues(values)
	}
	if err := readers.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer readers.Release(1)
	columns := slices.Clone(s.partitions)
	for index, column := range s.Schema {
		// A rule may name no column, and rows need one.
		if !slices.Contains(s.Partitioning, index) && (needed[column.Name] || len(needed)+len(columns) == 0) {
			columns = append(columns, column)
		}
	}
	groups := newGrouping(s)
	for batch, err := range f.rows(ctx, columns) {
		if err == nil {
			_, err = groups.assign(nil, batch)
		}
		if err != nil || len(groups.values) > 1 {
			return nil, err
		}
	}
	if len(groups.values) == 0 {
		return nil, nil
	}
	return groups.values[0], nil
}

// store keeps the input as one file, with as many of its own bytes as it can, or else rewrites it.
func (f *fitted) store(ctx context.Context) error {
	s := f.tx.shape
	if f.footer.NumRows() == 0 {
		return nil
	}
	if f.partitionPlan != nil {
		if _, err := f.partitionPlan.Check(ctx, f.Data); err != nil {
			return err
		}
	}
	recompress := f.tx.table.options.Compression != "" && !f.footer.CompressedWith(s.codec)
	if len(f.fills) == 0 && !recompress {
		partition, err := f.inspect(ctx)
		if err != nil {
			return err
		}
		if partition != nil {
			return f.storeWhole(ctx, partition)
		}
	}
	return together(ctx, func(ctx context.Context) error {
		_, err := f.plan.Check(ctx, f.Data)
		return err
	}, func(ctx context.Context) error {
		return f.tx.storeRows(ctx, dataFiles, s.stored, f.rows(ctx, s.Schema))
	})
}

// storeWhole validates while it uploads. Nothing refers to the file before both have ended.
func (f *fitted) storeWhole(ctx context.Context, partition delta.PartitionValues) error {
	var columns []conform.ColumnStats
	var add delta.Add
	err := together(ctx, func(ctx context.Context) (err error) {
		columns, err = f.plan.Check(ctx, f.Data)
		return err
	}, func(ctx context.Context) error {
		upload := func(data io.ReaderAt, size int64) (err error) {
			add, err = f.tx.upload(ctx, dataFiles, partition, data, size)
			return err
		}
		if f.plan.Unchanged() {
			return upload(f.Data, f.Size)
		}
		return f.build(ctx, f.plan, upload)
	})
	if err != nil {
		return err
	}
	return f.tx.addWithStats(add, f.plan.NumRows(), columns)
}

func together(ctx context.Context, tasks ...func(context.Context) error) error {
	return forEach(ctx, tasks, func(ctx context.Context, task func(context.Context) error) error { return task(ctx) })
}
