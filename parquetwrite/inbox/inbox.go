package inbox

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/deltamount/deltamount/parquetwrite"
)

// Inbox is one table's four directories. On disk drop/, stage/ and rejected/ are plain trees of the
// bytes that are not in the table. Receipts lie in a second tree and show through drop/, so a receipt
// outlives a failed attempt to write over it.
type Inbox struct {
	state     *State
	location  string
	dir       string
	table     *parquetwrite.Table
	committed func(version int64)
	mayCreate func(context.Context) (bool, error)

	recovery        sync.Once
	tidyIsDue       atomic.Bool
	receiptsChecked atomic.Pointer[time.Time]
	tableIsMissing  atomic.Bool  // its receipts are hidden, but kept in case it comes back
	reached         atomic.Int64 // the newest version that the table is known to have had
	expected        atomic.Pointer[expectedRelease]
	recent          recentCalls

	mu     sync.Mutex // see section
	drafts map[Path]*draft
}

// Entry describes a file or a directory.
type Entry struct {
	IsDir     bool
	Size      int64
	ModTime   time.Time
	IsReceipt bool
	Version   int64 // the commit that a receipt stands for
}

// Child is a name in a directory.
type Child struct {
	Name  string
	IsDir bool
}

func (b *Inbox) onDisk(p Path) string { return b.dir + "/" + string(p) }

func entryOf(info fs.FileInfo) Entry {
	return Entry{IsDir: info.IsDir(), Size: info.Size(), ModTime: info.ModTime()}
}

// Stat describes what has a name. For the four directories themselves it makes no request.
func (b *Inbox) Stat(p Path) (Entry, error) {
	if p == p.Area() {
		entry, err := b.entry(p)
		if absent(err) {
			return Entry{IsDir: true}, nil
		}
		return entry, outcome(err)
	}
	b.recoverOnce()
	b.awaitRelease()
	entry, err := b.entry(p)
	mayBeReceipt := entry.IsReceipt || err != nil && b.tableIsMissing.Load()
	if mayBeReceipt && b.expireReceiptsLazily(entry.Version) || !entry.IsReceipt && !entry.IsDir && entry.Size > 0 && b.settleName(p) {
		entry, err = b.entry(p)
	}
	return entry, outcome(err)
}

// Lookup is Stat for a name that the kernel is resolving for a program.
func (b *Inbox) Lookup(p Path, caller func() Caller) (Entry, error) {
	entry, err := b.Stat(p)
	if absent(err) {
		b.recent.noteLookup(p, caller)
	}
	return entry, err
}

// settleName ends the doubt about a visible file that nobody here is writing, since programs take a
// name for a commit: cp -n would skip the file, and DuckDB would repeat it under another name.
func (b *Inbox) settleName(p Path) (mayHaveChanged bool) {
	if !p.visible() {
		return false
	}
	b.mu.Lock()
	isOpen := b.drafts[p] != nil
	b.mu.Unlock()
	return !isOpen && b.inSection(nil, func(s *section) error {
		if len(b.jobsOver(p)) > 0 {
			return nil // it may wait for _SUCCESS, and a job's record is too long to read for each lookup
		}
		return s.rejectIfAbandoned(p)
	}, p, Rejected) == nil
}

// entry looks at the bytes first, because a commit removes them only after it has made the receipt.
func (b *Inbox) entry(p Path) (Entry, error) {
	info, err := os.Lstat(b.onDisk(p))
	if err == nil {
		return entryOf(info), nil
	} else if !absent(err) || !b.showsReceipts(p) {
		return Entry{}, err
	}
	receipt, err := b.readReceipt(p)
	if err == nil {
		info, err = os.Lstat(b.receiptOnDisk(p))
	}
	if err != nil {
		return Entry{}, err
	}
	return Entry{Size: receipt.Size, ModTime: info.ModTime(), IsReceipt: true, Version: receipt.Version}, nil
}

// List gives a directory's names in order.
func (b *Inbox) List(dir Path) ([]Child, error) {
	b.recoverOnce()
	b.awaitRelease()
	if dir == Rejected {
		b.tidy()
	} else if dir.Area() == Drop {
		b.expireReceiptsLazily(0)
	}
	children, err := b.children(dir)
	return children, outcome(err)
}

