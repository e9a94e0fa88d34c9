package conform

import (
	"bytes"
	"math"

	"github.com/deltamount/deltamount/internal/conform/column"
	"github.com/deltamount/deltamount/internal/conform/format"
)

// bounds tracks the lowest and highest value of a canonical leaf.
type bounds struct {
	leaf     *format.Node
	min, max []byte // plain; nil until there is a value that is not NaN
	hasNaN   bool
}

func (b *bounds) less(x, y []byte) bool {
	switch b.leaf.Physical {
	case format.ByteArray:
		return bytes.Compare(x, y) < 0
	case format.FixedLenByteArray: // a decimal
		return int8(x[0]) < int8(y[0]) || x[0] == y[0] && bytes.Compare(x, y) < 0
	case format.Float, format.Double:
		a, b := readFloat(x), readFloat(y)
		return a < b || math.Signbit(a) && !math.Signbit(b) // -0 and 0 are two partitions
	default:
		return readInt(x) < readInt(y)
	}
}

// maxBoundLength keeps huge values from being copied for their statistics.
const maxBoundLength = 1 << 20

// include widens the bounds to another pair. One that is cut still holds for text, in which no byte is 0xFF.
func (b *bounds) include(low, high []byte) {
	if low == nil {
		return
	}
	if b.min == nil || b.less(low, b.min) {
		b.min = append([]byte{}, low[:min(len(low), maxBoundLength)]...)
	}
	if b.max == nil || b.less(b.max, high) {
		if b.max = append([]byte{}, high[:min(len(high), maxBoundLength)]...); len(high) > maxBoundLength {
			b.max = append(b.max, 0xFF)
		}
	}
}

// add takes in values, and returns how many are NaN.
func (b *bounds) add(values *column.Values) (nans int) {
	count := values.Len()
	if count == 0 {
		return 0
	}
	var ends [2][8]byte
	low, high := ends[0][:min(values.Width, 8)], ends[1][:min(values.Width, 8)]
	switch b.leaf.Physical {
	case format.Boolean:
		trues := column.Count(values.Data, 1)
		low[0], high[0] = byte(trues/count), byte(min(trues, 1))
	case format.Int32, format.Int64:
		lowest, highest := intRange(values)
		putInt(low, lowest)
		putInt(high, highest)
	case format.Float, format.Double:
		var lowest, highest float64
		lowest, highest, nans = floatRange(values)
		if b.hasNaN = b.hasNaN || nans > 0; nans == count {
			return nans
		}
		putFloat(low, lowest)
		putFloat(high, highest)
	case format.ByteArray:
		low, high = bytesRange(values)
	default:
		low, high = values.At(0), values.At(0)
		for i := range count {
			if value := values.At(i); b.less(value, low) {
				low = value
			} else if b.less(high, value) {
				high = value
			}
		}
	}
	b.include(low, high)
	return nans
}

func intRange(values *column.Values) (low, high int64) {
	low, high = math.MaxInt64, math.MinInt64
	data := values.Data
	for ; values.Width == 8 && len(data) >= 32; data = data[32:] { // four at once do not wait for one another
		a, b, c, d := int64(le.Uint64(data)), int64(le.Uint64(data[8:])), int64(le.Uint64(data[16:])), int64(le.Uint64(data[24:]))
		low, high = min(low, min(min(a, b), min(c, d))), max(high, max(max(a, b), max(c, d)))
	}
	for ; values.Width == 8 && len(data) >= 8; data = data[8:] {
		number := int64(le.Uint64(data))
		low, high = min(low, number), max(high, number)
	}
	for ; len(data) >= 4; data = data[4:] {
		number := int64(int32(le.Uint32(data)))
		low, high = min(low, number), max(high, number)
	}
	return low, high
}

func floatRange(values *column.Values) (low, high float64, nans int) {
	low, high = math.Inf(1), math.Inf(-1)
	for data, width := values.Data, values.Width; len(data) >= 4; {
		var number float64
		if width == 8 {
			number, data = math.Float64frombits(le.Uint64(data)), data[8:]
		} else {
			number, data = float64(math.Float32frombits(le.Uint32(data))), data[4:]
		}
		if number >= low && number <= high && number != 0 { // only min and max see a zero's sign
			continue
		}
		if math.IsNaN(number) {
			nans++
			continue
		}
		low, high = min(low, number), max(high, number)
	}
	return low, high, nans
}

func bytesRange(values *column.Values) (low, high []byte) {
	low, high = values.At(0), values.At(0)
	start := uint32(0)
	for _, end := range values.Ends {
		value := values.Data[start+4 : end]
		if start = end; bytes.Compare(value, low) < 0 {
			low = value
		} else if bytes.Compare(value, high) > 0 {
			high = value
		}
	}
	return low, high
}

// stats are the statistics for a footer. Bounds are left out beside NaN, which readers order in
// different ways, and when they are longer than limit.
func (b *bounds) stats(nulls int64, limit int) format.Stats {
	stats := format.Stats{Nulls: nulls}
	if b.min == nil || b.hasNaN || max(len(b.min), len(b.max)) > limit {
		return stats
	}
	stats.Min, stats.Max = bytes.Clone(b.min), bytes.Clone(b.max)
	if b.leaf.Physical == format.Float || b.leaf.Physical == format.Double { // the format asks for -0 and +0
		if readFloat(b.min) == 0 {
			putFloat(stats.Min, math.Copysign(0, -1))
		}
		if readFloat(b.max) == 0 {
			putFloat(stats.Max, 0)
		}
	}
	return stats
}
