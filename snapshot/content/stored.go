package content

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
	"syscall"

	"github.com/deltamount/deltamount/internal/cache"
	"github.com/deltamount/deltamount/internal/conform"
	"github.com/deltamount/deltamount/internal/storage"
)

const (
	// smallFile takes less time to fetch whole than a second request would.
	smallFile      = 1 << 20
	firstTailGuess = 4 << 10
	// tailLength is the footer's length and the magic number.
	tailLength = 8
)

// storedFile is an open data file: local or remote is set.
type storedFile struct {
	storage.File
	origin
	size   int64
	local  *os.File
	remote *cache.Object
}

// boundObject is read until its context ends, so that a stalled store holds up no unmount.
type boundObject struct {
	*cache.Object
	ctx context.Context
}

func (o boundObject) ReadAt(p []byte, offset int64) (int, error) {
	return o.Object.ReadAt(o.ctx, p, offset)
}

// origin changes if a local file is replaced. A remote one is taken never to change.
type origin struct {
	inode    uint64
	modified int64
}

var errWrongLength = errors.New("its length differs from the one in the log")

func checkLength(actual, logged int64) error {
	if actual != logged {
		return fmt.Errorf("%w: it has %d bytes, not %d", errWrongLength, actual, logged)
	}
	return nil
}

// openStored makes no request.
func (s *Server) openStored(ctx context.Context, f liveFile) (stored *storedFile, err error) {
	stored = &storedFile{size: f.File.Size()}
	if stored.size < tailLength {
		return nil, fmt.Errorf("the log gives it %d bytes: %w", stored.size, conform.ErrNotParquet)
	}
	at, err := s.stores.Locate(f.Table, f.File.Path())
	if err != nil {
		return nil, err
	}
	if !at.IsLocal() {
		stored.remote = s.openRemote(at, stored.size, f.File.ModificationTime())
		stored.File = boundObject{stored.remote, ctx}
		return stored, nil
	}
	if stored.File, err = s.stores.Open(ctx, at); err != nil {
		return nil, explainMissing(err)
	}
	stored.local = stored.File.(*os.File)
	info, err := stored.local.Stat()
	if err == nil {
		err = checkLength(info.Size(), stored.size)
	}
	if err != nil {
		stored.Close()
		return nil, err
	}
	stored.inode, stored.modified = info.Sys().(*syscall.Stat_t).Ino, info.ModTime().UnixNano()
	return stored, nil
}

// openRemote shares one copy among all tables, versions and views that name the object.
func (s *Server) openRemote(at storage.Location, size, modified int64) *cache.Object {
	key := cache.KeyOf(at.String(), strconv.FormatInt(size, 10), strconv.FormatInt(modified, 10))
	return s.cache.Object(key, size, func(ctx context.Context, offset, length int64) (io.ReadCloser, error) {
		body, err := s.stores.Read(ctx, at, offset, length)
		if errors.Is(err, io.ErrUnexpectedEOF) {
			return nil, fmt.Errorf("%w: %w", errWrongLength, err)
		} else if err != nil {
			return nil, explainMissing(err)
		}
		if err := checkLength(body.Object.Size, size); err != nil {
			body.Close()
			return nil, err
		}
		return body, nil
	})
}

func explainMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("it is gone, probably vacuumed; read a newer version: %w", err)
	}
	return err
}

func (f *storedFile) lacksTail() bool {
	return f.remote != nil && !f.remote.Has(f.size-tailLength, tailLength)
}

// wantTail starts to fetch what is likely to hold a remote file's footer, and reports whether that
// has yet to arrive.
func (f *storedFile) wantTail(of *shape) bool {
	if !f.lacksTail() {
		return false
	}
	guess := int64(firstTailGuess)
	if last := of.lastFooter.Load(); last > 0 {
		guess = last + last/4
	}
	guess = min(guess, f.size)
	f.remote.Want(f.size-guess, guess)
	return true
}

// wantFirst is wantTail for a caller that will read data too, so it fetches a small file whole.
func (f *storedFile) wantFirst(of *shape) bool {
	if f.remote == nil || f.size > smallFile {
		return f.wantTail(of)
	}
	missing := !f.remote.Has(0, f.size)
	if missing {
		f.remote.Want(0, f.size)
	}
	return missing
}

// readFooter reads no more than the footer, so that it finds all it needs in the cache the next time.
func (f *storedFile) readFooter(of *shape) (*conform.Footer, error) {
	last := make([]byte, tailLength)
	if _, err := f.ReadAt(last, f.size-tailLength); err != nil {
		return nil, err
	}
	length, err := conform.FooterLength(last)
	if err != nil {
		return nil, err
	}
	if length > f.size {
		return nil, conform.ErrNotParquet
	}
	tail := make([]byte, length)
	if _, err := f.ReadAt(tail, f.size-length); err != nil {
		return nil, err
	}
	of.lastFooter.Store(length)
	return conform.ParseFooter(tail, f.size)
}

// forgetIfBad drops the cached bytes of a file that is at fault, so that it is read anew once repaired.
func (f *storedFile) forgetIfBad(err error) {
	if _, bad := errors.AsType[*conform.InputError](err); f.remote != nil && (bad || errors.Is(err, conform.ErrNotParquet)) {
		f.remote.Discard()
	}
}
