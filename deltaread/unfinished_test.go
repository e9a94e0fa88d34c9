package deltaread_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/testenv/logtest"
	"github.com/deltamount/deltamount/parquetwrite"
	"github.com/deltamount/deltamount/parquetwrite/checkpoint"
)

func TestUnfinishedCommitIsNoVersion(t *testing.T) {
	forShortAndLongLogs(t, func(t *testing.T, table *logtest.Table, log *reader) {
		before := log.refresh()
		name, first, second := delta.CommitName(table.Next), logtest.Remove("f1")+"\n", logtest.Add("new")
		for _, content := range []string{"", first[:9], first + second[:len(second)-1]} {
			if table.Write(name, content); log.refresh() != before {
				t.Fatalf("%q became a version", content)
			}
		}
		writer, err := os.Create(table.Path(name))
		check(t, err)
		_, err = writer.WriteString(first)
		if check(t, err); log.refresh() != before {
			t.Fatal("a commit that stops between lines became a version")
		}
		_, err = writer.WriteString(second)
		check(t, errors.Join(err, writer.Close()))
		if state := log.latest(); state.Version != table.Next || state.Len() != int(table.Next-1) || log.refresh().Epoch() != before.Epoch() {
			t.Errorf("version %d has %d files", state.Version, state.Len())
		}
	})
}

func TestAbandonedCommitIsAnError(t *testing.T) {
	for content, cause := range map[string]string{"": "it is empty", `{"add":{"pa`: "line 1"} {
		table := logtest.New(t).Create(logtest.Add("a"))
		table.Write(delta.CommitName(1), content)
		table.SetTime(delta.CommitName(1), time.Now().Add(-time.Hour))
		log := open(t, table.Dir)
		versions := log.refresh()
		_, err := versions.State(t.Context(), versions.Latest())
		wantError(t, err, cause)
		_, err = versions.Time(t.Context(), 0)
		check(t, err)
		wantPaths(t, stateOf(t, versions, 0), "a")

		table.Commit(logtest.Add("b"))
		wantPaths(t, log.latest(), "a", "b")
	}
}

func TestOpenCommitIsNoVersionWhateverItsAgeOrWhatFollows(t *testing.T) {
	table := logtest.New(t).Create(logtest.Add("a"))
	log := open(t, table.Dir)
	writer, err := os.Create(table.Path(delta.CommitName(1)))
	check(t, err)
	_, err = writer.WriteString(logtest.Remove("a") + "\n")
	check(t, err)
	table.SetTime(delta.CommitName(1), time.Now().Add(-time.Hour))
	wantPaths(t, log.latest(), "a")
	table.Next++
	table.Commit(logtest.Add("c"))
	wantPaths(t, log.latest(), "a")

	_, err = writer.WriteString(logtest.Add("b"))
	check(t, errors.Join(err, writer.Close()))
	wantPaths(t, log.latest(), "b", "c")
}

func TestFinishedCommitThatIsNeverClosedBecomesAVersion(t *testing.T) {
	table := logtest.New(t).Create()
	table.Commit(logtest.Add("a"), plainInfo)
	writer, err := os.OpenFile(table.Path(delta.CommitName(1)), os.O_WRONLY, 0)
	check(t, err)
	defer writer.Close()
	table.SetTime(delta.CommitName(1), time.Now().Add(-time.Hour))
	wantPaths(t, open(t, table.Dir).latest(), "a")
}

const plainInfo = `{"commitInfo":{"operation":"WRITE"}}`

func TestContentShowsAnUnfinishedCommitWithoutALease(t *testing.T) {
	deltaread.WithoutLeases(t)
	files := []string{logtest.Remove("a"), logtest.Add("b"), logtest.Add("c")}
	for name, lines := range map[string][]string{
		"Spark":    append([]string{`{"commitInfo":{"operationMetrics":{"numFiles":"2","numRemovedFiles":"1"}}}`}, files...),
		"delta-rs": append([]string{`{"commitInfo":{"operationMetrics":{"num_added_files":2,"num_removed_files":1}}}`}, files...),
		"xdlake":   append(files, plainInfo),
	} {
		t.Run(name, func(t *testing.T) {
			table := logtest.New(t).Create(logtest.Add("a"), plainInfo)
			log := open(t, table.Dir)
			for count := range lines {
				table.Write(delta.CommitName(1), strings.Join(lines[:count], "\n"))
				wantVersions(t, log.refresh(), 0, 0)
				table.Write(delta.CommitName(1), strings.Join(lines[:count], "\n")+"\n")
				wantVersions(t, log.refresh(), 0, 0)
			}
			table.Commit(lines...)
			wantPaths(t, log.latest(), "b", "c")
			writeCheckpoint(t, table.Dir, 1)
		})
	}
}

// Spark counts the empty files that it leaves out of a commit.
func TestFinishedCommitThatOverstatesItsFilesIsAVersion(t *testing.T) {
	deltaread.WithoutLeases(t)
	name := delta.CommitName(1)
	for proof, give := range map[string]func(*logtest.Table){
		"named later":   func(table *logtest.Table) { table.SetTime(name, time.Now().Add(-time.Second)) },
		"Spark's crc":   func(table *logtest.Table) { table.Write(delta.VersionPrefix(1)+".crc", "{}") },
		"Hadoop's crc":  func(table *logtest.Table) { table.Write("."+name+".crc", "crc") },
		"a next commit": func(table *logtest.Table) { table.Commit(plainInfo) },
	} {
		t.Run(proof, func(t *testing.T) {
			table := logtest.New(t).Create()
			table.Commit(`{"commitInfo":{"operationMetrics":{"numFiles":"2"}}}`, logtest.Add("a"))
			give(table)
			wantPaths(t, open(t, table.Dir).latest(), "a")
		})
	}
}

func TestNothingOutlastsACommitThatWasTakenForWhole(t *testing.T) {
	deltaread.WithoutLeases(t)
	forShortAndLongLogs(t, func(t *testing.T, table *logtest.Table, log *reader) {
		before, paused := log.latest().Len(), table.Next
		table.Commit(logtest.Add("a"))
		table.Commit(logtest.Add("c"), plainInfo)
		table.SetTime("", time.Now().Add(-time.Hour)) // growth does not touch the folder
		if state := log.latest(); state.Len() != before+2 {
			t.Fatalf("a commit that may be whole was hidden: %d files", state.Len())
		}
		epoch := log.refresh().Epoch()
		wantError(t, checkpoint.Write(t.Context(), log.stores, log.Log, paused+1), "may still be writing")
		tx, err := parquetwrite.NewTable(log.stores, log.Log, parquetwrite.Options{}).Begin(t.Context())
		check(t, err)
		_, err = tx.State(t.Context())
		check(t, err)
		_, err = tx.Commit(t.Context(), parquetwrite.Operation{Name: "DELETE"})
		wantError(t, err, "may still be writing")

		lines := logtest.Add("a")
		for grown := 1; grown <= 2; grown++ {
			lines += "\n" + logtest.Add(fmt.Sprint("b", grown))
			table.Write(delta.CommitName(paused), lines)
			if state := log.latest(); state.Len() != before+2+grown || log.refresh().Epoch() == epoch {
				t.Errorf("after the commit grew there are %d files, or the epoch stayed", state.Len())
			}
			epoch = log.refresh().Epoch()
		}
	})
}
