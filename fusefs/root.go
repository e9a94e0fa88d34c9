package fusefs

import (
	"context"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

func (m *mount) root() fs.InodeEmbedder {
	if len(m.Sources) == 1 && m.Sources[0].Name == "" {
		return m.newFolder(m.Sources[0].Location)
	}
	return &sourcesDir{readOnly{mount: m}}
}

// sourcesDir is the top of a mount that has named sources.
type sourcesDir struct{ readOnly }

var _ fs.NodeOpendirHandler = (*sourcesDir)(nil)

func (d *sourcesDir) Getattr(_ context.Context, _ fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	d.mount.setDirAttr(&out.Attr, d.mount.started)
	out.SetTimeout(forever)
	return 0
}

func (d *sourcesDir) OpendirHandle(context.Context, uint32) (fs.FileHandle, uint32, syscall.Errno) {
	return openListing(d, nil)
}

func (d *sourcesDir) list() (entries, syscall.Errno) {
	names := make([]string, len(d.mount.Sources))
	for i, source := range d.mount.Sources {
		names[i] = source.Name
	}
	return named(&d.Inode, syscall.S_IFDIR, names...), 0
}

func (d *sourcesDir) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	if name == StatusFile {
		return d.mount.lookupStatus(ctx, &d.Inode, out)
	}
	for _, source := range d.mount.Sources {
		if source.Name == name {
			return found(ctx, &d.Inode, name, d.mount.newFolder(source.Location), 0, forever, out)
		}
	}
	return nil, syscall.ENOENT
}
