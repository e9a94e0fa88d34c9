package tests

import (
	"encoding/binary"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/internal/testenv"
	"github.com/deltamount/deltamount/internal/testenv/emulator"
	"github.com/deltamount/deltamount/internal/testenv/synthetic"
	"github.com/deltamount/deltamount/tests/harness"
)

// cachedMount is a synthetic table in S3, and a daemon for it that has not been started.
type cachedMount struct {
	*harness.Daemon
	t      *testing.T
	table  *synthetic.Table
	bucket *emulator.Bucket
}

func newCachedMount(t *testing.T, table *synthetic.Table, flags ...string) *cachedMount {
	bucket := emulator.New(t, storage.S3)
	harness.Check(t, bucket.Upload(table.Dir, "t"))
	return (&cachedMount{t: t, table: table, bucket: bucket}).another(flags...)
}

// another is a second daemon for the same table, with a cache of its own.
func (m *cachedMount) another(flags ...string) *cachedMount {
	other := *m
	other.Daemon = harness.NewDaemon(m.t, m.bucket.URL("t"), append(flags, "--read-only")...)
	other.Env = m.bucket.Env()
	return &other
}

func (m *cachedMount) tryScan(reader harness.Reader, version string, everyColumn bool) error {
	m.t.Helper()
	got, err := harness.Call[[2]int64](m.t, "scans.totals", peerArgs{"reader": reader, "path": m.Path(version), "every_column": everyColumn})
	if want := [2]int64{m.table.Live, m.table.IDSum}; err == nil && got != want {
		m.t.Fatalf("%s read a count and sum of %v, want %v", reader, got, want)
	}
	return err
}

func (m *cachedMount) scan(reader harness.Reader, version string, everyColumn bool) {
	m.t.Helper()
	harness.Check(m.t, m.tryScan(reader, version, everyColumn))
}

// traffic returns what was fetched since the last call, once the daemon has stopped fetching ahead.
func (m *cachedMount) traffic() emulator.Counts {
	for {
		counts := m.bucket.Proxy.Counts()
		if time.Sleep(50 * time.Millisecond); counts == m.bucket.Proxy.Counts() {
			m.bucket.Proxy.Reset()
			return counts
		}
	}
}

func (m *cachedMount) wantNoData(when string) {
	m.t.Helper()
	if counts := m.traffic(); counts.DataRequests != 0 {
		m.t.Errorf("%s: %d data requests, for %d bytes", when, counts.DataRequests, counts.DataBytes)
	}
}

// coldStart leaves the daemon running with an empty cache.
func (m *cachedMount) coldStart() {
	if m.Running() {
		m.Stop()
	}
	harness.Check(m.t, os.RemoveAll(m.CacheDir))
	m.bucket.Proxy.Reset()
	m.Start()
}

func (m *cachedMount) cacheFiles(pattern string) []string {
	names, err := filepath.Glob(filepath.Join(m.CacheDir, "*", pattern))
	harness.Check(m.t, err)
	return names
}

func listedSizes(t *testing.T, dir string) map[string]int64 {
	sizes := map[string]int64{}
	harness.Check(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			sizes[strings.TrimPrefix(path, dir)] = info.Size()
		}
		return err
	}))
	return sizes
}

// mixedFiles are small and large, as stored and with deletions.
func mixedFiles(t *testing.T, partitioned bool) *synthetic.Table {
	return synthetic.New(t, 4, partitioned).
		Append(synthetic.Files{Count: 6, Rows: 1000}).
		Append(synthetic.Files{Count: 3, Rows: 60_000, RowGroups: 2}).
		Append(synthetic.Files{Count: 2, Rows: 60_000, RowGroups: 2, DeleteEvery: 100_000})
}

func TestSecondScanMakesNoDataRequest(t *testing.T) {
	t.Parallel()
	for _, partitioned := range []bool{false, true} {
		m := newCachedMount(t, mixedFiles(t, partitioned).Append(synthetic.Files{}))
		for _, reader := range harness.ParquetReaders {
			m.coldStart()
			for _, everyColumn := range []bool{false, true} {
				when := fmt.Sprintf("%s, every column %v, partitioned %v", reader, everyColumn, partitioned)
				m.scan(reader, "latest", everyColumn)
				if counts := m.traffic(); counts.DataRequests == 0 || counts.DataBytes > m.table.Bytes()+1000 {
					t.Errorf("%s: the first scan fetched %d bytes of %d", when, counts.DataBytes, m.table.Bytes())
				}
				m.scan(reader, "v2", everyColumn)
				m.wantNoData(when + ", another version")
				m.Restart()
				m.scan(reader, "latest", everyColumn)
				m.wantNoData(when + ", remounted")
			}
		}
	}
}

