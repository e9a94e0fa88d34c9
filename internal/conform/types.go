package conform

import (
	"encoding/binary"
	"math"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/arrow-go/v18/arrow/float16"

	"github.com/deltamount/deltamount/internal/conform/format"
	"github.com/deltamount/deltamount/internal/delta"
)

var le = binary.LittleEndian

// canonicalLeaves is how each primitive type but decimal is served.
var canonicalLeaves = [...]struct {
	physical   format.Physical
	annotation format.Annotation
}{
	delta.Void:         {format.Int32, format.Annotation{Kind: format.Null}},
	delta.Boolean:      {physical: format.Boolean},
	delta.Byte:         {format.Int32, format.SignedInt(8)},
	delta.Short:        {format.Int32, format.SignedInt(16)},
	delta.Integer:      {physical: format.Int32},
	delta.Long:         {physical: format.Int64},
	delta.Float:        {physical: format.Float},
	delta.Double:       {physical: format.Double},
	delta.String:       {format.ByteArray, format.Annotation{Kind: format.String}},
	delta.Binary:       {physical: format.ByteArray},
	delta.Date:         {format.Int32, format.Annotation{Kind: format.Date}},
	delta.Timestamp:    {format.Int64, format.Annotation{Kind: format.Timestamp, Unit: format.Micros, UTC: true}},
	delta.TimestampNTZ: {format.Int64, format.Annotation{Kind: format.Timestamp, Unit: format.Micros}},
}

// decimalDigits is the precision that each number of bytes holds.
var decimalDigits = [...]int{0, 2, 4, 6, 9, 11, 14, 16, 18, 21, 23, 26, 28, 31, 33, 35, 38}

const maxDecimalBytes = len(decimalDigits) - 1

// variantFields is how a variant is stored and served.
var variantFields = []delta.Field{
	{Name: "metadata", Type: delta.Type{Kind: delta.Binary}},
	{Name: "value", Type: delta.Type{Kind: delta.Binary}},
}

// makeLeaf gives a node the canonical storage of a primitive type.
func makeLeaf(node *format.Node, t delta.Type) {
	if t.Kind != delta.Decimal {
		node.Physical, node.Annotation = canonicalLeaves[t.Kind].physical, canonicalLeaves[t.Kind].annotation
		return
	}
	node.Annotation = format.Annotation{Kind: format.Decimal, Precision: int32(t.Precision), Scale: int32(t.Scale)}
	switch {
	case t.Precision <= decimalDigits[4]:
		node.Physical = format.Int32
	case t.Precision <= decimalDigits[8]:
		node.Physical = format.Int64
	default:
		for node.Physical = format.FixedLenByteArray; decimalDigits[node.Length] < t.Precision; {
			node.Length++
		}
	}
}

// naturalType is the Delta type nearest to a stored leaf's, or Unknown.
func naturalType(leaf *format.Node) delta.Type {
	a, physical := leaf.Annotation, leaf.Physical
	isInt := physical == format.Int32 || physical == format.Int64
	kind := delta.Unknown
	switch {
	case physical == format.Group:
	case a.Kind == format.None:
		kind = [...]delta.Kind{delta.Boolean, delta.Integer, delta.Long, delta.Timestamp, delta.Float, delta.Double, delta.Binary, delta.Binary}[physical]
	case a.Kind == format.Null:
		kind = delta.Void
	case a.Kind == format.Decimal && (isInt || physical >= format.ByteArray):
		if a.Precision >= 1 && a.Precision <= delta.MaxPrecision && a.Scale >= 0 && a.Scale <= a.Precision {
			return delta.Type{Kind: delta.Decimal, Precision: int(a.Precision), Scale: int(a.Scale)}
		}
	case a.Kind == format.Integer && isInt:
		switch {
		case physical == format.Int64 || a.Bits >= 32 && !a.Signed:
			kind = delta.Long
		case a.Bits == 8 && a.Signed:
			kind = delta.Byte
		case a.Bits == 8 || a.Bits == 16 && a.Signed:
			kind = delta.Short
		default:
			kind = delta.Integer
		}
	case a.Kind == format.Date && physical == format.Int32:
		kind = delta.Date
	case a.Kind == format.Timestamp && physical == format.Int64:
		if kind = delta.TimestampNTZ; a.UTC {
			kind = delta.Timestamp
		}
	case a.Kind == format.Float16 && leaf.Length == 2:
		kind = delta.Float
	case a.Kind == format.UUID && leaf.Length == 16,
		physical == format.ByteArray && (a.Kind == format.String || a.Kind == format.Enum || a.Kind == format.JSON):
		kind = delta.String
	case a.Kind == format.BSON && physical == format.ByteArray:
		kind = delta.Binary
	}
	return delta.Type{Kind: kind}
}

