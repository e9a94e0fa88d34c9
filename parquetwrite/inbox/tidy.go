package inbox

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"
)

// grace is how long an empty file may lie in drop/, and how long _SUCCESS may take to follow.
var grace = 5 * time.Minute

var errEmpty = errors.New("the file was left empty")

// recoverOnce deals with what an earlier process has left, on the first look inside the inbox.
func (b *Inbox) recoverOnce() { b.recovery.Do(b.tidy) }

// tidyLater sets a timer, which costs no goroutine. An inbox with nothing due has none.
func (b *Inbox) tidyLater() {
	if !b.tidyIsDue.Swap(true) {
		time.AfterFunc(grace/5, func() {
			b.tidyIsDue.Store(false)
			b.tidy()
		})
	}
}

// tidy settles the commits and rejects the files that no writer will come back for. It passes over
// whatever is in use. The cost does not depend on the number of receipts.
func (b *Inbox) tidy() {
	if _, err := os.Lstat(b.onDisk(lockFile)); err != nil {
		return
	}
	_ = b.state.work(func() error { // after Close, the next start does it
		if err := errors.Join(b.settleAll(), b.rejectAbandoned()); err != nil {
			b.report("cannot settle an earlier drop yet", err)
			b.tidyLater()
		}
		return nil
	})
}

func (b *Inbox) settleAll() error {
	var intents []Path
	// Inside a section, every intent is already locked by its maker.
	err := b.inSection(nil, func(*section) (err error) {
		intents, err = b.intents()
		return err
	})
	for _, intent := range intents {
		err = errors.Join(err, b.settle(intent, false))
	}
	return err
}

func (b *Inbox) rejectAbandoned() error {
	held, err := b.expireJobs()
	if err != nil {
		return err
	}
	return walk(b.dir, Drop, func(p Path, entry fs.DirEntry) error {
		if entry.IsDir() || !p.visible() || held[p] {
			return nil
		}
		_, err := b.trySection(nil, func(s *section) error { return s.rejectIfAbandoned(p) }, p, Rejected)
		return err
	})
}

func (s *section) rejectIfAbandoned(p Path) error {
	b := s.b
	info, err := os.Lstat(b.onDisk(p))
	if err != nil || info.IsDir() || s.draft(p) != nil || s.checkNotOpenElsewhere(p) != nil {
		return unlessAbsent(err)
	}
	for _, record := range b.jobsOver(p) { // a job may have moved it here just now
		if j, err := b.readJob(record); err != nil || slices.Contains(j.Files, p) {
			return err
		}
	}
	cause := errInterrupted
	if info.Size() == 0 {
		if cause = errEmpty; time.Since(changeTime(info)) < grace {
			b.tidyLater()
			return nil
		}
	}
	b.report("a drop was not committed", named(p, cause))
	return errors.Join(syncPath(b.onDisk(p)), b.moveToRejected(&parcel{From: p, To: p}, cause))
}
