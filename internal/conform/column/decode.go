package column

import (
	"encoding/binary"
	"fmt"

	"github.com/deltamount/deltamount/internal/conform/format"
)

// valueDecoder reads the values of one data page, a batch at a time.
type valueDecoder struct {
	encoding format.Encoding
	leaf     *format.Node
	data     []byte
	position int // values read, where data is not consumed as it is read

	runs              hybrid
	numbers, prefixes deltaReader
	previous          []byte // DeltaByteArray

	numberBuffer, prefixBuffer []uint64
	decoded                    Values
}

func (d *valueDecoder) indexed() bool {
	return d.encoding == format.PlainDictionary || d.encoding == format.RLEDictionary
}

func (d *valueDecoder) start(leaf *format.Node, encoding format.Encoding, data []byte) (err error) {
	d.leaf, d.encoding, d.data, d.position, d.previous = leaf, encoding, data, 0, d.previous[:0]
	d.runs, d.numbers, d.prefixes = hybrid{}, deltaReader{}, deltaReader{}
	switch physical := leaf.Physical; {
	case encoding == format.Plain, len(data) == 0: // a page of nulls may be empty in any encoding
	case d.indexed():
		if d.runs = (hybrid{data: data[1:], width: uint(data[0])}); data[0] > 32 {
			return errOutOfRange
		}
	case encoding == format.RLE && physical == format.Boolean:
		d.runs.width = 1
		d.runs.data, _, err = cutPrefixed(data)
	case encoding == format.DeltaBinaryPacked && (physical == format.Int32 || physical == format.Int64):
		d.numbers, err = newDeltaReader(data)
	case encoding == format.DeltaLengthByteArray && physical == format.ByteArray:
		err = d.startLengths(&d.numbers)
	case encoding == format.DeltaByteArray && physical >= format.ByteArray:
		if err = d.startLengths(&d.prefixes); err == nil {
			err = d.startLengths(&d.numbers)
		}
	case encoding == format.ByteStreamSplit && physical != format.Boolean && physical != format.ByteArray:
		if len(data)%leaf.Width() != 0 {
			return errShortPage
		}
	default:
		return fmt.Errorf("encoding %d is not supported for %s values", encoding, physical)
	}
	return err
}

func (d *valueDecoder) startLengths(lengths *deltaReader) (err error) {
	if *lengths, err = newDeltaReader(d.data); err == nil {
		d.data, err = lengths.rest()
	}
	return err
}

// cutPrefixed splits off bytes that follow their four-byte length.
func cutPrefixed(data []byte) (body, rest []byte, err error) {
	if len(data) < 4 || int(binary.LittleEndian.Uint32(data)) > len(data)-4 {
		return nil, nil, errShortPage
	}
	end := 4 + binary.LittleEndian.Uint32(data)
	return data[4:end], data[end:], nil
}

// read returns the next n values, unless they are indices. They may lie in the page itself.
func (d *valueDecoder) read(n int) (Values, error) {
	out := &d.decoded
	out.Reset(d.leaf.Width())
	var err error
	switch {
	case n == 0:
	case d.encoding == format.Plain && d.leaf.Physical != format.Boolean:
		return d.readPlain(n)
	case d.encoding == format.Plain:
		if d.position+n > 8*len(d.data) {
			return Values{}, errShortPage
		}
		out.Data = resize(out.Data, n)
		unpack(out.Data, d.data, uint(d.position), 1)
	case d.encoding == format.RLE:
		out.Data = resize(out.Data, n)
		err = readHybrid(&d.runs, out.Data, 2)
	case d.encoding == format.ByteStreamSplit:
		err = d.readSplit(n)
	case d.encoding == format.DeltaBinaryPacked:
		err = d.readDeltas(n)
	default:
		err = d.readDeltaBytes(n)
	}
	d.position += n
	return *out, err
}

func (d *valueDecoder) readPlain(n int) (Values, error) {
	data, width := d.data, d.decoded.Width
	size := n * width
	if width == 0 {
		if n > len(data)/4 {
			return Values{}, errShortPage
		}
		ends := resize(d.decoded.Ends, n)
		for i := range ends {
			if size+4 > len(data) {
				return Values{}, errShortPage
			}
			size += 4 + int(binary.LittleEndian.Uint32(data[size:]))
			ends[i] = uint32(size)
		}
		d.decoded.Ends = ends
	}
	if size > len(data) {
		return Values{}, errShortPage
	}
	d.data = data[size:]
	return Values{width, data[:size:size], d.decoded.Ends}, nil
}

func (d *valueDecoder) readSplit(n int) error {
	width := d.decoded.Width
	if width == 0 || d.position+n > len(d.data)/width {
		return errShortPage
	}
	out := resize(d.decoded.Data, n*width)
	for stream := range width {
		for i, b := range d.data[stream*(len(d.data)/width)+d.position:][:n] {
			out[i*width+stream] = b
		}
	}
	d.decoded.Data = out
	return nil
}

func (d *valueDecoder) readDeltas(n int) error {
	d.numberBuffer = resize(d.numberBuffer, n)
	if err := d.numbers.read(d.numberBuffer); err != nil {
		return err
	}
	out := d.decoded.Data
	for _, number := range d.numberBuffer {
		out = binary.LittleEndian.AppendUint64(out, number)[:len(out)+d.decoded.Width]
	}
	d.decoded.Data = out
	return nil
}

// readDeltaBytes reads both delta encodings of byte arrays; one has no shared prefixes.
func (d *valueDecoder) readDeltaBytes(n int) error {
	d.numberBuffer, d.prefixBuffer = resize(d.numberBuffer, n), resize(d.prefixBuffer, n)
	clear(d.prefixBuffer)
	err := d.numbers.read(d.numberBuffer)
	if err == nil && d.encoding == format.DeltaByteArray {
		err = d.prefixes.read(d.prefixBuffer)
	}
	if err != nil {
		return err
	}
	total := 0
	for i, length := range d.numberBuffer {
		total += int(uint32(length)) + int(uint32(d.prefixBuffer[i]))
	}
	if total > format.MaxPageSize {
		return fmt.Errorf("%d values take more than the limit of %d MiB", n, format.MaxPageSize>>20)
	}
	for i, length := range d.numberBuffer {
		prefix, suffix := int(uint32(d.prefixBuffer[i])), int(uint32(length))
		if prefix > len(d.previous) || suffix > len(d.data) || d.decoded.Width > 0 && prefix+suffix != d.decoded.Width {
			return errBadDelta
		}
		d.previous, d.data = append(d.previous[:prefix], d.data[:suffix]...), d.data[suffix:]
		d.decoded.Append(d.previous)
	}
	return nil
}
