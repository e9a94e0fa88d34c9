package tests

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/internal/testenv/emulator"
	"github.com/deltamount/deltamount/tests/harness"
)

// faultyTable is a mounted cloud table to which another host, unharmed by the faults, also commits.
type faultyTable struct {
	*harness.Daemon
	t      *testing.T
	bucket *emulator.Bucket
	other  *harness.Daemon
	files  [][]byte // file N holds the one row salesRows(N, N+1)
}

func newFaultyTable(t *testing.T, bucket *emulator.Bucket) *faultyTable {
	table := newHandMadeTable(t)
	table.commit()
	harness.Check(t, bucket.Upload(table.Dir, "lake/t"))
	return &faultyTable{
		t: t, bucket: bucket, Daemon: mountWithEnv(t, bucket, bucket.URL("lake"), "--store-timeout", "2s"),
		other: mountWithEnv(t, bucket, bucket.URL("lake/t")),
	}
}

func (f *faultyTable) nextFile() (name string, content []byte) {
	n := len(f.files)
	f.files = append(f.files, salesParquet(f.t, n, n+1))
	return fmt.Sprint(n, ".parquet"), f.files[n]
}

func (f *faultyTable) commitElsewhere() {
	name, content := f.nextFile()
	harness.Check(f.t, os.WriteFile(f.other.Path("drop", name), content, 0o644))
}

// readLatest fails the test if it gets anything but an error or exactly the files committed so far.
func (f *faultyTable) readLatest() error {
	f.t.Helper()
	entries, err := os.ReadDir(f.Path("t", "latest"))
	if err != nil {
		return err
	}
	left := slices.Clone(f.files)
	for _, entry := range entries {
		content, err := os.ReadFile(f.Path("t", "latest", entry.Name()))
		if err != nil {
			return err
		}
		left = slices.DeleteFunc(left, func(file []byte) bool { return string(file) == string(content) })
	}
	if len(entries) != len(f.files) || len(left) > 0 {
		f.t.Fatalf("latest has %d files and lacks %d of the %d committed", len(entries), len(left), len(f.files))
	}
	return nil
}

// during runs a job under a fault. It must succeed if the fault passes, and otherwise give EIO, name
// the location in the log, and succeed once the fault is gone.
func (f *faultyTable) during(what string, fault emulator.Fault, job func() error) {
	f.t.Helper()
	logged := len(f.Log())
	f.bucket.Proxy.Inject(fault)
	err := job()
	f.bucket.Proxy.Heal()
	if fault.Times == 0 {
		if !errors.Is(err, syscall.EIO) || !strings.Contains(f.Log()[logged:], f.bucket.Name) {
			f.t.Errorf("%s under a lasting %s gave %v, and logged %q", what, fault.Failure, err, f.Log()[logged:])
		}
		err = job()
	}
	if err != nil {
		f.t.Fatalf("%s after %+v: %v", what, fault, err)
	}
}

func (f *faultyTable) survive(failure emulator.Failure, times int) {
	f.t.Helper()
	f.commitElsewhere()
	f.during("listing", emulator.Fault{Failure: failure, Times: times}, f.readLatest)
	f.commitElsewhere()
	f.during("reading", emulator.Fault{Failure: failure, Times: times, Match: emulator.Request.IsData}, f.readLatest)
	f.dropDuring(failure, times)
}

func (f *faultyTable) dropDuring(failure emulator.Failure, times int) {
	f.t.Helper()
	name, content := f.nextFile()
	drop := func() error { return os.WriteFile(f.Path("t", "drop", name), content, 0o644) }
	// Whether a commit that got no answer succeeds depends on whether it reached the store.
	f.bucket.Proxy.Inject(emulator.Fault{Failure: failure, Times: times, Match: emulator.Request.IsCommit})
	err := drop()
	f.bucket.Proxy.Heal()
	want := syscall.EIO
	if failure == emulator.Deny || failure == emulator.Expire {
		want = syscall.EACCES
	}
	if err != nil && (times > 0 || !errors.Is(err, want)) {
		f.t.Errorf("a drop under %s gave %v", failure, err)
	}
	if err != nil {
		harness.Check(f.t, drop())
	}
	harness.Check(f.t, f.readLatest())
}

