package tableop

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/deltamount/deltamount/internal/rowformat"
	"github.com/deltamount/deltamount/parquetwrite"
	"github.com/deltamount/deltamount/tests/harness"
)

// Files of several batches are read side by side, each in memory that earlier batches had.
func TestCatKeepsTheRowsOfManyBatchesApart(t *testing.T) {
	const files, rowsInFile = 3, 150_000
	columnType := arrow.StructOf(
		arrow.Field{Name: "n", Type: arrow.PrimitiveTypes.Int64}, arrow.Field{Name: "s", Type: arrow.BinaryTypes.String},
		arrow.Field{Name: "l", Type: arrow.ListOf(arrow.BinaryTypes.String)},
	)
	table := localTable(t, t.TempDir())
	var all, even strings.Builder
	for file := range files {
		rows := make([]string, rowsInFile)
		for i := range rows {
			n := file*rowsInFile + i
			rows[i] = fmt.Sprintf(`{"n":%d,"s":"%s","l":[%s]}`, n, strings.Repeat("ab", n%13), strings.Repeat(`"x"`, n%2))
			if fmt.Fprintf(&all, "{\"c\":%s}\n", rows[i]); n%2 == 0 {
				fmt.Fprintf(&even, "{\"c\":%s}\n", rows[i])
			}
		}
		stream := arrowStream(t, columnType, "["+strings.Join(rows, ",")+"]")
		_, err := table.Write(t.Context(), Sources{}, []Stream{{"in", bytes.NewReader(stream)}}, parquetwrite.Append)
		harness.Check(t, err)
	}
	for where, want := range map[string]string{"true": all.String(), "c.n % 2 = 0": even.String()} {
		var out strings.Builder
		harness.Check(t, table.Cat(t.Context(), Query{Limit: -1, Where: &where, Columns: []string{" c"}}, rowformat.JSONLines, &out))
		if out.String() != want {
			t.Errorf("where %s gives other rows: %d bytes, want %d", where, out.Len(), len(want))
		}
	}
}
