package inbox

import (
	"maps"
	"os"
	"slices"
	"time"
)

// removal is a receipt that a program has just removed. mv, tar and install write over a file by
// removing it and creating it again with O_EXCL. Their users have not asked for the rows to be added
// twice, so such a create puts the receipt back, under the new bytes.
type removal struct {
	process  uint32
	until    time.Time
	path     Path
	receipt  receipt
	modified time.Time
}

const (
	maxRemovals     = 64
	removalPatience = 5 * time.Second
)

// failedWrite is a program that has just been given an error for a name. pyarrow then removes the
// name to clean up. That must spare the receipt of an earlier run, or the next would add the rows again.
type failedWrite struct {
	process uint32
	until   time.Time
}

func (b *Inbox) noteFailure(p Path, caller Caller, err error) {
	if err == nil || !p.visible() {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	maps.DeleteFunc(b.failures, func(_ Path, f failedWrite) bool { return time.Now().After(f.until) })
	b.failures[p] = failedWrite{caller.Process, time.Now().Add(removalPatience)}
}

// takeFailure needs the inbox's mutex, as do those below.
func (b *Inbox) takeFailure(p Path, caller Caller) bool {
	f := b.failures[p]
	delete(b.failures, p)
	return f.process == caller.Process && time.Now().Before(f.until)
}

func (b *Inbox) takeRemoval(caller Caller) (taken removal) {
	b.removals = slices.DeleteFunc(b.removals, func(r removal) bool {
		if r.process == caller.Process {
			taken = r
		}
		return r.process == caller.Process || time.Now().After(r.until)
	})
	return taken
}

func (b *Inbox) noteRemoval(p Path, entry Entry, caller Caller) {
	b.takeRemoval(caller)
	// Process 0 is every program that the mount cannot see.
	if r, err := b.readReceipt(p); err == nil && caller.Process != 0 {
		b.removals = append(b.removals, removal{caller.Process, time.Now().Add(removalPatience), p, r, entry.ModTime})
		b.removals = b.removals[max(0, len(b.removals)-maxRemovals):]
	}
}

func (b *Inbox) undoRemoval(p Path, flags int, caller Caller) error {
	r := b.takeRemoval(caller)
	if r.path != p || flags&os.O_EXCL == 0 || time.Now().After(r.until) {
		return nil
	}
	return b.writeReceipt(p, r.receipt, r.modified)
}
