package tests

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/testenv"
	"github.com/deltamount/deltamount/internal/testenv/emulator"
	"github.com/deltamount/deltamount/tests/harness"
)

// tableCLI runs table commands in a folder of its own, with some flags added to each.
type tableCLI struct {
	t     *testing.T
	dir   string
	flags []string
}

func newTableCLI(t *testing.T, buckets ...*emulator.Bucket) *tableCLI {
	c := &tableCLI{t: t, dir: t.TempDir()}
	if len(buckets) > 0 {
		c.flags = []string{"--config", emulator.ConfigFile(t, emulator.Config(buckets...))}
	}
	return c
}

func (c *tableCLI) path(names ...string) string { return filepath.Join(c.dir, filepath.Join(names...)) }

func (c *tableCLI) command(args ...string) *exec.Cmd {
	command := harness.Deltamount(c.t, slices.Concat(args, c.flags)...)
	command.Dir = c.dir
	return command
}

func (c *tableCLI) run(args ...string) string {
	c.t.Helper()
	return testenv.Output(c.t, c.command(args...))
}

// runInto sends what a command prints to a file.
func (c *tableCLI) runInto(name string, args ...string) string {
	c.t.Helper()
	outcome := harness.Run(c.t, c.command(args...))
	if outcome.Status != 0 {
		c.t.Fatalf("%q failed: %s", args, outcome.Stderr)
	}
	harness.Check(c.t, os.MkdirAll(filepath.Dir(c.path(name)), 0o755))
	harness.Check(c.t, os.WriteFile(c.path(name), []byte(outcome.Stdout), 0o644))
	return c.path(name)
}

// says runs a command that must succeed and print something that contains want.
func (c *tableCLI) says(want string, args ...string) {
	c.t.Helper()
	if got := c.run(args...); !strings.Contains(got, want) {
		c.t.Errorf("%q printed %q, want %q", args, got, want)
	}
}

// refuses runs a command that must fail with an error that contains want.
func (c *tableCLI) refuses(want string, args ...string) {
	c.t.Helper()
	if got := harness.Run(c.t, c.command(args...)); got.Status != 1 || !strings.Contains(got.Stderr, want) {
		c.t.Errorf("%q gave %+v, want an error with %q", args, got, want)
	}
}

// parquet has pyarrow write a query's rows, and returns the file's name.
func (c *tableCLI) parquet(name, sql string) string {
	c.t.Helper()
	harness.Check(c.t, os.MkdirAll(filepath.Dir(c.path(name)), 0o755))
	harness.WriteParquet(c.t, c.path(name), sql)
	return name
}

// upload has pyarrow write a query's rows to a key of a bucket.
func (c *tableCLI) upload(bucket *emulator.Bucket, key, sql string) {
	c.t.Helper()
	c.parquet(filepath.Join(bucket.Name, key), sql)
	harness.Check(c.t, bucket.Upload(c.path(bucket.Name), ""))
}

// has checks that deltalake finds exactly a query's rows in a local table.
func (c *tableCLI) has(table, sql string) {
	c.t.Helper()
	harness.WantRows(c.t, c.path(table), sql, harness.Deltalake)
}

// commit writes a log entry by hand.
func (c *tableCLI) commit(table string, version int64, actions ...delta.Action) {
	c.t.Helper()
	var entry []byte
	for _, action := range actions {
		line, err := json.Marshal(action)
		harness.Check(c.t, err)
		entry = append(append(entry, line...), '\n')
	}
	harness.Check(c.t, os.MkdirAll(c.path(table, delta.LogDir), 0o755))
	harness.Check(c.t, os.WriteFile(c.path(table, delta.LogDir, delta.CommitName(version)), entry, 0o644))
}

// tree maps each file under a folder to its content.
func (c *tableCLI) tree(folder string) map[string]string {
	c.t.Helper()
	files := map[string]string{}
	harness.Check(c.t, filepath.WalkDir(c.path(folder), func(path string, entry os.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			var content []byte
			content, err = os.ReadFile(path)
			files[path] = string(content)
		}
		return err
	}))
	return files
}
