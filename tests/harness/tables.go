package harness

import (
	"slices"
	"testing"
)

// Reader is an independent program that reads a directory with its default settings.
type Reader string

// The readers. Deltalake takes a table's own folder or URL; the others take a directory of Parquet.
const (
	PyArrow    Reader = "pyarrow"
	Pandas     Reader = "pandas"
	Polars     Reader = "polars"
	DuckDB     Reader = "duckdb"
	DuckDBHive Reader = "duckdb-hive"
	Deltalake  Reader = "deltalake"
)

// ParquetReaders must all read every version right.
var ParquetReaders = []Reader{PyArrow, Polars, DuckDB}

// Reading asks a reader for a directory's contents.
type Reading struct {
	Reader  Reader            `json:"reader"`
	Path    string            `json:"path"`
	Version *int64            `json:"version,omitempty"` // Deltalake only
	Storage map[string]string `json:"storage,omitempty"` // Deltalake only: its storage options
	Digest  bool              `json:"digest,omitempty"`  // the corpus's digest instead of the rows
}

// Contents is what a reader saw.
type Contents struct {
	Columns []string `json:"columns"`
	Types   []string `json:"types"` // as pyarrow spells them
	Count   int64    `json:"count"`
	Rows    []string `json:"rows"` // sorted; each a JSON object with sorted keys
	Digest  string   `json:"digest"`
}

// TryRead returns the reader's own error.
func TryRead(t testing.TB, reading Reading) (Contents, error) {
	t.Helper()
	return Call[Contents](t, "tables.read", reading)
}

// Rows returns a directory's rows in the form of Contents.Rows.
func Rows(t testing.TB, reader Reader, path string) []string {
	t.Helper()
	contents, err := TryRead(t, Reading{Reader: reader, Path: path})
	Check(t, err)
	return contents.Rows
}

type query struct {
	SQL string `json:"sql"`
}

// Query returns the rows of a DuckDB query in the form of Contents.Rows.
func Query(t testing.TB, sql string) []string {
	t.Helper()
	return MustCall[Contents](t, "tables.query", query{sql}).Rows
}

// WantRows checks that each reader, by default each of ParquetReaders, finds in path exactly the
// rows of a DuckDB query.
func WantRows(t testing.TB, path, sql string, readers ...Reader) {
	t.Helper()
	if len(readers) == 0 {
		readers = ParquetReaders
	}
	want := Query(t, sql)
	for _, reader := range readers {
		if got := Rows(t, reader, path); !slices.Equal(got, want) {
			t.Errorf("%s reads %d rows in %s, want %d\n got %.600s\nwant %.600s", reader, len(got), path, len(want), got[:min(10, len(got))], want[:min(10, len(want))])
		}
	}
}

// WriteParquet has pyarrow write the rows of a DuckDB query to a file.
func WriteParquet(t testing.TB, path, sql string) {
	t.Helper()
	MustCall[struct{}](t, "tables.write_parquet", struct {
		Path string `json:"path"`
		query
	}{path, query{sql}})
}

// DeltaWrite is one commit by deltalake of the rows of a DuckDB query.
type DeltaWrite struct {
	Path          string            `json:"path"`
	SQL           string            `json:"sql"`
	Mode          string            `json:"mode,omitempty"` // append by default
	SchemaMode    string            `json:"schema_mode,omitempty"`
	PartitionBy   []string          `json:"partition_by,omitempty"`
	Configuration map[string]string `json:"configuration,omitempty"`
	Storage       map[string]string `json:"storage,omitempty"`
}

// WriteDelta has deltalake create or change a table.
func WriteDelta(t testing.TB, write DeltaWrite) {
	t.Helper()
	MustCall[struct{}](t, "tables.write_delta", write)
}
