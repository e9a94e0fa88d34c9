//go:build bench

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/internal/testenv"
	"github.com/deltamount/deltamount/internal/testenv/emulator"
	"github.com/deltamount/deltamount/tests/harness"
)

func eachCloud(t *testing.T, survey func(*testing.T, storage.Scheme)) {
	for _, scheme := range emulator.Clouds {
		t.Run(string(scheme), func(t *testing.T) { survey(t, scheme) })
	}
}

// cloudCommand is command with the bucket's credentials, and counts its requests.
func cloudCommand(t *testing.T, bucket *emulator.Bucket, output string, arguments ...string) result {
	run := testenv.Command(t, harness.ReleaseBinary(t), arguments...)
	run.Env = append(run.Env, bucket.Env()...)
	return counted(bucket, func() result { return timeCommand(t, run, output) })()
}

// wantRows fails unless a table in a bucket has so many rows.
func wantRows(t *testing.T, bucket *emulator.Bucket, table string, rows int) {
	output := filepath.Join(t.TempDir(), "rows")
	bucket.Proxy.Slow(0, 0)
	defer distance(bucket)
	cloudCommand(t, bucket, output, "cat", bucket.URL(table), "--columns", "seats", "--format", "jsonl")
	if got := testenv.Output(t, testenv.Command(t, "grep", "--count", "", output)); got != strconv.Itoa(rows) {
		t.Fatalf("%s has %s rows, want %d", bucket.URL(table), got, rows)
	}
}

func TestCloudDrops(t *testing.T) {
	eachCloud(t, func(t *testing.T, scheme storage.Scheme) {
		dropInto := func(table string, rows int, script, source string) result {
			bucket := distantBucket(t, scheme, generate(t, table, oneCommit))
			r := counted(bucket, func() result { return inShell(t, mountBucket(t, bucket), script, source) })()
			wantRows(t, bucket, "t", oneCommit["rows"]+rows)
			harness.Check(t, bucket.RemoveAll("t"))
			return r
		}
		for _, job := range []struct{ name, table, file string }{
			{"drop a file", "plain", "file"},
			{"drop a file to convert", "plain", "file_to_convert"},
			{"drop a file of 50 partitions", "partitioned", "file_with_days"},
		} {
			grow(fmt.Sprintf("%s: %s", scheme, job.name), largeFile["rows"]/10, "rows", func(rows int) result {
				return dropInto(job.table, rows, `cp "$1" drop/`, generate(t, job.file, map[string]int{"rows": rows}))
			})
		}
		grow(fmt.Sprintf("%s: stage a job and move it to `drop/`", scheme), 50, "files", func(files int) result {
			job := scratchCopy(t, smallFiles(t, files))
			harness.Check(t, os.RemoveAll(filepath.Join(job, "_delta_log")))
			return dropInto("plain", files*smallFileRows, `cp -r "$1" stage/job; mv stage/job drop/`, job)
		})
	})
}

const smallFileRows = 5000

func smallFiles(t *testing.T, files int) string {
	return generate(t, "small_files", map[string]int{"files": files, "rows": smallFileRows})
}

// The commands run in turn on one table of each size.
func TestCloudCommands(t *testing.T) {
	eachCloud(t, func(t *testing.T, scheme storage.Scheme) {
		const usual, usualVersions = 50, 100
		tables, logs, local := map[int]*emulator.Bucket{}, map[int]*emulator.Bucket{}, map[int][]string{}
		for _, times := range []int{1, 10} {
			folder := smallFiles(t, times*usual)
			tables[times*usual] = distantBucket(t, scheme, folder)
			logs[times*usualVersions] = distantBucket(t, scheme, logOnly(t, times*usualVersions, times*usualVersions, 100))
			local[times*usual], _ = filepath.Glob(filepath.Join(folder, flat)) // the pattern is valid
		}
		// Full names a table, if any, that the job must leave with the rows of all the files.
		onFiles := func(job, full string, arguments func(b *emulator.Bucket, files int) []string) {
			grow(fmt.Sprintf("%s: `%s`", scheme, job), usual, "files", func(files int) result {
				r := cloudCommand(t, tables[files], os.DevNull, arguments(tables[files], files)...)
				if full != "" {
					wantRows(t, tables[files], full, files*smallFileRows)
				}
				return r
			})
		}
		onTable := func(name string, flags ...string) func(*emulator.Bucket, int) []string {
			return func(b *emulator.Bucket, _ int) []string { return append([]string{name, b.URL("t")}, flags...) }
		}
		onFiles("write", "written", func(b *emulator.Bucket, files int) []string {
			return append([]string{"write", b.URL("written")}, local[files]...)
		})
		onFiles("import", "imported", func(b *emulator.Bucket, files int) []string {
			arguments := []string{"import", b.URL("imported")}
			for _, file := range local[files] {
				arguments = append(arguments, b.URL("t/"+filepath.Base(file)))
			}
			return arguments
		})
		onFiles("cat", "", onTable("cat", "--format", "arrow"))
		onFiles("delete", "", onTable("delete", "--where", "seats < 50"))
		onFiles("diff", "", onTable("diff", "v0", "v1"))
		onFiles("restore", "t", onTable("restore", "--version", "0"))

		for _, job := range []string{"history", "clone"} {
			grow(fmt.Sprintf("%s: `%s`", scheme, job), usualVersions, "versions", func(versions int) result {
				arguments := []string{job, logs[versions].URL("t")}
				if job == "clone" {
					arguments = append(arguments, logs[versions].URL("clone"))
				}
				return cloudCommand(t, logs[versions], os.DevNull, arguments...)
			})
		}
	})
}
