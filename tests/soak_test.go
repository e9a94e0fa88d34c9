//go:build slow

package tests

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/internal/testenv/emulator"
	"github.com/deltamount/deltamount/tests/harness"
)

var soakTime = flag.Duration("soak", 10*time.Minute, "how long TestSoak runs")

const (
	soakTables     = 1000
	soakIdleTables = 100
	soakRow        = "SELECT 1::BIGINT AS id, 'eu' AS region"
)

func soakName(table int) string {
	if table >= soakTables-soakIdleTables {
		return fmt.Sprintf("idle%d", table)
	}
	return fmt.Sprintf("busy%d", table)
}

// soakLake uploads tables of one row. Every other one is partitioned, so its files are spliced.
func soakLake(t *testing.T) *emulator.Bucket {
	seeds := []string{t.TempDir(), t.TempDir()}
	harness.WriteDelta(t, harness.DeltaWrite{Path: seeds[0], SQL: soakRow})
	harness.WriteDelta(t, harness.DeltaWrite{Path: seeds[1], SQL: soakRow, PartitionBy: []string{"region"}})
	bucket := emulator.New(t, storage.S3)
	var uploads errgroup.Group
	uploads.SetLimit(4)
	for table := range soakTables {
		uploads.Go(func() error { return bucket.Upload(seeds[table%2], "lake/"+soakName(table)) })
	}
	harness.Check(t, uploads.Wait())
	return bucket
}

// soakGauges must level off. Each may rise by a tenth and its slack from the middle third of the run to the last.
var soakGauges = map[string]float64{
	"go_memstats_heap_alloc_bytes":  0, // a tenth is plenty, since the daemon keeps a floor under its heap
	"process_resident_memory_bytes": 16 << 20,
}

// atRest lists the daemon's goroutines and descriptors once its idle connections to the store have
// timed out. Until then it has as many of those as it lately needed at once, each with two goroutines.
// The threads and pipes that go-fuse keeps for reuse, and the test's own request, are left out.
func atRest(t *testing.T, daemon *harness.Daemon) (held []string) {
	const page = "/debug/pprof/goroutine?debug=2"
	for end := time.Now().Add(3 * time.Minute); strings.Contains(fetchFromDaemon(t, daemon, page), "persistConn") && time.Now().Before(end); {
		time.Sleep(time.Second)
	}
	for _, creator := range regexp.MustCompile(`(?m)^created by (\S+)`).FindAllStringSubmatch(fetchFromDaemon(t, daemon, page), -1) {
		if !strings.Contains(creator[1], "go-fuse") && !strings.HasPrefix(creator[1], "net/http.(*connReader)") {
			held = append(held, creator[1])
		}
	}
	descriptors, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", daemon.PID()))
	harness.Check(t, err)
	for _, descriptor := range descriptors {
		target, _ := os.Readlink(descriptor) // one that has just closed is no leak
		if kind, _, _ := strings.Cut(target, ":"); kind != "" && kind != "pipe" {
			held = append(held, kind)
		}
	}
	slices.Sort(held)
	return held
}

func TestSoak(t *testing.T) {
	bucket := soakLake(t)
	dropped := filepath.Join(t.TempDir(), "row.parquet")
	harness.WriteParquet(t, dropped, soakRow)
	row, err := os.ReadFile(dropped)
	harness.Check(t, err)
	daemon := harness.NewDaemon(t, bucket.URL("lake"), "--metrics-addr", "127.0.0.1:0", "--cache-size", "16MiB", "--log-memory", "4MiB")
	daemon.Program, daemon.Env = harness.ReleaseBinary(t), bucket.Env()
	daemon.Start()

	appended := make([]int, soakTables)
	read := func(table int) {
		latest := daemon.Path(soakName(table), "latest")
		names := harness.Names(t, latest)
		if len(names) != 1+appended[table] {
			t.Fatalf("%s lists %d files after %d appends", latest, len(names), appended[table])
		}
		for _, name := range names {
			if data, err := os.ReadFile(filepath.Join(latest, name)); err != nil || !strings.HasSuffix(string(data), "PAR1") {
				t.Fatalf("%s/%s: %d bytes, %v", latest, name, len(data), err)
			}
		}
	}
	for table := range soakTables {
		read(table)
	}
	before := atRest(t, daemon)
	bucket.Proxy.Reset()

	random := rand.New(rand.NewPCG(1, 2))
	var peaks [3]map[string]float64
	step := 0
	for third := range peaks {
		peaks[third] = map[string]float64{}
		for end := time.Now().Add(*soakTime / 3); time.Now().Before(end); step++ {
			time.Sleep(50 * time.Millisecond)
			table := random.IntN(soakTables - soakIdleTables)
			switch {
			case step%20 == 0:
				harness.WriteDelta(t, harness.DeltaWrite{Path: bucket.URL("lake/" + soakName(table)), SQL: soakRow, Storage: bucket.PeerOptions()})
				appended[table]++
			case step%5 == 0:
				harness.Check(t, os.WriteFile(daemon.Path(soakName(table), "drop", fmt.Sprint(step, ".parquet")), row, 0o644))
				appended[table]++
			}
			read(table)
			if step%100 == 0 {
				fetchFromDaemon(t, daemon, "/debug/pprof/heap?gc=1")
				page := fetchFromDaemon(t, daemon, "/metrics")
				for gauge := range soakGauges {
					peaks[third][gauge] = max(peaks[third][gauge], sumOfMetric(t, page, gauge+" "))
				}
			}
		}
	}
	t.Logf("%d reads, %d drops, %d outside commits", step, step/5-step/20, step/20)
	for gauge, slack := range soakGauges {
		t.Logf("peaks of %s: %.0f, %.0f, %.0f", gauge, peaks[0][gauge], peaks[1][gauge], peaks[2][gauge])
		if peaks[2][gauge] == 0 || peaks[2][gauge] > 1.1*peaks[1][gauge]+slack {
			t.Errorf("%s does not level off", gauge)
		}
	}

	for _, request := range bucket.Proxy.Requests() {
		if strings.Contains(request.Key, "/idle") {
			t.Fatalf("an idle table made the request %+v", request)
		}
	}
	time.Sleep(time.Second) // read-ahead ends
	bucket.Proxy.Reset()
	after := atRest(t, daemon)
	t.Logf("goroutines and descriptors at rest: %d before, %d after", len(before), len(after))
	if !slices.Equal(before, after) {
		t.Errorf("at rest the daemon held\n%q before the run, and\n%q after it", before, after)
	}
	if requests := bucket.Proxy.Requests(); len(requests) > 0 {
		t.Errorf("an idle mount made %d requests, the first %+v", len(requests), requests[0])
	}
	if status, exit := askStatus(t, daemon.Dir); exit != 0 || len(status.Tables) != soakTables {
		t.Errorf("status shows %d tables and the errors %+v", len(status.Tables), status.Errors)
	}
}
