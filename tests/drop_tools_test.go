package tests

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/deltamount/deltamount/internal/testenv"
	"github.com/deltamount/deltamount/tests/harness"
)

const (
	toolRows   = "SELECT range AS id, 'r' || range % 2 AS region, range::INT AS small FROM range"
	toolMisfit = "SELECT *, 1 AS stranger FROM (" + toolRows + "(50, 60))"
	// Only the data shows that these do not fit.
	toolOverflow = "SELECT * REPLACE (id << 40 AS small) FROM (" + toolRows + "(50, 60))"
)

// dropTool writes the rows of a query to a name in drop/.
type dropTool struct {
	name     string
	write    func(table dropTable, sql, name string) error
	versions int  // that it makes of two regions
	renames  bool // it makes up new file names in each run, so a second run is no retry
}

func libraryTool(name string, versions int, renames bool) dropTool {
	return dropTool{name, func(table dropTable, sql, target string) error {
		_, err := harness.Call[struct{}](table.t, "drops.write", map[string]string{"tool": name, "sql": sql, "path": table.path("drop/" + target)})
		return err
	}, versions, renames}
}

// copyTool copies a file, or a hive tree, that lies outside the mount under the same name.
func copyTool(name string, tree bool, copyIn func(table dropTable, source string) error) dropTool {
	writer, versions := "write_table", 1
	if tree {
		writer, versions = "duckdb-partitioned", 2
	}
	return dropTool{name, func(table dropTable, sql, target string) error {
		source := filepath.Join(table.t.TempDir(), target)
		harness.MustCall[struct{}](table.t, "drops.write", map[string]string{"tool": writer, "sql": sql, "path": source})
		_ = syscall.Setxattr(source, "user.note", []byte("x"), 0) // for those that copy attributes, where the disk has them
		return copyIn(table, source)
	}, versions, false}
}

func shellTool(script string, tree bool) dropTool {
	return copyTool(script, tree, func(table dropTable, source string) error {
		command := script
		if after, ok := strings.CutPrefix(script, "rclone"); ok {
			command = testenv.Peer(table.t, "peers/bin/rclone") + " --config=" + after
		}
		if outcome := table.shell(command, source, filepath.Base(source)); outcome.Status != 0 {
			return fmt.Errorf("%+v", outcome)
		}
		return nil
	})
}

func shutilTool(function string) dropTool {
	return copyTool("shutil."+function, false, func(table dropTable, source string) error {
		target := table.path("drop/" + filepath.Base(source))
		_, err := harness.Call[struct{}](table.t, "drops.copy", map[string]string{"tool": function, "source": source, "target": target})
		return err
	})
}

var dropTools = []dropTool{
	shellTool(`cp "$1" drop/`, false),
	shellTool(`cp -p "$1" drop/`, false),
	shellTool(`cp -r "$1" drop/`, true),
	shellTool(`cp -a "$1" drop/`, true),
	shellTool(`mv "$1" drop/`, false),
	shellTool(`tar -C "$(dirname "$1")" -c "$2" | tar -C drop -x`, true),
	shellTool(`cat "$1" > "drop/$2"`, false),
	shellTool(`dd if="$1" of="drop/$2" bs=100`, false),
	shellTool(`rsync -a "$1" drop/`, true),
	shellTool(`rclone copy "$1" "drop/$2"`, true),
	shutilTool("copy"),
	shutilTool("copy2"),
	libraryTool("write_table", 1, false),
	libraryTool("write_to_dataset", 2, true),
	libraryTool("ParquetWriter", 1, false),
	libraryTool("pandas", 1, false),
	libraryTool("pandas-partitioned", 2, true),
	libraryTool("polars", 1, false),
	libraryTool("polars-sink", 1, false),
	libraryTool("polars-partitioned", 2, false),
	libraryTool("duckdb", 1, false),
	libraryTool("duckdb-partitioned", 2, false),
}

