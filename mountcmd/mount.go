package mountcmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/unit"
	"github.com/spf13/cobra"

	"github.com/deltamount/deltamount/systemd"
)

func newMountCommand() *cobra.Command {
	s := newSettings()
	command := &cobra.Command{
		Use:   "mount [SOURCE] MOUNTPOINT",
		Short: "Mount a table, or a folder of tables",
		Long: `Mounts SOURCE, a path or an s3://, gs:// or az:// URL, on the empty directory MOUNTPOINT.
Every folder in it that holds a _delta_log appears as a table.

It serves until it is unmounted or gets SIGINT or SIGTERM. A config file can
supply SOURCE, several named sources, and MOUNTPOINT.`,
		Example: `  deltamount mount ./lake ./mnt --daemon
  deltamount mount s3://bucket/lake /mnt/lake --read-only --cache-size 50GiB
  deltamount mount --config lake.toml`,
		Args: wantArgs(0, 2),
		RunE: func(command *cobra.Command, args []string) error { return runMount(command.Context(), s, args) },
	}
	command.Flags().AddFlagSet(s.commonFlags)
	command.Flags().AddFlagSet(s.mountFlags)
	return command
}

func runMount(ctx context.Context, s *settings, args []string) error {
	mustFork := func() bool { return s.daemon && os.Getenv(childVariable) == "" }
	if !mustFork() { // the file may be a pipe, which only the child should read
		if err := s.readConfig(); err != nil {
			return err
		}
	}
	if mustFork() {
		return startInBackground()
	}
	if len(args) > 0 {
		s.mountPoint = args[len(args)-1]
	}
	if len(args) == 2 {
		s.sources = map[string]string{"": args[0]}
	}
	if s.mountPoint == "" || len(s.sources) == 0 {
		return errors.New("give SOURCE and MOUNTPOINT, or a config file that names them; see 'deltamount mount --help'")
	}
	signal.Ignore(syscall.SIGPIPE) // the mount outlives whoever reads its log

	ctx, stop := untilSignal(ctx)
	defer stop()
	m, err := startMount(ctx, s)
	if err != nil {
		return err
	}
	if err := m.announce(ctx); err != nil && ctx.Err() == nil {
		return errors.Join(err, m.stop())
	}
	return m.serve(ctx)
}

// announce tells whoever started us that the mount is ready.
func (m *mount) announce(ctx context.Context) error {
	if m.daemon {
		if err := leaveParent(m.log); err != nil {
			return err
		}
	}
	m.logger.Info("mounted", "source", m.sourceName(), "mountpoint", m.mountPoint, "version", version())
	return systemd.Ready(ctx, "Serving "+m.mountPoint, m.probe)
}

// openLog starts the logger, which also keeps the problems that status shows.
func (m *mount) openLog(stateDir string) (err error) {
	var to io.Writer = os.Stderr
	path := string(m.logFile)
	flag := "--log-file"
	if path == "" && m.daemon {
		path, flag = filepath.Join(stateDir, "logs", logName(m.mountPoint)), "--state-dir"
	}
	if path != "" {
		if path, err = m.outsideMount("the log", path); err != nil {
			return err
		}
		if m.log, err = openLogFile(path, maxLogSize); err != nil {
			return fmt.Errorf("cannot open the log (%w): give another %s", err, flag)
		}
		to = m.log
	}
	m.logger = slog.New(problemHandler{next: m.logHandler(to), problems: &m.problems})
	return nil
}

// logName spells a mount point as systemd does, so /mnt/lake logs to mnt-lake.log.
func logName(mountPoint string) string {
	name := unit.UnitNamePathEscape(mountPoint)
	return strings.TrimLeft(name[max(0, len(name)-240):], "-") + ".log"
}

// serve returns when the mount has ended, by an unmount or because ctx did.
func (m *mount) serve(ctx context.Context) error {
	watching, stopWatching := context.WithCancel(ctx)
	go systemd.Watch(watching, m.probe, m.logger)
	select {
	case <-ctx.Done():
	case <-m.ended:
	}
	stopWatching()
	if ctx.Err() == nil && m.isAttached() && isDead(m.mountPoint) {
		return errors.Join(fmt.Errorf("the kernel aborted the connection of %s: mount it again", m.mountPoint), m.stop())
	}
	return m.stop()
}

// replyGrace lets the reply to a commit that has just finished reach the program that waits for it.
const replyGrace = 500 * time.Millisecond

// stop detaches the mount even if it is busy, so that no new work finds it, and then lets commits finish.
func (m *mount) stop() error {
	_ = systemd.Stopping(m.stopTimeout + 10*time.Second) // we stop whether or not the manager hears of it
	var err error
	if m.isAttached() {
		err = unmount(m.mountPoint, true)
	}
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		m.closeInboxes()
		m.server.StopReading()
		select {
		case <-m.ended:
		case <-time.After(replyGrace):
		}
		m.close()
	}()
	select {
	case <-closed:
		m.logger.Info("unmounted", "mountpoint", m.mountPoint)
		return err
	case <-time.After(m.stopTimeout + 2*replyGrace):
		return errors.Join(err, fmt.Errorf("a commit was still in flight after %s; the next mount with this state directory settles it", m.stopTimeout))
	}
}
