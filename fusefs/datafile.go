package fusefs

import (
	"context"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/deltamount/deltamount/snapshot"
)

// dataFile is a served Parquet file. All versions that hold it share one node, and so one copy in the
// page cache.
type dataFile struct {
	readOnly
	modified time.Time
	size     atomic.Int64 // zero until it is settled

	// The kernel refuses to mix passthrough and cached opens of an inode, so opens that overlap share
	// one handle. They queue here for the first, as they would for its footer anyway.
	mu          sync.Mutex
	shared      dataHandle
	opens       int
	cachedBuild uint64 // whose bytes the page cache may hold

	stats       atomic.Int64 // since the first of these opens
	oftenStated bool
}

// After each read by passthrough the kernel forgets the attributes, unless the mount is read-only, and
// DuckDB then asks for them. A small file that is read in this way costs less in the page cache, where
// reads keep them. A large one stays, since every other reader would find it slower there.
const (
	manyStats      = 4
	maxCachedWhole = 1 << 20
)

var _ interface {
	fs.NodeOpener
	fs.NodeReleaser
	fs.NodeListxattrer
} = (*dataFile)(nil)

// fileFinder is a directory that holds data files.
type fileFinder interface {
	findFile(name string) (snapshot.File, bool)
}

func (m *mount) lookupDataFile(ctx context.Context, parent *fs.Inode, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	file, ok := parent.Operations().(fileFinder).findFile(name)
	if !ok {
		return nil, syscall.ENOENT
	}
	node := &dataFile{mount: m, modified: file.ModTime()}
	lifetime := node.stat(file, &out.Attr)
	out.SetEntryTimeout(lifetime)
	out.SetAttrTimeout(lifetime)
	identity := fs.StableAttr{Mode: syscall.S_IFREG, Ino: inodeNumber(file.ID()), Gen: file.ID() + file.Dir().Epoch()}
	return parent.NewInode(ctx, node, identity), 0
}

// file finds the node again in the directory where it was last looked up. That version is the least
// likely to have left the log, and tells which files a scan opens next.
func (f *dataFile) file() (snapshot.File, syscall.Errno) {
	if name, parent := f.Parent(); parent != nil {
		if file, ok := parent.Operations().(fileFinder).findFile(name); ok {
			return file, 0
		}
	}
	return snapshot.File{}, syscall.ESTALE
}

// stat returns how long the attributes hold.
func (f *dataFile) stat(file snapshot.File, attr *fuse.Attr) time.Duration {
	size, settled := file.Size(f.mount.ctx)
	f.mount.setAttr(attr, syscall.S_IFREG, f.mount.FileMode, size, f.modified)
	if !settled {
		return 0
	}
	f.size.Store(size)
	return forever
}

func (f *dataFile) settledAttr(attr *fuse.Attr) bool {
	size := f.size.Load()
	if size != 0 {
		f.mount.setAttr(attr, syscall.S_IFREG, f.mount.FileMode, size, f.modified)
	}
	return size != 0
}

func (f *dataFile) Getattr(_ context.Context, _ fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	f.stats.Add(1)
	if f.settledAttr(&out.Attr) {
		out.SetTimeout(forever)
		return 0
	}
	file, errno := f.file()
	if errno == 0 {
		out.SetTimeout(f.stat(file, &out.Attr))
	}
	return errno
}

func (f *dataFile) Open(_ context.Context, flags uint32) (fs.FileHandle, uint32, syscall.Errno) {
	if opensForWriting(flags) {
		return nil, 0, syscall.EROFS
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.opens == 0 {
		if errno := f.openFirst(); errno != 0 {
			return nil, 0, errno
		}
	}
	f.opens++
	return f.shared, f.shared.openFlags() | fuse.FOPEN_NOFLUSH, 0
}

func (f *dataFile) openFirst() syscall.Errno {
	file, errno := f.file()
	if errno != 0 {
		return errno
	}
	f.oftenStated = f.stats.Swap(0) >= manyStats || f.oftenStated
	handle, errno := f.mount.openData(file, f.oftenStated && f.size.Load() <= maxCachedWhole)
	if errno != 0 {
		// A file that outgrew its reserved size has a new one now.
		f.size.Store(0)
		f.forgetAttributes()
		return errno
	}
	if f.size.Swap(handle.size()) != handle.size() {
		f.forgetAttributes()
	}
	if build := handle.build(); build != f.cachedBuild {
		if f.cachedBuild != 0 {
			_ = f.NotifyContent(0, 0) // fails only if the kernel holds nothing of the file
		}
		f.cachedBuild = build
	}
	f.shared = handle
	return 0
}

func (f *dataFile) forgetAttributes() {
	_ = f.NotifyContent(-1, 0) // fails only if the kernel holds nothing of the file
}

func (f *dataFile) Release(context.Context, fs.FileHandle) syscall.Errno {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.opens--; f.opens == 0 {
		f.shared.close()
		f.shared = nil
	}
	return 0
}

func (f *dataFile) xattrs() xattrs {
	return xattrs{{sourceXattr, func() (string, syscall.Errno) {
		file, errno := f.file()
		if errno != 0 {
			return "", errno
		}
		source, err := file.Source(f.mount.ctx)
		return source, f.mount.readErrno(file.Dir().Table().Location(), err)
	}}}
}

func (f *dataFile) Getxattr(_ context.Context, name string, dest []byte) (uint32, syscall.Errno) {
	return f.xattrs().get(name, dest)
}

func (f *dataFile) Listxattr(_ context.Context, dest []byte) (uint32, syscall.Errno) {
	return f.xattrs().list(dest)
}
