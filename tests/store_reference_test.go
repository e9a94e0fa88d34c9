package tests

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/internal/testenv/emulator"
	"github.com/deltamount/deltamount/internal/testenv/logtest"
	"github.com/deltamount/deltamount/tests/harness"
)

// handMadeTable is a log written line by line. Its file N holds the one row salesRows(N, N+1).
type handMadeTable struct {
	t *testing.T
	*logtest.Table
	files   map[int][]byte
	pending []string
}

// handMadeMetadata takes columns as "name type".
func handMadeMetadata(id, partitionColumns string, columns ...string) string {
	for i, column := range columns {
		name, kind, _ := strings.Cut(column, " ")
		columns[i] = fmt.Sprintf(`{"name":%q,"type":%q,"nullable":true,"metadata":{}}`, name, kind)
	}
	return fmt.Sprintf(`{"metaData":{"id":%q,"format":{"provider":"parquet","options":{}},"schemaString":%q,"partitionColumns":%s,"configuration":{}}}`,
		id, `{"type":"struct","fields":[`+strings.Join(columns, ",")+`]}`, partitionColumns)
}

func newHandMadeTable(t *testing.T) *handMadeTable {
	return &handMadeTable{
		t: t, Table: logtest.New(t), files: map[int][]byte{},
		pending: []string{logtest.Protocol, handMadeMetadata("id", "[]", "id long", "region string", "amount double")},
	}
}

func (h *handMadeTable) file(n int) []byte {
	if h.files[n] == nil {
		h.files[n] = salesParquet(h.t, n, n+1)
	}
	return h.files[n]
}

// store puts a file in a bucket and returns its URL.
func (h *handMadeTable) store(bucket *emulator.Bucket, key string, n int) string {
	harness.Check(h.t, bucket.Direct.Replace(h.t.Context(), bucket.Location(key), h.file(n)))
	return bucket.URL(key)
}

// save puts a file on local disk and returns its path.
func (h *handMadeTable) save(path string, content []byte) string {
	harness.Check(h.t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, content, 0o644)))
	return path
}

func (h *handMadeTable) add(path string, n int) {
	add := delta.Add{Path: path, Size: int64(len(h.file(n))), ModificationTime: 1, DataChange: true}
	h.pending = append(h.pending, logtest.Line(delta.Action{Add: &add}))
}

func (h *handMadeTable) commit() {
	h.Commit(h.pending...)
	h.pending = nil
}

// commitEach makes a version for each path, whose only file is file 0 at that path.
func (h *handMadeTable) commitEach(paths ...string) {
	for _, path := range paths {
		h.add(path, 0)
		h.commit()
		h.pending = []string{logtest.Remove(path)}
	}
}

// wantFollowed checks each version of commitEach: "" means that its file is served, and any other
// text that it is refused for that cause.
func (h *handMadeTable) wantFollowed(mount *harness.Daemon, causes ...string) {
	h.t.Helper()
	for version, cause := range causes {
		logged := len(mount.Log())
		content, err := os.ReadFile(onlyFileIn(h.t, mount.Path(fmt.Sprint("v", version))))
		if cause == "" && (err != nil || string(content) != string(h.file(0))) {
			h.t.Errorf("version %d gave %d bytes, %v", version, len(content), err)
		} else if cause != "" && (!errors.Is(err, syscall.EIO) || !strings.Contains(mount.Log()[logged:], cause)) {
			h.t.Errorf("version %d gave %v, want EIO and %q in the log", version, err, cause)
		}
	}
}

