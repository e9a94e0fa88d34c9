package inbox

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"
	"time"

	"github.com/deltamount/deltamount/parquetwrite"
)

// errRefused is the errno for bytes that the table does not take. It is not EINVAL, which mv reports
// as a move of a directory into itself.
const errRefused = syscall.EBADMSG

// Error is a failure whose cause a person should see. The ordinary outcomes of file system calls,
// and failures that were reported before, are a bare syscall.Errno instead.
type Error struct {
	Errno syscall.Errno
	Err   error
}

func (e *Error) Error() string { return e.Err.Error() }

// Unwrap puts Errno first, so that it is found before any errno in the cause.
func (e *Error) Unwrap() []error { return []error{e.Errno, e.Err} }

func failf(errno syscall.Errno, format string, args ...any) *Error {
	return &Error{errno, fmt.Errorf(format, args...)}
}

// failure gives an errno to an error of the table or of the state directory's disk.
func failure(err error) *Error {
	if known, ok := errors.AsType[*Error](err); ok {
		return known
	}
	if _, refused := errors.AsType[*parquetwrite.RefusedError](err); refused {
		return &Error{errRefused, err}
	}
	if errors.Is(err, parquetwrite.ErrConflict) {
		return &Error{syscall.EBUSY, err}
	}
	if errors.Is(err, fs.ErrPermission) {
		return &Error{syscall.EACCES, err}
	}
	for _, errno := range []syscall.Errno{syscall.EROFS, syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG, syscall.ENAMETOOLONG} {
		if errors.Is(err, errno) {
			return &Error{errno, err}
		}
	}
	return &Error{syscall.EIO, err}
}

// outcome is how the exported methods report what became of a call on the state directory.
func outcome(err error) error {
	if _, known := errors.AsType[*Error](err); known || err == nil {
		return err
	}
	errno, _ := errors.AsType[syscall.Errno](err)
	switch errno {
	case syscall.ENOENT, syscall.EEXIST, syscall.ENOTDIR, syscall.EISDIR, syscall.ENOTEMPTY, syscall.ENAMETOOLONG:
		return errno
	}
	if err == error(errno) { //nolint:errorlint // only a bare errno has been chosen on purpose
		return errno
	}
	return failure(err)
}

var errBusy = errors.New("it is open for writing")

// releasePatience is how long a file may seem open after its last close, which the kernel reports
// only after close has returned.
var releasePatience = 2 * time.Second

// whileBusy repeats an operation on p that fails with errBusy.
func whileBusy(p Path, try func() error) error {
	start := time.Now()
	for {
		err := try()
		if !errors.Is(err, errBusy) {
			return outcome(err)
		}
		waited := time.Since(start)
		if waited >= releasePatience {
			return failf(syscall.EBUSY, "%s: %w; try again when it is closed", p, err)
		}
		time.Sleep(waited/4 + 100*time.Microsecond)
	}
}