func TestStoreFaultsGiveRightBytesOrAnErrorAndThenRecover(t *testing.T) {
	t.Parallel()
	passing := []emulator.Failure{emulator.ServerError, emulator.Throttle, emulator.Disconnect, emulator.TruncateBody, emulator.LoseReply}
	// The lasting failures take longest, and the storage package tries each on every cloud.
	lasting := map[storage.Scheme][]emulator.Failure{
		storage.S3:    {emulator.Expire, emulator.TruncateBody},
		storage.GCS:   {emulator.Deny, emulator.ServerError, emulator.LoseReply},
		storage.Azure: {emulator.Deny, emulator.Throttle, emulator.Disconnect},
	}
	emulator.EachCloud(t, func(t *testing.T, bucket *emulator.Bucket) {
		table := newFaultyTable(t, bucket)
		for _, failure := range passing {
			table.survive(failure, 1)
		}
		for _, failure := range lasting[bucket.Scheme] {
			table.survive(failure, 0)
		}
		wantStoredRows(t, bucket, "lake/t", salesRows(0, len(table.files)))
	})
}

func TestStalledStoreGivesAnErrorAndThenRecovers(t *testing.T) {
	t.Parallel()
	table := newFaultyTable(t, emulator.New(t, storage.S3))
	table.commitElsewhere()
	table.during("listing", emulator.Fault{Failure: emulator.Stall}, table.readLatest)
	table.commitElsewhere()
	table.during("reading", emulator.Fault{Failure: emulator.StallBody, Times: 1, Match: emulator.Request.IsData}, table.readLatest)
	table.dropDuring(emulator.Stall, 1)
}

func TestFolderIsNeverEmptyBecauseItsStoreFails(t *testing.T) {
	t.Parallel()
	emulator.EachCloud(t, func(t *testing.T, bucket *emulator.Bucket) {
		table := newHandMadeTable(t)
		table.commit()
		harness.Check(t, bucket.Upload(table.Dir, "lake/team/t"))
		mount := mountWithEnv(t, bucket, bucket.URL("lake"), "--store-timeout", "2s")
		wantErrors := func(dirs ...string) {
			t.Helper()
			for _, dir := range dirs {
				if names, err := os.ReadDir(mount.Path(dir)); !errors.Is(err, syscall.EIO) {
					t.Errorf("%q lists %v, %v", dir, names, err)
				}
			}
		}
		bucket.Proxy.Inject(emulator.Fault{Failure: emulator.Deny})
		wantErrors("", "team", "team/t")
		bucket.Proxy.Heal()
		wantListing(t, mount.Path("team"), "t")
		onlyFileIn(t, mount.Path("team", "t", "latest"))

		bucket.Proxy.Close()
		wantErrors("team/t/latest")
		mount.Stop()
	})
}

func TestFilesStayInReachWhileTheStoreFails(t *testing.T) {
	t.Parallel()
	bucket, table := emulator.New(t, storage.S3), newHandMadeTable(t)
	table.commit()
	harness.Check(t, bucket.Upload(table.Dir, "lake/team/t"))
	mount := mountWithEnv(t, bucket, bucket.URL("lake"), "--store-timeout", "2s")
	file := onlyFileIn(t, mount.Path("team", "t", "latest"))
	bucket.Proxy.Inject(emulator.Fault{Failure: emulator.Deny})
	for _, dir := range []string{"team", "team/t", "team/t/latest"} {
		// For mkdir the kernel looks a name up again, as it does for any call once the name has expired.
		if err := os.Mkdir(mount.Path(dir), 0o755); !errors.Is(err, fs.ErrExist) {
			t.Errorf("a new lookup of %s: %v", dir, err)
		}
		if _, err := os.Stat(file); err != nil {
			t.Errorf("after a new lookup of %s: %v", dir, err)
		}
	}
}

func TestFailureOrCrashInALocalWriteLeavesNoPartialFile(t *testing.T) {
	t.Parallel()
	table, rows := newHandMadeTable(t), 0
	table.commit()
	mount := harness.NewDaemon(t, table.Dir)
	for _, fault := range []string{"fail storage.write", "kill storage.link", "fail storage.sync-name", "kill storage.sync-name"} {
		for _, nth := range []string{" 1", " 2"} { // the data file, then the log entry
			drop := func() error { return os.WriteFile(mount.Path("drop", fmt.Sprint(rows)), table.file(rows), 0o644) }
			mount.Env = []string{"DELTAMOUNT_FAULT=" + fault + nth}
			mount.Start()
			err := drop()
			if err == nil && fault != "fail storage.sync-name" { // after that one, reading back may settle it
				t.Errorf("the drop survived %s", fault+nth)
			}
			mount.Kill()
			mount.Env = nil
			mount.Start()
			harness.Check(t, drop())
			mount.Stop()
			rows++
		}
	}
	harness.WantRows(t, table.Dir, salesRows(0, rows), harness.Deltalake)
	harness.Check(t, filepath.WalkDir(table.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && strings.HasPrefix(entry.Name(), ".") {
			t.Errorf("%s was left behind", path)
		}
		return err
	}))
}