func TestOneTableWithFilesEverywhere(t *testing.T) {
	t.Parallel()
	s3, gcs, azure := emulator.New(t, storage.S3), emulator.New(t, storage.GCS), emulator.New(t, storage.Azure)
	first, firstErr := s3.RestrictedEntry("team")
	second, secondErr := s3.RestrictedEntry("team2")
	harness.Check(t, errors.Join(firstErr, secondErr))
	config, table, disk := emulator.Config(gcs, azure), newHandMadeTable(t), t.TempDir()
	config.Stores = append(config.Stores, first, second)

	for n, url := range []string{
		"s3://" + s3.Name + "/team/0", "s3n://" + s3.Name + "/team2/1", "gs://" + gcs.Name + "/a%20b/2",
		"abfss://" + azure.Name + "@" + emulator.AzureAccount + ".dfs.core.windows.net/3",
		"https://" + emulator.AzureAccount + ".blob.core.windows.net/" + azure.Name + "/50%25/4",
		"file:" + table.save(disk+"/5", table.file(5)), "6",
	} {
		table.add(url, n)
	}
	table.commit()
	table.store(s3, "team/0", 0)
	table.store(s3, "team2/1", 1)
	table.store(gcs, "a b/2", 2)
	table.store(azure, "3", 3)
	table.store(azure, "50%/4", 4)
	table.save(table.Dir+"/6", table.file(6))
	harness.Check(t, s3.Upload(table.Dir, "team/table"))

	for _, source := range []string{table.Dir, s3.URL("team/table")} {
		mount := harness.Mount(t, source, "--config", emulator.ConfigFile(t, config), "--allow-ref", disk)
		harness.WantRows(t, mount.Path("latest"), salesRows(0, 7))
	}

	first.Prefix = s3.URL("") // one key for both prefixes
	config.Stores = append(config.Stores[:2], first)
	mount := harness.Mount(t, table.Dir, "--config", emulator.ConfigFile(t, config))
	if _, err := harness.TryRead(t, harness.Reading{Reader: harness.DuckDB, Path: mount.Path("latest")}); err == nil ||
		!strings.Contains(mount.Log(), s3.URL("team2/1")+": the store answered 403") {
		t.Errorf("reading with the wrong key gave %v", err)
	}
}

func TestLogWithTheQuirksOfXdlake(t *testing.T) {
	t.Parallel()
	gcs, azure, table, disk := emulator.New(t, storage.GCS), emulator.New(t, storage.Azure), newHandMadeTable(t), t.TempDir()
	rows := func(id int) string {
		return fmt.Sprintf("SELECT %d::BIGINT AS id, TIMESTAMP '2026-01-02 03:04:05' AS at, 'NaN'::DOUBLE AS x, 7::BIGINT AS n, true AS flag", id)
	}
	upload := func(bucket *emulator.Bucket, key string) func([]byte) {
		return func(content []byte) {
			harness.Check(t, bucket.Direct.Replace(t.Context(), bucket.Location(key), content))
		}
	}
	save := func(path string) func([]byte) { return func(content []byte) { table.save(path, content) } }
	const usual = `{"n":7,"flag":true}`
	table.pending = []string{logtest.Protocol}
	var all []string
	for id, file := range []struct {
		path, partition, leftOut string
		put                      func([]byte)
	}{
		{"n=7/a b 50%.parquet", usual, "n, flag", save(table.Dir + "/n=7/a b 50%.parquet")},
		{disk + "/p=a%20b/c.parquet", usual, "n, flag", save(disk + "/p=a%20b/c.parquet")},
		{gcs.URL("data//p=a%2Fb/c.parquet"), `{"n":"7","flag":"True","extra":1}`, "n, flag", upload(gcs, "data//p=a%2Fb/c.parquet")},
		{azure.URL("d#e.parquet"), `{"flag":true}`, "flag", upload(azure, "d#e.parquet")},
	} {
		written := filepath.Join(t.TempDir(), "file")
		harness.WriteParquet(t, written, "SELECT * EXCLUDE ("+file.leftOut+") FROM ("+rows(id)+")")
		content, err := os.ReadFile(written)
		harness.Check(t, err)
		file.put(content)
		table.pending = append(table.pending,
			handMadeMetadata(fmt.Sprint("id", id), `["n","flag"]`, "id long", "at timestamp_ntz", "x double", "n long", "flag boolean"),
			fmt.Sprintf(`{"add":{"path":%q,"partitionValues":%s,"size":%d,"modificationTime":1,"dataChange":false,"stats":%q}}`,
				file.path, file.partition, len(content), `{"numRecords":1,"minValues":{"x":NaN},"maxValues":{"x":NaN},"nullCount":{"x":0}}`))
		table.commit()
		all = append(all, rows(id))
	}
	table.Write(delta.CommitName(table.Next), "") // the newest entry is empty for a moment

	mount := harness.Mount(t, table.Dir, "--config", emulator.ConfigFile(t, emulator.Config(gcs, azure)))
	harness.WantRows(t, mount.Path("latest"), strings.Join(all, " UNION ALL "))
}

func TestHostsThatALogNamesAreNotContacted(t *testing.T) {
	t.Parallel()
	named := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("it was asked for %s", r.URL) }))
	defer named.Close()
	host, table, azure := named.Listener.Addr().String(), newHandMadeTable(t), emulator.New(t, storage.Azure)
	table.commitEach("http://"+host+"/a", "https://"+host+"/box/a", "abfss://box@"+host+"/a", "az://"+host+"/a", "file://"+host+"/a")
	table.wantFollowed(mountWithEnv(t, azure, table.Dir), "not followed", "not followed", "not followed", "no valid bucket", "must not name a host")
}

