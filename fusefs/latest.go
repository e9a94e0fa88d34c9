package fusefs

import (
	"context"
	"errors"
	"sync/atomic"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/deltamount/deltamount/snapshot"
)

// newest is the base of the two directories named latest.
type newest struct{ inTable }

var _ fs.NodeListxattrer = (*newest)(nil)

func (d *newest) resolve() (snapshot.Dir, error) {
	return d.table.Latest(d.mount.ctx, snapshot.Fresh, false)
}

func (d *newest) Getattr(_ context.Context, _ fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	if errors.Is(d.stat(out), snapshot.ErrNoName) {
		return syscall.ENOENT
	}
	return 0
}

func (d *newest) Getxattr(_ context.Context, name string, dest []byte) (uint32, syscall.Errno) {
	return d.mount.versionXattrs(d.table, d.resolve).get(name, dest)
}

func (d *newest) Listxattr(_ context.Context, dest []byte) (uint32, syscall.Errno) {
	return d.mount.versionXattrs(d.table, d.resolve).list(dest)
}

// latestDir is latest/: the files of whichever version is the newest when it is opened.
type latestDir struct {
	newest
	lookups atomic.Uint64
}

var _ fs.NodeOpendirHandler = (*latestDir)(nil)

func (d *latestDir) OpendirHandle(context.Context, uint32) (fs.FileHandle, uint32, syscall.Errno) {
	return openListing(d, &d.lookups)
}

func (d *latestDir) list() (entries, syscall.Errno) {
	listing, err := d.table.ListLatest(d.mount.ctx)
	return versionEntries(&d.Inode, listing), d.errno(err)
}

func (d *latestDir) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	d.lookups.Add(1)
	return d.mount.lookupDataFile(ctx, &d.Inode, name, out)
}

func (d *latestDir) findFile(name string) (snapshot.File, bool) {
	return d.table.LookupLatest(d.mount.ctx, name)
}
