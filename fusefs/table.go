package fusefs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/zeebo/xxh3"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/snapshot"
)

const (
	atName          = "at"
	hiveName        = "hive"
	historyName     = "history.jsonl"
	descriptionName = "table.json"
)

// listVersions lists a table's version directories and latest, as of the check just made.
func (m *mount) listVersions(parent *fs.Inode, table *snapshot.Table) (entries, syscall.Errno) {
	versions, err := table.LastCheck()
	if errors.Is(err, deltaread.ErrNoTable) {
		return chain(), 0
	}
	if err != nil {
		return nil, m.readErrno(table.Location(), err)
	}
	numbered := func(yield func(fuse.DirEntry) bool) {
		for _, number := range versions.All() {
			name := snapshot.VersionName(number)
			if !yield(fuse.DirEntry{Name: name, Mode: syscall.S_IFDIR, Ino: childInode(parent, name)}) {
				return
			}
		}
	}
	return chain(numbered, named(parent, syscall.S_IFDIR, snapshot.LatestName)), 0
}

func (f *folder) listTable(table *snapshot.Table) (entries, syscall.Errno) {
	versions, errno := f.mount.listVersions(&f.Inode, table)
	dirs := []string{atName, hiveName}
	if f.mount.Inboxes != nil {
		dirs = append(dirs, inboxNames...)
	}
	return chain(versions, named(&f.Inode, syscall.S_IFDIR, dirs...), named(&f.Inode, syscall.S_IFREG, historyName, descriptionName)), errno
}

func (f *folder) lookupInTable(ctx context.Context, table *snapshot.Table, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	m, lifetime := f.mount, nameLifetime(f.at)
	switch {
	case name == snapshot.LatestName:
		return found(ctx, &f.Inode, name, &latestDir{newest: newest{m.in(table)}}, tableGeneration, lifetime, out)
	case name == atName:
		return found(ctx, &f.Inode, name, &atDir{m.in(table)}, tableGeneration, lifetime, out)
	case name == hiveName:
		return found(ctx, &f.Inode, name, &hiveDir{m.in(table)}, tableGeneration, lifetime, out)
	case name == historyName:
		return f.lookupHistory(ctx, table, out)
	case name == descriptionName:
		text, err := table.Describe(m.ctx)
		if err != nil {
			return nil, m.readErrno(f.at, err)
		}
		return found(ctx, &f.Inode, name, m.newTextFile(text, m.lastCommit(table)), xxh3.Hash(text), 0, out)
	case m.Inboxes != nil && slices.Contains(inboxNames, name):
		return m.lookupInbox(ctx, &f.Inode, table, name, out)
	default:
		return m.lookupVersion(ctx, &f.Inode, table, name, false, out)
	}
}

// tableGeneration sets a table's own directories apart from subfolders that had their names before.
const tableGeneration = 1

func (f *folder) lookupHistory(ctx context.Context, table *snapshot.Table, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	m := f.mount
	history, err := table.History(m.ctx)
	if err != nil {
		return nil, m.readErrno(f.at, err)
	}
	file := &generatedFile{
		mount: m, size: history.Size(), modified: m.lastCommit(table), mode: m.FileMode, owner: m.UID,
		readAt: func(p []byte, offset int64) (int, syscall.Errno) {
			n, err := history.ReadAt(m.ctx, p, offset)
			return n, m.readErrno(f.at, err)
		},
	}
	return found(ctx, &f.Inode, historyName, file, xxh3.HashString(fmt.Sprint(history.Stamp())), 0, out)
}

// lastCommit is the time of the newest known commit, or of the mount if that cannot be had.
func (m *mount) lastCommit(table *snapshot.Table) time.Time {
	if latest, err := table.Latest(m.ctx, snapshot.Known, false); err == nil {
		if committed, err := latest.Time(m.ctx); err == nil {
			return committed
		}
	}
	return m.started
}

// inTable is the base of the directories that change with each commit.
type inTable struct {
	readOnly
	table *snapshot.Table
}

func (m *mount) in(table *snapshot.Table) inTable { return inTable{readOnly{mount: m}, table} }

func (d *inTable) errno(err error) syscall.Errno { return d.mount.readErrno(d.table.Location(), err) }

// Getattr leaves a failed check for the listing to report, since readers skip what they cannot stat.
func (d *inTable) Getattr(_ context.Context, _ fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	_ = d.stat(out)
	return 0
}

// stat gives attributes even if the check of the log fails.
func (d *inTable) stat(out *fuse.AttrOut) error {
	m := d.mount
	modified := m.started
	_, err := d.table.Latest(m.ctx, snapshot.Recent, false)
	if err == nil {
		modified = m.lastCommit(d.table)
	}
	m.setDirAttr(&out.Attr, modified)
	out.SetTimeout(m.changingLifetime())
	return err
}
