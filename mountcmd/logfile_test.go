package mountcmd

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

func TestLogFileKeepsOnlyTheNewestLines(t *testing.T) {
	path := filepath.Join(t.TempDir(), "logs", "mnt.log")
	log, err := openLogFile(path, 6)
	if err != nil {
		t.Fatal(err)
	}
	for line := range 8 {
		fmt.Fprintln(log, line)
	}
	older, _ := os.ReadFile(path + ".1")
	newer, _ := os.ReadFile(path)
	if string(older) != "3\n4\n5\n" || string(newer) != "6\n7\n" {
		t.Errorf("the logs hold %q and %q", older, newer)
	}
}
