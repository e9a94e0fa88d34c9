// Package deltaread turns a table's log into immutable states.
package deltaread

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/storage"
)

// Errors that callers tell apart.
var (
	ErrNoTable       = errors.New("not a Delta table: _delta_log holds no commit and no checkpoint")
	ErrNoVersion     = errors.New("no such version")
	ErrBeforeHistory = errors.New("the time is before the oldest version that the log still holds")
)

var errPending = errors.ErrUnsupported

// Cache bounds the memory that all tables' parsed logs take.
type Cache struct{}

// NewCache keeps about budgetBytes.
func NewCache(budgetBytes int64) *Cache { return &Cache{} }

// Log follows one table's log.
type Log struct{ root storage.Location }

// NewLog does no I/O.
func NewLog(stores *storage.Router, root storage.Location, cache *Cache) *Log { return &Log{root} }

// Root is the table's folder.
func (l *Log) Root() storage.Location { return l.root }

// Refresh returns the same pointer if nothing changed.
func (l *Log) Refresh(ctx context.Context) (*Versions, error) { return nil, errPending }

// Versions is what the log held at one moment.
type Versions struct{}

// Latest is the newest version in the log. After a gap it is not in All, and reading it fails.
func (v *Versions) Latest() int64 { return 0 }

// All lists the versions that can be replayed, oldest first. The slice is shared.
func (v *Versions) All() []int64 { return nil }

// Has reports whether a version is in All.
func (v *Versions) Has(version int64) bool { return false }

// HasCommit reports whether the version's own commit file is still in the log.
func (v *Versions) HasCommit(version int64) bool { return false }

// Checkpoints lists the versions that have a complete checkpoint, oldest first.
func (v *Versions) Checkpoints() []int64 { return nil }

// Epoch identifies this incarnation of the table within the process.
func (v *Versions) Epoch() uint64 { return 0 }

// Time is a version's commit time, to the millisecond.
func (v *Versions) Time(ctx context.Context, version int64) (time.Time, error) {
	return time.Time{}, errPending
}

// At is the newest version at or before a time.
func (v *Versions) At(ctx context.Context, moment time.Time) (int64, error) { return 0, errPending }

// Header describes a version without its files.
func (v *Versions) Header(ctx context.Context, version int64) (*Header, error) {
	return nil, errPending
}

// State is a version with its live files.
func (v *Versions) State(ctx context.Context, version int64) (*State, error) { return nil, errPending }

// Actions streams one commit.
func (v *Versions) Actions(ctx context.Context, version int64) iter.Seq2[delta.Action, error] {
	return nil
}

// Reconciled streams what a checkpoint of the version holds: protocol, metadata, transactions,
// domains, then live files and tombstones.
func (v *Versions) Reconciled(ctx context.Context, version int64) iter.Seq2[delta.Action, error] {
	return nil
}

// Summary describes one commit.
func (v *Versions) Summary(ctx context.Context, version int64) (Summary, error) {
	return Summary{}, errPending
}

// Summary is a line of a table's history.
type Summary struct {
	Version      int64     `json:"version"`
	Time         time.Time `json:"time"`
	Operation    string    `json:"operation"`
	User         string    `json:"user,omitempty"`
	FilesAdded   int64     `json:"files_added"`
	FilesRemoved int64     `json:"files_removed"`
	BytesAdded   int64     `json:"bytes_added"`
	BytesRemoved int64     `json:"bytes_removed"`
}

// Header is a version without its files. It is shared: do not change it.
type Header struct {
	Version int64
	*delta.Definition
	Domains map[string]delta.DomainMetadata // live ones, by name
	Txns    map[string]delta.Txn            // by application
}

// State is a version with its live files.
type State struct{ *Header }

// Len counts the live files.
func (s *State) Len() int { return 0 }

// Files yields the live files.
func (s *State) Files() iter.Seq[File] { return nil }

// After yields the files that follow f.
func (s *State) After(f File) iter.Seq[File] { return nil }

// Find yields the files whose fingerprint's low half is key.
func (s *State) Find(key uint32) iter.Seq[File] { return nil }

// Adds streams the live files' whole actions, in no particular order.
func (s *State) Adds(ctx context.Context) iter.Seq2[delta.Add, error] { return nil }

// StatsNameEveryColumn reports whether the file's statistics show a value in every stored column.
func (s *State) StatsNameEveryColumn(ctx context.Context, f File) bool { return false }

// File is a live file. It is small and comparable.
type File struct{}

// Path is spelled as in the log.
func (f File) Path() string { return "" }

// Size is in bytes.
func (f File) Size() int64 { return 0 }

// ModificationTime is in milliseconds since the epoch.
func (f File) ModificationTime() int64 { return 0 }

// PartitionValues is shared: do not change it.
func (f File) PartitionValues() delta.PartitionValues { return nil }

// DeletionVector is nil if no row is deleted.
func (f File) DeletionVector() *delta.DeletionVector { return nil }

// Fingerprint is a stable hash of all the above.
func (f File) Fingerprint() uint64 { return 0 }

// ReadDeletionVector returns the positions of a file's deleted rows.
func ReadDeletionVector(ctx context.Context, stores *storage.Router, table storage.Location, vector *delta.DeletionVector) (*roaring64.Bitmap, error) {
	return nil, errPending
}
