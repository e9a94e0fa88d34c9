package expr

import (
	"math"

	"github.com/deltamount/deltamount/internal/delta"
)

var (
	voidType      = delta.Type{Kind: delta.Void}
	booleanType   = delta.Type{Kind: delta.Boolean}
	integerType   = delta.Type{Kind: delta.Integer}
	longType      = delta.Type{Kind: delta.Long}
	doubleType    = delta.Type{Kind: delta.Double}
	stringType    = delta.Type{Kind: delta.String}
	binaryType    = delta.Type{Kind: delta.Binary}
	dateType      = delta.Type{Kind: delta.Date}
	timestampType = delta.Type{Kind: delta.Timestamp}
)

func decimalType(precision, scale int) delta.Type {
	return delta.Type{Kind: delta.Decimal, Precision: precision, Scale: scale}
}

func isIntegral(t delta.Type) bool { return t.Kind.IsInteger() }
func isFloating(t delta.Type) bool { return t.Kind.IsFloat() }
func isNumeric(t delta.Type) bool  { return isIntegral(t) || isFloating(t) || t.Kind == delta.Decimal }
func isText(t delta.Type) bool     { return t.Kind == delta.String || t.Kind == delta.Binary }
func isInstant(t delta.Type) bool  { return t.Kind.IsTimestamp() }
func isTemporal(t delta.Type) bool { return t.Kind == delta.Date || isInstant(t) }

func samePrimitive(a, b delta.Type) bool {
	return a.Kind.IsPrimitive() && a.Kind == b.Kind && a.Precision == b.Precision && a.Scale == b.Scale
}

// fits reports whether an integer type, or a date, can hold a value.
func fits(value int64, kind delta.Kind) bool {
	switch kind {
	case delta.Byte:
		return math.MinInt8 <= value && value <= math.MaxInt8
	case delta.Short:
		return math.MinInt16 <= value && value <= math.MaxInt16
	case delta.Integer, delta.Date:
		return math.MinInt32 <= value && value <= math.MaxInt32
	default:
		return true
	}
}

func checkRange(value int64, kind delta.Kind) (int64, error) {
	if !fits(value, kind) {
		return 0, errOverflow
	}
	return value, nil
}

var integerDigits = map[delta.Kind]int{delta.Byte: 3, delta.Short: 5, delta.Integer: 10, delta.Long: 20}

// asDecimal is the decimal type that holds every value of an integer or decimal type.
func asDecimal(t delta.Type) delta.Type {
	if isIntegral(t) {
		return decimalType(integerDigits[t.Kind], 0)
	}
	return t
}

// commonType is the type in which Spark compares or combines values of two types.
func commonType(a, b delta.Type) (delta.Type, bool) {
	if b.Kind == delta.Void || b.Kind == delta.String && a.Kind != delta.Void {
		a, b = b, a
	}
	switch {
	case !a.Kind.IsPrimitive() || !b.Kind.IsPrimitive():
		return delta.Type{}, false
	case samePrimitive(a, b), a.Kind == delta.Void:
		return b, true
	case a.Kind == delta.String && isIntegral(b):
		return longType, true
	case a.Kind == delta.String && isNumeric(b):
		return doubleType, true
	case a.Kind == delta.String:
		return b, true
	case isIntegral(a) && isIntegral(b):
		return delta.Type{Kind: max(a.Kind, b.Kind)}, true
	case isNumeric(a) && isNumeric(b) && (isFloating(a) || isFloating(b)):
		return doubleType, true
	case isNumeric(a) && isNumeric(b):
		a, b = asDecimal(a), asDecimal(b)
		whole := max(a.Precision-a.Scale, b.Precision-b.Scale)
		scale := min(max(a.Scale, b.Scale), delta.MaxPrecision-whole)
		return decimalType(whole+scale, scale), true
	case isTemporal(a) && isTemporal(b):
		if a.Kind == delta.Timestamp || b.Kind == delta.Timestamp {
			return timestampType, true
		}
		return delta.Type{Kind: delta.TimestampNTZ}, true
	default:
		return delta.Type{}, false
	}
}

// unify casts values to their common type.
func unify(at place, values ...*node) []*node {
	common := values[0].typ
	for _, value := range values {
		wider, ok := commonType(common, value.typ)
		switch {
		case !value.typ.Kind.IsPrimitive():
			value.refuse("comparing or choosing a value of type %s", value.typ)
		case !ok:
			at.fail("the types %s and %s do not go together", common, value.typ)
		}
		common = wider
	}
	unified := make([]*node, len(values))
	for i, value := range values {
		unified[i] = value.as(common)
	}
	return unified
}

// require checks an operand's type. A bare NULL, and a string where one may stand for another type,
// are cast to the fallback.
func require(value *node, what string, accepts func(delta.Type) bool, fallback delta.Type) *node {
	switch {
	case accepts(value.typ):
	case value.typ.Kind == delta.Void, value.typ.Kind == delta.String && fallback.Kind != delta.Boolean:
		return value.as(fallback)
	default:
		value.fail("expected %s, not a value of type %s", what, value.typ)
	}
	return value
}

func condition(value *node) *node {
	return require(value, "a condition", func(t delta.Type) bool { return t.Kind == delta.Boolean }, booleanType)
}

func number(value *node) *node { return require(value, "a number", isNumeric, doubleType) }

func integer(value *node) *node {
	return require(value, "an integer", isIntegral, integerType).as(integerType)
}

func date(value *node) *node { return require(value, "a date", isTemporal, dateType).as(dateType) }

func timestamp(value *node) *node {
	return require(value, "a timestamp", isTemporal, timestampType).as(timestampType)
}

// text takes any primitive but binary, whose bytes need not be characters.
func text(value *node) *node {
	return require(value, "a string", func(t delta.Type) bool { return t.Kind.IsPrimitive() && t.Kind != delta.Binary }, stringType).
		as(stringType)
}

// constantText is the value of an operand that is only supported as a literal, such as a pattern.
func constantText(value *node, what string) string {
	if value = text(value); value.constant == nil || value.constant.null(0) {
		value.refuse("%s that is not a constant string", what)
	}
	return value.constant.texts[0]
}
