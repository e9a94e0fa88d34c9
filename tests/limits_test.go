package tests

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/testenv"
	"github.com/deltamount/deltamount/internal/testenv/logtest"
	"github.com/deltamount/deltamount/tests/harness"
)

func metadataWithFields(fields string, configuration map[string]string) string {
	return logtest.Line(delta.Action{Metadata: &delta.Metadata{
		ID: "t", SchemaString: `{"type":"struct","fields":[` + fields + `]}`, Configuration: configuration,
	}})
}

// sparseFile has a start and an end, with a hole between them that makes it so long.
func sparseFile(t *testing.T, path, start string, end []byte, size int64) {
	t.Helper()
	file, err := os.Create(path)
	testenv.Check(t, err)
	defer file.Close()
	_, err = file.WriteString(start)
	testenv.Check(t, err)
	_, err = file.WriteAt(end, size-int64(len(end)))
	testenv.Check(t, err)
}

func TestInputPastTheLimitsIsRefusedUnderAMemoryCap(t *testing.T) {
	t.Parallel()
	const huge = 2 << 30
	const id = `{"name":"id","type":"long"}`
	lake := newSalesLake(t)
	create := func(name string, lines ...string) string {
		table := logtest.New(t)
		table.Commit(append([]string{logtest.Protocol}, lines...)...)
		testenv.Check(t, os.Rename(table.Dir, filepath.Join(lake, name)))
		return filepath.Join(lake, name)
	}
	add := func(size int64, vector *delta.DeletionVector) string {
		return logtest.Line(delta.Action{Add: &delta.Add{Path: "f", Size: size, DeletionVector: vector}})
	}

	sparseFile(t, filepath.Join(create("line"), delta.LogDir, delta.CommitName(0)), `{"add":{"path":"`, []byte("\"}}\n"), huge)
	innermost := `"` + strings.Repeat("x", 20<<20) + `"`
	create("depth", metadataWithFields(`{"name":"a","type":`+strings.Repeat(`{"type":"array","elementType":`, 200)+innermost+strings.Repeat("}", 201), nil))
	create("width", metadataWithFields(strings.Repeat(id+",", 500_000)+id, nil))
	footerEnd := append(binary.LittleEndian.AppendUint32(nil, huge-100), "PAR1"...)
	sparseFile(t, filepath.Join(create("footer", metadataWithFields(id, nil), add(huge, nil)), "f"), "PAR1", footerEnd, huge)
	ids := filepath.Join(t.TempDir(), "ids.parquet")
	harness.WriteParquet(t, ids, "SELECT 1::BIGINT AS id")
	info, err := os.Stat(ids)
	testenv.Check(t, err)
	vector := &delta.DeletionVector{StorageType: "p", PathOrInlineDV: "file://" + ids, Offset: new(int32(1)), SizeInBytes: huge - 1, Cardinality: 1}
	testenv.Check(t, os.Link(ids, filepath.Join(create("vector", metadataWithFields(id, nil), add(info.Size(), vector)), "f")))
	nested := strings.Repeat("(", 20_000) + "id > 0" + strings.Repeat(")", 20_000)
	create("expression", metadataWithFields(id, map[string]string{"delta.constraints.deep": nested}))

	mount := harness.NewDaemon(t, lake)
	mount.Program = harness.ReleaseBinary(t)
	mount.Start()
	testenv.Check(t, unix.Prlimit(mount.PID(), unix.RLIMIT_DATA, &unix.Rlimit{Cur: 1 << 30, Max: 1 << 30}, nil))

	for _, table := range []string{"line", "depth", "width"} {
		_, err := os.ReadDir(mount.Path(table, "latest"))
		wantErrno(t, table, err, syscall.EIO)
	}
	for _, table := range []string{"footer", "vector"} {
		_, err := os.Open(onlyFileIn(t, mount.Path(table, "latest")))
		wantErrno(t, table, err, syscall.EIO)
	}
	if harness.Run(t, testenv.Command(t, "cp", ids, mount.Path("expression", "drop"))).Status == 0 {
		t.Error("a drop passed a constraint that is nested past the limit")
	}
	for _, cause := range []string{"limit of 64 MiB", "more than 100 deep", "more than 100000 fields", "limit of 128 MiB", "limit of 257 MiB", "constraint deep"} {
		if !strings.Contains(mount.Log(), cause) {
			t.Errorf("the log does not say %q", cause)
		}
	}
	harness.WantRows(t, mount.Path("sales", "latest"), salesRows(100, 105), harness.PyArrow)
}
