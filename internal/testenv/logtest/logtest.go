// Package logtest writes Delta logs line by line, for tests of logs that no writer at hand makes.
package logtest

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/testenv"
)

// Protocol is the line for a table with no features.
const Protocol = `{"protocol":{"minReaderVersion":1,"minWriterVersion":2}}`

// Table is a folder whose log a test writes.
type Table struct {
	Dir  string
	Next int64 // the version that Commit writes
	t    testing.TB
}

// New returns a table with no log yet.
func New(t testing.TB) *Table { return &Table{Dir: t.TempDir(), t: t} }

// Path is the path of a file in the log.
func (l *Table) Path(name string) string { return filepath.Join(l.Dir, delta.LogDir, name) }

// Write stores a file in the log.
func (l *Table) Write(name, content string) {
	l.t.Helper()
	testenv.Check(l.t, os.MkdirAll(filepath.Dir(l.Path(name)), 0o777))
	testenv.Check(l.t, os.WriteFile(l.Path(name), []byte(content), 0o666))
}

// Commit writes the next version.
func (l *Table) Commit(lines ...string) {
	l.t.Helper()
	l.Write(delta.CommitName(l.Next), strings.Join(lines, "\n")+"\n")
	l.Next++
}

// Create commits a plain protocol and metadata, and the given lines.
func (l *Table) Create(lines ...string) *Table {
	l.t.Helper()
	l.Commit(append([]string{Protocol, Metadata(nil)}, lines...)...)
	return l
}

// Append commits count versions, each of which adds a file named for it: f1, f2 and so on.
func (l *Table) Append(count int) *Table {
	l.t.Helper()
	for range count {
		l.Commit(Add(fmt.Sprint("f", l.Next)))
	}
	return l
}

// DeleteCommits removes the commits from first to last.
func (l *Table) DeleteCommits(first, last int64) {
	l.t.Helper()
	for version := first; version <= last; version++ {
		testenv.Check(l.t, os.Remove(l.Path(delta.CommitName(version))))
	}
}

// Delete removes the whole log, so that the table can be created again.
func (l *Table) Delete() {
	l.t.Helper()
	testenv.Check(l.t, os.RemoveAll(l.Path("")))
	l.Next = 0
}

// SetTime sets the modification time of a file in the log.
func (l *Table) SetTime(name string, moment time.Time) {
	l.t.Helper()
	testenv.Check(l.t, os.Chtimes(l.Path(name), moment, moment))
}

// Line encodes an action.
func Line(action delta.Action) string {
	encoded, err := json.Marshal(action)
	if err != nil {
		panic(err)
	}
	return string(encoded)
}

// Metadata is the line for a table with the columns id (long) and part (string).
func Metadata(configuration map[string]string, partitionColumns ...string) string {
	if configuration == nil {
		configuration = map[string]string{}
	}
	return Line(delta.Action{Metadata: &delta.Metadata{
		ID: "6f1c1a52-0d0b-4c8e-9c57-3f6f2f0f7a11", Format: delta.Format{Provider: "parquet", Options: map[string]string{}},
		SchemaString: `{"type":"struct","fields":[{"name":"id","type":"long","nullable":true,"metadata":{}},` +
			`{"name":"part","type":"string","nullable":true,"metadata":{}}]}`,
		PartitionColumns: append([]string{}, partitionColumns...), Configuration: configuration,
	}})
}

// Add is the line that adds a file.
func Add(path string) string {
	return Line(delta.Action{Add: &delta.Add{Path: path, Size: 100, ModificationTime: 1, DataChange: true}})
}

// Remove is the line that removes a file now.
func Remove(path string) string {
	return Line(delta.Action{Remove: &delta.Remove{Path: path, Size: 100, DeletionTimestamp: time.Now().UnixMilli(), DataChange: true}})
}
