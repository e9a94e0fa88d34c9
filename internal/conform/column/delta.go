package column

import (
	"encoding/binary"
	"errors"
	"math/bits"
	"slices"
)

var errBadDelta = errors.New("a page has invalid delta encoding")

// deltaReader decodes DELTA_BINARY_PACKED. Numbers wrap round, so 32-bit ones are the low halves.
type deltaReader struct {
	data                  []byte
	miniblocks, perMini   uint64
	left                  uint64 // numbers in all
	last, minDelta        uint64
	started               bool   // whether the first number, which the header holds, was read
	widths, packed        []byte // of the block's later miniblocks; the current miniblock
	width, bit, leftInRun uint
}

func (d *deltaReader) uvarint() (uint64, bool) {
	value, n := binary.Uvarint(d.data)
	d.data = d.data[max(n, 0):]
	return value, n > 0
}

func (d *deltaReader) varint() (uint64, bool) {
	zigzag, ok := d.uvarint()
	return zigzag>>1 ^ -(zigzag & 1), ok
}

func newDeltaReader(data []byte) (deltaReader, error) {
	d := deltaReader{data: data}
	blockSize, _ := d.uvarint()
	d.miniblocks, _ = d.uvarint()
	d.left, _ = d.uvarint()
	var ok bool
	if d.last, ok = d.varint(); !ok || d.miniblocks == 0 || blockSize>>31 != 0 {
		return d, errBadDelta
	}
	if d.perMini = blockSize / d.miniblocks; d.perMini == 0 || d.perMini%8 != 0 {
		return d, errBadDelta
	}
	return d, nil
}

func (d *deltaReader) nextMiniblock() error {
	if len(d.widths) == 0 {
		var ok bool
		if d.minDelta, ok = d.varint(); !ok || d.miniblocks > uint64(len(d.data)) {
			return errShortPage
		}
		d.widths, d.data = d.data[:d.miniblocks], d.data[d.miniblocks:]
	}
	d.width, d.widths = uint(d.widths[0]), d.widths[1:]
	d.leftInRun, d.bit, d.packed = uint(min(d.perMini, d.left)), 0, d.data
	if d.width > 64 || d.leftInRun*d.width > 8*uint(len(d.data)) {
		return errBadDelta
	}
	d.data = d.data[min(d.perMini*uint64(d.width)/8, uint64(len(d.data))):]
	return nil
}

func (d *deltaReader) read(dst []uint64) error {
	if uint64(len(dst)) > d.left {
		return errShortPage
	}
	if !d.started && len(dst) > 0 {
		dst[0], dst, d.started = d.last, dst[1:], true
		d.left--
	}
	for len(dst) > 0 {
		if d.leftInRun == 0 {
			if err := d.nextMiniblock(); err != nil {
				return err
			}
		}
		run := dst[:min(uint(len(dst)), d.leftInRun)]
		unpack(run, d.packed, d.bit, d.width)
		last, minDelta := d.last, d.minDelta
		for i, delta := range run {
			last += delta + minDelta
			run[i] = last
		}
		n := uint(len(run))
		dst, d.last, d.bit, d.leftInRun, d.left = dst[n:], last, d.bit+n*d.width, d.leftInRun-n, d.left-uint64(n)
	}
	return nil
}

// highest is the largest of the next count 32-bit numbers. It works on a copy, and
// leaves faults to be found by read.
func (d deltaReader) highest(count int) (highest int) {
	var numbers [deltaBlock]uint64
	for left := min(d.left, uint64(count)); left > 0; left -= min(left, deltaBlock) {
		run := numbers[:min(left, deltaBlock)]
		if d.read(run) != nil {
			break
		}
		for _, number := range run {
			highest = max(highest, int(uint32(number)))
		}
	}
	return highest
}

// rest is what follows the numbers of a reader that has not started. It works on a copy.
func (d deltaReader) rest() ([]byte, error) {
	for d.left = max(d.left, 1) - 1; d.left > 0; d.left -= uint64(d.leftInRun) {
		if err := d.nextMiniblock(); err != nil {
			return nil, err
		}
	}
	return d.data, nil
}

const (
	deltaBlock     = 128
	deltaMiniblock = 32
)

// appendDeltas encodes count numbers of type T, which number returns.
func appendDeltas[T int32 | int64](dst []byte, count int, number func(i int) T) []byte {
	var last T
	if count > 0 {
		last = number(0)
	}
	dst = append(binary.AppendUvarint(dst, deltaBlock), deltaBlock/deltaMiniblock)
	dst = binary.AppendVarint(binary.AppendUvarint(dst, uint64(count)), int64(last))
	var signed [deltaBlock]T
	var excess [deltaBlock]uint64
	for start := 1; start < count; start += deltaBlock {
		deltas := signed[:min(deltaBlock, count-start)]
		for i := range deltas {
			next := number(start + i)
			deltas[i], last = next-last, next
		}
		minDelta := int64(slices.Min(deltas))
		for i, delta := range deltas {
			excess[i] = uint64(int64(delta) - minDelta)
		}
		dst = binary.AppendVarint(dst, minDelta)
		widthAt := len(dst)
		dst = append(dst, make([]byte, deltaBlock/deltaMiniblock)...)
		for miniblock := range slices.Chunk(excess[:len(deltas)], deltaMiniblock) {
			width := bits.Len64(slices.Max(miniblock))
			dst[widthAt] = byte(width)
			dst = pack(dst, miniblock, uint(width), deltaMiniblock)
			widthAt++
		}
	}
	return dst
}