func TestOneColumnOrFootersFetchAtMostTwiceTheNeed(t *testing.T) {
	t.Parallel()
	const files, columns, rows = 4, 10, 200_000
	for _, partitioned := range []bool{false, true} {
		m := newCachedMount(t, synthetic.New(t, columns, partitioned).Append(synthetic.Files{Count: files, Rows: rows, RowGroups: 5}))
		for _, reader := range harness.ParquetReaders {
			m.coldStart()
			count := harness.MustCall[int64](t, "scans.count_from_footers", peerArgs{"reader": reader, "path": m.Path("latest")})
			footers := m.traffic()
			m.coldStart()
			m.scan(reader, "latest", false)
			column := m.traffic()
			t.Logf("%s, partitioned %v: footers %+v, one column %+v", reader, partitioned, footers, column)

			// However short a footer is, pyarrow reads 64 KiB. Polars touches as much of a mapping, which is 17 pages.
			tail := map[harness.Reader]int64{harness.PyArrow: 64 << 10, harness.Polars: 68 << 10, harness.DuckDB: footerBytes(t, m.table)}[reader]
			if count != m.table.Live || footers.DataBytes > 2*files*tail {
				t.Errorf("%s counted %d rows from %d bytes, and needed %d", reader, count, footers.DataBytes, files*tail)
			}
			if needed := m.table.Bytes() / columns; column.DataBytes > 2*needed {
				t.Errorf("%s made the daemon fetch %d bytes for a column of %d", reader, column.DataBytes, needed)
			}
		}
	}
}

func footerBytes(t *testing.T, table *synthetic.Table) int64 {
	data, err := os.ReadFile(filepath.Join(table.Dir, table.Adds[0].Path))
	harness.Check(t, err)
	return int64(binary.LittleEndian.Uint32(data[len(data)-8:])) + 8
}

func TestColdScanMakesFewRequests(t *testing.T) {
	t.Parallel()
	small := newCachedMount(t, synthetic.New(t, 4, false).Append(synthetic.Files{Count: 60, Rows: 5000}))
	small.Start()
	small.scan(harness.DuckDB, "latest", true)
	if requests := small.traffic().DataRequests; requests != 60 {
		t.Errorf("%d requests for 60 small files", requests)
	}

	large := newCachedMount(t, synthetic.New(t, 4, false).Append(synthetic.Files{Count: 4, Rows: 250_000, RowGroups: 2}))
	large.Start()
	large.scan(harness.DuckDB, "latest", true)
	// Eight chunks a file, its footer, and a few more while the columns in use are learnt.
	if counts := large.traffic(); counts.DataRequests > 4*16 || counts.DataBytes != large.table.Bytes() {
		t.Errorf("%d requests for %d of %d bytes", counts.DataRequests, counts.DataBytes, large.table.Bytes())
	}
	harness.NeedRoot(t)
	large.Restart()
	large.scan(harness.DuckDB, "latest", true) // checks the cached bytes
	before := large.Proc("io", "syscr")
	large.scan(harness.DuckDB, "latest", true)
	if calls := large.Proc("io", "syscr") - before; calls > 200 {
		t.Errorf("the daemon read %d times, though the kernel can read wholly cached files by itself", calls)
	}
}

func TestScanOfOnePartitionFetchesNothingOfTheOthers(t *testing.T) {
	t.Parallel()
	table := t.TempDir()
	for range 4 {
		harness.WriteDelta(t, harness.DeltaWrite{Path: table, SQL: salesRows(0, 30), PartitionBy: []string{"region"}})
	}
	bucket := emulator.New(t, storage.GCS)
	harness.Check(t, bucket.Upload(table, "t"))
	mount := &cachedMount{Daemon: mountWithEnv(t, bucket, bucket.URL("t")), t: t, bucket: bucket}
	for _, glob := range []string{"latest/region=eu.*", "hive/latest/*/region=eu/*"} {
		if rows := harness.Query(t, fmt.Sprintf("FROM read_parquet('%s')", mount.Path(glob))); len(rows) != 40 {
			t.Errorf("%s has %d rows, want 40", glob, len(rows))
		}
	}
	if fetched := mount.traffic().DataRequests; fetched != 4 {
		t.Errorf("%d data requests, want one for each of the partition's 4 files", fetched)
	}
}

func TestListingFetchesOnlyFootersThatTheLogDoesNotSettle(t *testing.T) {
	t.Parallel()
	m := newCachedMount(t, mixedFiles(t, false).Append(synthetic.Files{Count: 5, Rows: 20_000, NoStats: true}))
	m.Start()
	testenv.Output(t, testenv.Command(t, "ls", m.Path("latest")))
	m.wantNoData("ls")
	testenv.Output(t, testenv.Command(t, "ls", "-l", m.Path("v2")))
	m.wantNoData("ls -l with statistics")
	if rewritten := m.cacheFiles("*.blob"); len(rewritten) > 0 {
		t.Errorf("ls -l rewrote %v", rewritten)
	}
	testenv.Output(t, testenv.Command(t, "ls", "-l", m.Path("latest")))
	if counts := m.traffic(); counts.DataRequests != 5 || counts.DataBytes > 5*4<<10 {
		t.Errorf("%d requests for %d bytes, want five footers", counts.DataRequests, counts.DataBytes)
	}
	m.Restart()
	testenv.Output(t, testenv.Command(t, "ls", "-l", m.Path("latest")))
	m.wantNoData("ls -l after a remount")
}

