package parquetwrite

import (
	"bytes"
	"io"
	"os"
	"sync"

	"github.com/deltamount/deltamount/internal/storage"
)

// tempFile is a storage.TempFile that is made when first used.
type tempFile struct {
	dir  string
	once sync.Once
	file *os.File
	err  error
}

func (t *tempFile) open() (*os.File, error) {
	t.once.Do(func() { t.file, t.err = storage.TempFile(t.dir) })
	return t.file, t.err
}

func (t *tempFile) ReadAt(p []byte, offset int64) (int, error) {
	file, err := t.open()
	if err != nil {
		return 0, err
	}
	return file.ReadAt(p, offset)
}

func (t *tempFile) WriteAt(p []byte, offset int64) (int, error) {
	file, err := t.open()
	if err != nil {
		return 0, err
	}
	return file.WriteAt(p, offset)
}

func (t *tempFile) Truncate(size int64) error {
	file, err := t.open()
	if err != nil {
		return err
	}
	return file.Truncate(size)
}

func (t *tempFile) Close() {
	if t.file != nil {
		t.file.Close()
	}
}

const spoolMemory = 2 << 20

// spool collects a file in memory, and on disk once it is large.
type spool struct {
	tempFile
	pending []byte
	flushed int64
}

func (s *spool) Write(p []byte) (int, error) {
	if len(s.pending)+len(p) <= spoolMemory {
		s.pending = append(s.pending, p...)
		return len(p), nil
	}
	if err := s.flush(); err != nil {
		return 0, err
	}
	n, err := s.WriteAt(p, s.flushed)
	s.flushed += int64(n)
	return n, err
}

func (s *spool) flush() error {
	n, err := s.WriteAt(s.pending, s.flushed)
	s.flushed, s.pending = s.flushed+int64(n), s.pending[:0]
	return err
}

func (s *spool) size() int64 { return s.flushed + int64(len(s.pending)) }

// contents is all that has been written.
func (s *spool) contents() (io.ReaderAt, error) {
	if s.flushed == 0 {
		return bytes.NewReader(s.pending), nil
	}
	return s.file, s.flush()
}
