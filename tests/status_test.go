package tests

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/deltamount/deltamount/internal/testenv"
	"github.com/deltamount/deltamount/tests/harness"
)

// reportedStatus is the documented part of `status --json`.
type reportedStatus struct {
	PID    int
	Log    string
	Tables []struct {
		Location string
		Version  int64
		Error    string
	}
	Errors []struct{ Table, Cause string }
	Cache  struct {
		Limit int64 `json:"limit_bytes"`
	}
	Attention []string
}

func askStatus(t *testing.T, path string) (status reportedStatus, exit int) {
	t.Helper()
	outcome := harness.Run(t, harness.Deltamount(t, "status", "--json", path))
	if err := json.Unmarshal([]byte(outcome.Stdout), &status); err != nil {
		t.Fatalf("status: %v: %+v", err, outcome)
	}
	return status, outcome.Status
}

func wantStatus(t *testing.T, path, since string, exit int, parts ...string) {
	t.Helper()
	outcome := harness.Run(t, harness.Deltamount(t, "status", path, "--since", since))
	if outcome.Status != exit {
		t.Errorf("want status %d, got %+v", exit, outcome)
	}
	for _, part := range parts {
		if !strings.Contains(outcome.Stdout, part) {
			t.Errorf("want %q in:\n%s", part, outcome.Stdout)
		}
	}
}

func TestDeletedTableNeedsNoAttention(t *testing.T) {
	t.Parallel()
	lake, _ := serviceLake(t)
	daemon := harness.Mount(t, lake)
	harness.Names(t, daemon.Path("sales"))
	harness.Check(t, os.Rename(lake+"/sales/_delta_log", lake+"/sales/old"))
	harness.Check(t, os.Mkdir(lake+"/sales/_delta_log", 0o755))
	harness.Names(t, daemon.Path("sales"))
	wantStatus(t, daemon.Dir, "0s", 3, "1 unreadable table")
	harness.Check(t, os.Remove(lake+"/sales/_delta_log"))
	harness.Names(t, daemon.Path("sales"))
	wantStatus(t, daemon.Dir, "0s", 0, "All is well")
}

func TestStatusShowsDropsUntilTheyAreDealtWith(t *testing.T) {
	t.Parallel()
	lake, newFile := serviceLake(t)
	daemon := harness.Mount(t, lake, "--cache-size", "64MiB")
	testenv.Output(t, testenv.Command(t, "cp", newFile, daemon.Path("sales", "drop")))
	testenv.Output(t, testenv.Command(t, "cp", newFile, daemon.Path("sales", "drop", "later.partial")))
	status, exit := askStatus(t, daemon.Path("sales", "drop"))
	if exit != 0 || status.PID != daemon.PID() || status.Cache.Limit != 64<<20 ||
		len(status.Tables) != 1 || status.Tables[0].Location != lake+"/sales" || status.Tables[0].Version != 1 {
		t.Errorf("exit %d, %+v", exit, status)
	}
	wantStatus(t, daemon.Dir, "1h", 0, "v1", "later.partial", "64 MiB")

	misfit := filepath.Join(t.TempDir(), "misfit\x1b[2J.parquet")
	harness.WriteParquet(t, misfit, "SELECT 1::BIGINT AS id, 'x' AS surprise")
	harness.Run(t, testenv.Command(t, "cp", misfit, daemon.Path("sales", "drop")))
	wantStatus(t, daemon.Dir, "0s", 3, `misfit\x1b[2J.parquet`, "surprise")
	daemon.Restart()
	wantStatus(t, daemon.Dir, "0s", 3, "surprise")
	harness.Check(t, os.Remove(daemon.Path("sales", "rejected", filepath.Base(misfit))))
	wantStatus(t, daemon.Dir, "0s", 0)
}

func TestStatusExplainsAnErrno(t *testing.T) {
	t.Parallel()
	lake, _ := serviceLake(t)
	stored, _ := filepath.Glob(lake + "/sales/*.parquet")
	harness.Check(t, os.Remove(stored[0]))
	daemon := harness.Mount(t, lake)
	if _, err := harness.TryRead(t, harness.Reading{Reader: harness.PyArrow, Path: daemon.Path("sales", "v0")}); err == nil {
		t.Fatal("a vacuumed file was read")
	}
	wantStatus(t, daemon.Dir, "1h", 3, filepath.Base(stored[0]))
	wantStatus(t, daemon.Dir, "0s", 0, filepath.Base(stored[0]))

	const upgrade = `{"protocol":{"minReaderVersion":3,"minWriterVersion":7,"readerFeatures":["teleport"],"writerFeatures":["teleport"]}}`
	harness.Check(t, os.WriteFile(lake+"/sales/_delta_log/00000000000000000001.json", []byte(upgrade+"\n"), 0o644))
	if _, err := os.ReadDir(daemon.Path("sales", "latest")); err == nil {
		t.Fatal("a version with an unknown feature was listed")
	}
	wantStatus(t, daemon.Dir, "0s", 3, "teleport")
}

// fetchFromDaemon gets a page from a daemon started with --metrics-addr 127.0.0.1:0.
func fetchFromDaemon(t *testing.T, daemon *harness.Daemon, page string) string {
	t.Helper()
	address := regexp.MustCompile(`http://127\.0\.0\.1:\d+`).FindString(daemon.Log()[strings.LastIndex(daemon.Log(), "serving metrics"):])
	response, err := (&http.Client{Timeout: time.Minute}).Get(address + page)
	harness.Check(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("%s: %s, %v", page, response.Status, err)
	}
	return string(body)
}

// sumOfMetric adds up the series whose names and labels begin with prefix.
func sumOfMetric(t *testing.T, page, prefix string) (sum float64) {
	t.Helper()
	for line := range strings.Lines(page) {
		if fields := strings.Fields(line); strings.HasPrefix(line, prefix) {
			value, err := strconv.ParseFloat(fields[len(fields)-1], 64)
			harness.Check(t, err)
			sum += value
		}
	}
	return sum
}

func TestMetricsAndProfiles(t *testing.T) {
	t.Parallel()
	lake, newFile := serviceLake(t)
	daemon := harness.Mount(t, lake, "--metrics-addr", "127.0.0.1:0")
	testenv.Output(t, testenv.Command(t, "cp", newFile, daemon.Path("sales", "drop")))
	harness.WantRows(t, daemon.Path("sales", "latest"), serviceBothRows, harness.PyArrow)
	page := fetchFromDaemon(t, daemon, "/metrics")
	for _, metric := range []string{
		"deltamount_tables_loaded", "deltamount_cache_limit_bytes", "deltamount_fuse_operation_seconds_count", "process_open_fds",
		`deltamount_store_bytes_total{operation="create",scheme="file"}`,
	} {
		if sumOfMetric(t, page, metric) <= 0 {
			t.Errorf("%s is not positive", metric)
		}
	}
	if profile := fetchFromDaemon(t, daemon, "/debug/pprof/goroutine?debug=1"); !strings.Contains(profile, "go-fuse") {
		t.Errorf("the goroutine profile is %.200q", profile)
	}
}
