package tests

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/internal/testenv"
	"github.com/deltamount/deltamount/internal/testenv/emulator"
	"github.com/deltamount/deltamount/tests/harness"
)

// stalledDrop mounts a cloud table and starts a cp whose commit the store leaves unanswered.
func stalledDrop(t *testing.T, flags ...string) (*harness.Daemon, *emulator.Bucket, *exec.Cmd) {
	t.Helper()
	lake, newFile := serviceLake(t)
	bucket := emulator.New(t, storage.S3)
	harness.Check(t, bucket.Upload(lake, "lake"))
	daemon := mountWithEnv(t, bucket, bucket.URL("lake"), append(flags, "--store-timeout", "5m")...)

	bucket.Proxy.Inject(emulator.Fault{Failure: emulator.Stall, Match: emulator.Request.IsCommit})
	drop := testenv.Command(t, "cp", newFile, daemon.Path("sales", "drop"))
	harness.Check(t, drop.Start())
	pollUntil(t, "the commit is sent", func() bool { return slices.ContainsFunc(bucket.Proxy.Requests(), emulator.Request.IsCommit) })
	return daemon, bucket, drop
}

func TestStopLetsACommitFinish(t *testing.T) {
	t.Parallel()
	daemon, bucket, drop := stalledDrop(t)
	harness.Check(t, syscall.Kill(daemon.PID(), syscall.SIGTERM))
	pollUntil(t, "the mount point is free", func() bool { return len(mountsAt(t, daemon.Dir)) == 0 })
	time.Sleep(time.Second) // long enough for a daemon that did not wait to be gone
	bucket.Proxy.Heal()
	if err, status := drop.Wait(), daemon.Wait(); err != nil || status != 0 {
		t.Errorf("cp ended with %v, and the daemon with status %d", err, status)
	}
	stored := t.TempDir()
	harness.Check(t, bucket.Download("lake/sales", stored))
	harness.WantRows(t, stored, serviceBothRows, harness.Deltalake)
}

func TestDeadStoreDoesNotHangTheStop(t *testing.T) {
	t.Parallel()
	daemon, bucket, drop := stalledDrop(t, "--stop-timeout", "100ms")
	wantStatus(t, daemon.Dir, "1h", 0, "new.parquet")
	if status := daemon.Signal(syscall.SIGTERM); status != 1 || drop.Wait() == nil || !strings.Contains(daemon.Log(), "still in flight") {
		t.Errorf("the daemon ended with status %d and cp with %s, want both to fail", status, drop.ProcessState)
	}

	bucket.Proxy.Heal()
	daemon.Start()
	testenv.Output(t, testenv.Command(t, drop.Path, drop.Args[1:]...))
	harness.WantRows(t, daemon.Path("sales", "latest"), serviceBothRows, harness.PyArrow)

	bucket.Proxy.Reset()
	bucket.Proxy.Inject(emulator.Fault{Failure: emulator.Stall})
	listed := make(chan error)
	go func() {
		_, err := os.ReadDir(daemon.Path("sales", "latest"))
		listed <- err
	}()
	pollUntil(t, "the listing waits for the store", func() bool { return bucket.Proxy.Counts().Requests > 0 })
	daemon.Stop()
	if <-listed == nil {
		t.Error("latest was listed although the store never answered")
	}
}

func TestUnreadableCloudSourceFailsTheStart(t *testing.T) {
	t.Parallel()
	emulator.EachCloud(t, func(t *testing.T, bucket *emulator.Bucket) {
		bucket.Proxy.Inject(emulator.Fault{Failure: emulator.Deny})
		mount := harness.Deltamount(t, "mount", bucket.URL("lake"), spareMountPoint(t), "--daemon", "--store-timeout", "1s")
		mount.Env = append(mount.Env, bucket.Env()...)
		wantOneLineFailure(t, mount, bucket.URL("lake"), "check its URL and your credentials")
	})
}
