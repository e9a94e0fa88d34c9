package tests

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/deltamount/deltamount/internal/testenv"
	"github.com/deltamount/deltamount/tests/harness"
)

// Not parallel: the child that another test forks would close these files too, and commit them early.
func TestDropIsCommittedByTheCloseOfAWholeFile(t *testing.T) {
	table := newDropTable(t)
	many := make([]int64, 4000)
	for i := range many {
		many[i] = int64(i + 1)
	}
	content := idFile(t, many...)
	file, err := os.Create(table.path("drop/a"))
	harness.Check(t, err)
	defer file.Close()
	closeInChild := func() {
		child := testenv.Command(t, "true")
		child.Stdout = file
		harness.Check(t, child.Run())
	}
	harness.Check(t, syscall.Fallocate(int(file.Fd()), 0, 0, int64(len(content))))
	harness.Check(t, syscall.FcntlFlock(file.Fd(), syscall.F_SETLK, &syscall.Flock_t{Type: syscall.F_WRLCK}))
	// The last part lies within a page, where zeros would be valid data.
	for _, part := range [][2]int{{9000, len(content)}, {0, 8000}, {8000, 9000}} {
		closeInChild()
		_, err := file.WriteAt(content[part[0]:part[1]], int64(part[0]))
		harness.Check(t, err)
		harness.Check(t, file.Sync())
		if table.latest() != 0 {
			t.Fatalf("committed after the write of %v, before any close", part)
		}
	}
	closeInChild()
	closeInChild()
	_, err = file.WriteAt([]byte("more"), int64(len(content)))
	wantErrno(t, "a write after the commit", err, syscall.EPERM)
	harness.Check(t, file.Close())
	table.want(1, append([]int64{0}, many...)...)

	source := savedFile(t, "b", idFile(t, -1))
	harness.MustCall[struct{}](t, "drops.write_mapped", map[string]string{"source": source, "target": table.path("drop/b")})
	table.want(2, append([]int64{-1, 0}, many...)...)

	for _, dir := range []string{"drop", "stage/job"} {
		harness.Check(t, os.MkdirAll(table.path(dir), 0o755))
		outcome := table.shell(`(dd if="$1" bs=8000 count=1; dd if="$1" bs=9000 skip=1 oflag=seek_bytes seek=1000) > "$2/gaps"; mv stage/job drop/`, savedFile(t, "a", content), dir)
		if outcome.Status == 0 || table.latest() != 2 {
			t.Errorf("a file with a gap in %s: %+v", dir, outcome)
		}
	}
	table.wantReason("gaps", "never written")
	wantErrno(t, "moving back a file with a gap", table.move("rejected/gaps", "drop/gaps"), syscall.EBADMSG)
}

func TestReceipts(t *testing.T) {
	t.Parallel()
	table := newDropTable(t)
	table.put("drop/dir/a", 1)
	then := time.Date(2020, 1, 2, 3, 4, 5, 6, time.UTC)
	table.mustShell(`chmod 400 drop/dir/a; touch drop/dir/a; mv drop/dir/a drop/dir/.b; mv drop/dir/.b drop/dir/b; mv drop/dir drop/day`)
	harness.Check(t, os.Chtimes(table.path("drop/day/b"), then, then))
	table.daemon.Restart()

	info, err := os.Stat(table.path("drop/day/b"))
	if err != nil || info.Size() != int64(len(idFile(t, 1))) || !info.ModTime().Equal(then) || table.receipt("drop/day/b") != "1" {
		t.Errorf("the receipt is %+v (%v) of version %q", info, err, table.receipt("drop/day/b"))
	}
	_, err = os.ReadFile(table.path("drop/day/b"))
	wantErrno(t, "read", err, syscall.ENODATA)
	wantErrno(t, "truncate", os.Truncate(table.path("drop/day/b"), 5), syscall.EPERM)
	wantErrno(t, "move to stage", table.move("drop/day", "stage/day"), syscall.EPERM)
	wantErrno(t, "rmdir", syscall.Rmdir(table.path("drop/day")), syscall.ENOTEMPTY)
	wantErrno(t, "a bad file over it", table.try("drop/day/b", misfitFile(t)), syscall.EBADMSG)
	table.put("drop/day/b", 1)
	table.want(1, 0, 1)

	table.mustShell(`rm drop/day/b; cp "$1" drop/day/`, savedFile(t, "b", idFile(t, 1)))
	table.want(2, 0, 1, 1)
	harness.WriteDelta(t, harness.DeltaWrite{Path: table.source(), SQL: "SELECT 7::BIGINT AS id", Mode: "overwrite"})
	table.put("drop/day/b", 1)
	table.put("drop/day/b", 1)
	harness.Check(t, os.Remove(table.path("drop/day/b")))
	table.put("drop/day/b", 1)
	table.want(5, 1, 1, 7)
	table.mustShell(`! grep -rq PAR1 "$1"`, table.daemon.StateDir+"/tables/"+harness.Names(t, table.daemon.StateDir+"/tables")[0]+"/drop")
}

