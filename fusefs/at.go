package fusefs

import (
	"context"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/zeebo/xxh3"
)

// atDir is at/: a symlink for any date or time.
type atDir struct{ inTable }

var _ fs.NodeOpendirHandler = (*atDir)(nil)

func (d *atDir) OpendirHandle(context.Context, uint32) (fs.FileHandle, uint32, syscall.Errno) {
	return openListing(d, nil)
}

func (d *atDir) list() (entries, syscall.Errno) {
	times, err := d.table.Times(d.mount.ctx)
	return named(&d.Inode, syscall.S_IFLNK, times...), d.errno(err)
}

func (d *atDir) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	target, moment, err := d.table.At(d.mount.ctx, name)
	if err != nil {
		return nil, d.errno(err)
	}
	link := &timeLink{readOnly{mount: d.mount}, "../" + target, moment}
	lifetime := nameLifetime(d.table.Location())
	if ahead := time.Until(moment); ahead > 0 {
		lifetime = min(lifetime, ahead)
	}
	return found(ctx, &d.Inode, name, link, xxh3.HashString(target), lifetime, out)
}

type timeLink struct {
	readOnly
	target string
	moment time.Time
}

var _ fs.NodeReadlinker = (*timeLink)(nil)

func (l *timeLink) Getattr(_ context.Context, _ fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	l.mount.setAttr(&out.Attr, syscall.S_IFLNK, 0o777, int64(len(l.target)), l.moment)
	out.SetTimeout(forever)
	return 0
}

func (l *timeLink) Readlink(context.Context) ([]byte, syscall.Errno) { return []byte(l.target), 0 }
