package fusefs

import (
	"errors"
	"syscall"

	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/snapshot"
)

// readErrno answers a failed read of a table or folder. A program sees only the errno, so the cause
// goes to the log. A store's own errno never passes through: to the reader it would mean something
// about the mount's path.
func (m *mount) readErrno(at storage.Location, err error) syscall.Errno {
	switch {
	case err == nil:
		return 0
	case errors.Is(err, snapshot.ErrStale):
		return syscall.ESTALE // the kernel looks the path up again, once
	case errors.Is(err, snapshot.ErrNoName):
		return syscall.ENOENT
	default:
		m.Logger.Error("cannot read", "table", at.String(), "error", err)
		return syscall.EIO
	}
}
