package parquetwrite

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"

	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/panics"
)

// Mode says what a write does about the rows that a table already has.
type Mode uint8

// The modes. Each creates the table if there is none.
const (
	Append              Mode = iota
	Overwrite                // replaces all rows
	OverwritePartitions      // replaces the rows of the partitions that the input has rows for
	ErrorIfExists            // the error matches fs.ErrExist
	Ignore                   // writes nothing to a table that exists
)

// modeNames are Spark's.
var modeNames = [...]string{"Append", "Overwrite", "Overwrite", "ErrorIfExists", "Ignore"}

// maxRefits bounds how often one write starts again because the table's definition changed.
const maxRefits = 100

// Write is a set of files to commit as one version.
type Write struct {
	// ID is unique to this write, and is recorded in its commit. One is made up if it is empty.
	ID string
	// Attempted is the first version that an earlier call with this ID passed to BeforeCommit, if its
	// outcome is not known. That commit is then returned if it has landed, or lands during this call,
	// and it cannot land after this call has committed.
	Attempted *int64
	// BeforeCommit, if set, is called before each attempt to create a log entry.
	BeforeCommit func(version int64) error

	Mode   Mode
	Inputs []Input
	// PartitionBy partitions a new table, in place of its inputs' directories. If it is set for a
	// table that exists, it must be that table's partitioning.
	PartitionBy []string
	User        string
	// Progress, if set, is called from any goroutine as each input is done.
	Progress func()
}

// Write fits the inputs to the table, stores them and commits them. It fails with a *RefusedError,
// with ErrConflict, with storage.ErrUnknownOutcome or with an I/O error. After any of these but the
// third, this call committed nothing.
func (t *Table) Write(ctx context.Context, write Write) (result Result, err error) {
	for range maxRefits {
		err = panics.Guard(func() (err error) {
			result, err = t.writeOnce(ctx, write)
			return err
		})
		if !errors.Is(err, errRedefined) {
			break
		}
	}
	return result, err
}

func (t *Table) writeOnce(ctx context.Context, write Write) (Result, error) {
	tx, beginErr := t.Begin(ctx)
	if write.Attempted != nil {
		// After Begin, so that Commit looks at whatever this does not; and even if the table now refuses.
		version, found, err := t.FindCommit(ctx, write.ID, *write.Attempted)
		if found || err != nil {
			return Result{Version: version}, err
		}
	}
	if beginErr != nil {
		return Result{}, beginErr
	}
	defer tx.Discard()
	replaces := tx.header != nil && (write.Mode == Overwrite || write.Mode == OverwritePartitions)
	switch {
	case tx.header != nil && write.Mode == Ignore:
		return Result{Version: tx.header.Version, Skipped: true}, nil
	case tx.header != nil && write.Mode == ErrorIfExists:
		return Result{}, refuse("append to it or overwrite it instead", "%s: %w", t.Root(), errTableExists)
	case replaces:
		if err := tx.CheckRemovable(); err != nil {
			return Result{}, err
		}
	}
	if err := tx.addInputs(ctx, write); err != nil {
		return Result{}, err
	}
	if replaces {
		if err := tx.removeReplaced(ctx, write.Mode); err != nil {
			return Result{}, err
		}
	}
	result, err := tx.Commit(ctx, tx.writeOperation(write))
	if errors.Is(err, errRedefined) && tx.header == nil && (write.Mode == Overwrite || write.Mode == OverwritePartitions) {
		// Starting again would replace rows that this write never saw.
		return Result{}, fmt.Errorf("%w: it created %s first", ErrConflict, t.Root())
	}
	return result, err
}

type tableExistsError struct{}

func (tableExistsError) Error() string { return "the table exists" }
func (tableExistsError) Unwrap() error { return fs.ErrExist }

var errTableExists error = tableExistsError{}

func (tx *Transaction) writeOperation(write Write) Operation {
	operation := Operation{
		Name: "WRITE", User: write.User, Parameters: map[string]string{"mode": modeNames[write.Mode]},
		id: write.ID, attempted: write.Attempted, beforeCommit: write.BeforeCommit,
	}
	if tx.shape != nil {
		columns, _ := json.Marshal(completed(tx.shape.Metadata).PartitionColumns) // strings always encode
		operation.Parameters["partitionBy"] = string(columns)
	}
	added := summarize(tx.adds)
	operation.Metrics = map[string]int64{"numFiles": added.Files, "numOutputRows": added.Rows, "numOutputBytes": added.Bytes}
	return operation
}

func (tx *Transaction) removeReplaced(ctx context.Context, mode Mode) error {
	state, err := tx.State(ctx)
	if err != nil {
		return err
	}
	written := map[string]bool{}
	for _, file := range tx.adds {
		if key, err := tx.shape.partitionKey(file.PartitionValues); err == nil {
			written[key] = true
		}
	}
	for add, err := range state.Adds(ctx) {
		if err != nil {
			return err
		}
		if mode == OverwritePartitions {
			key, err := tx.shape.partitionKey(add.PartitionValues)
			if err != nil {
				return refuse("overwrite the whole table instead", "the partition of %s is not known: %w", add.Path, err)
			}
			if !written[key] {
				continue
			}
		}
		if err := tx.Remove(add); err != nil {
			return err
		}
	}
	return nil
}

// partitionKey is equal for equal partitions, however their writers spelled the values.
func (s *shape) partitionKey(values delta.PartitionValues) (string, error) {
	texts := make([]string, 0, len(s.partitions))
	for _, column := range s.partitions {
		text, ok := values.Lookup(column.PhysicalName(s.Mapping))
		if !ok {
			return "", fmt.Errorf("the log has no value of %q for it", column.Name)
		}
		value, err := delta.ParseValue(column.Type, text)
		if err != nil {
			return "", err
		}
		texts = append(texts, delta.FormatValue(column.Type, value))
	}
	return fmt.Sprintf("%q", texts), nil
}