func TestRemoteTableReachesOnlyAllowedLocalFiles(t *testing.T) {
	t.Parallel()
	s3, table, disk := emulator.New(t, storage.S3), newHandMadeTable(t), t.TempDir()
	allowed, private := table.save(disk+"/data/a", table.file(0)), table.save(disk+"/data2/a", table.file(0))
	harness.Check(t, os.Symlink(private, disk+"/data/link"))
	table.commitEach(allowed, "file://"+private, disk+"/data/../data2/a", disk+"/data/link")
	harness.Check(t, s3.Upload(table.Dir, "t"))

	const refused = "a remote table names a local file"
	table.wantFollowed(mountWithEnv(t, s3, s3.URL("t")), refused, refused, refused, refused)
	table.wantFollowed(mountWithEnv(t, s3, s3.URL("t"), "--allow-ref", disk+"/data"), "", refused, refused, refused)
}

func TestSharedMountFollowsOnlyAllowedReferences(t *testing.T) {
	t.Parallel()
	harness.NeedRoot(t) // for --allow-other
	s3, table := emulator.New(t, storage.S3), newHandMadeTable(t)
	outside := filepath.Dir(table.save(table.Dir+"2/a", table.file(0)))
	table.save(table.Dir+"/own", table.file(0))
	harness.Check(t, errors.Join(os.Symlink(outside+"/a", table.Dir+"/link"), os.Symlink(outside, table.Dir+"/folder")))
	beside := filepath.Base(outside) + "/a"
	table.commitEach("own", outside+"/a", "../"+beside, "%2E%2E/"+beside, "link", "folder/a", table.store(s3, "data/a", 0))

	// What one mount has cached must not serve another that may not follow the reference.
	mount := mountWithEnv(t, s3, table.Dir)
	table.wantFollowed(mount, "", "", "", "", "", "", "")
	const refused = "outside what is mounted with --allow-other"
	mount.Flags = []string{"--allow-other"}
	mount.Restart()
	table.wantFollowed(mount, "", refused, refused, refused, refused, refused, refused)
	mount.Flags = append(mount.Flags, "--allow-ref", outside, "--allow-ref", s3.URL("data"))
	mount.Restart()
	table.wantFollowed(mount, "", "", "", "", "", "", "")

	lake := t.TempDir()
	harness.Check(t, errors.Join(os.Symlink(table.Dir, lake+"/table"), os.Mkdir(lake+"/log", 0o755),
		os.Symlink(filepath.Join(table.Dir, delta.LogDir), filepath.Join(lake, "log", delta.LogDir))))
	shared := harness.Mount(t, lake, "--allow-other")
	for _, name := range []string{"table", "log"} {
		if names, err := os.ReadDir(shared.Path(name, "v0")); err == nil {
			t.Errorf("%s, a symlink out of the source, lists %v", name, names)
		}
	}
}

func TestRefusedReferenceIsNamedOnce(t *testing.T) {
	t.Parallel()
	harness.NeedRoot(t) // for --allow-other
	table, disk := newHandMadeTable(t), t.TempDir()
	table.commitEach(table.save(disk+"/first.parquet", table.file(0)), "../second.parquet", "ftp://127.0.0.1/third.parquet")
	mount := harness.Mount(t, table.Dir, "--allow-other")
	table.wantFollowed(mount, "give --allow-ref "+disk, "give --allow-ref "+filepath.Dir(table.Dir), "not followed")
	for line := range strings.Lines(mount.Log()) {
		if _, cause, found := strings.Cut(line, " error="); found && strings.Count(cause, ".parquet") != 1 {
			t.Errorf("the file is not named once in %s", cause)
		}
	}
}

func TestOnlyParquetIsServed(t *testing.T) {
	t.Parallel()
	table := newHandMadeTable(t)
	table.save(table.Dir+"/text", []byte(strings.Repeat("x", len(table.file(0)))))
	harness.Check(t, syscall.Mkfifo(table.Dir+"/fifo", 0o644))
	table.commitEach("text", "fifo", os.DevNull, delta.LogDir)
	const irregular = "not a regular file"
	table.wantFollowed(harness.Mount(t, table.Dir), "Parquet", irregular, irregular, irregular)
}