func TestDropDoesNotRecreateATableThatIsGone(t *testing.T) {
	t.Parallel()
	old := newDropTable(t)
	made := dropTable{t, old.daemon, "team/made"}
	made.put("drop/first", 0)
	file := filepath.Join(t.TempDir(), "late")
	harness.Check(t, os.WriteFile(file, idFile(t, 1), 0o644))
	for _, table := range []dropTable{old, made} {
		// As when the table's disk is unmounted for a while.
		outcome := table.shell(`cd drop; mv "$1" "$1.away"; cp "$2" .`, table.source(), file)
		if _, err := os.Stat(table.source() + "/_delta_log"); err == nil || !strings.Contains(outcome.Stderr, "Stale file handle") {
			t.Fatalf("%s was created again, or the copy gave %+v", table.name, outcome)
		}
		harness.Check(t, errors.Join(os.RemoveAll(table.source()), os.Rename(table.source()+".away", table.source())))
		harness.Check(t, table.move("rejected/late", "drop/late"))
		table.want(1, 0, 1)
	}

	harness.Check(t, os.RemoveAll(filepath.Dir(made.source())))
	if names := harness.Names(t, old.daemon.Dir); !slices.Equal(names, []string{"t"}) {
		t.Errorf("the mount lists %q", names)
	}
}

func TestWaitingNamesCommitOnRename(t *testing.T) {
	t.Parallel()
	table := newDropTable(t)
	for i, name := range []string{".a", "_b", "c.partial", "d.part", "e.tmp", "f.crdownload", "_dir/g", "_dir/sub/h", "_dir/.i", "j.crc"} {
		table.put("drop/"+name, int64(i+1))
	}
	table.daemon.Restart()
	table.want(0, 0)
	table.mustShell(`cd drop; mv .a a; mv _b b; mv c.partial c; mv d.part d.PARQUET; mv e.tmp e.parq; mv f.crdownload $'f\xff %41'; mv _dir dir`)
	table.want(7, 0, 1, 2, 3, 4, 5, 6, 7, 8)
	table.wantNames("drop/dir", ".i", "g", "sub")
	if version := table.receipt("drop/dir/sub/h"); version != "7" {
		t.Errorf("the receipt names version %q", version)
	}
}

