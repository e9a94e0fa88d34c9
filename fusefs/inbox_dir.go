package fusefs

import (
	"context"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/deltamount/deltamount/parquetwrite/inbox"
)

var _ interface {
	fs.NodeLookuper
	fs.NodeOpendirHandler
	fs.NodeCreater
	fs.NodeMkdirer
	fs.NodeUnlinker
	fs.NodeRmdirer
	fs.NodeRenamer
} = (*inboxNode)(nil)

// newChild gives a node a number of its own: one hashed from its path would go with it in a rename,
// and make the next file of the old name seem to be the same file.
func (n *inboxNode) newChild(ctx context.Context, entry inbox.Entry, owner uint32, out *fuse.EntryOut) *fs.Inode {
	child := &inboxNode{tableInbox: n.tableInbox, owner: owner}
	child.fill(&out.Attr, entry)
	return n.NewInode(ctx, child, fs.StableAttr{Mode: inboxKind(entry.IsDir)})
}

func (n *inboxNode) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	p, err := n.childPath(name)
	if err != nil {
		return nil, n.errno(err)
	}
	entry, err := n.inbox.Lookup(p, func() inbox.Caller { return callerOf(ctx) })
	if err != nil {
		return nil, n.errno(err)
	}
	if known := n.GetChild(name); known != nil && known.IsDir() == entry.IsDir {
		known.Operations().(*inboxNode).fill(&out.Attr, entry)
		return known, 0
	}
	return n.newChild(ctx, entry, n.mount.UID, out), 0
}

func (n *inboxNode) OpendirHandle(context.Context, uint32) (fs.FileHandle, uint32, syscall.Errno) {
	return openListing(n, nil)
}

func (n *inboxNode) list() (entries, syscall.Errno) {
	p, err := n.path()
	if err != nil {
		return nil, n.errno(err)
	}
	children, err := n.inbox.List(p)
	return func(yield func(fuse.DirEntry) bool) {
		for _, child := range children {
			entry := fuse.DirEntry{Name: child.Name, Mode: inboxKind(child.IsDir), Ino: childInode(&n.Inode, child.Name)}
			if known := n.GetChild(child.Name); known != nil {
				entry.Ino = known.StableAttr().Ino
			}
			if !yield(entry) {
				return
			}
		}
	}, n.errno(err)
}

func (n *inboxNode) maker(ctx context.Context) uint32 {
	if caller, ok := fuse.FromContext(ctx); ok && n.mount.AllowOther {
		return caller.Uid
	}
	return n.mount.UID
}

func (n *inboxNode) Create(ctx context.Context, name string, flags, _ uint32, out *fuse.EntryOut) (*fs.Inode, fs.FileHandle, uint32, syscall.Errno) {
	p, err := n.childPath(name)
	if err != nil {
		return nil, nil, 0, n.errno(err)
	}
	handle, hints, errno := n.open(ctx, p, flags|syscall.O_CREAT)
	if errno != 0 {
		return nil, nil, 0, errno
	}
	return n.newChild(ctx, inbox.Entry{ModTime: time.Now()}, n.maker(ctx), out), handle, hints, 0
}

func (n *inboxNode) Mkdir(ctx context.Context, name string, _ uint32, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	p, err := n.childPath(name)
	if err == nil {
		err = n.inbox.Mkdir(p)
	}
	if err != nil {
		return nil, n.errno(err)
	}
	return n.newChild(ctx, inbox.Entry{IsDir: true, ModTime: time.Now()}, n.maker(ctx), out), 0
}

func (n *inboxNode) Unlink(ctx context.Context, name string) syscall.Errno {
	p, err := n.childPath(name)
	if err == nil {
		err = n.inbox.Remove(p, callerOf(ctx))
	}
	return n.errno(err)
}

func (n *inboxNode) Rmdir(ctx context.Context, name string) syscall.Errno { return n.Unlink(ctx, name) }

// Rename may leave no entry where the kernel now believes one to be. Its next use is a Lookup.
func (n *inboxNode) Rename(ctx context.Context, name string, newParent fs.InodeEmbedder, newName string, flags uint32) syscall.Errno {
	from, err := n.childPath(name)
	target, isInbox := newParent.(*inboxNode)
	switch {
	case err != nil:
		return n.errno(err)
	case flags&^unix.RENAME_NOREPLACE != 0:
		return syscall.EINVAL
	case !isInbox:
		return syscall.EROFS
	case target.inbox != n.inbox && from.Area() == inbox.Stage:
		return syscall.EPERM // after EXDEV mv would copy, and commit the job file by file
	case target.inbox != n.inbox:
		return syscall.EXDEV
	}
	to, err := target.childPath(newName)
	if err == nil {
		err = n.inbox.Move(from, to, flags == 0, callerOf(ctx))
	}
	return n.errno(err)
}
