package tableop

import (
	"context"
	"path/filepath"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/parquetwrite"
)

// Sources are the files and folders that a command takes rows from.
type Sources struct {
	Locations    []storage.Location
	Partitioning Partitioning
	// PartitionBy partitions a new table, in place of the sources' folders.
	PartitionBy []string
}

// Added is the outcome of Write or Import.
type Added struct {
	Change
	RowsAdded int64 `json:"rows_added"`
	// FilesSkipped counts the imported files that were already live, or had no rows.
	FilesSkipped int64 `json:"files_skipped"`
}

// Import makes Parquet files part of the table where they lie. It commits nothing if all are live.
func (t *Table) Import(ctx context.Context, from Sources) (added Added, err error) {
	sources, err := t.findSources(ctx, from.Locations, from.Partitioning)
	if err != nil {
		return Added{}, err
	}
	err = t.transact(ctx, func(tx *parquetwrite.Transaction) error {
		live := map[string]bool{}
		paths := t.newFileKeys()
		if tx.Header() != nil {
			// Reading the files also makes the commit fail if a rival adds some meanwhile.
			state, err := tx.State(ctx)
			if err != nil {
				return err
			}
			added.Version, live = state.Version, paths.live(state)
		}
		var references []parquetwrite.Reference
		for _, file := range sources {
			if key := paths.of(file.at); !live[key] {
				live[key] = true
				references = append(references, parquetwrite.Reference{
					Location: t.Stores.Canonical(file.at), Size: file.object.Size, ModTime: file.object.ModTime, Partition: file.partition,
				})
			}
		}
		if added.FilesSkipped = int64(len(sources)); len(references) == 0 {
			return nil
		}
		advance := t.Track("checking", int64(len(references)), "files")
		if err := tx.AddReferences(ctx, references, from.PartitionBy, func() { advance(1) }); err != nil {
			return err
		}
		if tx.Header() != nil && !tx.HasAdds() {
			return nil
		}
		result, err := tx.Commit(ctx, parquetwrite.Operation{
			Name: "IMPORT", User: t.User, Parameters: map[string]string{"mode": "Append"},
		})
		added = Added{committed(result), result.Rows, added.FilesSkipped - result.Files}
		return err
	})
	return added, err
}

// fileKeys gives one key to every spelling of a file, symbolic links to its folder included.
type fileKeys struct {
	*Table
	realFolders map[string]string
}

func (t *Table) newFileKeys() fileKeys { return fileKeys{t, map[string]string{}} }

func (k fileKeys) of(at storage.Location) string {
	if !at.IsLocal() {
		return k.Stores.Canonical(at).String()
	}
	folder, name := filepath.Split(at.Key)
	real, ok := k.realFolders[folder]
	if !ok {
		var err error
		if real, err = filepath.EvalSymlinks(folder); err != nil {
			real = folder
		}
		k.realFolders[folder] = real
	}
	return filepath.Join(real, name)
}

func (k fileKeys) live(state *deltaread.State) map[string]bool {
	keys := make(map[string]bool, state.Len())
	for file := range state.Files() {
		at, err := k.Stores.Locate(k.Log.Root(), file.Path())
		if err != nil {
			// A local file that may not be followed is still live.
			at = storage.Location{Scheme: storage.Local, Key: delta.CanonicalPath(file.Path())}
		}
		keys[k.of(at)] = true
	}
	return keys
}