func TestStagedJobs(t *testing.T) {
	t.Parallel()
	table := newDropTable(t)
	harness.Check(t, os.Mkdir(table.path("stage/job"), 0o755))
	wantErrno(t, "an empty job", table.move("stage/job", "drop/job"), syscall.EBADMSG)
	table.put("stage/job/a", 1)
	table.put("stage/job/sub/b", 2)
	table.mustShell(`touch stage/job/_SUCCESS stage/job/.a.crc`)
	table.daemon.Kill()
	table.daemon.Start()

	for name, content := range map[string][]byte{"empty": nil, "cut": idFile(t, 9)[:50], "misfit": misfitFile(t), ".waiting": idFile(t, 9)} {
		harness.Check(t, table.try("stage/job/"+name, content))
		if outcome := table.shell(`mv stage/job drop/`); outcome.Status == 0 {
			t.Errorf("a job with the file %q was moved", name)
		}
		harness.Check(t, os.Remove(table.path("stage/job/"+name)))
	}
	open, err := os.OpenFile(table.path("stage/job/a"), os.O_WRONLY, 0)
	harness.Check(t, err)
	wantErrno(t, "a job with an open file", table.move("stage/job", "overwrite/job"), syscall.EBUSY)
	harness.Check(t, open.Close())
	wantErrno(t, "a file to overwrite/", table.move("stage/job/a", "overwrite/a"), syscall.EPERM)
	wantErrno(t, "writing to overwrite/", table.try("overwrite/a", idFile(t, 9)), syscall.EPERM)
	wantErrno(t, "a job to another place", table.move("stage/job", "at/job"), syscall.EROFS)
	table.want(0, 0)

	table.mustShell(`mv stage/job drop/; [ ! -e drop/job ]; [ ! -e stage/job ]`)
	table.want(1, 0, 1, 2)
	table.put("drop/job/receipt", 3)
	table.put("stage/job/a", 1)
	table.mustShell(`mv stage/job drop/`)
	table.want(3, 0, 1, 1, 2, 3)
	table.put("stage/job/a", 4)
	table.mustShell(`mv stage/job overwrite/`)
	table.put("stage/job/a", 5)
	table.mustShell(`rm -r stage/job`)
	table.want(4, 4)
	table.wantNames("stage")
	table.wantNames("overwrite")
	table.wantNames("rejected")
	table.wantNames("drop/job", "receipt")
}

func TestRejectedFilesCanBeMovedBack(t *testing.T) {
	t.Parallel()
	table := newDropTable(t)
	table.put("drop/tree/receipt", 1)
	for _, name := range []string{"tree/day=1/a", "tree/day=1/b", "day=2/c"} {
		table.mustShell(`mkdir -p "drop/$(dirname "$1")"`, name)
		wantErrno(t, "a new column", table.try("drop/"+name, idFile(t, 2)), syscall.EBADMSG)
	}
	table.daemon.Flags = []string{"--merge-schema"}
	table.daemon.Restart()
	table.mustShell(`mv rejected/tree drop/; mv rejected/day=2/c drop/; rmdir rejected/day=2`)
	table.wantNames("rejected")
	table.wantNames("drop/tree/day=1", "a", "b")
	const rows = "FROM (VALUES (0, NULL), (1, NULL), (2, '1'), (2, '1'), (2, '2')) AS t(id, day)"
	if got, want := harness.Rows(t, harness.Deltalake, table.source()), harness.Query(t, rows); strings.ReplaceAll(fmt.Sprint(got), `"`, "") != strings.ReplaceAll(fmt.Sprint(want), `"`, "") {
		t.Errorf("the table holds %s, want %s", got, want)
	}
}

func TestFirstDropCreatesATable(t *testing.T) {
	t.Parallel()
	table := dropTable{t, harness.Mount(t, t.TempDir()), "team/new"}
	harness.Check(t, os.MkdirAll(table.path(""), 0o755))
	table.mustShell(`ls -l; ls -lR drop stage overwrite rejected`)
	if made := harness.Names(t, table.daemon.StateDir+"/tables"); len(made) > 0 {
		t.Errorf("looking made %q", made)
	}
	table.put("stage/job/region=a%2Fb/x", 1)
	table.daemon.Restart()
	wantErrno(t, "rmdir of a table with staged files", syscall.Rmdir(table.path("")), syscall.ENOTEMPTY)
	table.mustShell(`mv stage/job drop/`)
	table.put("drop/region=__HIVE_DEFAULT_PARTITION__/x", 2)
	harness.WantRows(t, table.source(), "FROM (VALUES (1, 'a/b'), (2, NULL)) AS t(id, region)", harness.Deltalake)
	table.mustShell(`grep -q '"partitionColumns":\["region"\]' "$1"/_delta_log/*0.json`, table.source())
}

