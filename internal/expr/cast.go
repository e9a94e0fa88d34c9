package expr

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow/decimal128"

	"github.com/deltamount/deltamount/internal/delta"
)

func cast(at place, value *node, to delta.Type) *node {
	from := value.typ
	switch {
	case samePrimitive(from, to):
		return value
	case from.Kind == delta.Void:
		return null(at, to)
	case from.Kind == delta.Boolean && isNumeric(to):
		return cast(at, operation(at, delta.Type{Kind: delta.Byte}, unchanged, value), to)
	case isNumeric(from) && to.Kind == delta.Boolean:
		return compare(at, less|greater, value, literal(at, integerType, int64(0)))
	}
	apply := conversion(from, to)
	if apply == nil {
		at.refuse("a cast from %s to %s", from, to)
	}
	converted := operation(at, to, apply, value)
	if isText(from) || isText(to) {
		return converted
	}
	return converted.rising()
}

// conversion is nil for a cast that is not supported.
func conversion(from, to delta.Type) kernel {
	switch {
	case !from.Kind.IsPrimitive():
		return nil
	case from.Kind == delta.String:
		return parsing(to)
	case from.Kind == delta.Binary && to.Kind == delta.String:
		return unary(func(v string) (string, error) {
			if !utf8.ValidString(v) {
				return "", errSyntax
			}
			return v, nil
		})
	case to.Kind == delta.String:
		format := formatter(from)
		return perRow(func(args []*vector) func(int) (string, error) {
			return func(row int) (string, error) { return format(args[0], row&args[0].mask), nil }
		})
	case isNumeric(from) && isNumeric(to):
		return byStorage(from, fromInteger, fromFloat, fromDecimal, nil)(from, to)
	case isInstant(from) && isInstant(to):
		return unchanged
	case isInstant(from) && to.Kind == delta.Date:
		return total(func(v int64) int64 { return floorDiv(v, microsPerDay) })
	case from.Kind == delta.Date && isInstant(to):
		return unary(func(v int64) (int64, error) { return multiplyInts(v, microsPerDay) })
	case from.Kind == delta.Timestamp && isIntegral(to):
		return unary(func(v int64) (int64, error) { return checkRange(floorDiv(v, microsPerSecond), to.Kind) })
	case isIntegral(from) && to.Kind == delta.Timestamp:
		return unary(func(v int64) (int64, error) { return multiplyInts(v, microsPerSecond) })
	default:
		return nil
	}
}

func fromInteger(from, to delta.Type) kernel {
	switch {
	case to.Kind == delta.Float:
		return total(func(v int64) float64 { return float64(float32(v)) })
	case to.Kind == delta.Double:
		return total(func(v int64) float64 { return float64(v) })
	case to.Kind == delta.Decimal:
		rescale := rescaler(asDecimal(from), to)
		return unary(func(v int64) (decimal, error) { return rescale(decimal128.FromI64(v)) })
	case to.Kind > from.Kind:
		return unchanged
	default:
		return unary(func(v int64) (int64, error) { return checkRange(v, to.Kind) })
	}
}

func fromFloat(_, to delta.Type) kernel {
	switch to.Kind {
	case delta.Double:
		return unchanged
	case delta.Float:
		return total(func(v float64) float64 { return narrow(v, delta.Float) })
	case delta.Decimal:
		return unary(func(v float64) (decimal, error) {
			if exact, finite := floatToRat(v); finite {
				return ratToDecimal(exact, to)
			}
			return decimal{}, errOverflow
		})
	default:
		return unary(func(v float64) (int64, error) {
			if -0x1p63 <= v && v < 0x1p63 {
				return checkRange(int64(v), to.Kind)
			}
			return 0, errOverflow
		})
	}
}

func fromDecimal(from, to delta.Type) kernel {
	switch to.Kind {
	case delta.Decimal:
		return unary(rescaler(from, to))
	case delta.Float:
		return total(func(v decimal) float64 {
			nearest, _ := decimalToRat(v, from.Scale).Float32()
			return float64(nearest)
		})
	case delta.Double:
		return total(func(v decimal) float64 {
			// A quotient of two exact floats is correctly rounded.
			if small, ok := smallUnscaled(v); ok && -1<<53 < small && small < 1<<53 && from.Scale <= 22 {
				return float64(small) / math.Pow10(from.Scale)
			}
			nearest, _ := decimalToRat(v, from.Scale).Float64()
			return nearest
		})
	default:
		return unary(func(v decimal) (int64, error) {
			if whole := wholeToward(decimalToRat(v, from.Scale), 0); whole.IsInt64() {
				return checkRange(whole.Int64(), to.Kind)
			}
			return 0, errOverflow
		})
	}
}

