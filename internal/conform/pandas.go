package conform

import (
	"encoding/json"
	"io"
	"math/big"
	"slices"

	"github.com/deltamount/deltamount/internal/conform/column"
	"github.com/deltamount/deltamount/internal/conform/format"
)

// PandasKey names what pandas records in the metadata of a footer or an Arrow schema.
const PandasKey = "pandas"

// rangeIndex is a frame's index of evenly spaced integers, for which pandas stores no column.
type rangeIndex struct {
	Kind              string
	Name              label
	Start, Stop, Step int64
}

// label is a name in pandas, which may also be a number or a tuple.
type label string

func (l *label) UnmarshalJSON(text []byte) error {
	if json.Unmarshal(text, (*string)(l)) != nil {
		*l = label(text)
	}
	return nil
}

// namedRange gives nil for an index that is stored, or that has no name and so is no data.
func namedRange(pandas []byte) *rangeIndex {
	var frame struct {
		Indexes []rangeIndex `json:"index_columns"`
	}
	_ = json.Unmarshal(pandas, &frame) // a stored index is a string there, and is passed over
	for _, index := range frame.Indexes {
		if index.Kind == "range" && index.Name != "" {
			return &index
		}
	}
	return nil
}

func (r *rangeIndex) hasLength(rows int64) bool {
	if r.Step == 0 {
		return false
	}
	isInside := func(row int64) bool {
		value := new(big.Int).Mul(big.NewInt(row), big.NewInt(r.Step))
		order := value.Add(value, big.NewInt(r.Start)).Cmp(big.NewInt(r.Stop))
		return order != 0 && order < 0 == (r.Step > 0)
	}
	return isInside(rows-1) && !isInside(rows)
}

// ReadIncomingFooter is ReadFooter for a file that is written to a table. An index that pandas kept
// only as a range becomes the last column, as if it had been stored.
func ReadIncomingFooter(r io.ReaderAt, size int64) (*Footer, error) {
	f, err := ReadFooter(r, size)
	if err != nil {
		return nil, err
	}
	at := slices.IndexFunc(f.file.KeyValues, func(entry format.KeyValue) bool { return entry.Key == PandasKey })
	if at < 0 {
		return f, nil
	}
	index := namedRange(f.file.KeyValues[at].Value)
	if index == nil || slices.Contains(f.Columns(), string(index.Name)) {
		return f, nil
	}
	if f.rows > 0 && !index.hasLength(f.rows) {
		return nil, refuse("call reset_index() before writing", "pandas kept the index %q only as a range, which is not of these %d rows", index.Name, f.rows)
	}
	root := f.file.Root
	root.Children = append(root.Children, &format.Node{Name: string(index.Name), Physical: format.Int64, Repetition: format.Required})
	f.file.Leaves, f.index = root.Index(), index
	for i := range f.file.RowGroups {
		group := &f.file.RowGroups[i]
		group.Chunks = append(group.Chunks, format.Chunk{Codec: format.Snappy, NumValues: group.NumRows, UncompressedSize: 8 * group.NumRows})
	}
	return f, nil
}

// UnstoredColumn names the column that ReadIncomingFooter has added, if any.
func (f *Footer) UnstoredColumn() string {
	if f.index == nil {
		return ""
	}
	return string(f.index.Name)
}

// KeepPandasIndex records pandas' metadata in the file, if that holds an index which the rows lack.
func (w *Writer) KeepPandasIndex(pandas []byte) {
	if namedRange(pandas) != nil {
		w.file.KeyValues = append(w.file.KeyValues, format.KeyValue{Key: PandasKey, Value: pandas})
	}
}

// counter yields a row group's part of a range.
type counter struct {
	value, step, left int64
	values            []byte
}

func (c *counter) next() *column.Batch {
	const batchRows = 4096
	rows := min(c.left, batchRows)
	if c.left -= rows; rows == 0 {
		return nil
	}
	c.values = c.values[:0]
	for range rows {
		c.values = le.AppendUint64(c.values, uint64(c.value))
		c.value += c.step
	}
	return &column.Batch{Def: make([]uint8, rows), Values: column.Values{Width: 8, Data: c.values}}
}
