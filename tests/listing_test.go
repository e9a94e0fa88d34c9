package tests

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/deltamount/deltamount/internal/testenv/logtest"
	"github.com/deltamount/deltamount/tests/harness"
)

// readNames makes one getdents call.
func readNames(t *testing.T, dir *os.File, bufferSize int) (names []string, more bool) {
	buffer := make([]byte, bufferSize)
	n, err := syscall.ReadDirent(int(dir.Fd()), buffer)
	harness.Check(t, err)
	_, _, names = syscall.ParseDirent(buffer[:n], -1, nil)
	return names, n > 0
}

// The kernel takes only a part of a reply if a signal comes, or if the caller's buffer is small, as
// musl's is. A stat makes it ask for the rest with attributes, which take more room.
func TestListingIsWholeWhenRepliesAreTakenInPart(t *testing.T) {
	t.Parallel()
	var adds []string
	for i := range 3000 {
		adds = append(adds, logtest.Add(fmt.Sprint("f", i)))
	}
	table := logtest.New(t).Create(adds...)
	for _, bufferSize := range []int{300, 2048, 32 << 10} {
		path := harness.Mount(t, table.Dir).Path("v0")
		want := harness.Names(t, path)
		dir, err := os.Open(path)
		harness.Check(t, err)
		defer dir.Close()
		var got []string
		for calls, more := 0, true; more; calls++ {
			var names []string
			names, more = readNames(t, dir, bufferSize)
			if got = append(got, names...); calls%2 == 1 && more {
				_, err := os.Stat(filepath.Join(path, names[0]))
				harness.Check(t, err)
			}
		}
		if len(want) != len(adds) || !slices.Equal(got, want) {
			t.Errorf("with a buffer of %d bytes, %d of %d names are listed", bufferSize, len(got), len(adds))
		}

		for _, position := range []int{2900, 5, 2500, 2400} {
			_, err = dir.Seek(int64(position+len([]string{".", ".."})), 0)
			harness.Check(t, err)
			if names, _ := readNames(t, dir, bufferSize); names[0] != want[position] {
				t.Errorf("after a seek to %d comes %s, want %s", position, names[0], want[position])
			}
		}
	}
}
