package content

import (
	"errors"
	"io"
	"os"

	"github.com/deltamount/deltamount/internal/cache"
	"github.com/deltamount/deltamount/internal/conform"
)

// File is an open served file. It is safe for concurrent use until Close.
type File struct {
	live      liveFile
	stored    *storedFile
	verdict   *verdict
	rewritten *cache.Blob // nil unless chunks were rewritten
	layout    *conform.Layout
	reader    io.ReaderAt
	build     uint64
	whole     *os.File
	ahead     *readAhead // nil if there is nothing to learn from the reads
}

// Size is the length of the served bytes.
func (f *File) Size() int64 { return f.layout.Size }

// Build differs whenever the served bytes may differ from an earlier open's. All opens get the same
// build while any is open.
func (f *File) Build() uint64 { return f.build }

// Whole returns a local file that is exactly the served bytes, or nil. It is valid until Close.
func (f *File) Whole() *os.File { return f.whole }

// Fetches reports whether reads steer requests to a store. They steer best if they are the reader's
// own, with none added by the kernel's read-ahead.
func (f *File) Fetches() bool { return f.ahead != nil }

// Direct returns a local file in which the range lies ready, and where. It is valid until Close.
func (f *File) Direct(offset, length int64) (*os.File, int64, bool) {
	i := f.layout.Find(offset)
	if offset < 0 || i == len(f.layout.Extents) {
		return nil, 0, false
	}
	extent := f.layout.Extents[i]
	if offset+length > extent.Start+extent.Length {
		return nil, 0, false
	}
	at := extent.Offset + offset - extent.Start
	var file *os.File
	switch {
	case extent.From == conform.Scratch:
		file = f.rewritten.File()
	case extent.From != conform.Stored:
	case f.stored.local != nil:
		file = f.stored.local
	default:
		if file = f.stored.remote.Direct(at, length); file != nil {
			f.observe(offset, length)
		}
	}
	return file, at, file != nil
}

// ReadAt is short only at the end of the file, and only then gives io.EOF.
func (f *File) ReadAt(p []byte, offset int64) (int, error) {
	f.observe(offset, int64(len(p)))
	n, err := f.reader.ReadAt(p, offset)
	if err != nil && !errors.Is(err, io.EOF) {
		err = f.live.fault(err)
	}
	return n, err
}

func (f *File) observe(offset, length int64) {
	// A read that reaches the end, or the last page, is for the footer and guesses at where that starts.
	if end := offset + length; f.ahead != nil && end < f.Size() && end != (f.Size()-1)/pageSize*pageSize {
		f.ahead.observe(offset, end)
	}
}

// Close releases the file's entries in the cache.
func (f *File) Close() error {
	err := f.stored.Close()
	if f.rewritten != nil {
		err = errors.Join(err, f.rewritten.Close())
	}
	return err
}
