package fusefs

import (
	"context"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/deltamount/deltamount/snapshot"
)

// hiveDir is hive/.
type hiveDir struct{ inTable }

var _ fs.NodeOpendirHandler = (*hiveDir)(nil)

func (d *hiveDir) OpendirHandle(context.Context, uint32) (fs.FileHandle, uint32, syscall.Errno) {
	return openListing(d, nil)
}

func (d *hiveDir) list() (entries, syscall.Errno) {
	_, _ = d.table.Versions(d.mount.ctx, snapshot.Fresh) // listVersions reports the outcome
	return d.mount.listVersions(&d.Inode, d.table)
}

func (d *hiveDir) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	if name == snapshot.LatestName {
		return found(ctx, &d.Inode, name, &hiveLatestDir{newest{d.mount.in(d.table)}}, 0, forever, out)
	}
	return d.mount.lookupVersion(ctx, &d.Inode, d.table, name, true, out)
}

// hiveLatestDir is hive/latest/. A tree takes many listings, which a commit could come between. So
// it lists only the newest version's directory, and a scan stays in the one that it entered.
type hiveLatestDir struct{ newest }

var _ fs.NodeOpendirHandler = (*hiveLatestDir)(nil)

func (d *hiveLatestDir) OpendirHandle(context.Context, uint32) (fs.FileHandle, uint32, syscall.Errno) {
	return openListing(d, nil)
}

func (d *hiveLatestDir) list() (entries, syscall.Errno) {
	latest, err := d.table.Latest(d.mount.ctx, snapshot.Fresh, true)
	if err == nil {
		err = latest.Load(d.mount.ctx) // a glob skips a subdirectory that fails, but not its top
	}
	return named(&d.Inode, syscall.S_IFDIR, snapshot.VersionName(latest.Version())), d.errno(err)
}

func (d *hiveLatestDir) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return d.mount.lookupVersion(ctx, &d.Inode, d.table, name, true, out)
}