func TestEachToolDropsOnceOrFails(t *testing.T) {
	t.Parallel()
	lake, template := t.TempDir(), t.TempDir()
	harness.WriteDelta(t, harness.DeltaWrite{Path: template, SQL: toolRows + "(10)", PartitionBy: []string{"region"}})
	daemon := harness.Mount(t, lake)
	for i, tool := range dropTools {
		t.Run(tool.name, func(t *testing.T) {
			table := dropTable{t, daemon, fmt.Sprint("t", i)}
			harness.Check(t, os.CopyFS(table.source(), os.DirFS(template)))
			harness.Check(t, tool.write(table, toolRows+"(10, 30)", "a"))
			harness.WantRows(t, table.path("latest"), toolRows+"(30)", harness.PyArrow)
			if !tool.renames {
				harness.Check(t, tool.write(table, toolRows+"(10, 30)", "a"))
			}
			if latest := table.latest(); latest != tool.versions {
				t.Errorf("two runs made %d versions, want %d", latest, tool.versions)
			}
			table.wantNames("rejected")

			harness.Check(t, tool.write(table, toolRows+"(30, 48)", "a"))
			for name, sql := range map[string]string{"misfit": toolMisfit, "overflow": toolOverflow} {
				if err := tool.write(table, sql, name); err == nil {
					t.Errorf("the %s was dropped with no error", name)
				}
			}
			table.mustShell(`grep -rq stranger --include='*.reason.txt' rejected; grep -rq small --include='*.reason.txt' rejected`)
			harness.WantRows(t, table.source(), toolRows+"(48)", harness.Deltalake)
		})
	}
}

func TestSecondRunsDoubleNothing(t *testing.T) {
	t.Parallel()
	table := newDropTable(t)
	tree := t.TempDir() + "/tree"
	harness.Check(t, os.Mkdir(tree, 0o755))
	for name, content := range map[string][]byte{"a": idFile(t, 1), "b": idFile(t, 2)[:40], "c": idFile(t, 3), "_SUCCESS": nil, ".a.crc": {1}} {
		harness.Check(t, os.WriteFile(filepath.Join(tree, name), content, 0o644))
	}
	if outcome := table.shell(`cp -r "$1" drop/`, tree); outcome.Status == 0 {
		t.Error("cp -r of a truncated file succeeded")
	}
	table.want(2, 0, 1, 3)

	table.daemon.Restart()
	harness.Check(t, os.WriteFile(tree+"/b", idFile(t, 2), 0o644))
	table.mustShell(`cp -r "$1" drop/; rsync -a "$1" drop/; rsync -a --checksum "$1" drop/ || true`, tree)
	table.want(3, 0, 1, 2, 3)
	rclone := testenv.Peer(t, "peers/bin/rclone")
	table.mustShell(`[ -z "$(rsync -rti "$1" drop/ | grep '^>')" ]; "$2" --config= copy "$1" drop/tree`, tree, rclone)
	table.mustShell(`touch "$1"/*; "$2" --config= copy "$1" drop/tree`, tree, rclone)
	// This reads its copy back, removes it because it cannot, and tries three times.
	table.shell(`"$2" --config= copyto --ignore-times --inplace --multi-thread-streams 2 --multi-thread-cutoff 1B "$1/a" drop/tree/a`, tree, rclone)
	table.want(3, 0, 1, 2, 3)

	// The receipts were of another table, so rsync must not skip these.
	harness.Check(t, os.RemoveAll(table.source()))
	writeIDTable(t, table.source(), nil)
	table.mustShell(`rsync -a "$1" drop/`, tree)
	table.want(3, 0, 1, 2, 3)

	// Likewise those of commits that a restored backup lacks.
	table.mustShell(`rm "$2"/_delta_log/*0[23].json; sleep 0.02; rsync -a "$1" drop/`, tree, table.source())
	table.want(3, 0, 1, 2, 3)
}

func TestCopiesOfBadFilesFailAndAreKept(t *testing.T) {
	t.Parallel()
	table, whole := newDropTable(t), idFile(t, 1, 2, 3)
	corrupt := append([]byte("PAR1\xff\xff\xff\xff\xff\xff"), whole[10:]...)
	for name, bad := range map[string]struct {
		content []byte
		cause   string
	}{
		"rows.csv":  {[]byte("id\n1\n2\n"), "not a Parquet file"},
		"truncated": {whole[:len(whole)-1], "cut short"},
		"encrypted": {append([]byte("PARE"), whole[4:]...), "encrypted"},
		"corrupt":   {corrupt, "page"},
		"misfit":    {misfitFile(t), "stranger"},
	} {
		source := savedFile(t, name, bad.content)
		for _, script := range []string{`cp "$1" drop/`, `cat "$1" > "drop/$2"`, `sh -c '(exec cat "$0" > "drop/$1")' "$1" "$2"`, `rsync "$1" drop/`, `mv "rejected/$2" drop/`} {
			if outcome := table.shell(script, source, name); outcome.Status == 0 {
				t.Errorf("%s succeeded with %s", script, name)
			}
			table.mustShell(`cmp "$1" "rejected/$2"`, source, name)
			if strings.HasPrefix(script, "cp") {
				table.wantReason(name, bad.cause)
			}
		}
	}
	table.wantNames("drop")
	if names := harness.Names(t, table.path("rejected")); len(names) != 10 {
		t.Errorf("repeats piled up in rejected/: %q", names)
	}
	table.want(0, 0)
}
