package parquetwrite

import (
	"math/bits"
	"os"
	"sync"

	"github.com/deltamount/deltamount/internal/storage"
)

// scratchMemory is the most that a scratch holds in memory.
const scratchMemory = 4 << 20

// idleMemory has slices of 1 << index bytes, which the files of a split pass on to one another.
var idleMemory [23]sync.Pool

// scratch is a temporary file whose first bytes are in memory, so that a small one never touches the
// disk. Only what was written may be read. Several goroutines may use different parts of it at once.
type scratch struct {
	head []byte
	dir  string
	once sync.Once
	file *os.File
	err  error
}

// newScratch makes one for about so many bytes.
func (tx *Transaction) newScratch(size int64) *scratch {
	class := bits.Len64(uint64(min(max(size, 1), scratchMemory) - 1))
	head, ok := idleMemory[class].Get().(*[]byte)
	if !ok {
		head = new(make([]byte, 1<<class))
	}
	return &scratch{head: *head, dir: tx.table.options.TempDir}
}

func (s *scratch) ReadAt(p []byte, offset int64) (int, error) {
	return s.onDisk((*os.File).ReadAt, p, offset, copy(p, s.inMemory(offset)))
}

func (s *scratch) WriteAt(p []byte, offset int64) (int, error) {
	return s.onDisk((*os.File).WriteAt, p, offset, copy(s.inMemory(offset), p))
}

func (s *scratch) inMemory(offset int64) []byte { return s.head[min(offset, int64(len(s.head))):] }

// onDisk reads or writes what is left of p after done bytes.
func (s *scratch) onDisk(transfer func(*os.File, []byte, int64) (int, error), p []byte, offset int64, done int) (int, error) {
	if done == len(p) {
		return done, nil
	}
	if s.once.Do(func() { s.file, s.err = storage.TempFile(s.dir) }); s.err != nil {
		return done, s.err
	}
	n, err := transfer(s.file, p[done:], offset+int64(done-len(s.head)))
	return done + n, err
}

func (s *scratch) Truncate(size int64) error {
	if s.file == nil {
		return nil
	}
	return s.file.Truncate(max(size-int64(len(s.head)), 0))
}

func (s *scratch) Close() {
	if s.file != nil {
		s.file.Close()
	}
	if len(s.head) > 0 {
		idleMemory[bits.Len(uint(len(s.head)-1))].Put(new(s.head))
	}
	s.head = nil
}
