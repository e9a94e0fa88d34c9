package harness

import (
	"bufio"
	"os"
	"os/exec"
	"strconv"
	"testing"

	"github.com/deltamount/deltamount/internal/testenv"
)

// NobodyID is the user and group of unprivileged processes. fusermount3 needs one that has a name.
const NobodyID = 65534

// Unprivileged runs programs as nobody, in a mount namespace whose /dev/fuse everyone may open.
// Containers often restrict the real one to root, and tests leave it as it is. Mounts made inside
// are only visible through Command.
type Unprivileged struct {
	t      testing.TB
	holder int
}

// The copies of other tests' mounts must go, or their daemons would outlive their unmounts.
const holdNamespace = `umount -a -l -t fuse.deltamount 2>/dev/null
set -e
mount -t tmpfs tmpfs "$1"
cp -a /dev/fuse "$1/fuse"
chmod 666 "$1/fuse"
mount --bind "$1/fuse" /dev/fuse
echo ready
exec cat`

// NewUnprivileged needs root.
func NewUnprivileged(t testing.TB) *Unprivileged {
	t.Helper()
	NeedRoot(t)
	holder := testenv.Command(t, "unshare", "--mount", "--propagation=private", "sh", "-c", holdNamespace, "sh", t.TempDir())
	holder.Stderr = os.Stderr
	stdin, err := holder.StdinPipe()
	Check(t, err)
	stdout, err := holder.StdoutPipe()
	Check(t, err)
	Check(t, holder.Start())
	t.Cleanup(func() {
		stdin.Close()
		_ = holder.Wait() // only reaps it
	})
	if _, err := bufio.NewReader(stdout).ReadString('\n'); err != nil {
		testenv.Skip(t, "cannot make a mount namespace")
	}
	return &Unprivileged{t, holder.Process.Pid}
}

// NeedRoot skips a test that only root can run.
func NeedRoot(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		testenv.Skip(t, "it needs root")
	}
}

func (u *Unprivileged) wrap(args []string) []string {
	id := strconv.Itoa(NobodyID)
	return append([]string{"nsenter", "--mount", "--target", strconv.Itoa(u.holder), "--setuid", id, "--setgid", id, "--"}, args...)
}

// Command prepares a program to run as nobody, in the namespace.
func (u *Unprivileged) Command(program string, args ...string) *exec.Cmd {
	wrapped := u.wrap(append([]string{program}, args...))
	return testenv.Command(u.t, wrapped[0], wrapped[1:]...)
}

// RootCommand prepares a program to run as root, in the namespace, where its mounts stay private.
func (u *Unprivileged) RootCommand(program string, args ...string) *exec.Cmd {
	return testenv.Command(u.t, "nsenter", append([]string{"--mount", "--target", strconv.Itoa(u.holder), "--", program}, args...)...)
}
