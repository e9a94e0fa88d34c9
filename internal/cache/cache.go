// Package cache keeps bytes that can be fetched or built again in a bounded directory, which several
// processes may share and anyone may delete at any time.
//
// Nothing here is synced to disk. Every entry carries checksums instead, and a process checks bytes
// that it did not write before it first serves them.
package cache

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/semaphore"
)

// entriesDir is the only name that the cache takes in the directory it is given. Its number changes
// when the entries' format does.
const entriesDir = "entries-1"

// Key names an entry by its content.
type Key [16]byte

// KeyOf hashes everything that identifies some content.
func KeyOf(parts ...string) Key {
	var buffer [512]byte
	joined := buffer[:0]
	for _, part := range parts {
		joined = append(order.AppendUint32(joined, uint32(len(part))), part...)
	}
	return xxh3.Hash128(joined).Bytes()
}

// String is the start of the names of the entry's files.
func (k Key) String() string { return hex.EncodeToString(k[:]) }

// Cache is safe for concurrent use.
type Cache struct {
	dir   string
	space *space

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	inFlight *semaphore.Weighted      // bytes of requests that no reader waits for
	unstored *Memory[*piece, *Object] // pieces for which the disk had no room
	idle     *Memory[Key, *Object]    // what is known of closed objects, so that it is not checked again
	checked  *Memory[Key, stamp]      // blobs whose checksum has been seen to hold

	lingering atomic.Pointer[struct{ *Blob }] // the last use of a blob that could not be kept

	mu      sync.Mutex
	objects map[Key]*Object
	blobs   map[Key]*Blob
}

// Open uses dir, creating it if need be. What it already holds is counted in the background.
func Open(dir string, limitBytes int64) (*Cache, error) {
	dir, err := filepath.Abs(filepath.Join(dir, entriesDir))
	if err == nil {
		err = makePrivateDir(dir)
	}
	if err != nil {
		return nil, err
	}
	c := &Cache{
		dir:      dir,
		inFlight: semaphore.NewWeighted(maxInFlight),
		unstored: NewMemory(maxUnstored, func(p *piece, o *Object) { o.drop(p) }),
		idle:     NewMemory[Key, *Object](32<<20, nil),
		checked:  NewMemory[Key, stamp](8<<20, nil),
		objects:  map[Key]*Object{},
		blobs:    map[Key]*Blob{},
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.space = &space{cache: c, limit: limitBytes}
	c.space.startReview()
	return c, nil
}

// Usage reports the bytes on disk, those of other processes included, and their limit.
func (c *Cache) Usage() (used, limit int64) {
	return c.space.used() + c.space.nameless.Load(), c.space.limit
}

// Room is the most that the cache can hold now: its limit, or less if the disk would fill first.
func (c *Cache) Room() int64 {
	var disk syscall.Statfs_t
	if syscall.Statfs(c.dir, &disk) != nil {
		return c.space.limit
	}
	free := int64(disk.Bavail * uint64(disk.Bsize))
	if free >= c.space.limit {
		return c.space.limit
	}
	return min(c.space.limit, free+c.space.used())
}

// Go runs work in the background, under a context that Close cancels.
func (c *Cache) Go(work func(context.Context)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		go work(c.ctx) // it must still tell its waiters
		return
	}
	c.running.Go(func() { work(c.ctx) })
}

// Close stops the work in the background and waits for it.
func (c *Cache) Close() {
	c.mu.Lock()
	c.cancel()
	c.mu.Unlock()
	c.running.Wait()
}

func makePrivateDir(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	info, err := os.Lstat(dir)
	if err != nil {
		return err
	}
	if !info.IsDir() || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
		return fmt.Errorf("%s is not a directory of this user's", dir)
	}
	return os.Chmod(dir, 0o700)
}

// open opens a file of the cache for reading and writing, or the directory itself. It restores the
// directory if that was deleted.
func (c *Cache) open(name string, flags int) (*os.File, error) {
	path := filepath.Join(c.dir, name)
	if flags |= syscall.O_NOFOLLOW | syscall.O_CLOEXEC; flags&syscall.O_DIRECTORY == 0 {
		flags |= syscall.O_RDWR
	}
	fd, err := syscall.Open(path, flags, 0o600)
	if errors.Is(err, fs.ErrNotExist) && flags&(os.O_CREATE|syscall.O_DIRECTORY) != 0 {
		if err = makePrivateDir(c.dir); err == nil {
			fd, err = syscall.Open(path, flags, 0o600)
		}
	}
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

// openEntry also takes the shared lock that keeps every process from evicting the entry.
func (c *Cache) openEntry(name string, flags int) (*os.File, stamp, error) {
	file, err := c.open(name, flags)
	if err != nil {
		return nil, stamp{}, err
	}
	var now stamp
	if err = lock(file, syscall.LOCK_SH); err == nil {
		now, err = stampOf(file)
	}
	if err != nil {
		file.Close()
		return nil, stamp{}, err
	}
	return file, now, nil
}

// closeEntry records the use in the access time, which orders eviction.
func (c *Cache) closeEntry(name string, file *os.File) {
	_ = os.Chtimes(filepath.Join(c.dir, name), time.Now(), time.Time{}) // it may have been deleted
	file.Close()
	c.space.released()
}

func lock(file *os.File, how int) error {
	for {
		if err := syscall.Flock(int(file.Fd()), how); !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}

// stamp changes when a file is written to or replaced.
type stamp struct {
	inode    uint64
	size     int64
	modified syscall.Timespec
}

func stampOf(file *os.File) (stamp, error) {
	var stat syscall.Stat_t
	if err := syscall.Fstat(int(file.Fd()), &stat); err != nil {
		return stamp{}, err
	}
	if int(stat.Uid) != os.Geteuid() {
		return stamp{}, fmt.Errorf("%s belongs to another user", file.Name())
	}
	return stamp{stat.Ino, stat.Size, stat.Mtim}, nil
}

// The kinds of file in the directory, by the end of the name.
const (
	objectSuffix   = ".object"
	indexSuffix    = ".index"
	blobSuffix     = ".blob"
	buildingSuffix = ".building"
)

func indexName(objectName string) string {
	return strings.TrimSuffix(objectName, objectSuffix) + indexSuffix
}
