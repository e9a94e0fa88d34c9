package fusefs

import (
	"context"
	"iter"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

type entries = iter.Seq[fuse.DirEntry]

// lister is a directory node.
type lister interface {
	fs.InodeEmbedder
	fs.NodeLookuper
	list() (entries, syscall.Errno)
}

// listing is an open directory. It shows one moment, however many requests reading it takes.
type listing struct {
	dir     lister
	entries entries
	next    func() (fuse.DirEntry, bool)
	stop    func()
	// What next gave last, from the offset recentStart on, so that a short seek back is cheap.
	recent              []fuse.DirEntry
	recentStart, offset uint64
	// If set, it counts the directory's lookups, and attributes go out with the names once it rises.
	lookups       *atomic.Uint64
	lookupsAtOpen uint64
}

var _ interface {
	fs.FileReaddirenter
	fs.FileSeekdirer
	fs.FileLookuper
	fs.FileReleasedirer
} = (*listing)(nil)

// openListing fails at once if the directory cannot be listed: some programs take a failure of
// getdents for the end of the names.
func openListing(dir lister, lookups *atomic.Uint64) (fs.FileHandle, uint32, syscall.Errno) {
	all, errno := dir.list()
	if errno != 0 {
		return nil, 0, errno
	}
	l := &listing{dir: dir, entries: all, lookups: lookups, stop: func() {}}
	if lookups != nil {
		l.lookupsAtOpen = lookups.Load()
	}
	l.rewind()
	return l, 0, 0
}

func (l *listing) rewind() {
	l.stop()
	l.recent, l.recentStart, l.offset = nil, 0, 0
	self := l.dir.EmbeddedInode()
	_, parent := self.Parent()
	if parent == nil {
		parent = self
	}
	l.next, l.stop = iter.Pull(func(yield func(fuse.DirEntry) bool) {
		if yield(fuse.DirEntry{Name: ".", Mode: syscall.S_IFDIR, Ino: self.StableAttr().Ino}) &&
			yield(fuse.DirEntry{Name: "..", Mode: syscall.S_IFDIR, Ino: parent.StableAttr().Ino}) {
			l.entries(yield)
		}
	})
}

// minRecent is the most entries that fit the C library's buffer.
const minRecent = 1024

func (l *listing) Readdirent(context.Context) (*fuse.DirEntry, syscall.Errno) {
	for l.offset >= l.recentStart+uint64(len(l.recent)) {
		entry, ok := l.next()
		if !ok {
			return nil, 0
		}
		if len(l.recent) == 2*minRecent {
			l.recent, l.recentStart = slices.Delete(l.recent, 0, minRecent), l.recentStart+minRecent
		}
		l.recent = append(l.recent, entry)
	}
	entry := l.recent[l.offset-l.recentStart]
	l.offset++
	return &entry, 0
}

func (l *listing) Seekdir(_ context.Context, offset uint64) syscall.Errno {
	if offset == 0 { // rewinddir shows the directory as it is now
		all, errno := l.dir.list()
		if errno != 0 {
			return errno
		}
		l.entries = all
	}
	if offset == 0 || offset < l.recentStart {
		l.rewind()
	}
	l.offset = offset
	return 0
}

// Lookup adds attributes to a listed name, but only once the caller has shown that it wants them: a
// size can cost a footer, which plain `ls` must not pay for. The errno only leaves them out.
func (l *listing) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	if l.lookups == nil || l.lookups.Load() == l.lookupsAtOpen {
		return nil, syscall.EAGAIN
	}
	return l.dir.Lookup(ctx, name, out)
}

func (l *listing) Releasedir(context.Context, uint32) { l.stop() }

// named lists children of one kind whose inode numbers come from their paths.
func named(parent *fs.Inode, kind uint32, names ...string) entries {
	return func(yield func(fuse.DirEntry) bool) {
		for _, name := range names {
			if !yield(fuse.DirEntry{Name: name, Mode: kind, Ino: childInode(parent, name)}) {
				return
			}
		}
	}
}

func chain(parts ...entries) entries {
	return func(yield func(fuse.DirEntry) bool) {
		for _, part := range parts {
			for entry := range part {
				if !yield(entry) {
					return
				}
			}
		}
	}
}
