package content

import (
	"bytes"
	"io"
	"iter"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/cache"
	"github.com/deltamount/deltamount/internal/conform"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/internal/testenv"
	"github.com/deltamount/deltamount/internal/testenv/emulator"
	"github.com/deltamount/deltamount/internal/testenv/synthetic"
)

var check = testenv.Check

// rig is a server and the newest version of one table.
type rig struct {
	*Server
	t        testing.TB
	table    *synthetic.Table
	bucket   *emulator.Bucket // nil for a local table
	cacheDir string
	specs    []Spec // by path
}

func localRig(t testing.TB, table *synthetic.Table) *rig {
	r := &rig{t: t, table: table, cacheDir: t.TempDir()}
	return r.restart()
}

func remoteRig(t testing.TB, table *synthetic.Table) *rig {
	r := &rig{t: t, table: table, cacheDir: t.TempDir(), bucket: emulator.New(t, storage.GCS)}
	check(t, r.bucket.Upload(table.Dir, "t"))
	return r.restart()
}

func eachPlace(t *testing.T, test func(*testing.T, func(testing.TB, *synthetic.Table) *rig)) {
	t.Run("local", func(t *testing.T) { test(t, localRig) })
	t.Run("remote", func(t *testing.T) { test(t, remoteRig) })
}

// restart keeps only what is on disk.
func (r *rig) restart() *rig {
	root, config := storage.Location{Scheme: storage.Local, Key: r.table.Dir}, storage.Config{}
	if r.bucket != nil {
		root, config = r.bucket.Location("t"), emulator.Config(r.bucket)
	}
	if r.Server != nil {
		r.cache.Close()
	}
	r.Server = newServer(r.t, config, r.cacheDir)
	var err error
	r.specs, err = latestSpecs(r.t, r.stores, root)
	check(r.t, err)
	if r.bucket != nil {
		r.bucket.Proxy.Reset()
	}
	return r
}

func newServer(t testing.TB, config storage.Config, cacheDir string) *Server {
	stores, err := storage.NewRouter(config)
	check(t, err)
	c, err := cache.Open(cacheDir, 1<<30)
	check(t, err)
	t.Cleanup(c.Close)
	return NewServer(stores, c, slog.New(slog.DiscardHandler))
}

func latestSpecs(t testing.TB, stores *storage.Router, root storage.Location) (specs []Spec, err error) {
	versions, err := deltaread.NewLog(stores, root, deltaread.NewCache(64<<20)).Refresh(t.Context())
	if err != nil {
		return nil, err
	}
	state, err := versions.State(t.Context(), versions.Latest())
	if err != nil {
		return nil, err
	}
	for file := range state.Files() {
		specs = append(specs, Spec{Table: root, State: state, File: file})
	}
	slices.SortFunc(specs, func(a, b Spec) int { return strings.Compare(a.File.Path(), b.File.Path()) })
	return specs, nil
}

func (r *rig) next(i int) Next {
	return func() iter.Seq[Spec] { return slices.Values(r.specs[i+1:]) }
}

func (r *rig) storedPath(i int) string { return filepath.Join(r.table.Dir, r.specs[i].File.Path()) }

func (r *rig) size(i int) int64 {
	r.t.Helper()
	size, settled := r.Size(r.t.Context(), r.specs[i], nil)
	if !settled {
		r.t.Fatal("the size is not settled")
	}
	return size
}

func (r *rig) openFile(i int, next Next) *File {
	r.t.Helper()
	file, err := r.Open(r.t.Context(), r.specs[i], next)
	check(r.t, err)
	return file
}

func (r *rig) wantOpenError(i int, cause string) {
	r.t.Helper()
	_, err := r.Open(r.t.Context(), r.specs[i], nil)
	if err == nil || !strings.Contains(err.Error(), cause) || !strings.Contains(err.Error(), r.specs[i].File.Path()) {
		r.t.Fatalf("got %v, want an error with the file's name and %q", err, cause)
	}
}

func (r *rig) blobs() int {
	names, err := filepath.Glob(filepath.Join(r.cacheDir, "*", "*.blob"))
	check(r.t, err)
	return len(names)
}

func (r *rig) dataRequests() int { return r.bucket.Proxy.Counts().DataRequests }

// served reads a file as a mount does, by Direct where it can.
func served(t testing.TB, file *File) []byte {
	t.Helper()
	data := make([]byte, file.Size())
	offset := int64(0)
	for part := range slices.Chunk(data, 16<<10) {
		from, at := io.ReaderAt(file), offset
		if local, within, ok := file.Direct(offset, int64(len(part))); ok {
			from, at = local, within
		}
		_, err := from.ReadAt(part, at)
		check(t, err)
		offset += int64(len(part))
	}
	return data
}

// wantRows checks that the files, at the sizes that Size gives, hold the table's live rows.
func (r *rig) wantRows() {
	r.t.Helper()
	var count, sum int64
	for i := range r.specs {
		size := r.size(i)
		file := r.openFile(i, nil)
		data := served(r.t, file)
		check(r.t, file.Close())
		if int64(len(data)) != size {
			r.t.Fatalf("%d bytes were served for a size of %d", len(data), size)
		}
		footer, err := conform.ParseFooter(data, size)
		check(r.t, err)
		plan, err := conform.NewPlan(footer, conform.Target{Schema: delta.Schema{{Name: "c0", Type: delta.Type{Kind: delta.Long}}}})
		check(r.t, err)
		for batch, err := range plan.Rows(r.t.Context(), conform.Opened(bytes.NewReader(data)), nil) {
			check(r.t, err)
			for _, id := range batch.Column(0).(*array.Int64).Int64Values() {
				count, sum = count+1, sum+id
			}
		}
	}
	if count != r.table.Live || sum != r.table.IDSum {
		r.t.Fatalf("%d rows that sum to %d, want %d and %d", count, sum, r.table.Live, r.table.IDSum)
	}
}
