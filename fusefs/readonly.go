package fusefs

import (
	"context"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// readOnly is the base of every node outside the drop directories. It spells out each refusal,
// because go-fuse's defaults give other errnos, and for Unlink and Rmdir report success.
type readOnly struct {
	fs.Inode
	mount *mount
}

var _ interface {
	fs.NodeStatfser
	fs.NodeAccesser
	fs.NodeSetattrer
	fs.NodeGetxattrer
	fs.NodeSetxattrer
	fs.NodeRemovexattrer
	fs.NodeMkdirer
	fs.NodeMknoder
	fs.NodeTmpfiler
	fs.NodeLinker
	fs.NodeSymlinker
	fs.NodeUnlinker
	fs.NodeRmdirer
	fs.NodeRenamer
} = (*readOnly)(nil)

func (n *readOnly) Statfs(_ context.Context, out *fuse.StatfsOut) syscall.Errno {
	return n.mount.statfs(out)
}

// Access is only asked when nobody but the mounting user can get in.
func (n *readOnly) Access(_ context.Context, mask uint32) syscall.Errno {
	switch {
	case mask&unix.W_OK != 0:
		return syscall.EROFS
	case mask&unix.X_OK != 0 && !n.IsDir():
		return syscall.EACCES
	default:
		return 0
	}
}

func (*readOnly) Getxattr(_ context.Context, name string, dest []byte) (uint32, syscall.Errno) {
	return xattrs(nil).get(name, dest)
}

func (*readOnly) Setattr(context.Context, fs.FileHandle, *fuse.SetAttrIn, *fuse.AttrOut) syscall.Errno {
	return syscall.EROFS
}

func (*readOnly) Setxattr(context.Context, string, []byte, uint32) syscall.Errno {
	return syscall.EROFS
}

func (*readOnly) Removexattr(context.Context, string) syscall.Errno { return syscall.EROFS }

func (*readOnly) Mkdir(context.Context, string, uint32, *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return nil, syscall.EROFS
}

func (*readOnly) Mknod(context.Context, string, uint32, uint32, *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return nil, syscall.EROFS
}

func (*readOnly) Tmpfile(context.Context, uint32, uint32, *fuse.EntryOut) (*fs.Inode, fs.FileHandle, uint32, syscall.Errno) {
	return nil, nil, 0, syscall.EROFS
}

func (*readOnly) Link(context.Context, fs.InodeEmbedder, string, *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return nil, syscall.EROFS
}

func (*readOnly) Symlink(context.Context, string, string, *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return nil, syscall.EROFS
}

func (*readOnly) Unlink(context.Context, string) syscall.Errno { return syscall.EROFS }

func (*readOnly) Rmdir(context.Context, string) syscall.Errno { return syscall.EROFS }

func (*readOnly) Rename(context.Context, string, fs.InodeEmbedder, string, uint32) syscall.Errno {
	return syscall.EROFS
}

func opensForWriting(flags uint32) bool {
	return flags&syscall.O_ACCMODE != syscall.O_RDONLY || flags&syscall.O_TRUNC != 0
}
