//go:build bench

package bench

import (
	"fmt"
	"testing"

	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/internal/testenv/emulator"
	"github.com/deltamount/deltamount/tests/harness"
)

// growInCloud uploads a source at both sizes, and runs each job on a fresh mount of it.
func growInCloud(t *testing.T, scheme storage.Scheme, usual int, unit string, source func(size int) string, jobs ...cloudJob) {
	buckets := map[int]*emulator.Bucket{}
	for _, size := range []int{usual, 10 * usual} {
		buckets[size] = distantBucket(t, scheme, source(size))
	}
	for _, job := range jobs {
		grow(fmt.Sprintf("%s: %s", scheme, job.name), usual, unit, func(size int) result {
			return counted(buckets[size], func() result { return job.run(t, mountBucket(t, buckets[size])) })()
		})
	}
}

type cloudJob struct {
	name string
	run  func(*testing.T, *harness.Daemon) result
}

func shellJobs(scripts ...string) (jobs []cloudJob) {
	for _, script := range scripts {
		jobs = append(jobs, cloudJob{"`" + script + "`", func(t *testing.T, daemon *harness.Daemon) result { return inShell(t, daemon, script) }})
	}
	return jobs
}

func queryJob(pattern string) cloudJob {
	return cloudJob{"DuckDB on `" + pattern + "`", func(t *testing.T, daemon *harness.Daemon) result {
		return finish(t, daemon, scan(t, "duckdb", daemon.Dir, pattern))
	}}
}

func TestCloudBrowsing(t *testing.T) {
	eachCloud(t, func(t *testing.T, scheme storage.Scheme) {
		growInCloud(t, scheme, 10_000, "files", func(files int) string { return generate(t, "one_real_partition", map[string]int{"files": files}) },
			append(shellJobs("ls -l latest", "find hive/latest"), queryJob("latest/day=-1.*"), queryJob("hive/latest/*/day=-1/*"))...)
		growInCloud(t, scheme, 50, "files", func(files int) string { return smallFiles(t, files) },
			shellJobs("du -s latest", "cat latest/*")...)
		growInCloud(t, scheme, 200, "versions", func(versions int) string { return logOnly(t, versions, versions, 100) },
			shellJobs("ls -l", "ls at at/2999-01-01/", "cat history.jsonl")...)
		growInCloud(t, scheme, 10, "tables", func(tables int) string { return generate(t, "lake", map[string]int{"tables": tables}) },
			shellJobs("ls -l", "cat */latest/*")...)
	})
}
