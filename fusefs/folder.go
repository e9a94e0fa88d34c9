package fusefs

import (
	"context"
	"errors"
	"sync/atomic"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/snapshot"
)

// folder mirrors a folder of the source. Whether it is a table is decided at each look inside, so
// `ls -l` of its parent reads no log, and it may become a table while mounted.
type folder struct {
	readOnly
	at      storage.Location
	lookups atomic.Uint64
}

var _ interface {
	fs.NodeOpendirHandler
	fs.NodeListxattrer
} = (*folder)(nil)

func (m *mount) newFolder(at storage.Location) *folder {
	return &folder{mount: m, at: at}
}

func (f *folder) Getattr(_ context.Context, _ fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	f.mount.setDirAttr(&out.Attr, f.mount.started)
	if f.mount.Inboxes != nil {
		out.Mode |= uint32(f.mount.DropMode & 0o222) // whoever may drop may make a table
	}
	out.SetTimeout(nameLifetime(f.at))
	return 0
}

func (f *folder) OpendirHandle(context.Context, uint32) (fs.FileHandle, uint32, syscall.Errno) {
	return openListing(f, &f.lookups)
}

func (f *folder) list() (entries, syscall.Errno) {
	m := f.mount
	table, err := m.Library.Table(m.ctx, f.at, snapshot.Fresh)
	if err != nil {
		return nil, m.readErrno(f.at, err)
	}
	if table != nil {
		return f.listTable(table)
	}
	names, err := m.Library.Subfolders(m.ctx, f.at)
	return named(&f.Inode, syscall.S_IFDIR, names...), m.readErrno(f.at, err)
}

func (f *folder) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	m := f.mount
	if name == StatusFile && f.IsRoot() {
		return m.lookupStatus(ctx, &f.Inode, out)
	}
	f.lookups.Add(1)
	if !m.Library.JustListed(f.at, name) {
		table, err := m.Library.Table(m.ctx, f.at, snapshot.Recent)
		if table != nil {
			return f.lookupInTable(ctx, table, name, out)
		}
		if err == nil {
			err = m.Library.FindSubfolder(m.ctx, f.at, name)
		}
		// A failing store must not cut the path to a table's files: readers skip what they cannot stat.
		if errors.Is(err, snapshot.ErrNoName) || err != nil && !m.Library.LeadsToTable(f.at.Join(name)) {
			return nil, m.readErrno(f.at, err)
		}
	}
	return found(ctx, &f.Inode, name, m.newFolder(f.at.Join(name)), 0, nameLifetime(f.at), out)
}

// Mkdir makes room for a new table. The store holds nothing until the first drop.
func (f *folder) Mkdir(ctx context.Context, name string, _ uint32, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	m := f.mount
	planned, err := m.Library.Plan(m.ctx, f.at, name)
	if err != nil {
		return nil, m.readErrno(f.at, err)
	}
	if !planned {
		return nil, syscall.EROFS
	}
	return found(ctx, &f.Inode, name, m.newFolder(f.at.Join(name)), 0, nameLifetime(f.at), out)
}

// Rmdir undoes a Mkdir that no drop has followed.
func (f *folder) Rmdir(_ context.Context, name string) syscall.Errno {
	if f.mount.hasWaitingFiles(f.at.Join(name)) {
		return syscall.ENOTEMPTY
	}
	if !f.mount.Library.Unplan(f.mount.ctx, f.at, name) {
		return syscall.EROFS
	}
	return 0
}

// Access lets programs that check before a mkdir go on.
func (f *folder) Access(context.Context, uint32) syscall.Errno { return 0 }

func (f *folder) xattrs() xattrs { return xattrs{fixedXattr(LocationXattr, f.at.String())} }

func (f *folder) Getxattr(_ context.Context, name string, dest []byte) (uint32, syscall.Errno) {
	return f.xattrs().get(name, dest)
}

func (f *folder) Listxattr(_ context.Context, dest []byte) (uint32, syscall.Errno) {
	return f.xattrs().list(dest)
}
