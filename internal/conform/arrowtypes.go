package conform

import (
	"fmt"
	"strconv"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/deltamount/deltamount/internal/delta"
)

var arrowPrimitives = [...]arrow.DataType{
	delta.Unknown:      arrow.Null,
	delta.Void:         arrow.Null,
	delta.Boolean:      arrow.FixedWidthTypes.Boolean,
	delta.Byte:         arrow.PrimitiveTypes.Int8,
	delta.Short:        arrow.PrimitiveTypes.Int16,
	delta.Integer:      arrow.PrimitiveTypes.Int32,
	delta.Long:         arrow.PrimitiveTypes.Int64,
	delta.Float:        arrow.PrimitiveTypes.Float32,
	delta.Double:       arrow.PrimitiveTypes.Float64,
	delta.String:       arrow.BinaryTypes.String,
	delta.Binary:       arrow.BinaryTypes.Binary,
	delta.Date:         arrow.FixedWidthTypes.Date32,
	delta.Timestamp:    &arrow.TimestampType{Unit: arrow.Microsecond, TimeZone: "UTC"},
	delta.TimestampNTZ: &arrow.TimestampType{Unit: arrow.Microsecond},
}

// ArrowSchema is the schema of the batches that Rows yields and Writer takes. Everything but a map's
// key is nullable, and a variant is a struct of its metadata and value.
func ArrowSchema(schema delta.Schema) *arrow.Schema {
	return arrow.NewSchema(arrowNaming{}.fields(schema), nil)
}

// arrowNaming is how fields are declared: for reading, or as a table's data file must have them.
type arrowNaming struct {
	stored  bool
	mapping delta.Mapping
}

func (n arrowNaming) fields(fields []delta.Field) []arrow.Field {
	out := make([]arrow.Field, len(fields))
	for i, field := range fields {
		out[i] = n.field(field.PhysicalName(n.mapping), field.Type, field.Nullable)
		if n.mapping == delta.MappingNone {
			continue
		}
		if id, ok := field.ID(); ok {
			out[i].Metadata = arrow.NewMetadata([]string{"PARQUET:field_id"}, []string{strconv.Itoa(int(id))})
		}
	}
	return out
}

func (n arrowNaming) field(name string, t delta.Type, nullable bool) arrow.Field {
	field := arrow.Field{Name: name, Nullable: nullable || !n.stored || t.Kind == delta.Void}
	switch t.Kind {
	case delta.Decimal:
		field.Type = &arrow.Decimal128Type{Precision: int32(t.Precision), Scale: int32(t.Scale)}
	case delta.Struct:
		field.Type = arrow.StructOf(n.fields(t.Fields)...)
	case delta.Variant:
		field.Type = arrow.StructOf(n.fields(variantFields)...)
	case delta.Array:
		field.Type = arrow.ListOfField(n.field("element", *t.Element, t.ContainsNull))
	case delta.Map:
		key := n.field("key", *t.Key, false)
		key.Nullable = false
		field.Type = arrow.MapOfFields(key, n.field("value", *t.Element, t.ContainsNull))
	default:
		field.Type = arrowPrimitives[t.Kind]
	}
	return field
}

// retype gives an array a type that differs only in names, nullability or metadata. It shares the
// buffers, which the garbage collector owns. It panics if the layouts differ.
func retype(values arrow.Array, t arrow.DataType) arrow.Array {
	return array.MakeFromData(retypeData(values.Data(), t))
}

func retypeData(data arrow.ArrayData, t arrow.DataType) arrow.ArrayData {
	if data.DataType().ID() != t.ID() {
		panic(fmt.Sprintf("a column of type %s is not %s", data.DataType(), t))
	}
	var children []arrow.ArrayData
	if nested, ok := t.(arrow.NestedType); ok {
		for i, field := range nested.Fields() {
			children = append(children, retypeData(data.Children()[i], field.Type))
		}
	}
	return array.NewData(t, data.Len(), data.Buffers(), children, data.NullN(), data.Offset())
}
