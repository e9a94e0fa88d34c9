// Package testenv finds what tests need from outside the module: the peers that tests/run installs,
// and the conformance corpus.
package testenv

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"
)

// Timeout bounds any one program that a test runs.
const Timeout = 5 * time.Minute

// Skip names a test that cannot run here. With CI=true that is a failure.
func Skip(t testing.TB, format string, args ...any) {
	t.Helper()
	reason := fmt.Sprintf(format, args...)
	if os.Getenv("CI") == "true" {
		t.Fatalf("cannot run in CI: %s", reason)
	}
	if list, err := os.OpenFile(os.Getenv("DELTAMOUNT_SKIP_LIST"), os.O_WRONLY|os.O_APPEND, 0); err == nil {
		fmt.Fprintf(list, "%s: %s\n", t.Name(), reason)
		list.Close()
	}
	t.Skip(reason)
}

// Check ends the test on an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Root is the top of the checkout.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(file, "..", "..", "..")
}

// PeerPath is the path of a file in the folder where tests/run installs peers.
func PeerPath(relative string) string {
	if dir := os.Getenv("DELTAMOUNT_PEERS"); dir != "" {
		return filepath.Join(dir, relative)
	}
	cache, _ := os.UserCacheDir() // without one the peer is missing, which callers report
	return filepath.Join(cache, "deltamount-tests", relative)
}

// Peer is PeerPath for a program that the test needs, such as "peers/bin/minio".
func Peer(t testing.TB, relative string) string {
	t.Helper()
	path := PeerPath(relative)
	if _, err := os.Stat(path); err != nil {
		Skip(t, "%s is not installed; tests/run installs it", relative)
	}
	return path
}

// Command prepares a program that ends with the test, or after Timeout, and that cannot reach a
// metadata address through the AWS default chain.
func Command(t testing.TB, program string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
	t.Cleanup(cancel)
	command := exec.CommandContext(ctx, program, args...)
	command.Env = append(os.Environ(), "AWS_EC2_METADATA_DISABLED=true", "PYTHONDONTWRITEBYTECODE=1")
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	command.WaitDelay = time.Second
	return command
}

// Output runs a command that must succeed and returns what it printed, trimmed.
func Output(t testing.TB, command *exec.Cmd) string {
	t.Helper()
	var stderr bytes.Buffer
	command.Stderr = &stderr
	stdout, err := command.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", command, err, stdout, &stderr)
	}
	return strings.TrimSpace(string(stdout))
}

// Python prepares a script of tests/peers, with deltalake, pyarrow, pandas, polars and DuckDB.
func Python(t testing.TB, script string, args ...string) *exec.Cmd {
	t.Helper()
	command := peerScript(t, "peers", script, args)
	command.Env = append(command.Env, "DELTAMOUNT_CORPUS="+corpusDir())
	return command
}

// Spark prepares a script of tests/peers, with pyspark on loopback, in UTC and in a folder of its own.
func Spark(t testing.TB, script string, args ...string) *exec.Cmd {
	t.Helper()
	command := peerScript(t, "spark", script, args)
	command.Dir = t.TempDir()
	command.Env = append(command.Env, "JAVA_HOME="+Peer(t, "spark/lib/jvm"), "SPARK_LOCAL_IP=127.0.0.1", "TZ=UTC")
	return command
}

func peerScript(t testing.TB, environment, script string, args []string) *exec.Cmd {
	t.Helper()
	path := filepath.Join(Root(), "tests", "peers", script)
	return Command(t, Peer(t, environment+"/bin/python"), append([]string{path}, args...)...)
}