var booleanWords = map[string]bool{
	"t": true, "true": true, "y": true, "yes": true, "1": true,
	"f": false, "false": false, "n": false, "no": false, "0": false,
}

var floatSyntax = regexp.MustCompile(`(?i)^([+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)|nan)$`)

// parsing converts from a string.
func parsing(to delta.Type) kernel {
	switch {
	case to.Kind == delta.Binary:
		return unchanged
	case to.Kind == delta.Boolean:
		return parsingTrimmed(func(v string) (int64, bool) {
			value, ok := booleanWords[strings.ToLower(v)]
			return truth(value), ok
		})
	case isIntegral(to):
		return parsingTrimmed(func(v string) (int64, bool) {
			value, err := strconv.ParseInt(v, 10, 64)
			return value, err == nil && fits(value, to.Kind)
		})
	case isFloating(to):
		return parsingTrimmed(func(v string) (float64, bool) {
			value, err := strconv.ParseFloat(v, floatBits(to))
			return value, floatSyntax.MatchString(v) && !errors.Is(err, strconv.ErrSyntax)
		})
	case to.Kind == delta.Decimal:
		return parsingTrimmed(func(v string) (decimal, bool) {
			exact, ok := parseRat(v)
			if !ok {
				return decimal{}, false
			}
			value, err := ratToDecimal(exact, to)
			return value, err == nil
		})
	case isTemporal(to):
		return parsingTrimmed(func(v string) (int64, bool) {
			parsed, err := parseMoment(v)
			return parsed.as(to.Kind), err == nil
		})
	default:
		return nil
	}
}

func parsingTrimmed[T scalar](parse func(string) (T, bool)) kernel {
	return unary(func(v string) (T, error) {
		value, ok := parse(strings.TrimFunc(v, func(r rune) bool { return r <= ' ' }))
		if !ok {
			return value, errSyntax
		}
		return value, nil
	})
}

func floatBits(t delta.Type) int {
	if t.Kind == delta.Float {
		return 32
	}
	return 64
}

// formatter spells the values of a primitive type other than text as a cast to string does.
func formatter(t delta.Type) func(v *vector, i int) string {
	switch {
	case t.Kind == delta.Boolean:
		return func(v *vector, i int) string { return strconv.FormatBool(v.ints[i] != 0) }
	case isFloating(t):
		return func(v *vector, i int) string { return formatFloat(v.floats[i], floatBits(t)) }
	case t.Kind == delta.Decimal:
		return func(v *vector, i int) string { return decimalToRat(v.decimals[i], t.Scale).FloatString(t.Scale) }
	case t.Kind == delta.Date:
		return func(v *vector, i int) string { return formatTime(dayStart(v.ints[i]), "2006-01-02") }
	case isInstant(t):
		return func(v *vector, i int) string { return formatTime(instant(v.ints[i]), "2006-01-02 15:04:05.999999") }
	default:
		return func(v *vector, i int) string { return strconv.FormatInt(v.ints[i], 10) }
	}
}

// formatFloat follows Java: 1.0, 0.001, 1.0E-4, 1.0E7.
func formatFloat(v float64, bits int) string {
	if math.IsNaN(v) || math.IsInf(v, 0) {
		return delta.FormatValue(doubleType, delta.Value{Float: v})
	}
	notation := byte('E')
	if size := math.Abs(v); size == 0 || 1e-3 <= size && size < 1e7 {
		notation = 'f'
	}
	digits, exponent, scientific := strings.Cut(strconv.FormatFloat(v, notation, -1, bits), "E")
	if !strings.Contains(digits, ".") {
		digits += ".0"
	}
	if !scientific {
		return digits
	}
	power, _ := strconv.Atoi(exponent)
	return digits + "E" + strconv.Itoa(power)
}
