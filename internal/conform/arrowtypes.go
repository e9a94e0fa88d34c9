package conform

import (
	"github.com/apache/arrow-go/v18/arrow"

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
	return arrow.NewSchema(arrowFields(schema), nil)
}

func arrowFields(fields []delta.Field) []arrow.Field {
	out := make([]arrow.Field, len(fields))
	for i, field := range fields {
		out[i] = arrow.Field{Name: field.Name, Type: ArrowType(field.Type), Nullable: true}
	}
	return out
}

// ArrowType is the type that a column has in ArrowSchema.
func ArrowType(t delta.Type) arrow.DataType {
	switch t.Kind {
	case delta.Decimal:
		return &arrow.Decimal128Type{Precision: int32(t.Precision), Scale: int32(t.Scale)}
	case delta.Struct:
		return arrow.StructOf(arrowFields(t.Fields)...)
	case delta.Variant:
		return arrow.StructOf(arrowFields(variantFields)...)
	case delta.Array:
		return arrow.ListOfField(arrow.Field{Name: "element", Type: ArrowType(*t.Element), Nullable: true})
	case delta.Map:
		return arrow.MapOf(ArrowType(*t.Key), ArrowType(*t.Element))
	default:
		return arrowPrimitives[t.Kind]
	}
}
