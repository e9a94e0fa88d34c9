//go:build bench

package bench

import (
	"testing"
	"time"

	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/internal/testenv/emulator"
	"github.com/deltamount/deltamount/tests/harness"
)

// distantBucket holds a table under "t", 20 ms away, and sends 80 MB/s on each response.
func distantBucket(t *testing.T, scheme storage.Scheme, table string) *emulator.Bucket {
	bucket := emulator.New(t, scheme)
	harness.Check(t, bucket.Upload(table, "t"))
	distance(bucket)
	return bucket
}

func distance(bucket *emulator.Bucket) { bucket.Proxy.Slow(20*time.Millisecond, 80e6) }

func counted(bucket *emulator.Bucket, run func() result) func() result {
	return func() result {
		bucket.Proxy.Reset()
		r := run()
		r.Requests = bucket.Proxy.Counts().Requests
		return r
	}
}

func mountBucket(t *testing.T, bucket *emulator.Bucket) *harness.Daemon {
	daemon := newDaemon(t, bucket.URL("t"))
	daemon.Env = bucket.Env()
	daemon.Start()
	return daemon
}

func compareCloudScans(t *testing.T, job, table string, directTarget, rcloneTarget float64) {
	bucket := distantBucket(t, storage.S3, table)
	direct := args{"path": bucket.URL("t"), "storage": bucket.PeerOptions()}
	compare(t, "Cold S3 scan, "+job, 3,
		counted(bucket, func() result {
			daemon := mountBucket(t, bucket)
			return finish(t, daemon, scan(t, "duckdb", daemon.Path("latest"), flat))
		}),
		peer{deltalakeName, directTarget, counted(bucket, func() result { return deltalake(t, "scan", direct) })},
		peer{"polars", directTarget, counted(bucket, func() result { return harness.MustCall[result](t, "bench_scan.polars_delta", direct) })},
		peer{rcloneName, rcloneTarget, counted(bucket, func() result {
			dir, stop := rcloneMount(t, ":s3:"+bucket.Name+"/t", "--s3-provider=Minio", "--s3-endpoint="+bucket.Proxy.URL,
				"--s3-access-key-id="+emulator.S3KeyID, "--s3-secret-access-key="+emulator.S3Secret)
			defer stop()
			return scan(t, "duckdb", dir, flat)
		})})

	warm := mountBucket(t, bucket)
	again := counted(bucket, func() result { return scan(t, "duckdb", warm.Path("latest"), flat) })
	again()
	compare(t, "Warm S3 scan, "+job, 5, again, peer{"the files on local disk", 0, func() result { return scan(t, "duckdb", table, flat) }})
}

func TestCloudScanSmallFiles(t *testing.T) {
	compareCloudScans(t, "500 files of 5,000 rows", generate(t, "small_files", small), 3, 0)
}

func TestCloudScanLargeFiles(t *testing.T) {
	compareCloudScans(t, "16 files, 340 MB", generate(t, "plain", large), 0, 2)
}
