package inbox

import (
	"errors"
	"os"
	"slices"
	"syscall"
	"testing"
)

func TestFileRemovedBeforeItsFirstWriteIsNotAcknowledged(t *testing.T) {
	f := newFixture(t)
	idle, late := f.create("drop/idle", 1), f.create("drop/late", 1)
	defer idle.Release()
	defer late.Release()
	check(t, errors.Join(f.Remove("drop/idle", Caller{Process: 2}), f.Remove("drop/late", Caller{Process: 2})))
	check(t, closeAs(idle, 1))
	wantErrno(t, late.WriteAt(f.file(1), 0), syscall.ESTALE)
	wantErrno(t, closeAs(late, 1), syscall.ESTALE)
}

func TestTwoWritersInOneProgramAreNotBothAcknowledged(t *testing.T) {
	f, first, _ := rivals(t, 1)
	check(t, f.try("drop/a", f.file(3)))
	wantErrno(t, closeAs(first, 1), syscall.ESTALE)
	f.wantVersion(0)
}

func TestCleaningUpAfterAFailureKeepsTheReceipt(t *testing.T) {
	f := newFixture(t)
	check(t, f.try("drop/a", f.file(1)))
	wantErrno(t, f.try("drop/a", f.file(1)[:30]), errRefused)
	check(t, f.Remove("drop/a", Caller{Process: 1}))
	check(t, f.try("drop/a", f.file(1)))
	f.wantVersion(0)

	wantErrno(t, f.try("drop/a", f.file(1)[:30]), errRefused)
	check(t, f.Remove("drop/a", Caller{Process: 2}))
	check(t, f.try("drop/a", f.file(1)))
	f.wantVersion(1)
}

func TestMovedDirectoryKeepsThePartitionsAboveIt(t *testing.T) {
	f := newFixture(t)
	for _, dir := range []Path{"stage/job", "stage/job/day=1", "stage/job/day=1/region=eu"} {
		check(t, f.Mkdir(dir))
	}
	check(t, f.try("stage/job/day=1/region=eu/a", f.file(1)))
	check(t, f.Move("stage/job/day=1/region=eu", "drop/region=us", true, Caller{}))
	_, err := os.Stat(f.root + "/day=1/region=us")
	check(t, err)
}

func TestFilesJoinedEndToEndAreRefused(t *testing.T) {
	f := newFixture(t)
	wantErrno(t, f.try("drop/a", slices.Concat(f.file(1), f.file(2))), errRefused)
}
