package content

import (
	"context"
	"errors"
	"fmt"

	"github.com/deltamount/deltamount/internal/cache"
	"github.com/deltamount/deltamount/internal/conform"
)

// Open checks that the stored file exists, has the log's length and is Parquet, and rewrites it if
// need be. A remote file whose footer is cached is not asked for again. If the file proves larger
// than Size said, this open fails, and Size gives the true size from then on. The file can be read
// until ctx ends.
func (s *Server) Open(ctx context.Context, spec Spec, next Next) (*File, error) {
	f := s.describe(spec)
	file, err := s.open(ctx, f, s.onDemand(opening, f, next), s.onDemand(rewriting, f, next))
	// A reader that planned by too small a size could leave row groups out, so it must see an error.
	if need, overflowed := s.publishOverflow(f, err); overflowed {
		err = grown(need)
	} else if err == nil {
		if _, guessed := s.guessed.Take(f.key); guessed && file.Size() > f.File.Size() {
			file.Close()
			err = grown(file.Size())
		}
	}
	if err != nil {
		return nil, f.fault(err)
	}
	s.followReads(f, file, next)
	return file, nil
}

// OpenToCopy is Open for a caller that has told no reader the size, and that reads the whole file.
func (s *Server) OpenToCopy(ctx context.Context, spec Spec) (*File, error) {
	f := s.describe(spec)
	f.unpadded, f.key = true, cache.KeyOf(f.key.String(), "unpadded")
	file, err := s.open(ctx, f, nil, nil)
	if err != nil {
		return nil, f.fault(err)
	}
	if chunks := place(file.verdict.chunks, file.layout); len(chunks) > 0 {
		file.ahead = s.newReadAhead(file.stored, chunks)
		file.ahead.expectAll()
	}
	return file, nil
}

// openAtAnySize is for a caller that has told no reader the size.
func (s *Server) openAtAnySize(ctx context.Context, f liveFile) (*File, error) {
	file, err := s.open(ctx, f, nil, nil)
	if _, overflowed := s.publishOverflow(f, err); overflowed {
		return s.open(ctx, f, nil, nil)
	}
	return file, err
}

func grown(size int64) error {
	return fmt.Errorf("it takes %d bytes, more than was listed; it is listed with its true size now, so read again", size)
}

// publishOverflow makes the size that a failed rewrite needed the file's size.
func (s *Server) publishOverflow(f liveFile, err error) (need int64, overflowed bool) {
	overflow, ok := errors.AsType[*conform.OverflowError](err)
	if !ok {
		return 0, false
	}
	s.overflows.Keep(f.key, overflow.Need)
	return overflow.Need, true
}

func (s *Server) open(ctx context.Context, f liveFile, fetch, rewrite notice) (*File, error) {
	stored, v, err := s.inspect(ctx, f, fetch)
	if err != nil {
		return nil, err
	}
	file := &File{live: f, stored: stored, verdict: v, layout: v.layout, build: v.build}
	if v.layout != nil {
		file.reader = v.layout.Reader(stored, nil)
		return file, nil
	}
	if file.rewritten, err = s.rewritten(ctx, f, v, rewrite); err != nil {
		stored.Close()
		return nil, err
	}
	file.layout, file.build = new(conform.Layout), file.rewritten.Checksum()
	if err := file.layout.UnmarshalBinary(file.rewritten.Note()); err != nil {
		file.Close()
		return nil, err
	}
	file.reader = file.layout.Reader(stored, file.rewritten.File())
	return file, nil
}

// inspect opens the stored file and judges it, unless that was done before. It fetches a small file whole.
func (s *Server) inspect(ctx context.Context, f liveFile, n notice) (*storedFile, *verdict, error) {
	v, _ := s.verdicts.Get(f.key)
	stored, err := s.openStored(ctx, f)
	if err != nil {
		return nil, nil, err
	}
	missing := stored.wantFirst(f.shape)
	if missing {
		if n.missed(); stored.size <= smallFile {
			_, err = stored.ReadAt(make([]byte, 1), 0) // hurries the request
		}
	}
	if err != nil {
		stored.forgetIfBad(err)
	} else if missing || v == nil || v.origin != stored.origin || s.resized(ctx, f, v) {
		v, err = s.judge(ctx, f, stored)
	}
	if err != nil {
		stored.Close()
		return nil, nil, err
	}
	return stored, v, nil
}

// resized is true after an overflow, or if only some versions' logs hold the file's statistics.
func (s *Server) resized(ctx context.Context, f liveFile, v *verdict) bool {
	if v.unchanged {
		return false
	}
	size, logged := s.loggedSize(ctx, f)
	return logged && size != v.size
}
