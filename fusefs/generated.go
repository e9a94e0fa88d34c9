package fusefs

import (
	"context"
	"os"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/zeebo/xxh3"
)

// generatedFile is a text that the daemon makes up. A node never changes: each lookup makes one for
// the text as it is then, so a reader sees one moment, and the size is exact.
type generatedFile struct {
	readOnly
	size     int64
	modified time.Time
	mode     os.FileMode
	owner    uint32
	readAt   func(p []byte, offset int64) (int, syscall.Errno)
}

var _ interface {
	fs.NodeOpener
	fs.NodeReader
} = (*generatedFile)(nil)

func (m *mount) newTextFile(text []byte, modified time.Time) *generatedFile {
	return &generatedFile{
		mount: m, size: int64(len(text)), modified: modified, mode: m.FileMode, owner: m.UID,
		readAt: func(p []byte, offset int64) (int, syscall.Errno) { return copy(p, from(text, offset)), 0 },
	}
}

func from(bytes []byte, offset int64) []byte { return bytes[min(offset, int64(len(bytes))):] }

// lookupStatus gives the status to the daemon's own user, since it names other users' drops.
func (m *mount) lookupStatus(ctx context.Context, root *fs.Inode, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	text := m.Status()
	file := m.newTextFile(text, time.Now())
	file.mode, file.owner = 0o400, uint32(os.Geteuid())
	return found(ctx, root, StatusFile, file, xxh3.Hash(text), 0, out)
}

func (f *generatedFile) Getattr(_ context.Context, _ fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	f.mount.setAttr(&out.Attr, syscall.S_IFREG, f.mode, f.size, f.modified)
	out.Uid = f.owner
	out.SetTimeout(forever)
	return 0
}

func (f *generatedFile) Open(_ context.Context, flags uint32) (fs.FileHandle, uint32, syscall.Errno) {
	if opensForWriting(flags) {
		return nil, 0, syscall.EROFS
	}
	return nil, fuse.FOPEN_KEEP_CACHE | fuse.FOPEN_NOFLUSH, 0
}

func (f *generatedFile) Read(_ context.Context, _ fs.FileHandle, dest []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	n, errno := f.readAt(dest, offset)
	return fuse.ReadResultData(dest[:n]), errno
}
