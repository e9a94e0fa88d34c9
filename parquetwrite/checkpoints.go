package parquetwrite

import (
	"context"
	"strconv"
	"sync"

	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/panics"
	"github.com/deltamount/deltamount/parquetwrite/checkpoint"
)

const defaultCheckpointInterval = 100

// checkpointer writes a table's checkpoints one at a time. Of those that fall due meanwhile only
// the newest is written, so that fast commits to a large table cannot pile them up.
type checkpointer struct {
	mu   sync.Mutex
	due  int64         // 0 if none
	idle chan struct{} // closed when the worker ends; nil if there is none
}

// Wait returns when the checkpoints that earlier commits started have ended.
func (t *Table) Wait() {
	t.checkpoints.mu.Lock()
	idle := t.checkpoints.idle
	t.checkpoints.mu.Unlock()
	if idle != nil {
		<-idle
	}
}

func (t *Table) startCheckpoint(definition *delta.Definition, version int64) {
	interval, err := strconv.ParseInt(definition.Metadata.Configuration["delta.checkpointInterval"], 10, 64)
	if err != nil || interval <= 0 {
		interval = defaultCheckpointInterval
	}
	if version == 0 || version%interval != 0 {
		return
	}
	c := &t.checkpoints
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.due = max(c.due, version); c.idle == nil {
		c.idle = make(chan struct{})
		go t.writeCheckpoints()
	}
}

func (t *Table) writeCheckpoints() {
	for version := t.checkpoints.next(); version > 0; version = t.checkpoints.next() {
		err := panics.Guard(func() error { return checkpoint.Write(context.Background(), t.stores, t.log, version) })
		if err != nil {
			t.options.Logger.Warn("no checkpoint was written", "table", t.Root().String(), "version", version, "error", err)
		}
	}
}

// next takes the version that is due, or ends the worker.
func (c *checkpointer) next() (version int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if version, c.due = c.due, 0; version == 0 {
		close(c.idle)
		c.idle = nil
	}
	return version
}
