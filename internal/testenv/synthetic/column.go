package synthetic

import (
	"bytes"
	"testing"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/schema"
)

// Column is a Parquet file of one column of longs, stored plainly. The same arguments give the same bytes.
func Column(t testing.TB, name string, values ...int64) []byte {
	t.Helper()
	var out bytes.Buffer
	fields := schema.FieldList{schema.NewInt64Node(name, parquet.Repetitions.Required, -1)}
	root := schema.MustGroup(schema.NewGroupNode("schema", parquet.Repetitions.Required, fields, -1))
	writer := file.NewParquetWriter(&out, root, file.WithWriterProps(parquet.NewWriterProperties(parquet.WithDictionaryDefault(false))))
	var column file.ColumnChunkWriter
	rowGroup, err := writer.AppendRowGroupChecked()
	if err == nil {
		column, err = rowGroup.NextColumn()
	}
	if err == nil {
		_, err = column.(*file.Int64ColumnChunkWriter).WriteBatch(values, nil, nil)
	}
	if err == nil {
		err = writer.Close()
	}
	if err != nil {
		t.Error(err) // not Fatal, so that any goroutine may call this
	}
	return out.Bytes()
}
