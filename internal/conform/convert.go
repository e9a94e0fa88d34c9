package conform

import (
	"fmt"
	"math"
	"math/big"
	"strconv"
	"time"
	"uuid"

	"github.com/apache/arrow-go/v18/arrow/decimal128"

	"github.com/deltamount/deltamount/internal/conform/format"
	"github.com/deltamount/deltamount/internal/delta"
)

// conversion appends a stored value, as the result's type, to dst. It reports whether that type holds it.
type conversion func(dst, value []byte) ([]byte, bool)

// chooseConversion says how values get from a stored leaf to out, a canonical leaf of type t: nil if
// they stay as they are, for which a decimal's storage may change in out. When serving, timestamps
// are taken as the table says they are, and lose what is finer than a microsecond.
func chooseConversion(stored, out *format.Node, t delta.Type, incoming bool) (convert conversion, possible bool) {
	from := naturalType(stored)
	exact := func(kind delta.Kind) bool { return kind.IsInteger() || kind == delta.Decimal }
	sameStorage := stored.Physical == out.Physical
	switch {
	case from.Kind == delta.Decimal && t.Kind == delta.Decimal && from.Scale == t.Scale && from.Precision <= t.Precision &&
		stored.Width() <= maxDecimalBytes && decimalDigits[stored.Width()] >= t.Precision:
		out.Physical, out.Length = stored.Physical, stored.Length
		return nil, true
	case from.Kind.IsInteger() && t.Kind.IsInteger() && sameStorage && from.Kind <= t.Kind && (t.Kind != delta.Long || !isUnsigned(stored)):
		return nil, true
	case exact(from.Kind) && exact(t.Kind):
		return fixed(out, rescale(stored, out, t)), true
	case from.Kind.IsFloat() && t.Kind.IsFloat() && !sameStorage:
		return fixed(out, func(dst, value []byte) bool { return putFloat(dst, readFloat(value)) }), true
	case exact(from.Kind) && t.Kind.IsFloat():
		return fixed(out, exactToFloat(stored)), true
	case from.Kind.IsFloat() && exact(t.Kind):
		return fixed(out, floatToExact(out, t)), true
	case from.Kind.IsTimestamp() && t.Kind.IsTimestamp():
		if incoming && from.Kind != t.Kind && stored.Physical != format.Int96 { // INT96 does not say
			return nil, false
		}
		if stored.Annotation.Unit == format.Micros {
			return nil, true
		}
		return fixed(out, retime(stored, 1, incoming)), true
	case from.Kind == delta.Date && t.Kind == delta.TimestampNTZ:
		return fixed(out, retime(stored, 1, true)), true
	case from.Kind == delta.TimestampNTZ && t.Kind == delta.Date:
		return fixed(out, retime(stored, microsPerDay, true)), true
	case stored.Annotation.Kind == format.UUID && from.Kind == t.Kind:
		return func(dst, value []byte) ([]byte, bool) { return append(dst, uuid.UUID(value).String()...), true }, true
	case (from.Kind == delta.String || from.Kind == delta.Binary) && out.Physical == format.ByteArray && !sameStorage:
		return func(dst, value []byte) ([]byte, bool) { return append(dst, value...), true }, true
	case from.Kind == delta.String || from.Kind == delta.Binary:
		return nil, out.Physical == format.ByteArray
	default:
		return nil, from.Kind == t.Kind && sameStorage
	}
}

// fixed makes a conversion from a function that fills one value of out's width.
func fixed(out *format.Node, fill func(dst, value []byte) bool) conversion {
	blank := make([]byte, out.Width())
	return func(dst, value []byte) ([]byte, bool) {
		dst = append(dst, blank...)
		return dst, fill(dst[len(dst)-len(blank):], value)
	}
}

// exactRange is the lowest and highest unscaled value of an integer or decimal type.
func exactRange(t delta.Type) (low, high decimal128.Num) {
	if t.Kind == delta.Decimal {
		high = decimal128.GetMaxValue(int32(t.Precision))
		return high.Negate(), high
	}
	top := [...]int64{delta.Byte: math.MaxInt8, delta.Short: math.MaxInt16, delta.Integer: math.MaxInt32, delta.Long: math.MaxInt64}[t.Kind]
	return decimal128.FromI64(-top - 1), decimal128.FromI64(top)
}

func within(number, low, high decimal128.Num) bool { return !number.Less(low) && !high.Less(number) }

func rescale(stored, out *format.Node, t delta.Type) func(dst, value []byte) bool {
	low, high := exactRange(t)
	shift := t.Scale - naturalType(stored).Scale
	factor := decimal128.GetScaleMultiplier(max(shift, -shift))
	if shift > 0 { // checked before multiplying, which could wrap round
		high, _ = high.Div(factor)
		low = high.Negate()
	}
	return func(dst, value []byte) bool {
		number, ok := readUnscaled(stored, value)
		if shift < 0 {
			var remainder decimal128.Num
			number, remainder = number.Div(factor)
			ok = ok && remainder.Sign() == 0
		}
		if ok = ok && within(number, low, high); shift > 0 {
			number = number.Mul(factor)
		}
		putUnscaled(dst, out, number)
		return ok
	}
}