func TestSeparateCachesListTheSameNamesAndSizes(t *testing.T) {
	t.Parallel()
	warm := newCachedMount(t, mixedFiles(t, true).Append(synthetic.Files{Count: 2, Rows: 10, NoStats: true, Lacks: 2}))
	cold := warm.another()
	warm.Start()
	cold.Start()
	warm.scan(harness.DuckDB, "latest", true)
	testenv.Output(t, harness.Deltamount(t, "warm", warm.Path("hive")))
	warm.Restart()
	for _, dir := range []string{"latest", "hive/latest"} {
		if a, b := listedSizes(t, warm.Path(dir)), listedSizes(t, cold.Path(dir)); len(a) != len(warm.table.Adds) || !maps.Equal(a, b) {
			t.Errorf("%s differs:\n%v\n%v", dir, a, b)
		}
	}
}

// scanWithinLimit scans a table while watching the cache's size on disk.
func (m *cachedMount) scanWithinLimit(limit int64) {
	done, peak := make(chan struct{}), make(chan int64, 1)
	go func() {
		var most int64
		for {
			select {
			case <-done:
				peak <- most
				return
			case <-time.After(2 * time.Millisecond):
				// One walk can count both an evicted entry and what took its place, so an excess must repeat.
				most = max(most, min(bytesOnDisk(m.CacheDir), bytesOnDisk(m.CacheDir), bytesOnDisk(m.CacheDir)))
			}
		}
	}()
	func() {
		defer close(done)
		m.scan(harness.DuckDB, "latest", true)
		m.scan(harness.Polars, "latest", true) // keeps many files open
	}()
	most, memory := <-peak, m.PeakMemory()
	m.t.Logf("at most %d bytes on disk and %d in memory; %d bytes fetched for two scans of %d", most, memory, m.traffic().DataBytes, m.table.Bytes())
	if most > limit || most < limit/2 || memory > 512e6 {
		m.t.Errorf("%d bytes on disk with a limit of %d, and %d in memory", most, limit, memory)
	}
}

func bytesOnDisk(dir string) (total int64) {
	_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil { // entries come and go
			total += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
		return nil
	})
	return total
}

func TestScanOfFiveTimesTheCacheStaysInside(t *testing.T) {
	t.Parallel()
	table := synthetic.New(t, 4, false).
		Append(synthetic.Files{Count: 8, Rows: 100_000, RowGroups: 2}).
		Append(synthetic.Files{Count: 1, Rows: 300_000, RowGroups: 3}). // each of these is larger than the cache
		Append(synthetic.Files{Count: 1, Rows: 300_000, RowGroups: 3, DeleteEvery: 1000})
	m := newCachedMount(t, table, "--cache-size", "8MiB")
	m.Program = harness.ReleaseBinary(t)
	m.Start()
	m.scanWithinLimit(8 << 20)
}

func TestWarm(t *testing.T) {
	t.Parallel()
	m := newCachedMount(t, mixedFiles(t, true))
	warm := func(args ...string) harness.Outcome {
		command := harness.Deltamount(t, append([]string{"warm"}, args...)...)
		command.Env = append(command.Env, m.bucket.Env()...)
		return harness.Run(t, command)
	}
	for _, args := range [][]string{{m.Dir}, {m.Path("at/2999-01-01")}, {m.bucket.URL("t"), "--cache-dir", m.CacheDir}} {
		m.coldStart()
		if outcome := warm(args...); outcome.Status != 0 || !strings.HasPrefix(outcome.Stdout, "warmed 11 files") {
			t.Fatalf("warm %v: %+v", args, outcome)
		}
		m.traffic()
		m.scan(harness.DuckDB, "latest", true)
		m.wantNoData(fmt.Sprint("a scan after warm ", args))
	}

	m.coldStart()
	if outcome := warm(m.Path("v0", harness.Names(t, m.Path("v0"))[0]), "--json"); !strings.Contains(outcome.Stdout, `"files":1,`) || m.traffic().DataRequests != 1 {
		t.Errorf("warming one file: %+v", outcome)
	}
	m.bucket.Proxy.Inject(emulator.Fault{Failure: emulator.Deny, Match: emulator.Request.IsData})
	for cause, args := range map[string][]string{
		"deltamount status": {m.Dir}, "part-000": {m.bucket.URL("t")}, "the path chooses": {m.Dir, "--version", "0"}, "no such file": {m.Path("v9")},
	} {
		if outcome := warm(args...); outcome.Status != 1 || !strings.Contains(outcome.Stderr, cause) {
			t.Errorf("warm %v: %+v, want a failure with %q", args, outcome, cause)
		}
	}
}
