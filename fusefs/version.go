package fusefs

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/deltamount/deltamount/snapshot"
)

// versionDir is vN/, or a col=value directory below hive/vN/.
type versionDir struct {
	readOnly
	dir     snapshot.Dir
	lookups atomic.Uint64
}

var _ interface {
	fs.NodeOpendirHandler
	fs.NodeListxattrer
} = (*versionDir)(nil)

func (m *mount) lookupVersion(ctx context.Context, parent *fs.Inode, table *snapshot.Table, name string, hive bool, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	dir, err := table.Version(m.ctx, name, hive)
	if err != nil {
		return nil, m.readErrno(table.Location(), err)
	}
	return m.foundVersionDir(ctx, parent, name, dir, out)
}

func (m *mount) foundVersionDir(ctx context.Context, parent *fs.Inode, name string, dir snapshot.Dir, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	node := &versionDir{mount: m, dir: dir}
	return found(ctx, parent, name, node, tableGeneration+dir.Epoch(), nameLifetime(dir.Table().Location()), out)
}

func (d *versionDir) errno(err error) syscall.Errno {
	return d.mount.readErrno(d.dir.Table().Location(), err)
}

func (d *versionDir) Getattr(_ context.Context, _ fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	committed, err := d.dir.Time(d.mount.ctx)
	if errors.Is(err, snapshot.ErrStale) {
		return syscall.ESTALE
	}
	d.mount.setDirAttr(&out.Attr, committed)
	if err == nil { // otherwise the listing reports the cause
		out.SetTimeout(forever)
	}
	return 0
}

func (d *versionDir) OpendirHandle(context.Context, uint32) (fs.FileHandle, uint32, syscall.Errno) {
	return openListing(d, &d.lookups)
}

func (d *versionDir) list() (entries, syscall.Errno) {
	listing, err := d.dir.List(d.mount.ctx)
	return versionEntries(&d.Inode, listing), d.errno(err)
}

func versionEntries(parent *fs.Inode, listing snapshot.Listing) entries {
	return func(yield func(fuse.DirEntry) bool) {
		for entry := range listing {
			dirent := fuse.DirEntry{Name: entry.Name, Mode: syscall.S_IFREG, Ino: inodeNumber(entry.ID)}
			if entry.IsDir {
				dirent.Mode, dirent.Ino = syscall.S_IFDIR, childInode(parent, entry.Name)
			}
			if !yield(dirent) {
				return
			}
		}
	}
}

func (d *versionDir) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	m := d.mount
	d.lookups.Add(1)
	if subdir, ok := d.dir.Subdir(m.ctx, name); ok {
		return m.foundVersionDir(ctx, &d.Inode, name, subdir, out)
	}
	return m.lookupDataFile(ctx, &d.Inode, name, out)
}

func (d *versionDir) findFile(name string) (snapshot.File, bool) {
	return d.dir.File(d.mount.ctx, name)
}

// versionXattrs describes the version that resolve gives when a value is asked for.
func (m *mount) versionXattrs(table *snapshot.Table, resolve func() (snapshot.Dir, error)) xattrs {
	of := func(value func(snapshot.Dir) (string, error)) func() (string, syscall.Errno) {
		return func() (text string, errno syscall.Errno) {
			dir, err := resolve()
			if err == nil {
				text, err = value(dir)
			}
			return text, m.readErrno(table.Location(), err)
		}
	}
	return xattrs{
		{VersionXattr, of(func(dir snapshot.Dir) (string, error) { return strconv.FormatInt(dir.Version(), 10), nil })},
		{schemaXattr, of(func(dir snapshot.Dir) (string, error) { return dir.Schema(m.ctx) })},
		fixedXattr(LocationXattr, table.Location().String()),
	}
}

func (d *versionDir) xattrs() xattrs {
	return d.mount.versionXattrs(d.dir.Table(), func() (snapshot.Dir, error) { return d.dir, nil })
}

func (d *versionDir) Getxattr(_ context.Context, name string, dest []byte) (uint32, syscall.Errno) {
	return d.xattrs().get(name, dest)
}

func (d *versionDir) Listxattr(_ context.Context, dest []byte) (uint32, syscall.Errno) {
	return d.xattrs().list(dest)
}
