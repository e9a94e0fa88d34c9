package mountcmd

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/fusefs"
	"github.com/deltamount/deltamount/internal/rowformat"
	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/internal/tableop"
	"github.com/deltamount/deltamount/parquetwrite"
)

func newTableCommands() []*cobra.Command {
	return []*cobra.Command{
		newWriteCommand(), newImportCommand(), newCloneCommand(), newDeleteCommand(),
		newRestoreCommand(), newHistoryCommand(), newDiffCommand(), newCatCommand(),
	}
}

// tableRun is one run of a command whose first argument is a table.
type tableRun struct {
	*environment
	table *tableop.Table
	bar   *progressbar.ProgressBar // of the phase in progress
}

// withTable is withEnvironment for such a command. run gets the other arguments.
func withTable(command *cobra.Command, run func(ctx context.Context, r *tableRun, args []string) error) *cobra.Command {
	return withEnvironment(command, func(ctx context.Context, env *environment, args []string) error {
		return runOnTable(ctx, env, args, run)
	})
}

func runOnTable(ctx context.Context, env *environment, args []string, run func(context.Context, *tableRun, []string) error) error {
	root, err := locateTable(args[0])
	if err == nil {
		r := &tableRun{environment: env}
		defer r.endPhase()
		r.table = &tableop.Table{
			Stores: env.stores, Log: deltaread.NewLog(env.stores, root, env.logCache),
			Options: parquetwrite.Options{Logger: env.logger}, Track: r.track,
		}
		if account, err := user.Current(); err == nil {
			r.table.User = account.Username
		}
		err = run(ctx, r, args[1:])
	}
	if errors.Is(err, context.Canceled) && ctx.Err() != nil {
		return errors.New("interrupted")
	} else if err != nil {
		// Names and values from a table or an input may be in it.
		return errors.New(rowformat.PrintableLines(err.Error()))
	}
	return nil
}

func (r *tableRun) track(phase string, total int64, unit string) func(int64) {
	r.endPhase()
	bar := newProgress(phase, total, unit)
	r.bar = bar
	_ = bar.RenderBlank()
	return func(done int64) { _ = bar.Add64(done) } // the work matters more than its display
}

func (r *tableRun) endPhase() {
	if r.bar != nil {
		r.bar.Close()
		r.bar = nil
	}
}

// report prints the result in place of the progress bar.
func (r *tableRun) report(result any, format string, args ...any) error {
	r.endPhase()
	return r.print(result, fmt.Sprintf(format, args...))
}

// useTempDir puts temporary files beside the cache, because /tmp may be memory.
func (r *tableRun) useTempDir() (err error) {
	if r.table.Options.TempDir, err = r.cachePath(); err != nil {
		return err
	}
	if err := os.MkdirAll(r.table.Options.TempDir, 0o700); err != nil {
		return errUnusableCache(err)
	}
	return nil
}

// useContent prepares for reading the table's data files.
func (r *tableRun) useContent() (err error) {
	if r.table.Content, err = r.contentServer(); err != nil {
		return err
	}
	return r.useTempDir()
}

// locateTable reads a path or a URL. A path in a mount stands for the location that it shows.
func locateTable(text string) (storage.Location, error) {
	at, err := storage.ParseLocation(text)
	if err != nil || !at.IsLocal() {
		return at, err
	}
	// Only in a mount: `cp -a` takes the attributes along, and a copy must not stand for its original.
	if _, err := findOurMount(at.Key); err != nil {
		return at, nil
	}
	return locateInMount(at.Key)
}

func locateInMount(dir string) (storage.Location, error) {
	notATable := fmt.Errorf("%s is not a table's own directory in the mount; to choose a version, use --version or --at", dir)
	value := make([]byte, 64<<10)
	length, err := unix.Getxattr(dir, fusefs.LocationXattr, value)
	if errors.Is(err, fs.ErrNotExist) {
		// A new table may go in a folder, but not in another table.
		if isMountedTable(filepath.Dir(dir)) {
			return storage.Location{}, notATable
		}
		parent, err := locateInMount(filepath.Dir(dir))
		return parent.Join(filepath.Base(dir)), err
	}
	_, versionErr := unix.Getxattr(dir, fusefs.VersionXattr, nil)
	if errors.Is(err, unix.ENODATA) || versionErr == nil {
		return storage.Location{}, notATable
	} else if err != nil {
		return storage.Location{}, &fs.PathError{Op: "getxattr", Path: dir, Err: err}
	}
	return storage.ParseLocation(string(value[:length]))
}

func isMountedTable(dir string) bool {
	if info, err := os.Stat(filepath.Join(dir, "table.json")); err != nil || info.IsDir() {
		return false
	}
	_, err := findOurMount(dir)
	return err == nil
}

// parseVersion takes 3, v3 or latest.
func parseVersion(text string) (tableop.Point, error) {
	if text == "latest" {
		return tableop.Point{}, nil
	}
	version, err := strconv.ParseUint(strings.TrimPrefix(text, "v"), 10, 63)
	if err != nil {
		return tableop.Point{}, fmt.Errorf("%q is not a version such as 3, v3 or latest", text)
	}
	return tableop.Point{Version: new(int64(version))}, nil
}

// counted is "1 file" or "1,200 files".
func counted(count int64, noun string) string { return english.Plural(int(count), noun, "") }

func byteCount(count int64) string { return humanize.Bytes(uint64(max(count, 0))) }
