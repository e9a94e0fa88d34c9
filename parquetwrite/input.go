package parquetwrite

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/deltamount/deltamount/internal/conform"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/panics"
	"github.com/deltamount/deltamount/internal/parallel"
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
	// FromWriter marks a file that a conform.Writer of this process has just made, so its pages are sound.
	FromWriter bool

	footer *conform.Footer // if it has been read already
}

// use calls work with the input open, and names the input in any refusal.
func (in Input) use(work func(Input, *conform.Footer) error) error {
	err := panics.Guard(func() (err error) {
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
		if in.footer == nil {
			if in.footer, err = conform.ReadIncomingFooter(in.Data, in.Size); err != nil {
				return err
			}
		}
		return work(in, in.footer)
	})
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
	return tx.WhileProbing(ctx, func(ctx context.Context) error {
		return parallel.Each(ctx, maxUploads, write.Inputs, func(ctx context.Context, input Input) error {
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
	})
}
