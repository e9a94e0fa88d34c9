package tests

import (
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/deltamount/deltamount/tests/harness"
)

// The cases are the functions of these names in peers/features.py.
func TestFeaturesThatTheCorpusLacks(t *testing.T) {
	t.Parallel()
	daemon := harness.Mount(t, t.TempDir())
	for _, name := range []string{
		"deletion_vectors", "partition_values", "large_files_of_every_writer", "tiny_row_groups",
		"sizes_settled_by_statistics", "plain_files_are_unchanged", "footers_answer_queries", "no_trace_of_dropped_data",
		"writers_mixed_in_either_order", "stale_notes_in_footers",
	} {
		t.Run(name, func(t *testing.T) {
			harness.MustCall[struct{}](t, "features.check", map[string]string{"source": daemon.Source, "mount": daemon.Dir, "case": name})
		})
	}
}

func TestFilesThatCannotGiveTheirRowsFailToOpen(t *testing.T) {
	t.Parallel()
	source := t.TempDir()
	harness.MustCall[struct{}](t, "features.write_unservable", map[string]string{"source": source})
	daemon := harness.Mount(t, source)
	for table, cause := range map[string]string{
		"shredded": "shredded variants", "overflow": "value 128", "checksum": "checksum", "beyond": "names row 10",
	} {
		path := daemon.Path(table, "v0", harness.Names(t, daemon.Path(table, "v0"))[0])
		_, err := os.Stat(path)
		harness.Check(t, err)
		if _, err := os.ReadFile(path); !errors.Is(err, syscall.EIO) {
			t.Errorf("%s: got %v, want EIO", table, err)
		}
		if !strings.Contains(strings.ReplaceAll(daemon.Log(), source+"/"+table, ""), cause) {
			t.Errorf("%s: the log does not say %q", table, cause)
		}
	}
}