func TestMountsShareAStateDirectory(t *testing.T) {
	t.Parallel()
	first := newDropTable(t)
	second := first.anotherMount()

	open, err := os.Create(first.path("drop/open"))
	harness.Check(t, err)
	defer open.Close()
	content := idFile(t, 1)
	_, err = open.Write(content[:50])
	harness.Check(t, err)
	second.wantNames("rejected") // its start must not take the file for abandoned
	_, err = open.Write(content[50:])
	harness.Check(t, err)
	harness.Check(t, open.Close())

	first.put("stage/job/a", 2)
	harness.Check(t, second.move("stage/job", "drop/job"))
	want := []int64{0, 1, 2}
	for id := int64(3); id < 20; id++ {
		var both sync.WaitGroup
		for _, table := range []dropTable{first, second} {
			both.Go(func() {
				if err := table.try(fmt.Sprint("drop/", id), idFile(t, id)); err != nil {
					t.Error(err)
				}
			})
		}
		both.Wait()
		want = append(want, id)
	}
	second.want(len(want)-1, want...)
	if names := harness.Names(t, first.path("drop")); !slices.Equal(names, harness.Names(t, second.path("drop"))) || len(names) != 18 {
		t.Errorf("the mounts disagree about %q", names)
	}
}

func TestFullSpoolDiskIsENOSPC(t *testing.T) {
	t.Parallel()
	lake, disk := t.TempDir(), smallDisk(t, "256k")
	writeIDTable(t, lake+"/t", nil)
	table := dropTable{t, harness.NewDaemon(t, lake), "t"}
	table.daemon.StateDir = disk
	table.daemon.Start()

	large := idFile(t, make([]int64, 100_000)...)
	wantErrno(t, "a drop", table.try("drop/large", large), syscall.ENOSPC)
	table.wantReason("large", "no space")
	harness.Check(t, os.Mkdir(table.path("stage/job"), 0o755))
	table.put("stage/job/small", 9)
	wantErrno(t, "a staged file", table.try("stage/job/large", large), syscall.ENOSPC)
	wantErrno(t, "its job", table.move("stage/job", "drop/job"), syscall.EBADMSG)

	// With room for the file but not for the intent, nothing is committed and the file is kept.
	table.put("drop/.a", 1)
	table.mustShell(`! cat /dev/zero > "$1/filler"`, disk)
	wantErrno(t, "a commit", table.move("drop/.a", "drop/a"), syscall.ENOSPC)
	table.want(0, 0)
	harness.Check(t, os.Remove(disk+"/filler"))
	harness.Check(t, table.move("drop/.a", "drop/a"))
	table.want(1, 0, 1)
}

func TestDropToATableThatCannotBeWrittenNamesTheCause(t *testing.T) {
	t.Parallel()
	lake := harness.OpenTempDir(t)
	writeIDTable(t, lake+"/t", nil)
	daemon := harness.NewDaemon(t, lake)
	daemon.Sandbox = harness.NewUnprivileged(t)
	daemon.Start()
	source := lake + "/a"
	harness.Check(t, os.WriteFile(source, idFile(t, 1), 0o644))
	outcome := harness.Run(t, daemon.Sandbox.Command("env", "LC_ALL=C", "cp", source, daemon.Path("t/drop")))
	if !strings.Contains(outcome.Stderr, "Permission denied") {
		t.Errorf("cp ended with %+v", outcome)
	}
	testenv.Output(t, daemon.Sandbox.Command("cmp", source, daemon.Path("t/rejected/a")))
}

