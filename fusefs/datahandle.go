package fusefs

import (
	"context"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/snapshot"
	"github.com/deltamount/deltamount/snapshot/content"
)

// dataHandle is an open dataFile.
type dataHandle interface {
	fs.FileReader
	openFlags() uint32
	size() int64
	// build is equal for two opens only if their bytes are, and is never zero.
	build() uint64
	close()
}

func (m *mount) openData(file snapshot.File, preferPageCache bool) (dataHandle, syscall.Errno) {
	table := file.Dir().Table().Location()
	served, inMemory, err := file.Open(m.ctx)
	switch {
	case err != nil:
		return nil, m.readErrno(table, err)
	case served == nil:
		return memoryHandle(inMemory), 0
	case served.Whole() != nil && !preferPageCache:
		return &passthroughHandle{servedHandle{m, table, served, fuse.FOPEN_KEEP_CACHE}}, 0
	case served.Fetches() && m.canMapDirect():
		// The kernel's read-ahead would blur which column chunks the reader wants.
		return &servedHandle{m, table, served, fuse.FOPEN_DIRECT_IO}, 0
	default:
		return &servedHandle{m, table, served, fuse.FOPEN_KEEP_CACHE}, 0
	}
}

// servedHandle answers the kernel's reads.
type servedHandle struct {
	mount *mount
	table storage.Location
	file  *content.File
	flags uint32
}

func (h *servedHandle) openFlags() uint32 { return h.flags }
func (h *servedHandle) size() int64       { return h.file.Size() }
func (h *servedHandle) build() uint64     { return h.file.Build()<<1 | 1 }
func (h *servedHandle) close()            { h.file.Close() }

// Read gives all the bytes asked for or an error: the kernel takes a short reply for the file's end.
func (h *servedHandle) Read(_ context.Context, dest []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	dest = dest[:max(0, min(int64(len(dest)), h.file.Size()-offset))]
	if len(dest) == 0 {
		return fuse.ReadResultData(nil), 0
	}
	if local, at, ok := h.file.Direct(offset, int64(len(dest))); ok {
		return fuse.ReadResultFd(local.Fd(), at, len(dest)), 0
	}
	if n, err := h.file.ReadAt(dest, offset); n < len(dest) {
		return nil, h.mount.readErrno(h.table, err)
	}
	return fuse.ReadResultData(dest), 0
}

// passthroughHandle lets the kernel read a local file by itself. Without root, go-fuse falls back to
// Read.
type passthroughHandle struct{ servedHandle }

var _ fs.FilePassthroughFder = (*passthroughHandle)(nil)

func (h *passthroughHandle) PassthroughFd() (int, bool) { return int(h.file.Whole().Fd()), true }

// memoryHandle is the zero-row file of an empty version.
type memoryHandle []byte

func (h memoryHandle) openFlags() uint32 { return 0 }
func (h memoryHandle) size() int64       { return int64(len(h)) }
func (h memoryHandle) build() uint64     { return 1 }
func (h memoryHandle) close()            {}

func (h memoryHandle) Read(_ context.Context, dest []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	return fuse.ReadResultData(dest[:copy(dest, from(h, offset))]), 0
}
