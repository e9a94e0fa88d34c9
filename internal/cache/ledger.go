package cache

import (
	"encoding/binary"
	"os"
	"syscall"

	"github.com/zeebo/xxh3"
)

const ledgerName = "ledger"

var order = binary.LittleEndian

// ledger is the count of bytes that all processes share, in a locked file. It errs on the high
// side, and every survey of the directory corrects it.
type ledger struct {
	used    int64
	charged int64 // only grows, so that a survey can tell what was written while it ran
}

// update changes the ledger under its lock. The file is opened anew each time because the directory
// may have been deleted.
func (s *space) update(change func(*ledger)) error {
	s.updating.Lock()
	defer s.updating.Unlock()
	file, err := s.cache.open(ledgerName, os.O_CREATE)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := lock(file, syscall.LOCK_EX); err != nil {
		return err
	}
	var current ledger
	data := make([]byte, 24)
	if _, err := file.ReadAt(data, 0); err == nil && order.Uint64(data[16:]) == xxh3.Hash(data[:16]) {
		current = ledger{used: int64(order.Uint64(data)), charged: int64(order.Uint64(data[8:]))}
	} else {
		s.startReview() // the entries may have outlived their ledger
	}
	change(&current)
	data = order.AppendUint64(order.AppendUint64(data[:0], uint64(max(current.used, 0))), uint64(current.charged))
	_, err = file.WriteAt(order.AppendUint64(data, xxh3.Hash(data)), 0)
	return err
}

// alter is update for a change that must be made even if the ledger cannot be opened, as on a full
// disk. Nothing is written to the cache meanwhile, and a survey follows the ledger's return.
func (s *space) alter(change func(*ledger)) {
	changed := false
	if s.update(func(l *ledger) { changed = true; change(l) }) != nil && !changed {
		change(new(ledger))
	}
}

func (s *space) used() (used int64) {
	s.alter(func(l *ledger) { used = l.used })
	return used
}