func TestCleaningUpAnUnfinishedRunKeepsTheReceipt(t *testing.T) {
	t.Parallel()
	table := newDropTable(t)
	table.put("drop/a", 1)
	if _, err := harness.Call[struct{}](t, "drops.fail_in_duckdb", peerArgs{"path": table.path("drop/a")}); err == nil {
		t.Error("the query did not fail")
	}
	table.put("drop/a", 1)

	open, err := os.Create(table.path("drop/a"))
	harness.Check(t, err)
	defer open.Close()
	_, err = open.Write(idFile(t, 1)[:20])
	harness.Check(t, err)
	harness.Check(t, os.Remove(open.Name()))
	table.put("drop/a", 1)
	table.want(1, 0, 1)
}

func TestReceiptsComeBackWithTheirTable(t *testing.T) {
	t.Parallel()
	table := newDropTable(t)
	table.put("drop/a", 1)
	table.mustShell(`cd drop; mv "$1" "$1.away"; while [ -n "$(ls)" ] || [ -e a ]; do sleep 0.01; done; mv "$1.away" "$1"`, table.source()+"/_delta_log")
	pollUntil(t, "the receipt is back", func() bool { return table.receipt("drop/a") == "1" })
	table.put("drop/a", 1)
	table.want(1, 0, 1)
}

func TestFileLeftByADeadMountDoesNotPassForAReceipt(t *testing.T) {
	t.Parallel()
	first := newDropTable(t)
	second := first.anotherMount()
	second.put("drop/other", 2)
	open, err := os.Create(first.path("drop/a"))
	harness.Check(t, err)
	_, err = open.Write(idFile(t, 1)[:20])
	harness.Check(t, err)
	first.daemon.Kill()
	open.Close()
	second.mustShell(`cp -n "$1" drop/`, savedFile(t, "a", idFile(t, 1)))
	second.want(2, 0, 1, 2)
}

func TestNamesAndPathsAtTheirLimits(t *testing.T) {
	t.Parallel()
	table := newDropTable(t)
	long := strings.Repeat("n", 255)
	deep := strings.Repeat(long+"/", 10)
	for i, name := range []string{long, deep[len(long)+1:] + "x/" + long, "a\nb", "-", " ", `*?[\`, "%2F", "a.reason.txt", "=", "x=1"} {
		name = "drop/odd" + fmt.Sprint(i, "/") + name
		table.put(name, 1)
		wantErrno(t, "a misfit", table.try(name, misfitFile(t)), syscall.EBADMSG)
		table.put(name, 1)
	}
	table.put("drop/.tree/"+deep+"a", 2)
	harness.Check(t, os.MkdirAll(table.path("drop/"+deep), 0o755))
	wantErrno(t, "a move that makes a path too long", table.move("drop/.tree", "drop/"+deep+"tree"), syscall.ENAMETOOLONG)
	harness.Check(t, table.move("drop/.tree", "drop/tree"))
	table.want(11, 0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2)
	table.mustShell(`[ "$(find rejected -type f -printf . | wc -c)" = 20 ]; rm -r drop/* rejected/*`)
}

func TestFullTableDiskIsENOSPC(t *testing.T) {
	t.Parallel()
	lake := smallDisk(t, "256k")
	writeIDTable(t, lake+"/t", nil)
	table := dropTable{t, harness.Mount(t, lake), "t"}
	for _, spare := range []string{"0", "4K"} { // no room for the data file, then none for the log entry
		table.mustShell(`! cat /dev/zero > "$1"; truncate -s "-$2" "$1"`, lake+"/filler", spare)
		wantErrno(t, "a drop", table.try("drop/a", idFile(t, 1)), syscall.ENOSPC)
		table.want(0, 0)
	}
	harness.Check(t, os.Remove(lake+"/filler"))
	harness.Check(t, table.move("rejected/a", "drop/a"))
	table.want(1, 0, 1)
}
