package inbox

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/user"
	"strconv"

	"golang.org/x/sys/unix"
)

// Caller is who makes a request.
type Caller struct {
	Process uint32 // the same for all threads of a program; 0 if it is not known
	UID     uint32
}

// CallerOf takes what the kernel tells of a request: a thread of this PID namespace, or 0 for one outside it.
func CallerOf(thread, uid uint32) Caller {
	process := thread
	if thread != 0 && !hasThread(process, thread) {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", thread))
		_, rest, _ := bytes.Cut(status, []byte("\nTgid:"))
		// /proc may hide the thread, or be that of another namespace.
		if _, err := fmt.Fscan(bytes.NewReader(rest), &process); err != nil || !hasThread(process, thread) {
			process = 0
		}
	}
	return Caller{process, uid}
}

// hasThread sends no signal. The kernel looks for the thread before it checks permission.
func hasThread(process, thread uint32) bool {
	return !errors.Is(unix.Tgkill(int(process), int(thread), 0), unix.ESRCH)
}

func (c Caller) is(other Caller) bool { return c.Process == other.Process && c.Process != 0 }

func (c Caller) mayBe(other Caller) bool {
	return c.Process == other.Process || c.Process == 0 || other.Process == 0
}

func (c Caller) userName() string {
	id := strconv.FormatUint(uint64(c.UID), 10)
	if account, err := user.LookupId(id); err == nil {
		return account.Username
	}
	return id
}
