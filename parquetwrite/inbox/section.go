package inbox

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"syscall"
)

// What a table's folder holds besides drop/, stage/ and rejected/.
const (
	locationFile Path = "location"
	lockFile     Path = "lock"
	originFile   Path = "origin"
	receiptsDir  Path = "receipts"
	intentsDir   Path = "intents"
	doubtsDir    Path = "unanswered"
	jobsDir      Path = "jobs"
)

// maxPath leaves room for the state directory's own path within the kernel's limit.
const maxPath = 3000

// section is the right to change some paths. It has the inbox's lock, which shuts out this process
// and all others and is never held across a request to a store, and the lock of each draft at or
// under those paths. A commit trades the inbox's lock for an intent, which keeps others off only its
// own paths, and keeps the drafts.
//
// A draft's lock comes before the inbox's, so a section only tries it, and starts again if it must wait.
type section struct {
	b      *Inbox
	lock   *os.File // nil once unlocked
	held   *draft   // the draft whose lock the caller already had, if any
	drafts []*draft
}

// inSection waits until no write or commit is at work on the paths, and runs a change to them.
func (b *Inbox) inSection(held *draft, run func(*section) error, paths ...Path) error {
	if slices.ContainsFunc(paths, func(p Path) bool { return len(p) > maxPath }) {
		return syscall.ENAMETOOLONG
	}
	for {
		wait, err := b.trySection(held, run, paths...)
		if wait == nil {
			return err
		}
		if err := wait(); err != nil {
			return err
		}
	}
}

// trySection runs the change, or returns a function that waits for what is in its way.
func (b *Inbox) trySection(held *draft, run func(*section) error, paths ...Path) (wait func() error, err error) {
	s := &section{b: b, held: held}
	b.mu.Lock()
	s.lock, err = openLocked(b.onDisk(lockFile), os.O_RDWR, true)
	if errors.Is(err, fs.ErrNotExist) {
		if err = b.prepare(); err == nil {
			s.lock, err = openLocked(b.onDisk(lockFile), os.O_RDWR, true)
		}
	}
	if err != nil {
		b.mu.Unlock()
		return nil, err
	}
	defer s.leave()
	for p, d := range b.drafts {
		if d == held || !slices.ContainsFunc(paths, p.within) {
			continue
		}
		if !d.mu.TryLock() {
			return d.awaitIdle, nil
		}
		s.drafts = append(s.drafts, d)
	}
	if intent, err := b.intentOver(paths); err != nil {
		return nil, err
	} else if intent != "" {
		return func() error { return b.settle(intent, true) }, nil
	}
	return nil, run(s)
}

func (s *section) unlock() {
	if s.lock != nil {
		s.lock.Close()
		s.lock = nil
		s.b.mu.Unlock()
	}
}

func (s *section) leave() {
	s.unlock()
	for _, d := range s.drafts {
		d.mu.Unlock()
	}
}

// draft finds the draft of a path in the section, also after unlock.
func (s *section) draft(p Path) *draft {
	if s.held != nil && s.held.path == p {
		return s.held
	}
	for _, d := range s.drafts {
		if d.path == p {
			return d
		}
	}
	return nil
}

// checkNotOpenElsewhere fails with errBusy if another mount is writing the file.
func (s *section) checkNotOpenElsewhere(p Path) error {
	if d := s.draft(p); d != nil && d.file != nil {
		return nil
	}
	file, err := openLocked(s.b.onDisk(p), os.O_RDONLY, false)
	if err != nil {
		return unlessAbsent(err)
	}
	return file.Close()
}

// orphan tells the writers of a file that its name is gone. It needs the inbox's mutex.
func (s *section) orphan(p Path) {
	if d := s.draft(p); d != nil {
		if d.removed = d.file != nil && p.visible(); d.removed && d.changed && d.size > 0 {
			d.failure = syscall.ESTALE
		}
		s.b.forget(d)
	}
}

// forget takes a draft's name from it. It needs the draft's lock and the inbox's mutex.
func (b *Inbox) forget(d *draft) {
	delete(b.drafts, d.path)
	d.path = ""
	if d.file != nil { // a writer that failed may stay, and must not hold up the file's next use
		_ = syscall.Flock(int(d.file.Fd()), syscall.LOCK_UN) // closing it does the same, later
	}
}

// renameDrafts follows a move. It needs the inbox's mutex.
func (s *section) renameDrafts(from, to Path) {
	s.orphan(to)
	for _, d := range s.drafts {
		if !d.path.within(from) {
			continue
		}
		moved := d.path.moved(from, to)
		s.orphan(moved)
		delete(s.b.drafts, d.path)
		d.path, s.b.drafts[moved] = moved, d
	}
}
