package fusefs

import (
	"context"
	"iter"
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
	batches <-chan []fuse.DirEntry
	stop    context.CancelFunc
	// The last two batches, so that a short seek back is cheap, and the offset of the second.
	previous, current    []fuse.DirEntry
	currentStart, offset uint64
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

const (
	// listingBuffer is given as a directory's block size, by which the C library sizes its buffer.
	listingBuffer = 128 << 10
	// batchSize is the most entries that fit it.
	batchSize = listingBuffer / 32
)

// rewind makes the names in the background, while the kernel and the caller take the earlier ones.
func (l *listing) rewind() {
	l.stop()
	self := l.dir.EmbeddedInode()
	_, parent := self.Parent()
	if parent == nil {
		parent = self
	}
	batch := []fuse.DirEntry{
		{Name: ".", Mode: syscall.S_IFDIR, Ino: self.StableAttr().Ino},
		{Name: "..", Mode: syscall.S_IFDIR, Ino: parent.StableAttr().Ino},
	}
	ctx, stop := context.WithCancel(context.Background())
	all, batches := l.entries, make(chan []fuse.DirEntry, 2)
	l.batches, l.stop = batches, stop
	l.previous, l.current, l.currentStart, l.offset = nil, nil, 0, 0
	go func() {
		defer close(batches)
		send := func() bool {
			select {
			case batches <- batch:
				return true
			case <-ctx.Done():
				return false
			}
		}
		for entry := range all {
			if len(batch) == batchSize {
				if !send() {
					return
				}
				batch = make([]fuse.DirEntry, 0, batchSize)
			}
			batch = append(batch, entry)
		}
		send()
	}()
}

func (l *listing) Readdirent(context.Context) (*fuse.DirEntry, syscall.Errno) {
	for l.offset >= l.currentStart+uint64(len(l.current)) {
		batch, ok := <-l.batches
		if !ok {
			return nil, 0
		}
		l.previous, l.current, l.currentStart = l.current, batch, l.currentStart+uint64(len(l.current))
	}
	batch, start := l.current, l.currentStart
	if l.offset < start {
		batch, start = l.previous, start-uint64(len(l.previous))
	}
	entry := &batch[l.offset-start]
	l.offset++
	entry.Off = l.offset
	return entry, 0
}

func (l *listing) Seekdir(_ context.Context, offset uint64) syscall.Errno {
	if offset == 0 { // rewinddir shows the directory as it is now
		all, errno := l.dir.list()
		if errno != 0 {
			return errno
		}
		l.entries = all
	}
	if offset == 0 || offset < l.currentStart-uint64(len(l.previous)) {
		l.rewind()
	}
	l.offset = offset
	return 0
}

// Lookup adds attributes to a listed name if they are at hand, or once the caller has shown that it
// wants them: a size can cost a footer, which plain `ls` must not pay for. The errno only leaves
// them out.
func (l *listing) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	if child := l.dir.EmbeddedInode().GetChild(name); child != nil {
		if file, ok := child.Operations().(*dataFile); ok && file.settledAttr(&out.Attr) {
			out.SetEntryTimeout(forever)
			out.SetAttrTimeout(forever)
			return child, 0
		}
	}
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
