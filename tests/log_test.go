package tests

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/testenv"
	"github.com/deltamount/deltamount/tests/harness"
)

func wantListedVersions(t *testing.T, table string, want ...int64) {
	t.Helper()
	if got := listedVersions(t, table); !slices.Equal(got, want) {
		t.Errorf("%s lists the versions %v, want %v", table, got, want)
	}
}

// wantRefusedTable checks that latest/ cannot be listed, and that table.json says why.
func wantRefusedTable(t *testing.T, table, cause string) {
	t.Helper()
	if files, err := os.ReadDir(filepath.Join(table, "latest")); err == nil {
		t.Errorf("%s lists %d files, although %s", table, len(files), cause)
	}
	if description, err := os.ReadFile(filepath.Join(table, "table.json")); !strings.Contains(string(description), cause) {
		t.Errorf("%s does not say %q: %s%v", table, cause, description, err)
	}
}

func TestCorpusListsExactlyItsVersions(t *testing.T) {
	t.Parallel()
	source, tables := testenv.Corpus(t)
	daemon := harness.Mount(t, source)
	for name, cause := range testenv.LogRefusals {
		wantRefusedTable(t, daemon.Path(name), cause)
	}
	for name, table := range tables {
		if table.Refuse != "" {
			continue
		}
		wantListedVersions(t, daemon.Path(name), table.Versions...)
		for version, want := range table.Snapshots {
			// An empty version has one file of no rows.
			if got := harness.Names(t, daemon.Path(name, fmt.Sprint("v", version))); len(got) != max(want.LiveFiles, 1) {
				t.Errorf("%s v%d lists %d files, want %d", name, version, len(got), want.LiveFiles)
			}
		}
	}
}

func TestLogCleanupUnderALiveMount(t *testing.T) {
	t.Parallel()
	table := t.TempDir()
	write := func(version int) {
		harness.WriteDelta(t, harness.DeltaWrite{
			Path: table, SQL: salesRows(version, version+1), Configuration: map[string]string{"delta.checkpointInterval": "2"},
		})
	}
	write(0)
	daemon := harness.Mount(t, table)
	harness.WantRows(t, daemon.Path("latest"), salesRows(0, 1), harness.PyArrow)
	for version := 1; version <= 4; version++ {
		write(version)
	}
	// The mount last saw version 0, and the commits that follow it are gone.
	for version := range int64(3) {
		harness.Check(t, os.Remove(filepath.Join(table, delta.LogDir, delta.CommitName(version))))
	}
	harness.Check(t, os.Remove(filepath.Join(table, delta.LogDir, delta.CheckpointName(1))))
	harness.WantRows(t, daemon.Path("latest"), salesRows(0, 5), harness.PyArrow)
	wantListedVersions(t, daemon.Dir, 3, 4)
	if _, err := os.ReadDir(daemon.Path("v2")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a version that was cleaned up: %v", err)
	}

	checkpoint := filepath.Join(table, delta.LogDir, delta.CheckpointName(3))
	harness.Check(t, os.Rename(checkpoint, checkpoint+".lost"))
	wantListedVersions(t, daemon.Dir)
	daemon.Restart() // until then latest/ may list the right files from memory
	wantRefusedTable(t, daemon.Dir, "commits 0 to 2 are missing")
	harness.Check(t, os.Rename(checkpoint+".lost", checkpoint))
	harness.WantRows(t, daemon.Path("v3"), salesRows(0, 4), harness.PyArrow)
}

func TestTableCreatedAgainUnderALiveMount(t *testing.T) {
	t.Parallel()
	lake := newSalesLake(t)
	table := filepath.Join(lake, "sales")
	daemon := harness.Mount(t, lake)
	harness.WantRows(t, daemon.Path("sales", "v1"), salesRows(0, 20), harness.PyArrow)
	harness.WantRows(t, daemon.Path("sales", "latest"), salesRows(100, 105), harness.PyArrow)
	for _, versions := range []int{3, 2, 4} { // as many as before, fewer, more
		harness.Check(t, os.RemoveAll(table))
		first := 1000 * versions
		for version := range versions {
			harness.WriteDelta(t, harness.DeltaWrite{Path: table, SQL: salesRows(first+version, first+version+1)})
		}
		harness.WantRows(t, daemon.Path("sales", "v1"), salesRows(first, first+2), harness.PyArrow)
		harness.WantRows(t, daemon.Path("sales", "latest"), salesRows(first, first+versions), harness.PyArrow)
		wantListedVersions(t, daemon.Path("sales"), []int64{0, 1, 2, 3}[:versions]...)
	}
}

