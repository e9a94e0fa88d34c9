package expr

import (
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/deltamount/deltamount/internal/conform"
	"github.com/deltamount/deltamount/internal/delta"
)

// Spark keeps in a field's metadata what makes its strings compare as other than bytes.
const (
	collationsKey = "__COLLATIONS"
	charTypeKey   = "__CHAR_VARCHAR_TYPE_STRING"
)

// column is the path from a table's column, through structs, to the field that is read.
type column struct{ path []delta.Field }

func (c *column) leaf() delta.Field { return c.path[len(c.path)-1] }

func (p *parser) column(name token) *node {
	start, fields := name.place, p.schema
	c := &column{}
	for {
		index := fields.Index(name.text)
		if index < 0 {
			name.fail("%w", UnknownColumn(name.text, fields))
		}
		c.path = append(c.path, fields[index])
		if _, collated := c.leaf().Metadata[collationsKey]; collated && c.leaf().Type.Kind == delta.String {
			name.refuse("the collation of the column %q", c.leaf().Name)
		}
		if !p.accept(".") {
			break
		}
		if c.leaf().Type.Kind != delta.Struct {
			name.refuse("a field of a value of type %s", c.leaf().Type)
		}
		if fields, name = c.leaf().Type.Fields, p.next(); name.kind != wordToken && name.kind != nameToken {
			name.fail("expected the name of a field")
		}
	}
	if c.leaf().Type.Kind == delta.Void {
		return null(start, voidType)
	}
	if !slices.Contains(p.columns, c.path[0].Name) {
		p.columns = append(p.columns, c.path[0].Name)
	}
	return &node{place: start, typ: c.leaf().Type, column: c}
}

// UnknownColumn is the error for a name that is not among the fields. It lists them.
func UnknownColumn(name string, fields delta.Schema) error {
	const most = 20
	var names []string
	for _, field := range fields[:min(most, len(fields))] {
		names = append(names, excerpt(field.Name))
	}
	if len(fields) > most {
		names = append(names, fmt.Sprintf("and %d more", len(fields)-most))
	}
	return fmt.Errorf("unknown column %s (there are %s)", excerpt(name), strings.Join(names, ", "))
}

// isPadded reports whether a node is a CHAR(n) column, which Spark pads with spaces to compare.
func (n *node) isPadded() bool {
	if n.column == nil {
		return false
	}
	declared, _ := n.column.leaf().Text(charTypeKey)
	return strings.HasPrefix(strings.ToLower(declared), "char")
}

// chunk is a run of rows in a batch.
type chunk struct {
	batch        arrow.RecordBatch
	start, count int
	room         *int // for new strings, in bytes
}

func (c *column) load(part chunk) (*vector, error) {
	v := &vector{mask: eachRow}
	var data arrow.Array
	for _, field := range c.path {
		if data = child(part.batch, data, field.Name); data == nil {
			return nil, fmt.Errorf("the rows lack the column %q", field.Name)
		}
		if data.DataType().ID() == arrow.NULL {
			return allNull, nil
		}
		if data.NullN() == 0 {
			continue
		}
		for row := range part.count {
			if data.IsNull(part.start + row) {
				v.setNull(row, part.count)
			}
		}
	}
	if leaf := c.leaf(); leaf.Type.Kind.IsPrimitive() {
		if want := conform.ArrowType(leaf.Type); !sameLayout(want, data.DataType()) {
			return nil, fmt.Errorf("the column %q holds %s, not %s", leaf.Name, data.DataType(), want)
		}
	}
	loadValues(v, data, part.start, part.start+part.count)
	return v, nil
}

// child finds a field of a struct, or a column of the batch if parent is nil.
func child(batch arrow.RecordBatch, parent arrow.Array, name string) arrow.Array {
	if parent == nil {
		if found := batch.Schema().FieldIndices(name); len(found) > 0 {
			return batch.Column(found[0])
		}
	} else if members, ok := parent.(*array.Struct); ok {
		if i, ok := members.DataType().(*arrow.StructType).FieldIdx(name); ok {
			return members.Field(i)
		}
	}
	return nil
}

func sameLayout(want, got arrow.DataType) bool {
	if instant, ok := got.(*arrow.TimestampType); ok {
		return want.ID() == arrow.TIMESTAMP && instant.Unit == arrow.Microsecond
	}
	return arrow.TypeEqual(want, got)
}

func loadValues(v *vector, data arrow.Array, start, end int) {
	switch data := data.(type) {
	case *array.Boolean:
		v.ints = collect(start, end, func(i int) int64 { return truth(data.Value(i)) })
	case *array.Int8:
		v.ints = widen[int64](data.Int8Values()[start:end])
	case *array.Int16:
		v.ints = widen[int64](data.Int16Values()[start:end])
	case *array.Int32:
		v.ints = widen[int64](data.Int32Values()[start:end])
	case *array.Int64:
		v.ints = data.Int64Values()[start:end]
	case *array.Date32:
		v.ints = widen[int64](data.Date32Values()[start:end])
	case *array.Timestamp:
		v.ints = widen[int64](data.TimestampValues()[start:end])
	case *array.Float32:
		v.floats = widen[float64](data.Float32Values()[start:end])
	case *array.Float64:
		v.floats = data.Float64Values()[start:end]
	case *array.Decimal128:
		v.decimals = data.Values()[start:end]
	case *array.String:
		v.texts = collect(start, end, data.Value)
	case *array.Binary:
		v.texts = collect(start, end, data.ValueString)
	case array.ListLike:
		v.ints = collect(start, end, func(i int) int64 {
			first, after := data.ValueOffsets(i)
			return after - first
		})
	}
}

func widen[To int64 | float64, From ~int8 | ~int16 | ~int32 | ~int64 | ~float32](narrow []From) []To {
	wide := make([]To, len(narrow))
	for i, value := range narrow {
		wide[i] = To(value)
	}
	return wide
}

func collect[T scalar](start, end int, value func(int) T) []T {
	slice := make([]T, end-start)
	for i := range slice {
		slice[i] = value(start + i)
	}
	return slice
}

func appendVector(builder array.Builder, v *vector, count int) {
	var add func(i int)
	switch b := builder.(type) {
	case *array.BooleanBuilder:
		add = func(i int) { b.UnsafeAppend(v.ints[i] != 0) }
	case *array.Int8Builder:
		add = func(i int) { b.Append(int8(v.ints[i])) }
	case *array.Int16Builder:
		add = func(i int) { b.Append(int16(v.ints[i])) }
	case *array.Int32Builder:
		add = func(i int) { b.Append(int32(v.ints[i])) }
	case *array.Int64Builder:
		add = func(i int) { b.Append(v.ints[i]) }
	case *array.Date32Builder:
		add = func(i int) { b.Append(arrow.Date32(v.ints[i])) }
	case *array.TimestampBuilder:
		add = func(i int) { b.Append(arrow.Timestamp(v.ints[i])) }
	case *array.Float32Builder:
		add = func(i int) { b.Append(float32(v.floats[i])) }
	case *array.Float64Builder:
		add = func(i int) { b.Append(v.floats[i]) }
	case *array.Decimal128Builder:
		add = func(i int) { b.Append(v.decimals[i]) }
	case *array.StringBuilder:
		add = func(i int) { b.Append(v.texts[i]) }
	case *array.BinaryBuilder:
		add = func(i int) { b.AppendString(v.texts[i]) }
	}
	for row := range count {
		if v.null(row) {
			builder.AppendNull()
		} else {
			add(row & v.mask)
		}
	}
}
