// Package checkpoint writes a version's reconciled actions as a single Parquet checkpoint, streaming,
// and points _last_checkpoint at it.
package checkpoint

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/step"
	"github.com/deltamount/deltamount/internal/storage"
)

// Write stores a checkpoint of a version, unless the version has one by that name.
func Write(ctx context.Context, stores *storage.Router, log *deltaread.Log, version int64) error {
	versions, err := log.Refresh(ctx)
	if err != nil {
		return err
	}
	header, err := versions.Header(ctx, version)
	if err != nil {
		return err
	}
	// An unknown feature may have actions or fields that a checkpoint must keep.
	if err := header.Protocol.CheckWritable(); err != nil {
		return describe(log.Root(), version, err)
	}
	return describe(log.Root(), version, store(ctx, stores, log.Root(), version, versions.Reconciled(ctx, version), func() error {
		current, err := log.Refresh(ctx)
		if err == nil && current.Epoch() != versions.Epoch() {
			return errors.New("the table was replaced meanwhile")
		}
		return err
	}))
}

// WriteActions is Write for any stream that starts with the protocol and the metadata, as that of
// deltaread's Reconciled does.
func WriteActions(ctx context.Context, stores *storage.Router, table storage.Location, version int64, actions iter.Seq2[delta.Action, error]) error {
	return describe(table, version, store(ctx, stores, table, version, actions, ctx.Err))
}

func describe(table storage.Location, version int64, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("writing the checkpoint of %s, version %d: %w", table, version, err)
}

// pointer is the content of _last_checkpoint.
type pointer struct {
	Version int64 `json:"version"`
	Actions int64 `json:"size"`
	Bytes   int64 `json:"sizeInBytes"`
	Adds    int64 `json:"numOfAddFiles"`
}

func store(ctx context.Context, stores *storage.Router, table storage.Location, version int64,
	actions iter.Seq2[delta.Action, error], stillWanted func() error,
) error {
	spool, err := storage.TempFile("")
	if err != nil {
		return err
	}
	defer spool.Close()
	if err := step.Reach("checkpoint.encode"); err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(spool, 1<<20)
	written, err := encode(buffered, version, actions)
	if err != nil {
		return err
	}
	if err := buffered.Flush(); err != nil {
		return err
	}
	if written.Bytes, err = spool.Seek(0, io.SeekCurrent); err != nil {
		return err
	}
	if err := errors.Join(step.Reach("checkpoint.store"), stillWanted()); err != nil {
		return err
	}
	dir := table.Join(delta.LogDir)
	if err := stores.Create(ctx, dir.Join(delta.CheckpointName(version)), spool, written.Bytes); errors.Is(err, fs.ErrExist) {
		return nil // its writer knows its counts, and sets the pointer
	} else if err != nil {
		return err
	}
	if err := step.Reach("checkpoint.point"); err != nil {
		return err
	}
	// Losing a race with a newer checkpoint here only costs readers time.
	if deltaread.LastCheckpoint(ctx, stores, table) > version {
		return nil
	}
	encoded, err := json.Marshal(written)
	if err != nil {
		return err
	}
	return stores.Replace(ctx, dir.Join(delta.LastCheckpointName), encoded)
}
