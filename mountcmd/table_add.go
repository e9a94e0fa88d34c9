package mountcmd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/internal/tableop"
	"github.com/deltamount/deltamount/parquetwrite"
)

// addFlags are shared by write and import.
type addFlags struct {
	tableop.Sources
	mergeSchema bool
}

func (f *addFlags) bind(command *cobra.Command) {
	flags := command.Flags()
	flags.StringSliceVar(&f.PartitionBy, "partition-by", nil, "partition a new table by these `columns` (default: those that folders supply)")
	flags.BoolVar(&f.mergeSchema, "merge-schema", false, "add new columns to the table instead of refusing them")
	flags.Func("partitioning", "the `columns` that plain folders above the files supply, or hive (col=value folders; the default), or none",
		func(text string) error {
			f.Partitioning = tableop.Partitioning{None: text == "none"}
			if text != "none" && text != "hive" {
				f.Partitioning.Columns = strings.Split(text, ",")
			}
			if slices.Contains(f.Partitioning.Columns, "") {
				return errors.New("want hive, none, or columns such as year,month")
			}
			return nil
		})
}

func (f *addFlags) addLocation(text string) error {
	at, err := storage.ParseLocation(text)
	f.Locations = append(f.Locations, at)
	return err
}

var writeModes = map[string]parquetwrite.Mode{
	"append": parquetwrite.Append, "overwrite": parquetwrite.Overwrite, "overwrite-partitions": parquetwrite.OverwritePartitions,
	"error": parquetwrite.ErrorIfExists, "ignore": parquetwrite.Ignore,
}

func newWriteCommand() *cobra.Command {
	var flags addFlags
	mode, compression := "append", ""
	command := withTable(&cobra.Command{
		Use:   "write TABLE [FILE|DIR...]",
		Short: "Commit Parquet or Arrow files to a table, creating it if need be",
		Long: `Commit the rows of Parquet files, Arrow files (Feather) and Arrow streams as one version.
With no FILE, or with -, read standard input.`,
		Example: "  deltamount write s3://lake/sales exports/ --partition-by day",
		Args:    wantArgs(1, -1),
	}, func(ctx context.Context, r *tableRun, args []string) error {
		if len(args) == 0 {
			args = []string{"-"}
		}
		var streams []tableop.Stream
		for _, arg := range args {
			pipe, err := openPipe(arg)
			if pipe != nil {
				defer pipe.Close()
				streams = append(streams, tableop.Stream{Name: strings.Replace(pipe.Name(), "/dev/stdin", "standard input", 1), Reader: pipe})
			} else if err == nil {
				err = flags.addLocation(arg)
			}
			if err != nil {
				return err
			}
		}
		if err := errors.Join(refuseAllVersions(flags.Locations), r.useTempDir()); err != nil {
			return err
		}
		r.table.Options.MergeSchema, r.table.Options.Compression = flags.mergeSchema, compression
		added, err := r.table.Write(ctx, flags.Sources, streams, writeModes[mode])
		if err != nil {
			return err
		}
		if !added.Committed {
			return r.report(added, "no change: the table exists, at version %d", added.Version)
		}
		return r.report(added, "version %d: wrote %s%s", added.Version, describeAdded(added), also("; removed", added.FilesRemoved, "file"))
	})
	flags.bind(command)
	bindChoice(command, "mode", &mode, slices.Sorted(maps.Keys(writeModes)), "the `mode` of writing to a table that exists")
	bindChoice(command, "compression", &compression, []string{"none", "snappy", "gzip", "brotli", "lz4", "zstd"}, "store every file with this `codec`")
	return command
}

// refuseAllVersions keeps a walk of a mounted table from taking each row once for every version.
func refuseAllVersions(locations []storage.Location) error {
	for _, at := range locations {
		if !at.IsLocal() {
			continue
		}
		dir, err := realPath(at.Key)
		if err != nil {
			return err
		}
		if name := filepath.Base(dir); (name == "hive" || name == "at") && isMountedTable(filepath.Dir(dir)) || isMountedTable(dir) {
			return fmt.Errorf("%s holds every version of a table; give one, such as its latest/", at)
		}
	}
	return nil
}

