package content

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/deltamount/deltamount/internal/cache"
	"github.com/deltamount/deltamount/internal/conform"
	"github.com/deltamount/deltamount/internal/panics"
)

// rewritten opens the cache's copy of a file's new chunks, with its layout as the note. It is built
// once for all who ask at the same time.
func (s *Server) rewritten(ctx context.Context, f liveFile, v *verdict, n notice) (*cache.Blob, error) {
	key := cache.KeyOf(f.key.String(), fmt.Sprint(v.size, v.inode, v.modified))
	return s.cache.Blob(ctx, key, func(ctx context.Context, scratch *cache.Scratch) ([]byte, error) {
		n.missed()
		layout, err := s.rewrite(ctx, f, v, scratch)
		if err != nil {
			return nil, err
		}
		return layout.MarshalBinary()
	})
}

func (s *Server) rewrite(ctx context.Context, f liveFile, v *verdict, scratch *cache.Scratch) (layout *conform.Layout, err error) {
	defer panics.Recover(&err, "internal error")
	// The build may outlast the call that asked for it, so it opens the file for itself.
	stored, err := s.openStored(ctx, f)
	if err != nil {
		return nil, err
	}
	defer stored.Close()
	if stored.origin != v.origin {
		return nil, errors.New("it was replaced while being read")
	}
	plan, footer, err := s.plan(ctx, f, stored, f.shape.schema)
	if err != nil {
		return nil, err
	}
	needs := plan.Needs()
	if len(needs) == 0 {
		needs = footer.Chunks() // a splice that must be packed to fit may read any
	}
	if stored.remote != nil {
		ctx = conform.Remote(ctx)
	}
	layout, err = plan.Build(ctx, s.expecting(stored, needs), scratch, v.size)
	stored.forgetIfBad(err)
	return layout, err
}

// expecting is the stored file for a reader of these chunks. It fetches them ahead of the reads.
func (s *Server) expecting(stored *storedFile, chunks []conform.Chunk) io.ReaderAt {
	if stored.remote == nil {
		return stored
	}
	ahead := s.newReadAhead(stored, place(chunks, wholeLayout(stored.size)))
	ahead.expectAll()
	return followedReader{stored, ahead}
}

type followedReader struct {
	stored *storedFile
	ahead  *readAhead
}

func (r followedReader) ReadAt(p []byte, offset int64) (int, error) {
	r.ahead.observe(offset, offset+int64(len(p)))
	return r.stored.ReadAt(p, offset)
}
