package tableop

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/arrow-go/v18/arrow/extensions"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/deltamount/deltamount/internal/conform"
	"github.com/deltamount/deltamount/internal/delta"
)

// tableKinds agrees with what the same columns become when they arrive as Parquet.
var tableKinds = map[arrow.Type]delta.Kind{
	arrow.NULL: delta.Void, arrow.BOOL: delta.Boolean, arrow.INT8: delta.Byte, arrow.INT16: delta.Short, arrow.UINT8: delta.Short,
	arrow.INT32: delta.Integer, arrow.UINT16: delta.Integer, arrow.INT64: delta.Long, arrow.UINT32: delta.Long, arrow.UINT64: delta.Long,
	arrow.FLOAT16: delta.Float, arrow.FLOAT32: delta.Float, arrow.FLOAT64: delta.Double, arrow.DATE32: delta.Date, arrow.DATE64: delta.Date,
	arrow.STRING: delta.String, arrow.LARGE_STRING: delta.String, arrow.STRING_VIEW: delta.String,
	arrow.BINARY: delta.Binary, arrow.LARGE_BINARY: delta.Binary, arrow.BINARY_VIEW: delta.Binary, arrow.FIXED_SIZE_BINARY: delta.Binary,
}

func tableFields(fields []arrow.Field) ([]delta.Field, error) {
	converted := make([]delta.Field, len(fields))
	for i, field := range fields {
		t, err := tableType(field.Type)
		if err != nil {
			return nil, fmt.Errorf("column %q: %w", field.Name, err)
		}
		converted[i] = delta.Field{Name: field.Name, Type: t, Nullable: true}
	}
	return converted, nil
}

func tableType(t arrow.DataType) (delta.Type, error) {
	switch t := t.(type) {
	case *extensions.UUIDType:
		return delta.Type{Kind: delta.String}, nil
	case *extensions.Bool8Type:
		return delta.Type{Kind: delta.Boolean}, nil
	case arrow.ExtensionType:
		return tableType(t.StorageType())
	case *arrow.DictionaryType:
		return tableType(t.ValueType)
	case *arrow.TimestampType:
		if t.TimeZone == "" {
			return delta.Type{Kind: delta.TimestampNTZ}, nil
		}
		return delta.Type{Kind: delta.Timestamp}, nil
	case arrow.DecimalType:
		if decimal := delta.ParsePrimitive(fmt.Sprintf("decimal(%d,%d)", t.GetPrecision(), t.GetScale())); decimal.Kind == delta.Decimal {
			return decimal, nil
		}
	case *arrow.StructType:
		if fields, err := tableFields(t.Fields()); t.NumFields() > 0 {
			return delta.Type{Kind: delta.Struct, Fields: fields}, err
		}
	case *arrow.MapType:
		key, keyErr := tableType(t.KeyType())
		value, valueErr := tableType(t.ItemType())
		return delta.Type{Kind: delta.Map, Key: &key, Element: &value, ContainsNull: true}, errors.Join(keyErr, valueErr)
	case *arrow.ListType, *arrow.LargeListType, *arrow.FixedSizeListType:
		element, err := tableType(t.(arrow.ListLikeType).Elem())
		return delta.Type{Kind: delta.Array, Element: &element, ContainsNull: true}, err
	}
	if kind, ok := tableKinds[t.ID()]; ok {
		return delta.Type{Kind: kind}, nil
	}
	return delta.Type{}, fmt.Errorf("a table cannot hold the Arrow type %s; cast it first", t)
}

func canonicalBatch(batch arrow.RecordBatch, schema *arrow.Schema) (_ arrow.RecordBatch, err error) {
	columns := make([]arrow.Array, batch.NumCols())
	for i, column := range batch.Columns() {
		if columns[i], err = canonical(column, schema.Field(i).Type); err != nil {
			return nil, fmt.Errorf("column %q: %w", batch.ColumnName(i), err)
		}
	}
	return array.NewRecordBatch(schema, columns, batch.NumRows()), nil
}

// canonical converts values to the Arrow form of their tableType, or fails if one would change.
func canonical(values arrow.Array, to arrow.DataType) (arrow.Array, error) {
	if to.ID() == arrow.NULL {
		return array.NewNull(values.Len()), nil
	}
	switch v := values.(type) {
	case *extensions.UUIDArray:
		return rebuild(v, to, v.ValueStr), nil
	case *extensions.Bool8Array:
		return rebuild(v, to, v.Value), nil
	case array.ExtensionArray:
		return canonical(v.Storage(), to)
	case *array.Dictionary:
		if err := array.ValidateFull(v); err != nil {
			return nil, err
		}
		dictionary, err := canonical(v.Dictionary(), to)
		if err != nil {
			return nil, err
		}
		return lookUp(v, dictionary)
	case *array.Struct:
		members := make([]arrow.ArrayData, v.NumField())
		for i := range members {
			member, err := canonical(v.Field(i), to.(*arrow.StructType).Field(i).Type)
			if err != nil {
				return nil, err
			}
			members[i] = member.Data()
		}
		return nested(v, to, nil, members), nil
	case array.ListLike:
		return canonicalLists(v, to.(arrow.ListLikeType))
	default:
		return canonicalPrimitives(values, to)
	}
}

