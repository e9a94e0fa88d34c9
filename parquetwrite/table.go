// Package parquetwrite turns Parquet files and row changes into commits of a Delta table. It fits
// input to the table without changing a value, honours the table's writer features or refuses them
// by name, and makes each commit atomically, after its data is durable.
package parquetwrite

import (
	"log/slog"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/storage"
)

// Options apply to every write to a table. The zero value is usable.
type Options struct {
	// MergeSchema adds an input's new columns to the table instead of refusing the input.
	MergeSchema bool
	// Compression is none, snappy, gzip, brotli, lz4 or zstd. If it is set, every file is stored with
	// that codec. Otherwise pages that need no conversion keep theirs.
	Compression string
	// TempDir holds unnamed files while input is converted or split.
	TempDir string
	Logger  *slog.Logger
}

// Table writes to one table, which need not exist yet. It is safe for concurrent use, and its
// commits queue instead of racing, so a process should have one for each table.
type Table struct {
	stores  *storage.Router
	log     *deltaread.Log
	options Options

	turn        chan struct{}       // holds a token while a commit is being made
	encoding    *semaphore.Weighted // of encodingRoom
	checkpoints checkpointer
	undeleted   atomic.Pointer[versionRange] // commits known to delete no row
}

// NewTable makes no request.
func NewTable(stores *storage.Router, log *deltaread.Log, options Options) *Table {
	if options.Logger == nil {
		options.Logger = slog.New(slog.DiscardHandler)
	}
	return &Table{stores: stores, log: log, options: options, turn: make(chan struct{}, 1), encoding: semaphore.NewWeighted(encodingRoom)}
}

// Log is the table's log.
func (t *Table) Log() *deltaread.Log { return t.log }

// Root is the table's location.
func (t *Table) Root() storage.Location { return t.log.Root() }
