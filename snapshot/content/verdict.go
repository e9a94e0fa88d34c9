package content

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unsafe"

	"github.com/zeebo/xxh3"

	"github.com/deltamount/deltamount/internal/conform"
	"github.com/deltamount/deltamount/internal/panics"
)

// verdict is what a file's footer showed. It is immutable.
type verdict struct {
	origin
	size      int64           // served; 0 where any size will do
	layout    *conform.Layout // nil if the file must be rewritten
	unchanged bool
	build     uint64          // tells layouts and origins apart
	chunks    []conform.Chunk // of a large remote file
}

// judge reads the footer and remembers how to serve the file. It decodes no data.
func (s *Server) judge(ctx context.Context, f liveFile, stored *storedFile) (v *verdict, err error) {
	defer panics.Recover(&err, "internal error")
	footer, err := stored.readFooter(f.shape)
	if err != nil {
		stored.forgetIfBad(err)
		return nil, err
	}
	if err := checkHive(f, footer); err != nil {
		return nil, err
	}
	v = &verdict{origin: stored.origin}
	if stored.remote != nil && stored.size > smallFile {
		v.chunks = footer.Chunks()
	}
	var logged bool
	if v.size, logged = s.loggedSize(ctx, f); f.deletedRows() == 0 {
		target, err := f.target()
		if err != nil {
			return nil, err
		}
		plan, err := conform.NewPlan(footer, target)
		if err != nil {
			return nil, err
		}
		if !logged {
			v.size = plan.Size()
		}
		if err := v.lay(ctx, plan, stored.size); err != nil {
			return nil, err
		}
	}
	s.verdicts.Put(f.key, v, v.bytes())
	return v, nil
}

// lay finds the layout, unless that takes a rewrite.
func (v *verdict) lay(ctx context.Context, plan *conform.Plan, storedSize int64) (err error) {
	switch {
	case plan.Unchanged() && (v.size == storedSize || v.size == 0):
		v.unchanged = true
		v.layout = wholeLayout(storedSize)
	case len(plan.Needs()) > 0:
		return nil
	default:
		if v.layout, err = plan.Build(ctx, nil, nil, v.size); err != nil {
			if _, overflowed := errors.AsType[*conform.OverflowError](err); overflowed {
				v.layout, err = nil, nil // a rewrite may make it fit
			}
			return err
		}
	}
	encoded, err := v.layout.MarshalBinary()
	v.build = xxh3.HashSeed(encoded, v.inode^uint64(v.modified))
	return err
}

func wholeLayout(size int64) *conform.Layout {
	return &conform.Layout{Size: size, Extents: []conform.Extent{{From: conform.Stored, Length: size}}}
}

// bytes is about the memory that the verdict holds.
func (v *verdict) bytes() int64 {
	total := int(unsafe.Sizeof(*v)) + cap(v.chunks)*int(unsafe.Sizeof(conform.Chunk{}))
	if v.layout != nil {
		for _, extent := range v.layout.Extents {
			total += int(unsafe.Sizeof(extent)) + cap(extent.Data)
		}
	}
	return int64(total)
}

// checkHive refuses a file whose rows would take a null from their directory in place of their own values.
func checkHive(f liveFile, footer *conform.Footer) error {
	if !f.Hive {
		return nil
	}
	for _, name := range f.unloggedPartitions() {
		if slices.ContainsFunc(footer.Columns(), func(column string) bool { return strings.EqualFold(column, name) }) {
			return fmt.Errorf("the partition column %q is in the file and not in the log, so no directory can stand for it; read this version outside hive/", name)
		}
	}
	return nil
}
