package tests

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/deltamount/deltamount/internal/testenv"
	"github.com/deltamount/deltamount/tests/harness"
)

// writerPlace starts a daemon, and gives the way to run bash where the writers are.
type writerPlace func(t *testing.T, daemon *harness.Daemon) (bash func(args ...string) *exec.Cmd)

func placeBehind(ownPIDs bool, prefix func(*harness.Daemon) []string) writerPlace {
	return func(t *testing.T, daemon *harness.Daemon) func(...string) *exec.Cmd {
		daemon.OwnPIDs = ownPIDs
		daemon.Start()
		return func(args ...string) *exec.Cmd {
			return testenv.Command(t, "env", append(append(prefix(daemon), "bash"), args...)...)
		}
	}
}

func placeHiddenByProc(t *testing.T, daemon *harness.Daemon) func(...string) *exec.Cmd {
	daemon.Sandbox, daemon.Flags = harness.NewUnprivileged(t), []string{"--allow-other"}
	testenv.Output(t, daemon.Sandbox.RootCommand("sh", "-ec", `mount -t proc -o hidepid=2 proc /proc; mount --bind "$0" /etc/fuse.conf; chmod -R a+rwX "$1"`,
		savedFile(t, "fuse.conf", []byte("user_allow_other\n")), daemon.Source))
	daemon.Start()
	return func(args ...string) *exec.Cmd { return daemon.Sandbox.RootCommand("bash", args...) }
}

// Each script has a file of one row as $a, which is in the table already, its first bytes as $cut,
// and the rest as $rest. It must succeed, and add that row so many times. $unseen is set if the
// mount cannot tell the writers' processes apart.
var callerScripts = []struct {
	script string
	adds   int
}{
	{`cp "$a" "$tmp"; mv "$tmp/a" drop/`, 0},
	{`install "$a" drop/`, 0},
	{`cp --remove-destination "$a" drop/`, 0},
	{`tar -C "${a%/*}" -c a | tar -C drop -x`, 0},
	{`cp --backup "$a" drop/`, 0},
	{`rsync --backup --ignore-times "$a" drop/`, 0},
	{`"$python" "$threads" "$a" drop/a replace`, 0},
	{`if "$python" "$threads" "$cut" drop/a; then exit 1; fi; cp "$a" drop/`, 0},
	{`if cp "$cut" drop/a; then exit 1; fi; cp "$a" drop/`, 0},
	{`{ cat "$cut" || [ "$unseen" ]; cat "$rest"; } > drop/a`, 0},
	{`"$python" -c 'import os, shutil, sys; os.remove("drop/a"); shutil.copy(sys.argv[1], "drop/a")' "$a"`, 1},
	{`"$python" -c 'import os, sys; os.remove("drop/a"); open("drop/a", "w+b").write(open(sys.argv[1], "rb").read())' "$a"`, 1},
	{`"$python" -c 'import os, shutil, sys; shutil.copy(sys.argv[1], "drop/a"); os.remove("drop/a"); shutil.copy(sys.argv[1], "drop/a")' "$a"`, 1},
	{`cp "$a" drop/b; "$python" -c 'import os, sys; os.remove("drop/a"); os.remove("drop/b")
for name in "ab": open("drop/" + name, "xb").write(open(sys.argv[1], "rb").read())' "$a"`, 1},
	{`rm drop/a; cp "$a" drop/`, 1},
	{`rm drop/a; install "$a" drop/`, 1},
	{`rm drop/a; cat "$a" > drop/a`, 1},
	{`mv drop/a drop/done; cp "$a" drop/`, 1},
	{`mkdir drop/dir; cp "$a" drop/dir/; rm -r drop/dir; mkdir drop/dir; tar -C "${a%/*}" -c a | tar -C drop/dir -x`, 2},
	{`for n in 1 2 3 4 5 6; do cp "$a" "$tmp/$n"; done; cp "$tmp"/? drop/; printf '%s\n' "$tmp"/? | xargs -P 6 -n 1 mv -t drop`, 6},
}

func TestRepeatsAreKnownWhereverTheWriterRuns(t *testing.T) {
	t.Parallel()
	nothing := func(*harness.Daemon) []string { return nil }
	for name, place := range map[string]writerPlace{
		"beside the daemon":    placeBehind(false, nothing),
		"in a container":       placeBehind(false, func(*harness.Daemon) []string { return []string{"unshare", "--pid", "--fork", "--mount-proc"} }),
		"outside the daemon's": placeBehind(true, nothing),
		"where /proc is another's": placeBehind(true, func(d *harness.Daemon) []string {
			return []string{"nsenter", "--pid", "--target", strconv.Itoa(d.PID())}
		}),
		"hidden by hidepid": placeHiddenByProc,
	} {
		t.Run(name, func(t *testing.T) {
			if name != "beside the daemon" {
				harness.NeedRoot(t)
			}
			lake, content := harness.OpenTempDir(t), idFile(t, 1)
			writeIDTable(t, lake+"/t", nil)
			daemon := harness.NewDaemon(t, lake)
			bash := place(t, daemon)
			variables := []string{
				"a=" + savedFile(t, "a", content), "cut=" + savedFile(t, "cut", content[:40]), "rest=" + savedFile(t, "rest", content[40:]),
				"python=" + testenv.Peer(t, "peers/bin/python"), "threads=" + filepath.Join(testenv.Root(), "tests/peers/threads.py"),
			}
			if name == "outside the daemon's" {
				variables = append(variables, "unseen=1")
			}
			run := func(script string) (added int) {
				before := len(harness.Names(t, lake+"/t/_delta_log"))
				command := bash("-ec", `cd "$0"; `+script, daemon.Path("t"))
				command.Env = append(append(os.Environ(), variables...), "tmp="+t.TempDir())
				if outcome := harness.Run(t, command); outcome.Status != 0 {
					t.Errorf("%s: %+v", script, outcome)
				}
				return len(harness.Names(t, lake+"/t/_delta_log")) - before
			}
			rows := 1 + run(`cp "$a" drop/`)
			for _, c := range callerScripts {
				added := run(c.script)
				if rows += added; added != c.adds {
					t.Errorf("%s made %d versions, want %d", c.script, added, c.adds)
				}
			}
			if ids := deltalakeIDs(t, lake+"/t"); len(ids) != rows {
				t.Errorf("the table has the ids %v, want %d rows", ids, rows)
			}
		})
	}
}
