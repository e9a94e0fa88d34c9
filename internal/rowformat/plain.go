package rowformat

import (
	"encoding/base64"
	"math"
	"strconv"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal128"

	"github.com/deltamount/deltamount/internal/delta"
)

const secondsPerDay = 24 * 60 * 60

// plain encodes elements that are not null, with no quoting. Nested values are JSON.
func plain(t delta.Type, column arrow.Array) encoder {
	switch c := column.(type) {
	case *array.Boolean:
		return func(out []byte, i int) []byte { return strconv.AppendBool(out, c.Value(i)) }
	case *array.Int8:
		return integers(c.Int8Values())
	case *array.Int16:
		return integers(c.Int16Values())
	case *array.Int32:
		return integers(c.Int32Values())
	case *array.Int64:
		return integers(c.Int64Values())
	case *array.Float32:
		return func(out []byte, i int) []byte { return appendFloat(out, float64(c.Value(i)), 32) }
	case *array.Float64:
		return func(out []byte, i int) []byte { return appendFloat(out, c.Value(i), 64) }
	case *array.Decimal128:
		return func(out []byte, i int) []byte { return appendDecimal(out, c.Value(i), t.Scale) }
	case *array.String:
		return func(out []byte, i int) []byte { return append(out, c.Value(i)...) }
	case *array.Binary:
		return func(out []byte, i int) []byte { return base64.StdEncoding.AppendEncode(out, c.Value(i)) }
	case *array.Date32:
		return func(out []byte, i int) []byte { return appendDate(out, c.Value(i)) }
	case *array.Timestamp:
		times := timeWriter{zoned: t.Kind == delta.Timestamp}
		return func(out []byte, i int) []byte { return times.append(out, int64(c.Value(i))) }
	default:
		return nestedJSON(t, column)
	}
}

func integers[T int8 | int16 | int32 | int64](values []T) encoder {
	return func(out []byte, i int) []byte { return strconv.AppendInt(out, int64(values[i]), 10) }
}

// appendFloat writes the shortest digits that give the value back, with a point or an exponent so
// that a reader does not take the column for integers.
func appendFloat(out []byte, v float64, bits int) []byte {
	switch size := math.Abs(v); {
	case math.IsNaN(v) || math.IsInf(v, 0):
		return append(out, delta.FormatValue(delta.Type{Kind: delta.Double}, delta.Value{Float: v})...)
	case size != 0 && (size < 1e-5 || size >= 1e16):
		return strconv.AppendFloat(out, v, 'e', -1, bits)
	case v == math.Trunc(v):
		return strconv.AppendFloat(out, v, 'f', 1, bits)
	default:
		return strconv.AppendFloat(out, v, 'f', -1, bits)
	}
}

func appendDecimal(out []byte, v decimal128.Num, scale int) []byte {
	if v.Sign() < 0 {
		out, v = append(out, '-'), v.Negate()
	}
	var space [40]byte
	digits := strconv.AppendUint(space[:0], v.LowBits(), 10)
	if v.HighBits() != 0 {
		digits = v.BigInt().Abs(v.BigInt()).Append(nil, 10)
	}
	whole := len(digits) - scale
	switch {
	case scale == 0:
		return append(out, digits...)
	case whole > 0:
		return append(append(append(out, digits[:whole]...), '.'), digits[whole:]...)
	}
	out = append(out, "0."...)
	for range -whole {
		out = append(out, '0')
	}
	return append(out, digits...)
}

func appendDate(out []byte, day arrow.Date32) []byte {
	// RFC 3339 is the one layout that the time package formats quickly.
	out = time.Unix(int64(day)*secondsPerDay, 0).UTC().AppendFormat(out, time.RFC3339)
	return out[:len(out)-len("T00:00:00Z")]
}

// timeWriter writes as time.RFC3339Nano does, and far more quickly if the day seldom changes.
type timeWriter struct {
	zoned bool
	day   int64
	date  []byte
}

func (w *timeWriter) append(out []byte, micros int64) []byte {
	const perDay = secondsPerDay * 1e6
	day, rest := micros/perDay, micros%perDay
	if rest < 0 {
		day, rest = day-1, rest+perDay
	}
	if w.date == nil || day != w.day {
		w.day, w.date = day, appendDate(w.date[:0], arrow.Date32(day))
	}
	seconds, fraction := uint32(rest/1e6), uint32(rest%1e6)
	out = append(append(out, w.date...), "T00:00:00.000000"...)
	text := (*[16]byte)(out[len(out)-16:])
	put := func(at int, pair uint32) { text[at], text[at+1] = byte('0'+pair/10), byte('0'+pair%10) }
	put(1, seconds/3600)
	put(4, seconds/60%60)
	put(7, seconds%60)
	put(10, fraction/10_000)
	put(12, fraction/100%100)
	put(14, fraction%100)
	for out[len(out)-1] == '0' { // the point ends this
		out = out[:len(out)-1]
	}
	if fraction == 0 {
		out = out[:len(out)-1]
	}
	if w.zoned {
		return append(out, 'Z')
	}
	return out
}