// maxExactFloat is where a double starts to skip integers.
const maxExactFloat = 1 << 53

func exactToFloat(stored *format.Node) func(dst, value []byte) bool {
	scale := naturalType(stored).Scale
	unit := decimal128.GetScaleMultiplier(scale).BigInt()
	low, high := decimal128.FromI64(-maxExactFloat), decimal128.FromI64(maxExactFloat)
	return func(dst, value []byte) bool {
		number, ok := readUnscaled(stored, value)
		if scale == 0 && within(number, low, high) {
			return ok && putFloat(dst, float64(int64(number.LowBits())))
		}
		nearest, exact := new(big.Rat).SetFrac(number.BigInt(), unit).Float64()
		return ok && exact && putFloat(dst, nearest)
	}
}

func floatToExact(out *format.Node, t delta.Type) func(dst, value []byte) bool {
	unit := new(big.Rat).SetInt(decimal128.GetScaleMultiplier(t.Scale).BigInt())
	low, high := exactRange(t)
	return func(dst, value []byte) bool {
		float := readFloat(value)
		number := decimal128.FromI64(int64(float))
		if t.Scale != 0 || math.Abs(float) > maxExactFloat || float != math.Trunc(float) {
			ratio := new(big.Rat).SetFloat64(float)
			if ratio == nil || !ratio.Mul(ratio, unit).IsInt() || ratio.Num().BitLen() > 127 {
				return false
			}
			number = decimal128.FromBigInt(ratio.Num())
		}
		putUnscaled(dst, out, number)
		return within(number, low, high)
	}
}

const (
	microsPerDay   = 24 * 60 * 60 * 1_000_000
	julianUnixDays = 2_440_588
)

// readTime reads a date or timestamp as microseconds and the nanoseconds beyond them. It reports
// whether they fit.
func readTime(leaf *format.Node, value []byte) (micros, nanos int64, ok bool) {
	scaled := func(number, factor int64) (int64, bool) { return number * factor, number*factor/factor == number }
	switch {
	case leaf.Physical == format.Int96:
		micros, ok = scaled(readInt(value[8:])-julianUnixDays, microsPerDay)
		inDay, nanos := floorDivide(readInt(value[:8]), 1000)
		return micros + inDay, nanos, ok && (micros+inDay < micros) == (inDay < 0)
	case leaf.Annotation.Kind == format.Date:
		micros, ok = scaled(readInt(value), microsPerDay)
	case leaf.Annotation.Unit == format.Millis:
		micros, ok = scaled(readInt(value), 1000)
	case leaf.Annotation.Unit == format.Micros:
		micros, ok = readInt(value), true
	default:
		micros, nanos = floorDivide(readInt(value), 1000)
		ok = true
	}
	return micros, nanos, ok
}

func floorDivide(number, divisor int64) (quotient, remainder int64) {
	if quotient, remainder = number/divisor, number%divisor; remainder < 0 {
		return quotient - 1, remainder + divisor
	}
	return quotient, remainder
}

// retime converts to a unit of the given number of microseconds.
func retime(stored *format.Node, unit int64, lossless bool) func(dst, value []byte) bool {
	return func(dst, value []byte) bool {
		count, nanos, ok := readTime(stored, value)
		if unit > 1 {
			count, ok = count/unit, ok && count%unit == 0
		}
		putInt(dst, count)
		return ok && (nanos == 0 || !lossless)
	}
}

// describe spells a stored value for an error message.
func describe(leaf *format.Node, value []byte) string {
	switch t := naturalType(leaf); {
	case t.Kind.IsInteger() || t.Kind == delta.Decimal:
		if number, ok := readUnscaled(leaf, value); ok {
			return delta.FormatValue(delta.Type{Kind: delta.Decimal, Scale: t.Scale}, delta.Value{Unscaled: number.BigInt()})
		}
	case t.Kind.IsFloat():
		return strconv.FormatFloat(readFloat(value), 'g', -1, 64)
	case t.Kind == delta.Boolean:
		return strconv.FormatBool(value[0] != 0)
	case t.Kind == delta.Date:
		return delta.FormatValue(t, delta.Value{Int: readInt(value)})
	case t.Kind.IsTimestamp():
		micros, nanos, ok := readTime(leaf, value)
		if !ok {
			return "a time out of range"
		}
		text := time.UnixMicro(micros).Add(time.Duration(nanos)).UTC().Format("2006-01-02 15:04:05.999999999")
		if leaf.Annotation.UTC {
			text += " UTC"
		}
		return text
	}
	return fmt.Sprintf("%.40q", value)
}
