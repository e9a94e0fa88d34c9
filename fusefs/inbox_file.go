package fusefs

import (
	"context"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/deltamount/deltamount/parquetwrite/inbox"
)

// inboxHandle is an open file of an inbox. Locks are left to the kernel.
type inboxHandle struct {
	*tableInbox
	file *inbox.Handle
}

var _ interface {
	fs.FileReader
	fs.FileWriter
	fs.FileAllocater
	fs.FileFlusher
	fs.FileReleaser
} = (*inboxHandle)(nil)

var _ fs.NodeOpener = (*inboxNode)(nil)

func (n *inboxNode) Open(ctx context.Context, flags uint32) (fs.FileHandle, uint32, syscall.Errno) {
	p, err := n.path()
	if err != nil {
		return nil, 0, syscall.ESTALE // the kernel looks the name up again, and may create it
	}
	return n.open(ctx, p, flags)
}

func (t *tableInbox) open(ctx context.Context, p inbox.Path, flags uint32) (handle fs.FileHandle, hints uint32, errno syscall.Errno) {
	file, err := t.inbox.Open(p, int(flags), callerOf(ctx))
	if errno = t.errno(err); errno == syscall.ENOENT {
		return nil, 0, syscall.ESTALE
	} else if errno != 0 {
		return nil, 0, errno
	}
	if flags&syscall.O_ACCMODE == syscall.O_WRONLY || t.mount.canMapDirect() {
		hints = fuse.FOPEN_DIRECT_IO // the spool file's pages are cache enough
	}
	return &inboxHandle{t, file}, hints, 0
}

func (h *inboxHandle) Read(_ context.Context, dest []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	n, err := h.file.ReadAt(dest, offset)
	return fuse.ReadResultData(dest[:n]), h.errno(err)
}

func (h *inboxHandle) Write(_ context.Context, data []byte, offset int64) (uint32, syscall.Errno) {
	return uint32(len(data)), h.errno(h.file.WriteAt(data, offset))
}

func (h *inboxHandle) Allocate(_ context.Context, offset, length uint64, mode uint32) syscall.Errno {
	return h.errno(h.file.Allocate(int64(offset), int64(length), mode))
}

func (h *inboxHandle) Flush(ctx context.Context) syscall.Errno {
	return h.errno(h.file.Flush(callerOf(ctx)))
}

func (h *inboxHandle) Release(context.Context) syscall.Errno {
	h.file.Release()
	return 0
}

func callerOf(ctx context.Context) inbox.Caller {
	request, _ := fuse.FromContext(ctx) // every request has one
	return inbox.CallerOf(request.Pid, request.Uid)
}