func isUnsigned(leaf *format.Node) bool {
	return leaf.Annotation.Kind == format.Integer && !leaf.Annotation.Signed
}

// readInt reads a plain boolean, int32 or int64.
func readInt(value []byte) int64 {
	switch len(value) {
	case 1:
		return int64(value[0])
	case 4:
		return int64(int32(le.Uint32(value)))
	default:
		return int64(le.Uint64(value))
	}
}

func putInt(dst []byte, number int64) {
	switch len(dst) {
	case 1:
		dst[0] = byte(number)
	case 4:
		le.PutUint32(dst, uint32(number))
	default:
		le.PutUint64(dst, uint64(number))
	}
}

func readFloat(value []byte) float64 {
	switch len(value) {
	case 2:
		return WidenHalf(float16.FromLEBytes(value))
	case 4:
		return float64(math.Float32frombits(le.Uint32(value)))
	default:
		return math.Float64frombits(le.Uint64(value))
	}
}

// WidenHalf does subnormal numbers itself, which the library's Float32 gets wrong.
func WidenHalf(half float16.Num) float64 {
	if bits := half.Uint16(); bits&0x7c00 == 0 {
		return math.Copysign(math.Ldexp(float64(bits&0x3ff), -24), float64(int16(bits)))
	}
	return float64(half.Float32())
}

// putFloat reports whether the number is kept exactly.
func putFloat(dst []byte, number float64) bool {
	if len(dst) == 8 {
		le.PutUint64(dst, math.Float64bits(number))
		return true
	}
	le.PutUint32(dst, math.Float32bits(float32(number)))
	return float64(float32(number)) == number || math.IsNaN(number)
}

// readUnscaled reads an integer or a decimal, and reports whether it fits in 128 bits.
func readUnscaled(leaf *format.Node, value []byte) (decimal128.Num, bool) {
	switch {
	case isUnsigned(leaf) && len(value) == 4:
		return decimal128.FromU64(uint64(le.Uint32(value))), true
	case isUnsigned(leaf):
		return decimal128.FromU64(le.Uint64(value)), true
	case leaf.Physical < format.ByteArray:
		return decimal128.FromI64(readInt(value)), true
	case len(value) == 0:
		return decimal128.Num{}, false
	}
	var wide [maxDecimalBytes]byte
	sign := byte(int8(value[0]) >> 7)
	for len(value) > len(wide) && value[0] == sign && (value[1]^sign)&0x80 == 0 {
		value = value[1:]
	}
	if len(value) > len(wide) {
		return decimal128.Num{}, false
	}
	for i := range len(wide) - len(value) {
		wide[i] = sign
	}
	copy(wide[len(wide)-len(value):], value)
	return decimal128.New(int64(binary.BigEndian.Uint64(wide[:])), binary.BigEndian.Uint64(wide[8:])), true
}

func putUnscaled(dst []byte, leaf *format.Node, number decimal128.Num) {
	if leaf.Physical != format.FixedLenByteArray {
		putInt(dst, int64(number.LowBits()))
		return
	}
	var wide [maxDecimalBytes]byte
	binary.BigEndian.PutUint64(wide[:], uint64(number.HighBits()))
	binary.BigEndian.PutUint64(wide[8:], number.LowBits())
	copy(dst, wide[len(wide)-len(dst):])
}

// plainOf encodes a value for a canonical leaf.
func plainOf(leaf *format.Node, value delta.Value) []byte {
	plain := make([]byte, leaf.Width())
	switch {
	case leaf.Physical == format.ByteArray:
		return []byte(value.Bytes)
	case leaf.Annotation.Kind == format.Decimal:
		putUnscaled(plain, leaf, decimal128.FromBigInt(value.Unscaled))
	case leaf.Physical == format.Float || leaf.Physical == format.Double:
		putFloat(plain, value.Float)
	default:
		putInt(plain, value.Int)
	}
	return plain
}

// valueOf decodes a value of a canonical leaf. No bytes are null.
func valueOf(leaf *format.Node, plain []byte) delta.Value {
	switch {
	case plain == nil:
		return delta.Value{Null: true}
	case leaf.Annotation.Kind == format.Decimal:
		number, _ := readUnscaled(leaf, plain)
		return delta.Value{Unscaled: number.BigInt()}
	case leaf.Physical == format.ByteArray:
		return delta.Value{Bytes: string(plain)}
	case leaf.Physical == format.Float || leaf.Physical == format.Double:
		return delta.Value{Float: readFloat(plain)}
	default:
		return delta.Value{Int: readInt(plain)}
	}
}
