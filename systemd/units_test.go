package systemd

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/deltamount/deltamount/internal/testenv"
)

func TestUnitsVerify(t *testing.T) {
	if _, err := exec.LookPath("systemd-analyze"); err != nil {
		testenv.Skip(t, "systemd-analyze is not installed")
	}
	for scope, units := range map[string][]string{
		"--system": {"deltamount@.service", "deltamount-cleanup@.service", "examples/mnt-lake.mount", "examples/mnt-lake.automount"},
		"--user":   {"user/deltamount@.service", "deltamount-cleanup@.service"},
	} {
		dir := t.TempDir()
		args := []string{"verify", scope, "--man=no"}
		for _, unit := range units {
			text, err := os.ReadFile(unit)
			if err != nil {
				t.Fatal(err)
			}
			// The check wants the program to be installed.
			installed := strings.Replace(string(text), "=deltamount ", "=true ", 1)
			path := filepath.Join(dir, strings.Replace(filepath.Base(unit), "@", "@lake", 1))
			if err := os.WriteFile(path, []byte(installed), 0o644); err != nil {
				t.Fatal(err)
			}
			args = append(args, path)
		}
		verify := testenv.Command(t, "systemd-analyze", args...)
		verify.Env = append(verify.Env, "XDG_RUNTIME_DIR="+t.TempDir())
		// An unknown key is only a warning, and other units on this machine may earn their own.
		if said, err := verify.CombinedOutput(); err != nil || strings.Contains(string(said), "lake") {
			t.Errorf("%s: %v\n%s", scope, err, said)
		}
	}
}
