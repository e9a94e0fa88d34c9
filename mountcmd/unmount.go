package mountcmd

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
)

// exitWait bounds the wait for a daemon, which lives on while a bind mount or a container holds its mount.
const exitWait = 10 * time.Second

func newUnmountCommand() *cobra.Command {
	var lazy bool
	command := &cobra.Command{
		Use:               "unmount MOUNTPOINT",
		Aliases:           []string{"umount"},
		Short:             "Unmount, and wait for the daemon to end",
		Args:              wantArgs(1, 1),
		ValidArgsFunction: completeDirectories,
		RunE:              func(_ *cobra.Command, args []string) error { return runUnmount(args[0], lazy) },
	}
	command.Flags().BoolVar(&lazy, "lazy", false, "detach even a busy mount; the daemon ends when the last file is closed")
	return command
}

func runUnmount(path string, lazy bool) error {
	mountPoint, err := findOurMount(path)
	if err != nil {
		return err
	}
	if real, _ := realPath(path); real != mountPoint {
		return fmt.Errorf("%s is not a mount point: run 'deltamount unmount %s'", path, mountPoint)
	}
	if lazy {
		return unmount(mountPoint, true)
	}
	status, err := readStatus(mountPoint, 2*time.Second)
	dead := errors.Is(err, errDaemonGone)
	daemon := unix.PollFd{Fd: -1, Events: unix.POLLIN}
	if err == nil {
		if fd, err := unix.PidfdOpen(status.PID, 0); err == nil {
			defer unix.Close(fd)
			daemon.Fd = int32(fd)
		}
	}
	if err := unmount(mountPoint, dead); errors.Is(err, unix.EBUSY) {
		return fmt.Errorf("%s is busy: end the programs that use it ('fuser -vm %[1]s' lists them), or add --lazy", mountPoint)
	} else if err != nil || daemon.Fd < 0 {
		return err
	}
	for {
		if _, err := unix.Poll([]unix.PollFd{daemon}, int(exitWait.Milliseconds())); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

func completeDirectories(*cobra.Command, []string, string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return nil, cobra.ShellCompDirectiveFilterDirs
}
