package fusefs

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/parquetwrite"
	"github.com/deltamount/deltamount/parquetwrite/inbox"
	"github.com/deltamount/deltamount/snapshot"
)

var inboxNames = []string{string(inbox.Drop), string(inbox.Overwrite), string(inbox.Rejected), string(inbox.Stage)}

// inboxNode is a file or directory in an inbox. It stands for whatever has its path, and the kernel
// caches neither names nor attributes, because commits, rejections and other mounts all change them.
type inboxNode struct {
	fs.Inode
	*tableInbox
	area inbox.Path // set for the four directories themselves
	// The maker of a file owns it while the kernel knows it, or the kernel would refuse the chmod and
	// utimes with which many programs end a copy.
	owner uint32
}

// tableInbox is what the nodes of an inbox share.
type tableInbox struct {
	mount *mount
	inbox *inbox.Inbox
	table string
}

var _ interface {
	fs.NodeStatfser
	fs.NodeAccesser
	fs.NodeGetattrer
	fs.NodeSetattrer
	fs.NodeGetxattrer
	fs.NodeListxattrer
	fs.NodeSetxattrer
	fs.NodeRemovexattrer
	fs.NodeFsyncer
} = (*inboxNode)(nil)

func (m *mount) lookupInbox(ctx context.Context, parent *fs.Inode, table *snapshot.Table, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	options := m.Write
	if options.TempDir == "" {
		options.TempDir = m.Inboxes.Dir() // the usual one may be memory
	}
	writer := parquetwrite.NewTable(m.Library.Stores(), table.Log(), options)
	shared := &tableInbox{m, m.Inboxes.Inbox(writer, table.Changed, table.IsShown), table.Location().String()}
	node := &inboxNode{tableInbox: shared, area: inbox.Path(name), owner: m.UID}
	return found(ctx, parent, name, node, tableGeneration, nameLifetime(table.Location()), out)
}

// errno answers a failed call of the inbox, and logs a cause that the program cannot see.
func (t *tableInbox) errno(err error) syscall.Errno {
	if errno, ordinary := err.(syscall.Errno); ordinary || err == nil { //nolint:errorlint // a wrapped one has a cause to log
		return errno
	}
	t.mount.Logger.Error("cannot write", "table", t.table, "error", err)
	if failure, ok := errors.AsType[*inbox.Error](err); ok {
		return failure.Errno
	}
	return syscall.EIO
}

// path fails for a node that has lost its name.
func (n *inboxNode) path() (inbox.Path, error) {
	if n.area != "" {
		return n.area, nil
	}
	name, parent := n.Parent()
	if parent == nil {
		return "", syscall.ENOENT
	}
	return parent.Operations().(*inboxNode).childPath(name)
}

func (n *inboxNode) childPath(name string) (inbox.Path, error) {
	dir, err := n.path()
	return dir.Join(name), err
}

func (n *inboxNode) stat() (inbox.Entry, error) {
	p, err := n.path()
	if err != nil {
		return inbox.Entry{}, err
	}
	return n.inbox.Stat(p)
}

func inboxKind(isDir bool) uint32 {
	if isDir {
		return syscall.S_IFDIR
	}
	return syscall.S_IFREG
}

func (n *inboxNode) fill(attr *fuse.Attr, entry inbox.Entry) {
	m := n.mount
	mode := m.DropMode
	if entry.IsDir {
		entry.Size = 0
	} else {
		mode &^= 0o111
	}
	if entry.ModTime.IsZero() {
		entry.ModTime = m.started
	}
	m.setAttr(attr, inboxKind(entry.IsDir), mode, entry.Size, entry.ModTime)
	attr.Uid = n.owner
}

func (n *inboxNode) Getattr(_ context.Context, f fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	entry, err := n.stat()
	if handle, isOpen := f.(*inboxHandle); isOpen && errors.Is(err, syscall.ENOENT) {
		entry, err = handle.file.Stat()
	}
	n.fill(&out.Attr, entry)
	return n.errno(err)
}

// Setattr accepts and ignores owners and modes, which come from the mount's options.
func (n *inboxNode) Setattr(ctx context.Context, f fs.FileHandle, in *fuse.SetAttrIn, out *fuse.AttrOut) syscall.Errno {
	p, err := n.path()
	size, resizes := in.GetSize()
	modified, touches := in.GetMTime()
	handle, isOpen := f.(*inboxHandle)
	switch {
	case resizes && isOpen:
		err = handle.file.Truncate(int64(size))
	case resizes && err == nil: // O_TRUNC comes this way too, after the open
		err = n.inbox.Truncate(p, int64(size), callerOf(ctx))
	case touches && err == nil:
		err = n.inbox.SetModTime(p, modified)
	}
	if err != nil {
		return n.errno(err)
	}
	return n.Getattr(ctx, f, out)
}

func (n *inboxNode) Statfs(_ context.Context, out *fuse.StatfsOut) syscall.Errno {
	return n.mount.statfs(out)
}

// Access is only asked when nobody but the mounting user can get in.
func (*inboxNode) Access(context.Context, uint32) syscall.Errno { return 0 }

func (n *inboxNode) Fsync(_ context.Context, f fs.FileHandle, _ uint32) syscall.Errno {
	if handle, isFile := f.(*inboxHandle); isFile {
		return n.errno(handle.file.Sync())
	}
	return 0
}

func (n *inboxNode) xattrs() xattrs {
	if entry, err := n.stat(); err == nil && entry.IsReceipt {
		return xattrs{fixedXattr(VersionXattr, strconv.FormatInt(entry.Version, 10))}
	}
	return nil
}

func (n *inboxNode) Getxattr(_ context.Context, name string, dest []byte) (uint32, syscall.Errno) {
	if name != VersionXattr {
		return xattrs(nil).get(name, dest) // the kernel asks for security.capability before writes
	}
	return n.xattrs().get(name, dest)
}

func (n *inboxNode) Listxattr(_ context.Context, dest []byte) (uint32, syscall.Errno) {
	return n.xattrs().list(dest)
}

// Setxattr gives the one refusal that cp, mv and shutil pass over.
func (*inboxNode) Setxattr(context.Context, string, []byte, uint32) syscall.Errno {
	return syscall.ENOTSUP
}

func (*inboxNode) Removexattr(context.Context, string) syscall.Errno { return syscall.ENOTSUP }

// planWaitingTables shows again the new tables that had files waiting when the last mount ended.
func (m *mount) planWaitingTables() {
	ctx, cancel := context.WithTimeout(m.ctx, 10*time.Second)
	defer cancel()
	for _, status := range m.Inboxes.Status() {
		for _, source := range m.Sources {
			below, isUnder := strings.CutPrefix(status.Table, strings.TrimSuffix(source.Location.String(), "/")+"/")
			if !isUnder {
				continue
			}
			if err := m.Library.PlanMissing(ctx, source.Location, strings.Split(below, "/")); err != nil {
				m.Logger.Warn("cannot tell whether a table with waiting files exists", "table", status.Table, "error", err)
			}
		}
	}
}

// hasWaitingFiles reports whether hiding a new table would hide staged or rejected files.
func (m *mount) hasWaitingFiles(at storage.Location) bool {
	return m.Inboxes != nil && slices.ContainsFunc(m.Inboxes.Status(), func(status inbox.TableStatus) bool {
		return status.Table == at.String()
	})
}