// openPipe opens an argument that can be read only once. It returns nil for any other.
func openPipe(arg string) (*os.File, error) {
	if arg == "-" {
		if term.IsTerminal(int(os.Stdin.Fd())) {
			return nil, errors.New("name the files to write, or pipe an Arrow stream to standard input")
		}
		return os.Stdin, nil
	}
	if info, err := os.Stat(arg); err == nil && info.Mode()&os.ModeNamedPipe != 0 {
		return os.Open(arg)
	}
	return nil, nil
}

func describeAdded(added tableop.Added) string {
	return fmt.Sprintf("%s in %s (%s)", counted(added.RowsAdded, "row"), counted(added.FilesAdded, "file"), byteCount(added.BytesAdded))
}

// also mentions a count unless it is zero.
func also(lead string, count int64, noun string) string {
	if count == 0 {
		return ""
	}
	return lead + " " + counted(count, noun)
}

func newImportCommand() *cobra.Command {
	var flags addFlags
	command := withTable(&cobra.Command{
		Use:   "import TABLE URL...",
		Short: "Add Parquet files to a table by reference, copying nothing",
		Long: `Add Parquet files, or folders of them, from any store to a table by reference, as one version.
The files must stay where they are for as long as the table needs them.`,
		Example: "  deltamount import s3://lake/sales gs://exports/sales --partitioning year,month",
		Args:    wantArgs(2, -1),
	}, func(ctx context.Context, r *tableRun, args []string) error {
		for _, arg := range args {
			if err := flags.addLocation(arg); err != nil {
				return err
			}
		}
		if err := errors.Join(refuseMounted(flags.Locations), r.useTempDir()); err != nil {
			return err
		}
		r.table.Options.MergeSchema = flags.mergeSchema
		added, err := r.table.Import(ctx, flags.Sources)
		if err != nil {
			return err
		}
		if !added.Committed {
			return r.report(added, "no change: version %d already has every file", added.Version)
		}
		r.hintAllowRef(r.table.Log.Root(), flags.Locations...)
		return r.report(added, "version %d: imported %s%s", added.Version, describeAdded(added), also("; skipped", added.FilesSkipped, "file"))
	})
	flags.bind(command)
	return command
}

// refuseMounted keeps a table from depending on a mount, whose files other engines and hosts lack.
func refuseMounted(locations []storage.Location) error {
	checked := map[string]bool{} // a wildcard can give thousands of files in one folder
	for _, at := range locations {
		if folder := filepath.Dir(at.Key); at.IsLocal() && !checked[folder] {
			checked[folder] = true
			if _, err := findOurMount(at.Key); err == nil {
				return fmt.Errorf("%s exists only while it is mounted; copy its rows with write, or clone its table", at)
			}
		}
	}
	return nil
}

// hintAllowRef tells what readers will need, if a table now names files that they would not follow.
func (r *tableRun) hintAllowRef(table storage.Location, referenced ...storage.Location) {
	r.endPhase()
	for _, at := range referenced {
		if _, err := r.stores.Locate(table, storage.LogPath(table, at)); errors.Is(err, storage.ErrNotAllowed) {
			fmt.Fprintf(os.Stderr, "deltamount: the table names files on this machine; to read it, give --allow-ref %q\n", at.Key)
			return
		}
	}
}

func newCloneCommand() *cobra.Command {
	return withTable(&cobra.Command{
		Use:   "clone SOURCE DEST",
		Short: "Make a table with the same history that refers to the source's files",
		Args:  wantArgs(2, 2),
	}, func(ctx context.Context, r *tableRun, args []string) error {
		dest, err := locateTable(args[0])
		if err != nil {
			return err
		}
		cloned, err := r.table.Clone(ctx, dest)
		if err != nil {
			return err
		}
		r.hintAllowRef(dest, r.table.Log.Root())
		return r.report(cloned, "version %d: cloned %s", cloned.Version, counted(int64(cloned.Versions), "version"))
	})
}
