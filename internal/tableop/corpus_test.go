package tableop

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/cache"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/rowformat"
	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/internal/testenv"
	"github.com/deltamount/deltamount/parquetwrite"
	"github.com/deltamount/deltamount/snapshot/content"
	"github.com/deltamount/deltamount/tests/harness"
)

func localTable(t *testing.T, dir string) *Table {
	stores, err := storage.NewRouter(storage.Config{})
	harness.Check(t, err)
	disk, err := cache.Open(t.TempDir(), 1<<30)
	harness.Check(t, err)
	t.Cleanup(disk.Close)
	return &Table{
		Stores: stores, Log: deltaread.NewLog(stores, storage.Location{Scheme: storage.Local, Key: dir}, deltaread.NewCache(1<<26)),
		Content: content.NewServer(stores, disk, slog.New(slog.DiscardHandler)),
		Options: parquetwrite.Options{TempDir: t.TempDir()},
		Track:   func(string, int64, string) func(int64) { return func(int64) {} },
	}
}

// export writes a version as one Parquet file, and returns that and its digest.
func export(t *testing.T, table *Table, query Query) (path, digest string) {
	t.Helper()
	out, err := os.Create(filepath.Join(t.TempDir(), "rows.parquet"))
	harness.Check(t, err)
	defer out.Close()
	query.Limit = -1
	harness.Check(t, table.Cat(t.Context(), query, rowformat.Parquet, out))
	contents, err := harness.TryRead(t, harness.Reading{Reader: harness.PyArrow, Path: out.Name(), Digest: true})
	harness.Check(t, err)
	return out.Name(), contents.Digest
}

// Each table of the corpus is cloned, and the clone is deleted from and restored. Its rows are
// compared with the corpus's answers, and with what pyarrow keeps.
func TestCorpus(t *testing.T) {
	corpus, answers := testenv.Corpus(t)
	var cloned, deletedFrom atomic.Int64
	t.Run("tables", func(t *testing.T) {
		for name, answer := range answers {
			if answer.Refuse != "" || answer.Snapshots[answer.Latest].Digest == "" || answer.Snapshots[answer.Latest].Rows > corpusRowLimit {
				continue
			}
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				clone := localTable(t, filepath.Join(t.TempDir(), "clone"))
				if _, err := localTable(t, filepath.Join(corpus, name)).Clone(t.Context(), clone.Log.Root()); errors.Is(err, delta.ErrUnsupported) {
					t.Log(err)
					return
				} else if err != nil {
					t.Fatal(err)
				}
				cloned.Add(1)
				if deleteAndRestore(t, filepath.Join(corpus, name), clone, answer) {
					deletedFrom.Add(1)
				}
				checkVersions(t, clone, answer)
			})
		}
	})
	t.Logf("cloned %d tables and deleted from %d", cloned.Load(), deletedFrom.Load())
	if cloned.Load() < 60 || deletedFrom.Load() < 50 {
		t.Error("too many tables were refused")
	}
}

const corpusRowLimit = 20_000

func checkVersions(t *testing.T, clone *Table, answer testenv.CorpusTable) {
	versions, err := clone.Log.Refresh(t.Context())
	harness.Check(t, err)
	if all := versions.All(); !slices.Equal(all[:slices.Index(all, answer.Latest)+1], answer.Versions) {
		t.Errorf("the clone has the versions %v, want %v", versions.All(), answer.Versions)
	}
	for version, want := range answer.Snapshots {
		if want.Digest == "" || version == answer.Latest {
			continue
		}
		if _, got := export(t, clone, Query{Version: &version}); got != want.Digest {
			t.Errorf("version %d of the clone has other rows", version)
		}
		difference, err := clone.Diff(t.Context(), Point{Version: &version}, Point{})
		harness.Check(t, err)
		if from := difference.From; *from.Rows != want.Rows || from.Files != int64(want.LiveFiles) {
			t.Errorf("diff gives version %d %d rows in %d files, want %+v", version, *from.Rows, from.Files, want)
		}
	}
}

func deleteAndRestore(t *testing.T, source string, clone *Table, answer testenv.CorpusTable) (done bool) {
	before, digest := export(t, clone, Query{})
	if digest != answer.Snapshots[answer.Latest].Digest {
		t.Fatal("the clone has other rows")
	}
	split := harness.MustCall[*struct {
		Where      string
		Matching   int64
		KeptDigest string `json:"kept_digest"`
	}](t, "commands.split", map[string]string{"path": before})
	if split == nil {
		return false
	}
	if _, got := export(t, clone, Query{Where: new("(" + split.Where + ") IS NOT TRUE")}); got != split.KeptDigest {
		t.Errorf("filtering out %s leaves other rows than pyarrow keeps", split.Where)
	}
	deleted, err := clone.Delete(t.Context(), split.Where, false)
	if errors.Is(err, delta.ErrUnsupported) || err != nil && strings.Contains(err.Error(), "appendOnly") {
		t.Log(err)
		return false
	}
	harness.Check(t, err)
	if _, got := export(t, clone, Query{}); got != split.KeptDigest || deleted.RowsDeleted != split.Matching {
		t.Errorf("deleting %s (%+v) leaves other rows than pyarrow keeps", split.Where, deleted)
	}
	// The clone now has files of its own beside references, with their deletion vectors.
	if got, err := harness.TryRead(t, harness.Reading{Reader: harness.Deltalake, Path: clone.Log.Root().Key, Digest: true}); got.Digest != split.KeptDigest {
		if original, _ := harness.TryRead(t, harness.Reading{Reader: harness.Deltalake, Path: source, Digest: true}); original.Digest == digest {
			t.Errorf("deltalake reads the source, but finds %d other rows in the clone: %v", got.Count, err)
		}
	}
	_, err = clone.Restore(t.Context(), Point{Version: &answer.Latest})
	harness.Check(t, err)
	if _, got := export(t, clone, Query{}); got != digest {
		t.Error("the restored version has other rows")
	}
	return true
}
