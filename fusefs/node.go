package fusefs

import (
	"context"
	"os"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"github.com/deltamount/deltamount/internal/storage"
)

// forever is how long the kernel may keep what cannot change.
const forever = 24 * time.Hour

// nameLifetime is how long the kernel may keep the name of a folder or a version. Opening one always
// checks it; this only spares the check for each path that passes through.
func nameLifetime(at storage.Location) time.Duration {
	if at.IsLocal() {
		return time.Second
	}
	return time.Minute
}

// changingLifetime is how long the kernel may keep attributes that a commit changes. When it checks
// permissions itself, it needs them for every path that passes through.
func (m *mount) changingLifetime() time.Duration {
	if m.AllowOther {
		return time.Second
	}
	return 0
}

// inodeNumber avoids the numbers that the kernel and go-fuse reserve.
func inodeNumber(hash uint64) uint64 { return hash>>1 | 2 }

// childInode is hashed from the path, so it is the same after a remount and needs no table.
func childInode(parent *fs.Inode, name string) uint64 {
	return inodeNumber(xxh3.HashStringSeed(name, parent.StableAttr().Ino))
}

func (m *mount) setAttr(attr *fuse.Attr, kind uint32, mode os.FileMode, size int64, modified time.Time) {
	attr.Mode = kind | uint32(mode.Perm())
	attr.Size = uint64(size)
	attr.Nlink = 1 // for a directory: its subdirectories are not counted
	attr.Owner = fuse.Owner{Uid: m.UID, Gid: m.GID}
	if modified.Unix() < 0 {
		modified = time.Unix(0, 0)
	}
	attr.SetTimes(&modified, &modified, &modified)
}

func (m *mount) setDirAttr(attr *fuse.Attr, modified time.Time) {
	m.setAttr(attr, syscall.S_IFDIR, m.DirMode, 0, modified)
	attr.Blksize = listingBuffer
}

// statable is a node that a Lookup can return.
type statable interface {
	fs.InodeEmbedder
	fs.NodeGetattrer
}

// found completes a Lookup. go-fuse keeps the node that it has, if any, for the same inode number and
// generation; so a generation must differ whenever the node would.
func found(ctx context.Context, parent *fs.Inode, name string, child statable, generation uint64, lifetime time.Duration, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	var attr fuse.AttrOut
	if errno := child.Getattr(ctx, nil, &attr); errno != 0 {
		return nil, errno
	}
	out.Attr = attr.Attr
	out.SetAttrTimeout(attr.Timeout())
	out.SetEntryTimeout(lifetime)
	return parent.NewInode(ctx, child, fs.StableAttr{Mode: attr.Mode, Ino: childInode(parent, name), Gen: generation}), 0
}

// statfs reports the disk that takes drops, for programs that check for room before they write.
func (m *mount) statfs(out *fuse.StatfsOut) syscall.Errno {
	*out = fuse.StatfsOut{Bsize: 4096, Frsize: 4096}
	if m.Inboxes != nil {
		var disk syscall.Statfs_t
		if err := syscall.Statfs(m.Inboxes.Dir(), &disk); err != nil {
			return fs.ToErrno(err)
		}
		out.FromStatfsT(&disk)
	}
	out.NameLen = unix.NAME_MAX
	return 0
}
