package column

import (
	"encoding/binary"
	"errors"
)

var errShortPage = errors.New("a page holds fewer values than it declares")

// unsigned is what is bit-packed: levels and booleans, dictionary indices, deltas.
type unsigned interface{ uint8 | uint32 | uint64 }

// unpack reads len(dst) numbers of width bits, starting at a bit of src. Bits past its end are zero.
func unpack[T unsigned](dst []T, src []byte, bit, width uint) {
	mask := uint64(1)<<width - 1
	i := 0
	if width <= 28 { // two numbers fit in one load
		for ; i+1 < len(dst) && bit/8+8 <= uint(len(src)); i, bit = i+2, bit+2*width {
			word := binary.LittleEndian.Uint64(src[bit/8:]) >> (bit % 8)
			dst[i], dst[i+1] = T(word&mask), T(word>>(width%64)&mask)
		}
	}
	for ; i < len(dst); i, bit = i+1, bit+width {
		window := src[min(bit/8, uint(len(src))):]
		if len(window) < 9 {
			var padded [9]byte
			copy(padded[:], window)
			window = padded[:]
		}
		dst[i] = T((binary.LittleEndian.Uint64(window)>>(bit%8) | uint64(window[8])<<(64-bit%8)) & mask)
	}
}

// pack appends numbers of width bits, and zeros up to a multiple of group numbers.
func pack[T unsigned](dst []byte, numbers []T, width uint, group int) []byte {
	end := len(dst) + (len(numbers)+group-1)/group*group*int(width)/8
	var word uint64
	var used uint
	for _, number := range numbers {
		word |= uint64(number) << (used % 64)
		if used += width; used >= 64 {
			dst = binary.LittleEndian.AppendUint64(dst, word)
			used -= 64
			word = uint64(number) >> (width - used)
		}
	}
	dst = binary.LittleEndian.AppendUint64(dst, word)
	return append(dst, make([]byte, max(end-len(dst), 0))...)[:end]
}

func fill[T unsigned](dst []T, value T) {
	head := min(len(dst), 16)
	for i := range head {
		dst[i] = value
	}
	for done := head; done < len(dst); done *= 2 {
		copy(dst[done:], dst[:done])
	}
}

// hybrid decodes the format's mix of repeated and bit-packed runs.
type hybrid struct {
	data   []byte
	width  uint
	left   uint64 // in the current run
	value  uint64
	packed []byte // nil in a repeated run
	bit    uint
}

func (h *hybrid) nextRun() error {
	header, n := binary.Uvarint(h.data)
	if n <= 0 || header>>33 != 0 {
		return errShortPage
	}
	h.data, h.left = h.data[n:], header>>1
	if header&1 == 1 {
		size := min(h.left*uint64(h.width), uint64(len(h.data))) // some writers leave the last padding out
		h.packed, h.bit = h.data, 0
		if h.data, h.left = h.data[size:], h.left*8; h.width > 0 {
			h.left = size * 8 / uint64(h.width)
		}
		return nil
	}
	size := int(h.width+7) / 8
	if size > len(h.data) {
		return errShortPage
	}
	var value [8]byte
	copy(value[:], h.data[:size])
	h.data, h.value, h.packed = h.data[size:], binary.LittleEndian.Uint64(value[:]), nil
	return nil
}

var errOutOfRange = errors.New("a page has a level or dictionary index that is out of range")

// readHybrid fills dst with numbers that must be below limit.
func readHybrid[T unsigned](h *hybrid, dst []T, limit uint64) error {
	for len(dst) > 0 {
		if h.left == 0 {
			if err := h.nextRun(); err != nil {
				return err
			}
			continue
		}
		run := dst[:min(uint64(len(dst)), h.left)]
		var highest uint64
		if h.packed == nil {
			highest = h.value
			fill(run, T(h.value))
		} else {
			unpack(run, h.packed, h.bit, h.width)
			if h.bit += uint(len(run)) * h.width; limit < 1<<h.width {
				for _, number := range run {
					highest = max(highest, uint64(number))
				}
			}
		}
		if highest >= limit {
			return errOutOfRange
		}
		dst, h.left = dst[len(run):], h.left-uint64(len(run))
	}
	return nil
}

// maxPackedRun keeps a run's header to one byte, as other writers do.
const maxPackedRun = 63 * 8

func appendHybrid[T unsigned](dst []byte, numbers []T, width uint) []byte {
	for len(numbers) > 0 {
		// A packed run is whole groups of eight, so a repeated one can only start at such a boundary.
		packed, repeats := 0, 0
		for ; packed < min(len(numbers), maxPackedRun); packed += 8 {
			if repeats = runLength(numbers[packed:]); uint(repeats)*width >= 24 && repeats >= 8 || packed+repeats == len(numbers) {
				break
			}
			repeats = 0
		}
		if packed > 0 {
			run := numbers[:min(packed, len(numbers))]
			dst = pack(append(dst, byte(packed/8<<1|1)), run, width, 8)
			numbers = numbers[len(run):]
		}
		if repeats > 0 {
			dst = appendRun(dst, uint64(numbers[0]), repeats, width)
			numbers = numbers[repeats:]
		}
	}
	return dst
}

func runLength[T unsigned](numbers []T) int {
	first, n := numbers[0], 1
	for ; n+4 <= len(numbers); n += 4 {
		if next := numbers[n : n+4]; (next[0]^first)|(next[1]^first)|(next[2]^first)|(next[3]^first) != 0 {
			break
		}
	}
	for n < len(numbers) && numbers[n] == first {
		n++
	}
	return n
}

func appendRun(dst []byte, value uint64, count int, width uint) []byte {
	dst = binary.AppendUvarint(dst, uint64(count)<<1)
	return binary.LittleEndian.AppendUint64(dst, value)[:len(dst)+int(width+7)/8]
}