// lookUp puts its entry in the place of each index.
func lookUp(indices *array.Dictionary, entries arrow.Array) (_ arrow.Array, err error) {
	null := entries.Len()
	if indices.NullN() > 0 {
		both := []arrow.Array{entries, array.MakeArrayOfNull(memory.DefaultAllocator, entries.DataType(), 1)}
		if entries, err = array.Concatenate(both, memory.DefaultAllocator); err != nil {
			return nil, err
		}
	}
	rows := make([]int32, indices.Len())
	for i := range rows {
		if rows[i] = int32(null); indices.IsValid(i) {
			rows[i] = int32(indices.GetValueIndex(i))
		}
	}
	return array.MakeFromData(conform.Gather(entries.Data(), rows)), nil
}

func canonicalLists(lists array.ListLike, to arrow.ListLikeType) (arrow.Array, error) {
	offsets := make([]int32, lists.Len()+1)
	var first, end int64
	if lists.Len() > 0 {
		first, _ = lists.ValueOffsets(0)
	}
	for i := range lists.Len() {
		_, end = lists.ValueOffsets(i)
		if offsets[i+1] = int32(end - first); int64(offsets[i+1]) != end-first || offsets[i+1] < offsets[i] {
			return nil, errors.New("its lists are damaged, or too long")
		}
	}
	elements, err := canonical(array.NewSlice(lists.ListValues(), first, end), to.Elem())
	if err != nil {
		return nil, err
	}
	return nested(lists, to, []*memory.Buffer{memory.NewBufferBytes(arrow.GetBytes(offsets))}, []arrow.ArrayData{elements.Data()}), nil
}

// nested makes an array that is null where the original is, of children that start at its first row.
func nested(original arrow.Array, t arrow.DataType, buffers []*memory.Buffer, children []arrow.ArrayData) arrow.Array {
	var validity *memory.Buffer
	if original.NullN() > 0 {
		validity = memory.NewBufferBytes(make([]byte, bitutil.BytesForBits(int64(original.Len()))))
		bitutil.CopyBitmap(original.NullBitmapBytes(), original.Data().Offset(), original.Len(), validity.Bytes(), 0)
	}
	return array.MakeFromData(array.NewData(t, original.Len(), append([]*memory.Buffer{validity}, buffers...), children, original.NullN(), 0))
}

// canonicalPrimitives does without the library's casts, some of which panic in goroutines of their own.
func canonicalPrimitives(values arrow.Array, to arrow.DataType) (converted arrow.Array, err error) {
	checked := values
	if text, ok := values.(*array.String); ok { // the file's check looks at UTF-8, and far more quickly
		checked = array.NewBinaryData(text.Data())
	}
	if err := array.ValidateFull(checked); err != nil || arrow.TypeEqual(values.DataType(), to) {
		return values, err
	}
	exact := func(i int, holds bool) {
		if !holds && err == nil {
			err = fmt.Errorf("the %s value %s would change as a %s; cast it first", values.DataType(), values.ValueStr(i), to)
		}
	}
	switch v := values.(type) {
	case *array.Uint8:
		converted = rebuild(v, to, func(i int) int16 { return int16(v.Value(i)) })
	case *array.Uint16:
		converted = rebuild(v, to, func(i int) int32 { return int32(v.Value(i)) })
	case *array.Uint32:
		converted = rebuild(v, to, func(i int) int64 { return int64(v.Value(i)) })
	case *array.Uint64:
		converted = rebuild(v, to, func(i int) int64 { exact(i, v.Value(i) <= math.MaxInt64); return int64(v.Value(i)) })
	case *array.Float16:
		converted = rebuild(v, to, func(i int) float32 { return float32(conform.WidenHalf(v.Value(i))) })
	case *array.Decimal32:
		converted = rebuild(v, to, func(i int) decimal128.Num { return decimal128.FromI64(int64(v.Value(i))) })
	case *array.Decimal64:
		converted = rebuild(v, to, func(i int) decimal128.Num { return decimal128.FromI64(int64(v.Value(i))) })
	case *array.Decimal256:
		converted = rebuild(v, to, func(i int) decimal128.Num { return decimal128.FromBigInt(v.Value(i).BigInt()) })
	case *array.Date64:
		converted = rebuild(v, to, func(i int) arrow.Date32 {
			const millisPerDay = 24 * 60 * 60 * 1000
			day := arrow.Date32(v.Value(i) / millisPerDay)
			exact(i, arrow.Date64(day)*millisPerDay == v.Value(i))
			return day
		})
	case *array.Timestamp:
		unit := v.DataType().(*arrow.TimestampType).Unit.Multiplier()
		times, per := arrow.Timestamp(max(unit/time.Microsecond, 1)), arrow.Timestamp(max(time.Microsecond/unit, 1))
		converted = rebuild(v, to, func(i int) arrow.Timestamp {
			micros := v.Value(i) * times / per
			exact(i, micros/times*per == v.Value(i))
			return micros
		})
	case interface{ Value(int) string }:
		converted = rebuild(values, to, v.Value)
	case interface{ Value(int) []byte }:
		converted = rebuild(values, to, v.Value)
	}
	return converted, err
}

// rebuild makes an array that is null where the original is. T is what the type's builder takes.
func rebuild[T any](original arrow.Array, t arrow.DataType, value func(int) T) arrow.Array {
	builder := array.NewBuilder(memory.DefaultAllocator, t)
	builder.Reserve(original.Len())
	typed := builder.(interface{ Append(T) })
	for i := range original.Len() {
		if original.IsNull(i) {
			builder.AppendNull()
		} else {
			typed.Append(value(i))
		}
	}
	return builder.NewArray()
}
