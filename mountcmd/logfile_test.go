package mountcmd

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/deltamount/deltamount/internal/testenv"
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

func TestLogCanBeAPipe(t *testing.T) {
	t.Chdir(t.TempDir())
	from, to, err := os.Pipe()
	testenv.Check(t, err)
	defer from.Close()
	m := &mount{settings: newSettings()}
	m.mountPoint, m.logFile = "/mnt/lake", localPath(fmt.Sprintf("/dev/fd/%d", to.Fd()))
	testenv.Check(t, m.openLog(""))
	m.logger.Info("mounted")
	testenv.Check(t, errors.Join(to.Close(), m.log.file.Close()))
	if got, err := io.ReadAll(from); !strings.Contains(string(got), "msg=mounted") {
		t.Errorf("the pipe got %q, %v", got, err)
	}
}
