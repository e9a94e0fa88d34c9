// Package synthetic writes tables of incompressible numbers, for tests that count bytes and requests
// and so need to decide each file's size, row groups, statistics and deletions.
package synthetic

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"uuid"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/schema"

	"github.com/deltamount/deltamount/internal/delta"
)

// Table has the columns c0, c1 and so on, of type long, and perhaps the partition column part.
// c0 numbers the rows.
type Table struct {
	Dir   string
	Adds  []delta.Add
	Live  int64 // rows
	IDSum int64 // of c0, over the live rows

	t           testing.TB
	columns     int
	partitioned bool
	version     int
	nextRow     int64
}

// Files describes some alike data files.
type Files struct {
	Count, Rows int
	RowGroups   int // one if zero
	DeleteEvery int // deletes rows 0, n, 2n and so on
	NoStats     bool
	Lacks       int // so many of the last columns are not in the files, whatever their statistics say
}

// New starts a table in a temporary folder. Its first Append creates it.
func New(t testing.TB, columns int, partitioned bool) *Table {
	return &Table{Dir: t.TempDir(), t: t, columns: columns, partitioned: partitioned}
}

// Value is what a column holds in the row with this number.
func Value(row int64, column int) int64 {
	if column == 0 {
		return row
	}
	x := (uint64(row) + uint64(column)<<40) * 0x9e3779b97f4a7c15
	return int64((x ^ x>>29) * 0xbf58476d1ce4e5b9)
}

// Append commits new files.
func (t *Table) Append(files Files) *Table {
	var actions []delta.Action
	if t.version == 0 {
		actions = t.definition()
	}
	for range files.Count {
		add := t.writeFile(files)
		t.Adds = append(t.Adds, add)
		actions = append(actions, delta.Action{Add: &add})
	}
	actions = append(actions, delta.Action{CommitInfo: &delta.CommitInfo{Operation: "WRITE"}})
	var entry bytes.Buffer
	for _, action := range actions {
		t.check(json.NewEncoder(&entry).Encode(action))
	}
	t.write(fmt.Sprintf("_delta_log/%020d.json", t.version), entry.Bytes())
	t.version++
	return t
}

// Bytes is the stored size of all the data files.
func (t *Table) Bytes() (total int64) {
	for _, add := range t.Adds {
		total += add.Size
	}
	return total
}

func (t *Table) definition() []delta.Action {
	var fields []string
	const field = `{"name":"%s","type":"long","nullable":true,"metadata":{}}`
	for column := range t.columns {
		fields = append(fields, fmt.Sprintf(field, fmt.Sprint("c", column)))
	}
	metadata := delta.Metadata{ID: uuid.NewV4().String(), Format: delta.Format{Provider: "parquet"}}
	if t.partitioned {
		fields, metadata.PartitionColumns = append(fields, fmt.Sprintf(field, "part")), []string{"part"}
	}
	metadata.SchemaString = `{"type":"struct","fields":[` + strings.Join(fields, ",") + `]}`
	features := []string{"deletionVectors"}
	protocol := delta.Protocol{MinReaderVersion: 3, MinWriterVersion: 7, ReaderFeatures: features, WriterFeatures: features}
	return []delta.Action{{Protocol: &protocol}, {Metadata: &metadata}}
}

func (t *Table) writeFile(files Files) delta.Add {
	data := t.encode(files)
	add := delta.Add{Path: fmt.Sprintf("part-%05d.parquet", len(t.Adds)), Size: int64(len(data)), ModificationTime: 1e12, DataChange: true}
	t.write(add.Path, data)
	if t.partitioned {
		add.PartitionValues = delta.PartitionValues{"part": fmt.Sprint(len(t.Adds) % 3)}
	}
	if !files.NoStats {
		var nulls []string
		for column := range t.columns {
			nulls = append(nulls, fmt.Sprintf(`"c%d":0`, column))
		}
		add.Stats = fmt.Sprintf(`{"numRecords":%d,"nullCount":{%s}}`, files.Rows, strings.Join(nulls, ","))
	}
	deleted := roaring64.New()
	for row := range files.Rows {
		if files.DeleteEvery > 0 && row%files.DeleteEvery == 0 {
			deleted.AddInt(row)
		} else {
			t.Live, t.IDSum = t.Live+1, t.IDSum+t.nextRow
		}
		t.nextRow++
	}
	if !deleted.IsEmpty() {
		add.DeletionVector = t.writeVector(deleted)
	}
	return add
}

func (t *Table) encode(files Files) []byte {
	var fields schema.FieldList
	for column := range t.columns {
		if column < t.columns-files.Lacks {
			fields = append(fields, schema.NewInt64Node(fmt.Sprint("c", column), parquet.Repetitions.Optional, -1))
		}
	}
	root := schema.MustGroup(schema.NewGroupNode("schema", parquet.Repetitions.Required, fields, -1))
	properties := parquet.NewWriterProperties(parquet.WithDictionaryDefault(false), parquet.WithDataPageSize(128<<10))
	var data bytes.Buffer
	writer := file.NewParquetWriter(&data, root, file.WithWriterProps(properties))
	groups := max(files.RowGroups, 1)
	for group := range groups {
		first, end := files.Rows*group/groups, files.Rows*(group+1)/groups
		values, levels := make([]int64, end-first), make([]int16, end-first)
		rowGroup, err := writer.AppendRowGroupChecked()
		t.check(err)
		for column := range fields {
			for i := range values {
				values[i], levels[i] = Value(t.nextRow+int64(first+i), column), 1
			}
			chunk, err := rowGroup.NextColumn()
			t.check(err)
			_, err = chunk.(*file.Int64ColumnChunkWriter).WriteBatch(values, levels, nil)
			t.check(err)
		}
		t.check(rowGroup.Close())
	}
	t.check(writer.Close())
	return data.Bytes()
}

// writeVector names each file by a UUID that is zero but for its end, which is simple to spell in Z85.
func (t *Table) writeVector(deleted *roaring64.Bitmap) *delta.DeletionVector {
	const portableMagic = 1681511377
	bitmap, err := deleted.ToBytes()
	t.check(err)
	body := append(binary.LittleEndian.AppendUint32(nil, portableMagic), bitmap...)
	vector := &delta.DeletionVector{
		StorageType: "u", PathOrInlineDV: fmt.Sprintf("%020d", len(t.Adds)), Offset: new(int32(1)),
		SizeInBytes: int32(len(body)), Cardinality: int64(deleted.GetCardinality()),
	}
	path, err := vector.Path()
	t.check(err)
	framed := append(binary.BigEndian.AppendUint32([]byte{1}, uint32(len(body))), body...)
	t.write(path, binary.BigEndian.AppendUint32(framed, crc32.ChecksumIEEE(body)))
	return vector
}

func (t *Table) write(name string, data []byte) {
	path := filepath.Join(t.Dir, name)
	t.check(os.MkdirAll(filepath.Dir(path), 0o755))
	t.check(os.WriteFile(path, data, 0o644))
}

func (t *Table) check(err error) {
	t.t.Helper()
	if err != nil {
		t.t.Fatal(err)
	}
}
