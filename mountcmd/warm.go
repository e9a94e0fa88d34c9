package mountcmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/deltamount/deltamount/fusefs"
	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/internal/tableop"
	"github.com/deltamount/deltamount/snapshot"
)

// warmReaders is enough because the daemon fetches ahead of each.
const warmReaders = 8

func newWarmCommand() *cobra.Command {
	var point tableop.Point
	command := withEnvironment(&cobra.Command{
		Use:   "warm PATH",
		Short: "Fill the cache with a table's files",
		Long: `Fill the cache, so that a scan waits for no download and no rewrite.

PATH is a folder, table, version or file in a mount, and then that mount's cache is filled. Or it is
a table's own path or URL, and then the cache is the one that --cache-dir and --cache-size describe.
A table stands for its newest version.`,
		Example: `  deltamount warm mnt/sales/v12
  deltamount warm s3://lake/sales --version 12`,
		Args: wantArgs(1, 1),
	}, func(ctx context.Context, env *environment, args []string) error {
		at, err := storage.ParseLocation(args[0])
		if err != nil {
			return err
		}
		if at.IsLocal() {
			if _, err := findOurMount(at.Key); err == nil {
				return warmMounted(ctx, env, at.Key, point)
			}
		}
		return runOnTable(ctx, env, args, func(ctx context.Context, r *tableRun, _ []string) error {
			return warmTable(ctx, r, point)
		})
	})
	bindPoint(command, &point)
	return command
}

func warmTable(ctx context.Context, r *tableRun, point tableop.Point) error {
	if err := r.useContent(); err != nil {
		return err
	}
	warmed, err := r.table.Warm(ctx, point)
	if err != nil {
		return err
	}
	r.endPhase()
	if room := r.cache.Room(); warmed.Bytes > room && !r.table.Log.Root().IsLocal() {
		r.logger.Warn("the cache holds only the last of these files; give it a larger --cache-size or disk", "room", byteCount(room))
	}
	return reportWarmed(r.environment, warmed)
}

func reportWarmed(env *environment, warmed tableop.Warmed) error {
	return env.print(warmed, fmt.Sprintf("warmed %s, %s", counted(warmed.Files, "file"), byteCount(warmed.Bytes)))
}

// warmMounted reads through the mount, so that the daemon's cache and credentials are used.
func warmMounted(ctx context.Context, env *environment, path string, point tableop.Point) error {
	if point != (tableop.Point{}) {
		return errors.New("in a mount, the path chooses the version, as in sales/v3 or sales/at/2026-12-01")
	}
	path, err := realPath(path)
	if err != nil {
		return err
	}
	var names []string
	var warmed tableop.Warmed
	err = findServedFiles(ctx, path, func(name string, size int64) {
		names = append(names, name)
		warmed.Files++
		warmed.Bytes += size
	})
	if err == nil {
		bar := newProgress("warming", warmed.Bytes, "")
		err = readFiles(ctx, names, func(bytes int) { _ = bar.Add(bytes) }) // the work matters more than its display
		bar.Close()
	}
	if errors.Is(err, unix.EIO) {
		return fmt.Errorf("%w; 'deltamount status' gives the cause", err)
	} else if err != nil {
		return err
	}
	return reportWarmed(env, warmed)
}

// findServedFiles takes only the newest version of any table, or hive directory, that it meets.
func findServedFiles(ctx context.Context, root string, found func(name string, size int64)) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err := errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		if !entry.IsDir() {
			info, err := entry.Info()
			if err == nil && info.Mode().IsRegular() {
				found(path, info.Size())
			}
			return err
		}
		latest := filepath.Join(path, snapshot.LatestName)
		switch _, err := unix.Getxattr(latest, fusefs.VersionXattr, nil); {
		case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ENODATA):
			return nil
		case err != nil:
			return &fs.PathError{Op: "open", Path: latest, Err: err}
		}
		if err := findServedFiles(ctx, latest, found); err != nil {
			return err
		}
		return filepath.SkipDir
	})
}

func readFiles(ctx context.Context, names []string, progress func(bytes int)) error {
	group, ctx := errgroup.WithContext(ctx)
	buffers := make(chan []byte, warmReaders)
	for range warmReaders {
		buffers <- make([]byte, 1<<20)
	}
	for _, name := range names {
		buffer := <-buffers
		group.Go(func() error {
			defer func() { buffers <- buffer }()
			return readFile(ctx, name, buffer, progress)
		})
	}
	return group.Wait()
}

func readFile(ctx context.Context, name string, buffer []byte, progress func(bytes int)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	for ctx.Err() == nil {
		n, err := file.Read(buffer)
		if progress(n); err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
	}
	return ctx.Err()
}
