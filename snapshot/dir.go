package snapshot

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/delta"
)

// Dir is a version's directory, or a col=value directory of its hive tree. It is a small value.
type Dir struct {
	edition
	hive bool
	path string // its key in the hiveTree
}

// Entry is a name in a Dir.
type Entry struct {
	Name  string
	IsDir bool
	ID    uint64 // of a file, as File.ID
}

// Listing yields a directory's entries. It cannot fail midway, and may be used more than once.
type Listing = iter.Seq[Entry]

// Table is the directory's table.
func (d Dir) Table() *Table { return d.table }

// Version is the number of the directory's version.
func (d Dir) Version() int64 { return d.number }

// Epoch differs between a table and one created in its place.
func (d Dir) Epoch() uint64 { return d.epoch }

// Time is the version's commit time.
func (d Dir) Time(ctx context.Context) (time.Time, error) {
	versions, err := d.versions(ctx, Known)
	if err != nil {
		return time.Time{}, err
	}
	return versions.Time(ctx, d.number)
}

// Schema is the version's schema, as the log holds it.
func (d Dir) Schema(ctx context.Context) (string, error) {
	versions, err := d.versions(ctx, Known)
	if err != nil {
		return "", err
	}
	header, err := versions.Header(ctx, d.number)
	if err != nil {
		return "", err
	}
	return header.Metadata.SchemaString, nil
}

// List touches no data file.
func (d Dir) List(ctx context.Context) (Listing, error) {
	age := Fresh
	if d.path != "" {
		age = Known // a scan has checked at the top of the tree
	}
	if _, err := d.versions(ctx, age); err != nil {
		return nil, err
	}
	return d.entries(ctx)
}

func (d Dir) entries(ctx context.Context) (Listing, error) {
	v, err := d.view(ctx)
	if err != nil {
		return nil, err
	}
	if v.state.Len() == 0 && d.path == "" {
		return slices.Values([]Entry{{Name: v.flat.emptyName(), ID: d.table.seed ^ v.flat.salt}}), nil
	}
	var subdirs []string
	var files iter.Seq[deltaread.File]
	if d.hive {
		tree, err := v.tree()
		if err != nil {
			return nil, err
		}
		dir := tree[d.path]
		if dir == nil {
			return nil, ErrNoName
		}
		subdirs, files = dir.subdirs, slices.Values(dir.files)
	} else {
		files = v.files()
	}
	names := v.naming(d.hive)
	return func(yield func(Entry) bool) {
		for _, name := range subdirs {
			if !yield(Entry{Name: name, IsDir: true}) {
				return
			}
		}
		for file := range files {
			if !yield(Entry{Name: names.name(file), ID: d.table.seed ^ names.id(file)}) {
				return
			}
		}
	}, nil
}

// Load fails if the directory cannot be listed.
func (d Dir) Load(ctx context.Context) error {
	_, err := d.entries(ctx)
	return err
}

// Subdir finds a col=value directory. Readers skip what they cannot stat, so if the version cannot
// be loaded, the failure waits for List.
func (d Dir) Subdir(ctx context.Context, name string) (Dir, bool) {
	if _, _, ok := delta.ParseHiveSegment(name); !d.hive || !ok {
		return Dir{}, false
	}
	d.path += name + "/"
	return d, !errors.Is(d.Load(ctx), ErrNoName)
}

// File finds a file. As with Subdir, a failure to load the version waits, here for Open.
func (d Dir) File(ctx context.Context, name string) (File, bool) {
	id, ok := parseID(name)
	if !ok {
		return File{}, false
	}
	file, err := d.find(ctx, name, id)
	if err != nil {
		return unreadableFile(d.table, id, err), !errors.Is(err, ErrNoName)
	}
	return file, true
}

func (d Dir) find(ctx context.Context, name string, id uint64) (File, error) {
	v, err := d.view(ctx)
	if err != nil {
		return File{}, err
	}
	if v.state.Len() == 0 && d.path == "" && name == v.flat.emptyName() {
		committed, _ := d.Time(ctx) // only its mtime
		return File{dir: d, id: id, modified: committed}, nil
	}
	stored, ok := v.file(d.hive, id)
	if !ok || v.naming(d.hive).name(stored) != name || d.hive && hivePath(v.state.Definition, stored) != d.path {
		return File{}, ErrNoName
	}
	return File{dir: d, id: id, modified: time.UnixMilli(stored.ModificationTime())}, nil
}

func (v *view) file(hive bool, id uint64) (deltaread.File, bool) {
	fingerprint := id ^ v.naming(hive).salt
	for file := range v.state.Find(uint32(fingerprint)) {
		if file.Fingerprint() == fingerprint {
			return file, true
		}
	}
	return deltaread.File{}, false
}
