package tableop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/parallel"
	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/parquetwrite"
)

// maxFolderDepth also ends a loop of symbolic links.
const maxFolderDepth = 32

// Partitioning says which columns the folders above a file supply. The zero value is hive's way:
// those of the col=value folders.
type Partitioning struct {
	None bool
	// Columns names the plain folders directly above each file, outermost first.
	Columns []string
}

// source is a file that a command was given, directly or in a folder.
type source struct {
	at        storage.Location
	object    storage.Object
	below     int // how many folders lie between the file and the given one; -1 if the file was given
	partition []parquetwrite.DirValue
}

// findSources lists each file once, in order of location.
func (t *Table) findSources(ctx context.Context, given []storage.Location, partitioning Partitioning) ([]source, error) {
	found := make([][]source, len(given))
	advance := t.Track("listing", -1, "files")
	err := parallel.Range(ctx, parallelRequests, len(given), func(ctx context.Context, i int) (err error) {
		found[i], err = t.expand(ctx, given[i], advance)
		return err
	})
	if err != nil {
		return nil, err
	}
	sources := slices.Concat(found...)
	slices.SortStableFunc(sources, func(a, b source) int {
		return cmp.Or(cmp.Compare(a.at.Scheme, b.at.Scheme), cmp.Compare(a.at.Account, b.at.Account),
			cmp.Compare(a.at.Bucket, b.at.Bucket), cmp.Compare(a.at.Key, b.at.Key))
	})
	sources = slices.CompactFunc(sources, func(a, b source) bool { return a.at == b.at })
	for i := range sources {
		if sources[i].partition, err = partitioning.values(sources[i]); err != nil {
			return nil, err
		}
	}
	return sources, nil
}

func (t *Table) expand(ctx context.Context, given storage.Location, advance func(int64)) ([]source, error) {
	missing := fmt.Errorf("%s: %w", given, fs.ErrNotExist)
	if given.Key != "" { // a bucket is a folder
		switch object, err := t.Stores.Stat(ctx, given); {
		case err == nil && !object.IsDir && (object.Size > 0 || given.IsLocal()):
			return []source{{at: given, object: object, below: -1}}, nil
		case err == nil:
			missing = fmt.Errorf("%s holds no data file", given)
		case !errors.Is(err, fs.ErrNotExist):
			return nil, err
		}
	}
	var mu sync.Mutex
	var files []source
	for level, depth := []storage.Location{given}, 0; len(level) > 0; depth++ {
		if depth > maxFolderDepth {
			return nil, fmt.Errorf("%s is more than %d folders deep", level[0], maxFolderDepth)
		}
		var next []storage.Location
		err := parallel.Each(ctx, parallelRequests, level, func(ctx context.Context, folder storage.Location) error {
			objects, err := t.visibleObjects(ctx, folder)
			mu.Lock()
			defer mu.Unlock()
			for _, object := range objects {
				if object.IsDir {
					next = append(next, folder.Join(object.Name))
				} else {
					files = append(files, source{at: folder.Join(object.Name), object: object, below: depth})
					advance(1)
				}
			}
			return err
		})
		if err != nil {
			return nil, err
		}
		level = next
	}
	if len(files) == 0 {
		return nil, missing
	}
	return files, nil
}

// visibleObjects leaves out what Parquet readers do: markers, checksums and unfinished output.
func (t *Table) visibleObjects(ctx context.Context, folder storage.Location) ([]storage.Object, error) {
	var visible []storage.Object
	for object, err := range t.Stores.List(ctx, folder, "") {
		if err != nil {
			return nil, err
		}
		if object.Name == delta.LogDir {
			return nil, fmt.Errorf("%s is a Delta table, whose files also hold deleted rows; clone it, or pipe 'cat --format arrow' into 'write'", folder)
		}
		_, _, partition := delta.ParseHiveSegment(object.Name)
		hidden := strings.HasPrefix(object.Name, ".") || strings.HasPrefix(object.Name, "_")
		if object.IsDir && partition || !hidden && !strings.HasSuffix(object.Name, "_$folder$") {
			visible = append(visible, object)
		}
	}
	return visible, nil
}

func (p Partitioning) values(file source) ([]parquetwrite.DirValue, error) {
	folders := strings.FieldsFunc(file.at.Key, func(r rune) bool { return r == '/' })
	folders = folders[:max(0, len(folders)-1)]
	var values []parquetwrite.DirValue
	switch {
	case p.None:
	case len(p.Columns) > len(folders), len(p.Columns) > 0 && file.below >= 0 && file.below != len(p.Columns):
		return nil, fmt.Errorf("%s does not lie in exactly one folder for each of %q, below the folder given", file.at, p.Columns)
	case len(p.Columns) > 0:
		for i, name := range folders[len(folders)-len(p.Columns):] {
			if name == delta.HiveNull {
				name = ""
			} else if decoded, err := url.PathUnescape(name); err == nil {
				name = decoded
			}
			values = append(values, parquetwrite.DirValue{Column: p.Columns[i], Text: name})
		}
	default:
		// The given path may itself end in col=value folders, as it does after a shell's wildcards.
		for i, name := range slices.Backward(folders) {
			if value := parquetwrite.DirValues(name); value != nil {
				values = append(values, value...)
			} else if i < len(folders)-file.below {
				break
			}
		}
		slices.Reverse(values)
	}
	return values, nil
}
