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
	var lazy, ifDead bool
	s := newSettings()
	command := &cobra.Command{
		Use:               "unmount MOUNTPOINT|--config FILE",
		Aliases:           []string{"umount"},
		Short:             "Unmount, and wait for the daemon to end",
		Args:              wantArgs(0, 1),
		ValidArgsFunction: completeDirectories,
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) == 1 {
				s.mountPoint = args[0]
			} else if err := s.readConfig(); err != nil {
				return err
			}
			switch {
			case s.mountPoint == "":
				return usageError(command, errors.New("give MOUNTPOINT, or a config file that names it"))
			case ifDead:
				return unmountIfDead(s.mountPoint)
			}
			return runUnmount(s.mountPoint, lazy)
		},
	}
	command.Flags().BoolVar(&lazy, "lazy", false, "detach even a busy mount; the daemon ends when the last file is closed")
	command.Flags().BoolVar(&ifDead, "if-dead", false, "only clear a mount whose daemon is gone, and succeed if there is none")
	command.Flags().Var(&s.config, "config", "take MOUNTPOINT from this TOML `file`")
	return command
}

func unmountIfDead(path string) error {
	mountPoint, err := realPath(path)
	if err == nil {
		_, err = clearDeadMount(mountPoint)
	}
	return err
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
