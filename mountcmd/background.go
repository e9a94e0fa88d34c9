package mountcmd

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"

	"golang.org/x/sys/unix"
)

// A daemon is this program run again with childVariable set. Until it is ready, its standard error
// is a pipe to the parent, who thereby reports whatever goes wrong. Then it sends readyMark.
const (
	childVariable = "DELTAMOUNT_DAEMON_CHILD"
	readyMark     = 0
)

// startInBackground returns once a child with our arguments serves the mount, or has failed.
func startInBackground() error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	child := &exec.Cmd{Path: program, Args: os.Args, Stdin: os.Stdin, Env: append(os.Environ(), childVariable+"=1")}
	stderr, err := child.StderrPipe()
	if err != nil {
		return err
	}
	if err := child.Start(); err != nil {
		return err
	}
	said, err := bufio.NewReader(stderr).ReadBytes(readyMark)
	if err == nil {
		os.Stderr.Write(said[:len(said)-1])
		return nil
	}
	os.Stderr.Write(said)
	_ = child.Wait() // ProcessState tells how it ended
	if status := child.ProcessState.ExitCode(); status > 0 {
		return exitStatus(status)
	}
	return fmt.Errorf("the daemon ended before the mount was ready: %s", child.ProcessState)
}

// leaveParent lets the parent return. Until now we stayed in its process group, so that Ctrl-C ends
// both, and because an automount point admits only that group while the mount is being made.
func leaveParent(log *logFile) error {
	if _, err := unix.Setsid(); err != nil {
		return err
	}
	null, err := os.Open(os.DevNull)
	if err != nil {
		return err
	}
	defer null.Close()
	if err := unix.Dup3(int(null.Fd()), unix.Stdin, 0); err != nil {
		return err
	}
	parent, err := unix.FcntlInt(uintptr(unix.Stderr), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(parent)
	if err := log.takeStderr(); err != nil {
		return err
	}
	_, err = unix.Write(parent, []byte{readyMark})
	return err
}
