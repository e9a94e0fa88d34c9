package inbox

import (
	"math/rand/v2"
	"os"

	"golang.org/x/sys/unix"
)

// presence lets the mounts of a state directory tell which of them still run. Each locks one byte of
// a shared file, at an offset that is its id, for as long as it lives.
type presence struct {
	file *os.File
	id   int64
}

func newPresence(name string) (*presence, error) {
	file, err := openFile(name, os.O_RDWR|os.O_CREATE)
	if err != nil {
		return nil, err
	}
	p := &presence{file, rand.Int64N(1 << 53)}
	if err := unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Start: p.id, Len: 1}); err != nil {
		file.Close()
		return nil, err
	}
	return p, nil
}

func (p *presence) hasEnded(id int64) bool {
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: id, Len: 1}
	return id != p.id && (unix.FcntlFlock(p.file.Fd(), unix.F_OFD_GETLK, &lock) != nil || lock.Type == unix.F_UNLCK)
}