func TestCommitBeingWrittenIsNotShown(t *testing.T) {
	t.Parallel()
	table := filepath.Join(newSalesLake(t), "sales")
	path := filepath.Join(table, delta.LogDir, delta.CommitName(2))
	overwrite, err := os.ReadFile(path)
	harness.Check(t, errors.Join(err, os.Remove(path)))
	daemon := harness.Mount(t, table)
	before := harness.Names(t, daemon.Path("latest"))

	commit, err := os.Create(path)
	harness.Check(t, err)
	for line := range strings.Lines(string(overwrite)) {
		wantListing(t, daemon.Path("latest"), before...)
		_, err := commit.WriteString(line)
		harness.Check(t, err)
	}
	harness.Check(t, commit.Close())
	harness.WantRows(t, daemon.Path("latest"), salesRows(100, 105), harness.PyArrow)
}

// The kernel does not say whether another user's file is open.
func TestCommitThatAnotherUserIsWritingIsNotShown(t *testing.T) {
	t.Parallel()
	table := filepath.Join(harness.OpenTempDir(t), "sales")
	harness.WriteDelta(t, harness.DeltaWrite{Path: table, SQL: salesRows(0, 5)})
	harness.WriteDelta(t, harness.DeltaWrite{Path: table, SQL: salesRows(100, 105), Mode: "overwrite"})
	path := filepath.Join(table, delta.LogDir, delta.CommitName(1))
	overwrite, err := os.ReadFile(path)
	harness.Check(t, errors.Join(err, os.Remove(path)))
	daemon := harness.NewDaemon(t, table)
	daemon.Sandbox = harness.NewUnprivileged(t)
	daemon.Start()
	list := func(dir string) string {
		return harness.Run(t, daemon.Sandbox.Command("ls", daemon.Path(dir))).Stdout
	}

	commit, err := os.Create(path)
	harness.Check(t, err)
	defer commit.Close()
	for line := range strings.Lines(string(overwrite)) {
		if got := list("latest"); got == "" || got != list("v0") {
			t.Fatalf("before the line %s latest/ lists %q", line, got)
		}
		_, err := commit.WriteString(line)
		harness.Check(t, err)
	}
	if got := list("latest"); got == "" || got != list("v1") {
		t.Errorf("after the last line latest/ lists %q", got)
	}
}

func TestFaultWhileCheckpointingLosesNothing(t *testing.T) {
	t.Parallel()
	for _, fault := range []string{"fail checkpoint.encode", "kill checkpoint.store", "kill checkpoint.point"} {
		t.Run(fault, func(t *testing.T) {
			table, input := t.TempDir(), filepath.Join(t.TempDir(), "rows.parquet")
			harness.WriteDelta(t, harness.DeltaWrite{Path: table, SQL: salesRows(0, 1), Configuration: map[string]string{"delta.checkpointInterval": "1"}})
			daemon := harness.NewDaemon(t, table)
			drop := func(id int) error {
				harness.WriteParquet(t, input, salesRows(id, id+1))
				rows, err := os.ReadFile(input)
				harness.Check(t, err)
				return os.WriteFile(daemon.Path("drop", fmt.Sprint(id, ".parquet")), rows, 0o666)
			}
			daemon.Env = []string{"DELTAMOUNT_FAULT=" + fault + " 1"}
			daemon.Start()
			if err := drop(1); strings.HasPrefix(fault, "kill") {
				daemon.Wait() // perhaps before the drop was acknowledged, but after it was committed
			} else {
				harness.Check(t, err)
				daemon.Stop()
				if !strings.Contains(daemon.Log(), "injected fault at checkpoint") {
					t.Errorf("the failure was not logged: %s", daemon.Log())
				}
			}
			harness.WantRows(t, table, salesRows(0, 2), harness.Deltalake)

			daemon.Env = nil
			daemon.Start()
			harness.Check(t, drop(2))
			daemon.Stop()
			for version := range int64(2) {
				harness.Check(t, os.Remove(filepath.Join(table, delta.LogDir, delta.CommitName(version))))
			}
			harness.WantRows(t, table, salesRows(0, 3), harness.Deltalake)
		})
	}
}
