// Package harness drives the built deltamount binary and its independent peers for black-box tests.
package harness

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"testing"

	"github.com/deltamount/deltamount/internal/testenv"
)

var buildDir string

// Main runs a package's tests, then removes what they shared. Call it from TestMain.
func Main(m *testing.M) {
	var err error
	if buildDir, err = os.MkdirTemp("", "deltamount-build-"); err == nil {
		err = os.Chmod(buildDir, 0o755) // unprivileged users run the binary too
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	status := m.Run()
	stopPeers()
	os.RemoveAll(buildDir)
	os.Exit(status)
}

func build(name string, flags ...string) (string, error) {
	binary := filepath.Join(buildDir, name, "deltamount")
	command := exec.Command("go", slices.Concat([]string{"build", "-ldflags=-w", "-o", binary}, flags, []string{"."})...)
	command.Dir = testenv.Root()
	if output, err := command.CombinedOutput(); err != nil {
		return "", fmt.Errorf("go build: %w\n%s", err, output)
	}
	return binary, nil
}

var (
	releaseBinary = sync.OnceValues(func() (string, error) { return build("release", "-tags=disable_grpc_modules") })
	testBinary    = sync.OnceValues(func() (string, error) {
		info, _ := debug.ReadBuildInfo()
		if slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
			return build("test", "-tags=faults", "-race")
		}
		return build("test", "-tags=faults")
	})
)

// Binary is deltamount with fault injection, and with the race detector if the tests have it.
func Binary(t testing.TB) string {
	t.Helper()
	binary, err := testBinary()
	Check(t, err)
	return binary
}

// ReleaseBinary is deltamount as users build it, for tests that measure memory or need its speed.
func ReleaseBinary(t testing.TB) string {
	t.Helper()
	binary, err := releaseBinary()
	Check(t, err)
	return binary
}

// Check ends the test on an error.
var Check = testenv.Check

// Deltamount prepares a run of Binary with a cache and a state directory of its own.
func Deltamount(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	command := testenv.Command(t, Binary(t), args...)
	home := t.TempDir()
	command.Env = append(command.Env, "XDG_CACHE_HOME="+home+"/cache", "XDG_STATE_HOME="+home+"/state", raceOptions)
	return command
}

// By default the race detector sleeps for a second at exit.
const raceOptions = "GORACE=atexit_sleep_ms=0"

// Outcome is how a program ended.
type Outcome struct {
	Status         int
	Stdout, Stderr string
}

// Run runs a command that may fail.
func Run(t testing.TB, command *exec.Cmd) Outcome {
	t.Helper()
	var stdout, stderr bytes.Buffer
	command.Stdout, command.Stderr = &stdout, &stderr
	if err := command.Run(); !errors.As(err, new(*exec.ExitError)) {
		Check(t, err)
	}
	return Outcome{command.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// Names lists a directory, sorted.
func Names(t testing.TB, dir string) []string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	Check(t, err)
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names
}
