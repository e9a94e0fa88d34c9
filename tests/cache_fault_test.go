package tests

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deltamount/deltamount/internal/testenv/emulator"
	"github.com/deltamount/deltamount/internal/testenv/synthetic"
	"github.com/deltamount/deltamount/tests/harness"
)

// readServed reads every file with no peer, which might keep a dead mount's files mapped.
func (m *cachedMount) readServed() error {
	entries, err := os.ReadDir(m.Path("latest"))
	for _, entry := range entries {
		if _, err := os.ReadFile(m.Path("latest", entry.Name())); err != nil {
			return err
		}
	}
	return err
}

func TestFailureOrCrashAtEachStepOfACacheWrite(t *testing.T) {
	t.Parallel()
	m := newCachedMount(t, mixedFiles(t, false), "--cache-size", "8MiB")
	plain := m.Env
	for _, label := range []string{"cache.write", "cache.index", "cache.build", "cache.publish", "cache.evict"} {
		m.Env = append(m.bucket.Env(), "DELTAMOUNT_FAULT=fail "+label+" 2")
		m.coldStart()
		if err := m.tryScan(harness.DuckDB, "latest", true); err != nil && label != "cache.build" {
			t.Errorf("a failure at %s reached the reader: %v", label, err)
		}
		m.scan(harness.DuckDB, "latest", true)

		m.Env = append(m.bucket.Env(), "DELTAMOUNT_FAULT=kill "+label+" 2")
		m.coldStart()
		_ = m.readServed() // eviction may take a second pass
		if m.readServed() == nil {
			t.Fatalf("%s was not reached", label)
		}
		m.Wait()
		m.Env = plain
		m.Start()
		m.scan(harness.DuckDB, "latest", true)
	}
}

func TestCacheCorruptedAfterACrashOrWipedUnderAMount(t *testing.T) {
	t.Parallel()
	m := newCachedMount(t, mixedFiles(t, false))
	m.Start()
	m.scan(harness.DuckDB, "latest", true)
	m.Kill()
	for _, name := range append(m.cacheFiles("*.object"), m.cacheFiles("*.blob")...) {
		file, err := os.OpenFile(name, os.O_WRONLY, 0)
		harness.Check(t, err)
		_, err = file.WriteAt(make([]byte, 4096), 1000) // a block of c0 that never reached the disk
		harness.Check(t, errors.Join(err, file.Close()))
	}
	m.Start()
	m.scan(harness.Polars, "latest", true)
	m.traffic()
	m.Restart()
	m.scan(harness.Polars, "latest", true)
	m.wantNoData("after healing")

	harness.Check(t, os.RemoveAll(m.CacheDir))
	m.scan(harness.PyArrow, "latest", true)
	if len(m.cacheFiles("*.object")) == 0 {
		t.Error("the cache was not filled again after a wipe")
	}
}

func TestFullCacheDisk(t *testing.T) {
	t.Parallel()
	disk := smallDisk(t, "16m")
	table := synthetic.New(t, 4, false).Append(synthetic.Files{Count: 3, Rows: 60_000}).Append(synthetic.Files{})
	m := newCachedMount(t, table)
	m.CacheDir = filepath.Join(disk, "cache")
	m.Start()
	filler := filepath.Join(disk, "filler")
	if err := os.WriteFile(filler, make([]byte, 16<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk: %v", err)
	}
	m.scan(harness.DuckDB, "latest", true) // stored bytes can pass through memory

	harness.Check(t, m.bucket.Upload(table.Append(synthetic.Files{Count: 1, Rows: 60_000, DeleteEvery: 10}).Dir, "t"))
	if err := m.tryScan(harness.DuckDB, "latest", true); err == nil || !strings.Contains(m.Log(), "no space left") {
		t.Errorf("a rewrite with no disk: %v\n%s", err, m.Log())
	}
	harness.Check(t, os.Remove(filler))
	m.scan(harness.DuckDB, "latest", true)

	// The disk is now smaller than the table and than the cache's limit, so entries must make way.
	harness.Check(t, m.bucket.Upload(table.Append(synthetic.Files{Count: 10, Rows: 60_000, DeleteEvery: 10}).Dir, "t"))
	harness.Check(t, m.readServed())
}

func TestStalledFetchHoldsUpNoShutdown(t *testing.T) {
	t.Parallel()
	m := newCachedMount(t, mixedFiles(t, false), "--store-timeout", "1h")
	m.Start()
	m.bucket.Proxy.Inject(emulator.Fault{Failure: emulator.StallBody, Match: emulator.Request.IsData})
	failed := make(chan error, 1)
	go func() { failed <- m.readServed() }()
	for m.bucket.Proxy.Counts().DataRequests == 0 && len(failed) == 0 {
		time.Sleep(time.Millisecond)
	}
	if m.Stop(); <-failed == nil {
		t.Error("the read succeeded")
	}
}

func TestVacuumUnderALiveMount(t *testing.T) {
	t.Parallel()
	table := mixedFiles(t, false)
	remote := newCachedMount(t, table)
	local := &cachedMount{Daemon: harness.NewDaemon(t, table.Dir), t: t, table: table}
	local.Start()
	remote.Start()
	local.scan(harness.DuckDB, "latest", true)
	remote.scan(harness.DuckDB, "latest", false)

	for _, add := range []int{0, 6, 9} { // small, large, and with deletions
		stored := filepath.Join(table.Dir, table.Adds[add].Path)
		harness.Check(t, os.Rename(stored, stored+".aside"))
		local.wantVacuumed(add)
		harness.Check(t, os.Rename(stored+".aside", stored))
	}
	local.scan(harness.DuckDB, "latest", true)

	harness.Check(t, remote.bucket.Direct.Remove(t.Context(), remote.bucket.Location("t/"+table.Adds[6].Path)))
	remote.scan(harness.DuckDB, "latest", false) // what is cached is still right
	remote.wantVacuumed(6)
	remote.coldStart()
	remote.wantVacuumed(6)
	harness.Check(t, remote.bucket.Upload(table.Dir, "t"))
	remote.scan(harness.DuckDB, "latest", true)
}

func (m *cachedMount) wantVacuumed(add int) {
	m.t.Helper()
	if sizes := listedSizes(m.t, m.Path("latest")); len(sizes) != len(m.table.Adds) {
		m.t.Errorf("%d of %d files are listed", len(sizes), len(m.table.Adds))
	}
	if err := m.readServed(); !errors.Is(err, syscall.EIO) {
		m.t.Errorf("reading a vacuumed file: %v, want EIO", err)
	}
	if m.tryScan(harness.DuckDB, "latest", true) == nil || !strings.Contains(m.Log(), m.table.Adds[add].Path+": it is gone") {
		m.t.Errorf("the scan succeeded, or the log does not name the file:\n%s", m.Log())
	}
}
