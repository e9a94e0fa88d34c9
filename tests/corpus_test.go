package tests

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/internal/testenv"
	"github.com/deltamount/deltamount/tests/harness"
)

type corpusSnapshot struct {
	Path   string `json:"path"`
	Schema string `json:"schema"`
	Digest string `json:"digest"`
}

func TestCorpusReadsRightInEveryReader(t *testing.T) {
	t.Parallel()
	source, tables := testenv.Corpus(t)
	daemon := harness.Mount(t, source)
	var snapshots []corpusSnapshot
	for name, table := range tables {
		for version, want := range table.Snapshots {
			if want.Digest == "" {
				continue
			}
			dir := daemon.Path(name, fmt.Sprint("v", version))
			if files := harness.Names(t, dir); len(files) != max(want.LiveFiles, 1) {
				t.Errorf("%s has %d files, want %d", dir, len(files), want.LiveFiles)
			}
			snapshots = append(snapshots, corpusSnapshot{dir, loggedSchema(t, filepath.Join(source, name), version, want.Columns), want.Digest})
		}
	}
	for _, problem := range harness.MustCall[[]string](t, "served.check_snapshots", map[string][]corpusSnapshot{"snapshots": snapshots}) {
		t.Error(problem)
	}
	if log := daemon.Log(); len(snapshots) == 0 || strings.Contains(log, "the file needs") {
		t.Errorf("want snapshots, and none that overflows its reserved size; checked %d:\n%s", len(snapshots), log)
	}
	t.Logf("%d snapshots", len(snapshots))
}

// loggedSchema is a version's schema string, which must name the given columns in order.
func loggedSchema(t *testing.T, table string, version int64, columns []string) string {
	stores, err := storage.NewRouter(storage.Config{})
	harness.Check(t, err)
	root, err := storage.ParseLocation(table)
	harness.Check(t, err)
	versions, err := deltaread.NewLog(stores, root, deltaread.NewCache(1<<20)).Refresh(t.Context())
	harness.Check(t, err)
	header, err := versions.Header(t.Context(), version)
	harness.Check(t, err)
	if names := header.Schema.Names(); fmt.Sprintf("%q", names) != fmt.Sprintf("%q", columns) {
		t.Errorf("%s v%d has columns %q, want %q", table, version, names, columns)
	}
	return header.Metadata.SchemaString
}

func TestCorpusTablesThatCannotBeServedFail(t *testing.T) {
	t.Parallel()
	source, tables := testenv.Corpus(t)
	daemon := harness.Mount(t, source)
	for name, table := range tables {
		if table.Refuse == "" {
			continue
		}
		dir := daemon.Path(name, "latest")
		files, err := os.ReadDir(dir)
		for i := 0; i < len(files) && err == nil; i++ {
			_, err = os.ReadFile(filepath.Join(dir, files[i].Name()))
		}
		if err == nil {
			t.Errorf("%s is served, although: %s", name, table.Refuse)
		}
	}
}
