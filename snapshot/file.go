package snapshot

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/snapshot/content"
)

// File is a Parquet file of a Dir. It is a small value.
type File struct {
	dir      Dir
	id       uint64
	modified time.Time
	err      error // why the version could not be searched for it
}

func unreadableFile(table *Table, id uint64, err error) File {
	return File{dir: Dir{edition: edition{table: table}}, id: id, err: err}
}

// unknownSize is reported when not even the log can be read. It is large because a reader that
// plans by a size too small, and finds the file readable later, would leave rows out.
const unknownSize = 64 << 30

// Dir is the directory in which the file was found.
func (f File) Dir() Dir { return f.dir }

// ID is the same for files with the same content, in any version of a table and on any host.
func (f File) ID() uint64 { return f.dir.table.seed ^ f.id }

// ModTime is the modification time that the log records.
func (f File) ModTime() time.Time { return f.modified }

// purpose is why a file is resolved. Readers often stat all files and then open a few.
type purpose int

const (
	forStat purpose = iota
	forOpen
	purposes
)

// resolve returns what the content server needs. The zero-row file of an empty version has no next.
func (f File) resolve(ctx context.Context, why purpose) (spec content.Spec, next content.Next, err error) {
	if f.err != nil {
		return spec, nil, f.err
	}
	v, err := f.dir.view(ctx)
	if err != nil {
		return spec, nil, err
	}
	spec = content.Spec{Table: f.dir.table.Location(), State: v.state, Hive: f.dir.hive && len(v.state.Partitioning) > 0}
	stored, ok := v.file(f.dir.hive, f.id)
	if !ok {
		return spec, nil, nil
	}
	spec.File = stored
	reach := &v.reaches[why]
	reach.visit(stored)
	return spec, func() iter.Seq[content.Spec] {
		return func(yield func(content.Spec) bool) {
			following, anyPartition := spec, reach.crossesPartitions()
			for following.File = range v.after(stored) {
				if !anyPartition && !samePartition(stored, following.File) || !yield(following) {
					return
				}
			}
		}
	}, nil
}

func (f File) server() *content.Server { return f.dir.table.library.options.Content }

// Size never fails. A size that is not settled must be asked for again.
func (f File) Size(ctx context.Context) (size int64, settled bool) {
	spec, next, err := f.resolve(ctx, forStat)
	if err != nil {
		return unknownSize, false
	}
	if next == nil {
		empty, err := f.server().Empty(spec.State.Definition)
		return int64(len(empty)), err == nil
	}
	return f.server().Size(ctx, spec, next)
}

// Open gives the file's bytes: from the content server, or in memory for an empty version.
func (f File) Open(ctx context.Context) (served *content.File, inMemory []byte, err error) {
	if f.err != nil {
		return nil, nil, f.err
	}
	served, inMemory, err = f.open(ctx)
	// A local table that is created again can have the same paths with other content. So the log is
	// checked after the file is open, when no such change can come unseen.
	age := Known
	if f.dir.table.Location().IsLocal() {
		age = Fresh
	}
	if _, checkErr := f.dir.versions(ctx, age); checkErr != nil {
		if served != nil {
			served.Close()
		}
		return nil, nil, checkErr
	}
	return served, inMemory, err
}

func (f File) open(ctx context.Context) (served *content.File, inMemory []byte, err error) {
	spec, next, err := f.resolve(ctx, forOpen)
	switch {
	case err != nil:
		return nil, nil, err
	case next == nil:
		inMemory, err = f.server().Empty(spec.State.Definition)
	default:
		served, err = f.server().Open(ctx, spec, next)
	}
	if refused, ok := errors.AsType[*storage.ReferenceError](err); ok {
		err = refused // which names the path already
	}
	if err != nil {
		return nil, nil, fmt.Errorf("version %d: %w", f.dir.number, err)
	}
	return served, inMemory, nil
}

// Source is where the file is stored; empty for the zero-row file of an empty version.
func (f File) Source(ctx context.Context) (string, error) {
	spec, next, err := f.resolve(ctx, forStat)
	if err != nil || next == nil {
		return "", err
	}
	at, err := f.dir.table.library.Stores().Resolve(ctx, spec.Table, spec.File.Path())
	return at.String(), err
}
