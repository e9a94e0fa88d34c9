package mountcmd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/deltamount/deltamount/fusefs"
	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/parquetwrite/inbox"
	"github.com/deltamount/deltamount/snapshot"
)

// needsAttention is the exit status for a mount that answers but has trouble. Any failure to ask is 1.
const needsAttention exitStatus = 3

const statusPatience = 20 * time.Second

// mountStatus is what a daemon says of itself, in a hidden file of its mount.
type mountStatus struct {
	MountPoint string                 `json:"mount_point"`
	Sources    []string               `json:"sources"`
	Version    string                 `json:"version"`
	PID        int                    `json:"pid"`
	Started    time.Time              `json:"started"`
	ReadOnly   bool                   `json:"read_only"`
	Config     string                 `json:"config,omitempty"`
	Log        string                 `json:"log,omitempty"`
	Cache      cacheStatus            `json:"cache"`
	Tables     []snapshot.TableStatus `json:"tables"`
	Drops      []inbox.TableStatus    `json:"drops"`
	Errors     []problem              `json:"errors"`
	ErrorCount int64                  `json:"error_count"`
}

type cacheStatus struct {
	Used  int64 `json:"used_bytes"`
	Limit int64 `json:"limit_bytes"`
}

// status makes no request to a store, so it answers while one is down.
func (m *mount) status() mountStatus {
	status := mountStatus{
		MountPoint: m.mountPoint, Version: version(), PID: os.Getpid(), Started: m.started,
		ReadOnly: m.readOnly, Config: m.configFile, Tables: m.tables.Status(), Drops: []inbox.TableStatus{},
	}
	for _, root := range m.roots {
		status.Sources = append(status.Sources, root.Location.String())
	}
	if m.log != nil {
		status.Log = m.log.path
	}
	if m.inboxes != nil {
		for _, table := range m.inboxes.Status() { // the state directory may serve other mounts too
			if slices.ContainsFunc(status.Sources, func(source string) bool { return within(table.Table, source) }) {
				status.Drops = append(status.Drops, table)
			}
		}
	}
	status.Cache.Used, status.Cache.Limit = m.cache.Usage()
	status.Errors, status.ErrorCount = m.problems.list()
	return status
}

func (m *mount) statusJSON() []byte {
	text, _ := json.Marshal(m.status()) // it holds nothing that JSON cannot
	return text
}

// probe asks for our status through the kernel, as any user would. A child asks, because a process
// that is killed while it waits on its own mount can never exit.
func (m *mount) probe(ctx context.Context) error {
	child := exec.CommandContext(ctx, "/proc/self/exe")
	child.Args = []string{"deltamount", "status", m.mountPoint}
	_, err := child.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		if exit.ExitCode() == int(needsAttention) {
			return nil
		}
		return fmt.Errorf("the mount does not answer: %w: %s", err, exit.Stderr)
	}
	return err
}

var errDaemonGone = errors.New("its daemon is gone: mount it again, or run 'deltamount unmount'")

func readStatus(mountPoint string, patience time.Duration) (status mountStatus, err error) {
	var text []byte
	done := make(chan error, 1)
	go func() {
		var err error
		text, err = os.ReadFile(filepath.Join(mountPoint, fusefs.StatusFile))
		done <- err
	}()
	select {
	case err = <-done:
	case <-time.After(patience):
		return status, fmt.Errorf("%s did not answer within %s", mountPoint, patience)
	}
	switch {
	case errors.Is(err, unix.ENOTCONN), errors.Is(err, unix.ECONNABORTED):
		return status, fmt.Errorf("%s is dead, %w", mountPoint, errDaemonGone)
	case errors.Is(err, fs.ErrPermission):
		return status, fmt.Errorf("only the user who mounted %s may see its status", mountPoint)
	case err != nil:
		return status, err
	}
	err = json.Unmarshal(text, &status)
	return status, err
}

// configOfMount names the config file of the user's own mount that holds path, so that a command on
// a table in it has the mount's credentials. It is empty if there is no such mount or file.
func configOfMount(path string) localPath {
	at, err := storage.ParseLocation(path)
	if err != nil || !at.IsLocal() {
		return ""
	}
	mountPoint, err := findOurMount(at.Key)
	if err != nil {
		return ""
	}
	entry, err := mountHolding(mountPoint)
	if err != nil || !slices.Contains(strings.Split(entry.VFSOptions, ","), "user_id="+strconv.Itoa(os.Geteuid())) {
		return ""
	}
	status, _ := readStatus(mountPoint, statusPatience) // the command meets the same failure, and reports it
	return localPath(status.Config)
}

func newStatusCommand() *cobra.Command {
	var (
		out   output
		since time.Duration
	)
	command := &cobra.Command{
		Use:   "status MOUNTPOINT",
		Short: "Show a mount's tables, drops, recent errors and cache",
		Long: `Shows each loaded table's version, pending and rejected drops, recent errors with
their causes, and the use of the cache. Any path in the mount will do.

The exit status is 0 if all is well, 1 if the mount does not answer, and 3 if a table
cannot be read, a drop lies in rejected/, or there was an error within --since.`,
		Args:              wantArgs(1, 1),
		ValidArgsFunction: completeDirectories,
		RunE: func(_ *cobra.Command, args []string) error {
			mountPoint, err := findOurMount(args[0])
			if err != nil {
				return err
			}
			status, err := readStatus(mountPoint, statusPatience)
			if err != nil {
				return err
			}
			report := newStatusReport(status, since)
			if err := out.print(report, report.String()); err != nil || len(report.Attention) == 0 {
				return err
			}
			return needsAttention
		},
	}
	out.addJSONFlag(command)
	command.Flags().DurationVar(&since, "since", 15*time.Minute, "an error needs attention if it last happened within this time")
	return command
}
