package cache

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/deltamount/deltamount/internal/step"
)

const (
	blockSize = 4096
	// maxVictims bounds the memory that a survey of a huge cache leaves behind.
	maxVictims = 100_000
	// surveyPause spaces out surveys that find every entry in use.
	surveyPause = time.Second
)

var errNoRoom = errors.New("the cache is full of files in use")

// space keeps the directory within its limit. Bytes are charged before they are written.
type space struct {
	cache *Cache
	limit int64
	// nameless is the bytes of this process's blobs that did not fit. The directory makes way for them.
	nameless atomic.Int64

	updating  sync.Mutex // so that goroutines queue here and not in flock, a thread each
	reviewing atomic.Bool
	fullUntil atomic.Int64 // Unix nanoseconds

	evicting sync.Mutex
	victims  []victim // the least recently used entries at the last survey, oldest first
}

type victim struct {
	name     string
	accessed int64
}

// capacity leaves a margin for the file system's own blocks.
func (s *space) capacity() int64 { return s.limit - s.limit/32 - 2*blockSize - s.nameless.Load() }

// spend makes room for so many bytes and then calls write, which adds at most that many.
func (s *space) spend(bytes int64, write func() error) error {
	for retries := 3; ; {
		fitted, err := s.writeIfRoom(bytes, write)
		switch {
		case s.relieve(err) && retries > 0:
			retries--
		case fitted || err != nil:
			return err
		case bytes > s.capacity() || !s.evict(s.capacity()-bytes):
			return errNoRoom
		}
	}
}

func (s *space) writeIfRoom(bytes int64, write func() error) (fitted bool, err error) {
	dir, err := s.lockDir(syscall.LOCK_SH)
	if err != nil {
		return false, err
	}
	defer dir.Close()
	err = s.update(func(l *ledger) {
		if fitted = l.used+bytes <= s.capacity(); fitted {
			l.used += bytes
			l.charged += bytes
		}
	})
	if fitted && err == nil {
		err = write()
	}
	return fitted, err
}

// lockDir is shared from a charge to the end of its write. A survey begins with it exclusive, so
// that every byte is either on disk before the survey or charged after its start.
func (s *space) lockDir(how int) (*os.File, error) {
	dir, err := s.cache.open(".", syscall.O_DIRECTORY)
	if err == nil {
		if err = lock(dir, how); err != nil {
			dir.Close()
		}
	}
	return dir, err
}

// relieve evicts a share of the cache if the error says that the disk filled before the limit was reached.
func (s *space) relieve(err error) (full bool) {
	if full = errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT); full {
		s.evict(s.used() * 3 / 4)
	}
	return full
}

// startReview corrects the ledger, which a crash may have left wrong, and applies this process's limit.
func (s *space) startReview() {
	if s.reviewing.CompareAndSwap(false, true) {
		s.cache.Go(func(ctx context.Context) {
			s.survey(ctx)
			s.evict(s.capacity())
			s.reviewing.Store(false)
		})
	}
}

// released notes that an entry is no longer in use, so that it may be worth looking for victims.
func (s *space) released() { s.fullUntil.Store(0) }

// evict removes entries, least recently used first, and reports whether the ledger came down to target.
func (s *space) evict(target int64) bool {
	s.evicting.Lock()
	defer s.evicting.Unlock()
	for surveyed := false; s.used() > target; {
		switch {
		case s.cache.ctx.Err() != nil:
			return false
		case len(s.victims) > 0:
			if s.remove(s.victims[0]) {
				surveyed = false
			}
			s.victims = s.victims[1:]
		case time.Now().UnixNano() < s.fullUntil.Load():
			return false
		case surveyed:
			s.fullUntil.Store(time.Now().Add(surveyPause).UnixNano())
			return false
		default:
			s.victims, surveyed = s.survey(s.cache.ctx), true
		}
	}
	return true
}

// remove spares an entry that any process has open, or has used since the survey.
func (s *space) remove(v victim) bool {
	file, err := s.cache.open(v.name, 0)
	if err != nil {
		return false
	}
	defer file.Close()
	if lock(file, syscall.LOCK_EX|syscall.LOCK_NB) != nil {
		return false
	}
	info, err := file.Stat()
	return err == nil && accessTime(info) == v.accessed && s.unlink(v.name)
}

// unlink deletes an entry's files and refunds them.
func (s *space) unlink(name string) (done bool) {
	names := []string{name}
	if strings.HasSuffix(name, objectSuffix) {
		names = []string{indexName(name), name}
	}
	s.alter(func(l *ledger) {
		for _, name := range names {
			path := filepath.Join(s.cache.dir, name)
			info, err := os.Lstat(path)
			if done = err == nil && step.Reach("cache.evict") == nil && os.Remove(path) == nil; done {
				l.used -= diskBytes(info)
			}
		}
	})
	return done
}

// rename counts the file as newly charged, since a survey under way may find it under neither name.
func (s *space) rename(from, to string) (err error) {
	from, to = filepath.Join(s.cache.dir, from), filepath.Join(s.cache.dir, to)
	s.alter(func(l *ledger) {
		var info fs.FileInfo
		if info, err = os.Lstat(from); err == nil {
			l.charged += diskBytes(info)
			err = os.Rename(from, to)
		}
	})
	return err
}

// survey sets the ledger from what is on disk, and returns the least recently used entries.
func (s *space) survey(ctx context.Context) []victim {
	dir, err := s.lockDir(syscall.LOCK_EX)
	if err != nil {
		return nil
	}
	defer dir.Close()
	var before ledger
	s.alter(func(l *ledger) { before = *l })
	err = lock(dir, syscall.LOCK_UN)
	var total int64
	var victims []victim
	oldestFirst := func() {
		slices.SortFunc(victims, func(a, b victim) int { return cmp.Compare(a.accessed, b.accessed) })
		victims = victims[:min(len(victims), maxVictims)]
	}
	for err == nil {
		if ctx.Err() != nil {
			return nil
		}
		var batch []fs.FileInfo
		batch, err = dir.Readdir(1024)
		for _, info := range batch {
			total += diskBytes(info)
			if s.evictable(info.Name()) {
				victims = append(victims, victim{info.Name(), accessTime(info)})
			}
		}
		if len(victims) > 2*maxVictims {
			oldestFirst()
		}
	}
	if info, err := dir.Stat(); err == nil {
		total += diskBytes(info)
	}
	s.alter(func(l *ledger) { l.used = total + max(l.charged-before.charged, 0) })
	oldestFirst()
	return victims
}

// evictable is true of an index only if a crash parted it from its object.
func (s *space) evictable(name string) bool {
	if key, ok := strings.CutSuffix(name, indexSuffix); ok {
		return syscall.Access(filepath.Join(s.cache.dir, key+objectSuffix), syscall.F_OK) != nil
	}
	return name != ledgerName && name != sizesName
}

func diskBytes(info fs.FileInfo) int64 { return info.Sys().(*syscall.Stat_t).Blocks * 512 }

func accessTime(info fs.FileInfo) int64 { return info.Sys().(*syscall.Stat_t).Atim.Nano() }

// blocksOf is the most disk that writing a range can take.
func blocksOf(offset, length int64) int64 {
	return ((offset+length+blockSize-1)/blockSize - offset/blockSize) * blockSize
}