func (b *Inbox) children(dir Path) (children []Child, err error) {
	entries, err := os.ReadDir(b.onDisk(dir))
	if err != nil && (dir != dir.Area() || !absent(err)) {
		return nil, err
	}
	if b.showsReceipts(dir) {
		receipts, err := os.ReadDir(b.receiptOnDisk(dir))
		if unlessAbsent(err) != nil {
			return nil, err
		}
		entries = append(entries, slices.DeleteFunc(receipts, fs.DirEntry.IsDir)...)
	}
	for _, entry := range entries {
		children = append(children, Child{entry.Name(), entry.IsDir()})
	}
	slices.SortStableFunc(children, func(a, b Child) int { return strings.Compare(a.Name, b.Name) })
	return slices.CompactFunc(children, func(a, b Child) bool { return a.Name == b.Name }), nil
}

// checkWritable refuses new names and new bytes where only a move may put them.
func checkWritable(p Path) error {
	if area := p.Area(); area != Drop && area != Stage {
		return failf(syscall.EPERM, "%s: only drop/ and stage/ can be written to; overwrite/ takes a directory moved from stage/", p)
	}
	return nil
}

// change runs a change of names inside a section, again while a file in its way is open.
func (b *Inbox) change(run func(*section) error, paths ...Path) error {
	b.recoverOnce()
	return whileBusy(paths[0], func() error { return b.inSection(nil, run, paths...) })
}

// Mkdir makes a directory in drop/ or stage/.
func (b *Inbox) Mkdir(p Path) error {
	if err := checkWritable(p); err != nil {
		return err
	}
	return b.change(func(s *section) error {
		if _, err := b.entry(p); err == nil {
			return syscall.EEXIST
		}
		if err := os.Mkdir(b.onDisk(p), privateDir); err != nil {
			return err
		}
		if p.Area() == Drop && p.name() == temporaryName {
			return s.beginJob(p.parent())
		}
		return b.syncIfStaged(p)
	}, p)
}

// syncIfStaged makes a name durable in stage/, where a job that lost one would be committed short.
func (b *Inbox) syncIfStaged(p Path) error {
	if p.Area() != Stage {
		return nil
	}
	return syncPath(b.onDisk(p.parent()))
}

// Remove removes a file, a receipt or an empty directory. It never changes the table.
func (b *Inbox) Remove(p Path, caller Caller) error {
	return b.change(func(s *section) error {
		entry, err := b.entry(p)
		if err == nil {
			err = s.checkReplaceable(p, entry)
		}
		if err == nil && p.Area() == Drop && !b.recent.takeFailure(p, caller) && !s.draft(p).isWrittenBy(caller) {
			b.noteRemoval(p, entry, caller, false)
			err = os.RemoveAll(b.receiptOnDisk(p))
		}
		if err == nil {
			err = unlessAbsent(os.Remove(b.onDisk(p)))
		}
		if err != nil {
			return err
		}
		s.orphan(p)
		if p.Area() == Drop && p.name() == temporaryName {
			return b.startJobClock(p.parent())
		}
		return b.syncIfStaged(p)
	}, p)
}

// checkReplaceable refuses a directory that is not empty, and a file that another mount is writing.
func (s *section) checkReplaceable(p Path, entry Entry) error {
	if !entry.IsDir {
		return s.checkNotOpenElsewhere(p)
	}
	children, err := s.b.children(p)
	if len(children) > 0 {
		return syscall.ENOTEMPTY
	}
	return err
}

// SetModTime sets the time that rsync and rclone compare.
func (b *Inbox) SetModTime(p Path, moment time.Time) error {
	if entry, err := b.Stat(p); err == nil && entry.IsDir {
		return outcome(unlessAbsent(setModTime(b.onDisk(p), moment))) // without waiting for the commits under it
	}
	return b.change(func(*section) error {
		err := setModTime(b.onDisk(p), moment)
		if errors.Is(err, fs.ErrNotExist) && p.Area() == Drop {
			err = setModTime(b.receiptOnDisk(p), moment)
		}
		return err
	}, p)
}

// prepare lays out the inbox on disk. The lock file comes last and says that the rest is there.
func (b *Inbox) prepare() error {
	for _, dir := range []Path{Drop, Stage, Rejected, intentsDir} {
		if err := os.MkdirAll(b.onDisk(dir), privateDir); err != nil {
			return err
		}
	}
	if err := replaceFile(b.onDisk(locationFile), []byte(b.location+"\n")); err != nil {
		return err
	}
	if err := syncPath(filepath.Dir(b.dir)); err != nil {
		return err
	}
	if err := os.WriteFile(b.onDisk(lockFile), nil, privateFile); err != nil {
		return err
	}
	return syncPath(b.dir)
}
