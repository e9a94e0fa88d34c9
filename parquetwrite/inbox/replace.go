package inbox

import (
	"maps"
	"os"
	"slices"
	"sync"
	"time"
)

const (
	maxRemovals     = 256
	maxDroppers     = 4096
	removalPatience = 5 * time.Second
)

// recentCalls tells a user's removal of a receipt, which asks for the rows to be added again, from
// one that a program makes on its own account.
type recentCalls struct {
	mu       sync.Mutex
	removals []removal // the latest, one for each name
	failures map[Path]failedWrite
	droppers map[Path]Caller // who made the latest receipts
}

// removal is a receipt that a program has just removed or renamed. mv, tar and their kin write over a
// file by doing that and making the name again, which then puts the receipt back under the new bytes.
type removal struct {
	by       Caller
	until    time.Time
	path     Path
	receipt  receipt
	modified time.Time
	isBackup bool // renamed to a name that ends in backupSuffix
	lookups  int
}

// isReplacedBy reports whether making the name again is the second half of writing over it. Without
// O_EXCL it is what a user's own script does to add the rows again.
func (r *removal) isReplacedBy(caller Caller, flags int) bool {
	// An unseen program must be told from its calls. One lookup comes with the call itself, and a
	// program that has just removed the name needs no other.
	isSameProgram := caller.is(r.by) || r.lookups <= 1
	return r.isBackup || isSameProgram && flags&os.O_EXCL != 0
}

// failedWrite is a program that has just been given an error for a name, or has closed it unfinished.
// pyarrow and DuckDB then remove the name to clean up. That must spare the receipt of an earlier run,
// or the next would add the rows again.
type failedWrite struct {
	by    Caller
	until time.Time
}

func (c *recentCalls) noteOutcome(p Path, caller Caller, failed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !failed || !p.visible() {
		delete(c.failures, p)
		return
	}
	maps.DeleteFunc(c.failures, func(_ Path, f failedWrite) bool { return time.Now().After(f.until) })
	c.failures[p] = failedWrite{caller, time.Now().Add(removalPatience)}
}

func (c *recentCalls) takeFailure(p Path, caller Caller) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	f := c.failures[p]
	delete(c.failures, p)
	return f.by.mayBe(caller) && time.Now().Before(f.until)
}

func (c *recentCalls) noteDrop(p Path, caller Caller) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.droppers) >= maxDroppers {
		clear(c.droppers)
	}
	c.droppers[p] = caller
}

// noteUnreadable follows the opening of a receipt to read it. rclone removes a copy that it cannot verify.
func (c *recentCalls) noteUnreadable(p Path, caller Caller) {
	c.mu.Lock()
	dropper := c.droppers[p]
	c.mu.Unlock()
	if dropper.is(caller) {
		c.noteOutcome(p, caller, true)
	}
}

func (c *recentCalls) noteLookup(p Path, caller func() Caller) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := range c.removals {
		if r := &c.removals[i]; r.path == p && r.by.mayBe(caller()) {
			r.lookups++
		}
	}
}

func (c *recentCalls) forgetRemovals(under Path) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.removals = slices.DeleteFunc(c.removals, func(r removal) bool { return r.path.within(under) })
}

// takeRemoval gives the caller's removal of a name, if it has just made one.
func (c *recentCalls) takeRemoval(p Path, caller Caller) (taken *removal) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.removals = slices.DeleteFunc(c.removals, func(r removal) bool {
		expired := time.Now().After(r.until)
		if r.path == p && r.by.mayBe(caller) && !expired {
			taken = &r
		}
		return r.path == p || expired
	})
	return taken
}

// noteRemoval comes before a name of drop/ is removed or renamed.
func (b *Inbox) noteRemoval(p Path, entry Entry, caller Caller, isBackup bool) {
	c := &b.recent
	c.forgetRemovals(p)
	if r, err := b.readReceipt(p); err == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.removals = append(c.removals, removal{caller, time.Now().Add(removalPatience), p, r, entry.ModTime, isBackup, 0})
		c.removals = c.removals[max(0, len(c.removals)-maxRemovals):]
	}
}

// undoRemoval comes before a name is made.
func (s *section) undoRemoval(p Path, caller Caller, flags int) error {
	r := s.b.recent.takeRemoval(p, caller)
	if r == nil || !r.isReplacedBy(caller, flags) {
		return nil
	}
	if err := s.b.writeReceipt(p, r.receipt, r.modified); err != nil {
		return err
	}
	return syncPath(s.b.receiptOnDisk(p.parent())) // a retry records no intent that could make it again
}
