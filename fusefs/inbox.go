package fusefs

import (
	"context"
	"syscall"

	"github.com/deltamount/deltamount/snapshot"
	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

var inboxNames = []string{"drop", "overwrite", "rejected", "stage"}

func (m *mount) lookupInbox(context.Context, *fs.Inode, *snapshot.Table, string, *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return nil, syscall.ENOENT
}
