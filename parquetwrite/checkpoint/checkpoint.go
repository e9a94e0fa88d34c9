// Package checkpoint writes a version's reconciled actions as a Parquet checkpoint.
package checkpoint

import (
	"context"
	"errors"
	"iter"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/storage"
)

// Write stores a checkpoint of a version and points _last_checkpoint at it.
func Write(ctx context.Context, stores *storage.Router, log *deltaread.Log, version int64) error {
	return errors.ErrUnsupported
}

// WriteActions is Write for a stream in the order of deltaread's Reconciled.
func WriteActions(ctx context.Context, stores *storage.Router, table storage.Location, version int64, actions iter.Seq2[delta.Action, error]) error {
	return errors.ErrUnsupported
}
