package column

import (
	"encoding/binary"
	"math/bits"

	"github.com/deltamount/deltamount/internal/conform/format"
)

// usableEncoding is the preferred encoding if common readers know it for the physical type, else plain.
func usableEncoding(preferred format.Encoding, physical format.Physical) format.Encoding {
	switch {
	case preferred == format.RLE && physical == format.Boolean,
		preferred == format.DeltaBinaryPacked && (physical == format.Int32 || physical == format.Int64),
		preferred == format.DeltaLengthByteArray && physical == format.ByteArray,
		preferred == format.DeltaByteArray && physical == format.ByteArray,
		preferred == format.ByteStreamSplit && (physical == format.Float || physical == format.Double):
		return preferred
	default:
		return format.Plain
	}
}

// tightEncodings are those worth trying beside plain when size matters more than time.
var tightEncodings = map[format.Physical]format.Encoding{
	format.Boolean:   format.RLE,
	format.Int32:     format.DeltaBinaryPacked,
	format.Int64:     format.DeltaBinaryPacked,
	format.Float:     format.ByteStreamSplit,
	format.Double:    format.ByteStreamSplit,
	format.ByteArray: format.DeltaByteArray,
}

// appendPrefixed appends what body appends, after its four-byte length.
func appendPrefixed(dst []byte, body func([]byte) []byte) []byte {
	start := len(dst)
	dst = body(append(dst, 0, 0, 0, 0))
	binary.LittleEndian.PutUint32(dst[start:], uint32(len(dst)-start-4))
	return dst
}

func levelWidth(highest uint8) uint { return uint(bits.Len8(highest)) }

func appendLevels(dst []byte, levels []uint8, highest uint8) []byte {
	if highest == 0 {
		return dst
	}
	return appendPrefixed(dst, func(dst []byte) []byte { return appendHybrid(dst, levels, levelWidth(highest)) })
}

func appendValues(dst []byte, v *Values, physical format.Physical, encoding format.Encoding) []byte {
	n := v.Len()
	switch {
	case encoding == format.RLE:
		return appendLevels(dst, v.Data, 1)
	case physical == format.Boolean:
		return pack(dst, v.Data, 1, 8)
	case encoding == format.DeltaBinaryPacked && physical == format.Int32:
		return appendDeltas(dst, n, func(i int) int32 { return int32(binary.LittleEndian.Uint32(v.Data[4*i:])) })
	case encoding == format.DeltaBinaryPacked:
		return appendDeltas(dst, n, func(i int) int64 { return int64(binary.LittleEndian.Uint64(v.Data[8*i:])) })
	case encoding == format.DeltaLengthByteArray, encoding == format.DeltaByteArray:
		return appendDeltaBytes(dst, v, encoding == format.DeltaByteArray)
	case encoding == format.ByteStreamSplit:
		for stream := range v.Width {
			for i := stream; i < len(v.Data); i += v.Width {
				dst = append(dst, v.Data[i])
			}
		}
		return dst
	default:
		return append(dst, v.Data...)
	}
}

func appendDeltaBytes(dst []byte, v *Values, sharePrefixes bool) []byte {
	prefixes := make([]int32, v.Len())
	if sharePrefixes {
		for i := 1; i < len(prefixes); i++ {
			previous, value, shared := v.At(i-1), v.At(i), 0
			for shared < min(len(previous), len(value)) && previous[shared] == value[shared] {
				shared++
			}
			prefixes[i] = int32(shared)
		}
		dst = appendDeltas(dst, len(prefixes), func(i int) int32 { return prefixes[i] })
	}
	dst = appendDeltas(dst, len(prefixes), func(i int) int32 { return int32(len(v.At(i))) - prefixes[i] })
	for i, prefix := range prefixes {
		dst = append(dst, v.At(i)[prefix:]...)
	}
	return dst
}
