package parquetwrite

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/parallel"
	"github.com/deltamount/deltamount/internal/storage"
)

// Transaction gathers the changes of one commit. The methods that add or remove files may be called
// from several goroutines; any change of definition comes before them. Defer Discard after Begin.
type Transaction struct {
	table    *Table
	versions *deltaread.Versions // nil if there is no table
	header   *deltaread.Header   // of the version that was read
	shape    *shape              // with this transaction's changes; nil until the table is defined

	mu         sync.Mutex
	adds       []newFile
	removes    []delta.Remove
	changeData []delta.CDC
	domains    []delta.DomainMetadata
	stored     []storage.Location // to remove unless a log entry may name them
	readFiles  bool               // the changes depend on which files are live
	lostRowIDs bool
}

type newFile struct {
	delta.Add
	rows int64 // negative if not known
}

// Begin reads the newest version, and fails if the table cannot be written.
func (t *Table) Begin(ctx context.Context) (*Transaction, error) {
	versions, latest, err := t.refresh(ctx)
	if err != nil {
		return nil, err
	}
	tx := &Transaction{table: t, versions: versions}
	if versions == nil {
		if t.Root().Base() == delta.LogDir {
			return nil, refuse("give the folder that holds it", "%s is a table's log, not a table", t.Root())
		}
		return tx, nil
	}
	if tx.header, err = versions.Header(ctx, latest); errors.Is(err, delta.ErrUnsupported) {
		return nil, &RefusedError{Cause: err, Remedy: useAnotherWriter}
	} else if err != nil {
		return nil, err
	}
	return tx, tx.define(tx.header.Definition)
}

// Versions is the log as Begin found it, or nil if there is no table.
func (tx *Transaction) Versions() *deltaread.Versions { return tx.versions }

// Header is the version that Begin read, or nil if there is no table.
func (tx *Transaction) Header() *deltaread.Header { return tx.header }

func (tx *Transaction) readVersion() int64 {
	if tx.header == nil {
		return -1
	}
	return tx.header.Version
}

// State loads the files of the version that Begin read. From then on Commit fails with ErrConflict
// if another writer has added or removed a file.
func (tx *Transaction) State(ctx context.Context) (*deltaread.State, error) {
	if tx.header == nil {
		return nil, fmt.Errorf("%s: %w", tx.table.Root(), deltaread.ErrNoTable)
	}
	tx.mu.Lock()
	tx.readFiles = true
	tx.mu.Unlock()
	return tx.versions.State(ctx, tx.header.Version)
}

// WhileProbing runs work that leads to a commit while it asks whether the store can commit at all,
// which takes three requests in a row the first time. A store that cannot cuts the work short.
func (tx *Transaction) WhileProbing(ctx context.Context, work func(context.Context) error) error {
	if tx.table.Root().IsLocal() {
		return work(ctx)
	}
	// The probe outlives failed work, or it would leave its object behind.
	return parallel.All(ctx, work, func(context.Context) error { return tx.table.stores.CheckAtomicCreate(ctx, tx.table.Root()) })
}

// Add makes live a file that the table has held before, with its statistics and row ids.
func (tx *Transaction) Add(add delta.Add) {
	add.DataChange = true
	rows, known := add.NumRecords()
	if !known {
		rows = -1
	}
	tx.add(newFile{add, rows})
}

func (tx *Transaction) add(file newFile) {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	tx.adds = append(tx.adds, file)
}

// HasAdds reports whether any file has been added.
func (tx *Transaction) HasAdds() bool {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	return len(tx.adds) > 0
}

// Remove ends the life of a file that State.Adds gave.
func (tx *Transaction) Remove(add delta.Add) error {
	if err := tx.CheckRemovable(); err != nil {
		return err
	}
	tx.mu.Lock()
	defer tx.mu.Unlock()
	tx.readFiles = true
	tx.removes = append(tx.removes, delta.Remove{
		Path: add.Path, DeletionTimestamp: time.Now().UnixMilli(), DataChange: true,
		ExtendedFileMetadata: true, PartitionValues: orEmpty(add.PartitionValues), Size: add.Size, Tags: add.Tags,
		DeletionVector: add.DeletionVector, BaseRowID: add.BaseRowID, DefaultRowCommitVersion: add.DefaultRowCommitVersion,
	})
	return nil
}

func orEmpty(values delta.PartitionValues) delta.PartitionValues {
	if values == nil {
		return delta.PartitionValues{}
	}
	return values
}

// CheckRemovable fails if the table does not let rows be removed.
func (tx *Transaction) CheckRemovable() error {
	if tx.header != nil && tx.header.Enabled("delta.appendOnly") {
		return refuse("append instead, or unset delta.appendOnly", "%s is appendOnly, so no row may be removed", tx.table.Root())
	}
	return nil
}

// SetDomain replaces or removes a metadata domain.
func (tx *Transaction) SetDomain(domain delta.DomainMetadata) {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	tx.domains = append(tx.domains, domain)
}

// Discard removes the files that the transaction stored, unless a commit names them or may yet.
func (tx *Transaction) Discard() {
	ctx, cancel := context.WithTimeout(context.Background(), commitTimeout)
	defer cancel()
	if err := parallel.Each(ctx, maxUploads, tx.stored, tx.table.stores.Remove); err != nil {
		tx.table.options.Logger.Info("files of a failed write are left for vacuum", "table", tx.table.Root().String(), "error", err)
	}
	tx.stored = nil
}
