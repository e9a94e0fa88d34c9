package tests

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/deltamount/deltamount/fusefs"
	"github.com/deltamount/deltamount/internal/testenv"
	"github.com/deltamount/deltamount/internal/testenv/synthetic"
	"github.com/deltamount/deltamount/tests/harness"
)

// dropTable is a table of a mount, for tests that drop into it.
type dropTable struct {
	t      *testing.T
	daemon *harness.Daemon
	name   string
}

// newDropTable has deltalake make the table t, with the one row id = 0, and mounts its folder.
func newDropTable(t *testing.T) dropTable {
	t.Helper()
	lake := t.TempDir()
	writeIDTable(t, lake+"/t", nil)
	return dropTable{t, harness.Mount(t, lake), "t"}
}

// anotherMount is the same table through a new daemon with the same state directory.
func (d dropTable) anotherMount() dropTable {
	d.t.Helper()
	daemon := harness.NewDaemon(d.t, d.daemon.Source)
	daemon.StateDir = d.daemon.StateDir
	daemon.Start()
	return dropTable{d.t, daemon, d.name}
}

func writeIDTable(t *testing.T, path string, configuration map[string]string) {
	t.Helper()
	harness.WriteDelta(t, harness.DeltaWrite{Path: path, SQL: "SELECT 0::BIGINT AS id", Configuration: configuration})
}

func idFile(t testing.TB, ids ...int64) []byte { return synthetic.Column(t, "id", ids...) }

func misfitFile(t testing.TB) []byte { return synthetic.Column(t, "stranger", 1) }

func (d dropTable) path(name string) string { return d.daemon.Path(d.name, name) }

func (d dropTable) source() string { return filepath.Join(d.daemon.Source, d.name) }

func (d dropTable) try(name string, content []byte) error {
	return os.WriteFile(d.path(name), content, 0o644)
}

func (d dropTable) put(name string, ids ...int64) {
	d.t.Helper()
	harness.Check(d.t, os.MkdirAll(filepath.Dir(d.path(name)), 0o755))
	harness.Check(d.t, d.try(name, idFile(d.t, ids...)))
}

func (d dropTable) move(from, to string) error { return syscall.Rename(d.path(from), d.path(to)) }

// shell runs a script in the table's directory. $1 and so on are the arguments.
func (d dropTable) shell(script string, args ...string) harness.Outcome {
	d.t.Helper()
	script = `cd "$0" || exit; ` + script // not by the test: its fork would wait for the mount
	return harness.Run(d.t, testenv.Command(d.t, "bash", append([]string{"-ec", script, d.path("")}, args...)...))
}

func (d dropTable) mustShell(script string, args ...string) {
	d.t.Helper()
	if outcome := d.shell(script, args...); outcome.Status != 0 {
		d.t.Fatalf("%s: %+v", script, outcome)
	}
}

// latest is the newest version that the mount lists.
func (d dropTable) latest() int {
	d.t.Helper()
	return int(slices.Max(append(listedVersions(d.t, d.path("")), -1)))
}

// deltalakeIDs reads a table's column id, in order.
func deltalakeIDs(t *testing.T, path string) []int64 {
	t.Helper()
	return harness.MustCall[[]int64](t, "drops.ids", map[string]string{"path": path})
}

// want checks the newest version's number, and its ids as deltalake reads them.
func (d dropTable) want(version int, ids ...int64) {
	d.t.Helper()
	if got, latest := deltalakeIDs(d.t, d.source()), d.latest(); !slices.Equal(got, ids) || latest != version {
		d.t.Fatalf("version %d has the ids %v, want version %d with %v", latest, got, version, ids)
	}
}

func (d dropTable) wantNames(dir string, names ...string) {
	d.t.Helper()
	wantListing(d.t, d.path(dir), names...)
}

func (d dropTable) wantReason(name, cause string) {
	d.t.Helper()
	if reason, err := os.ReadFile(d.path("rejected/" + name + ".reason.txt")); !strings.Contains(string(reason), cause) {
		d.t.Errorf("the reason for %s is %q (%v), want %q in it", name, reason, err, cause)
	}
}

// receipt is the version in a name's attribute, or "".
func (d dropTable) receipt(name string) string {
	value := make([]byte, 32)
	n, _ := syscall.Getxattr(d.path(name), fusefs.VersionXattr, value)
	return string(value[:max(n, 0)])
}
