package format

import (
	"encoding/binary"
	"errors"
	"io"
)

// wireType is a type code of Thrift's compact protocol.
type wireType byte

const (
	wireStop wireType = iota
	wireTrue
	wireFalse
	wireByte
	wireI16
	wireI32
	wireI64
	wireDouble
	wireBinary
	wireList
	wireSet
	wireMap
	wireStruct
	wireUUID
)

// maxSkipDepth bounds the nesting of fields that this package does not know.
const maxSkipDepth = 32

var errMalformed = errors.New("malformed Thrift data")

// decoder reads the compact protocol. After the first error every read gives zero values, so
// callers check err once. It allocates nothing on the word of a length in the input.
type decoder struct {
	data []byte
	err  error
}

func (d *decoder) fail(err error) {
	if d.data = nil; d.err == nil {
		d.err = err
	}
}

func (d *decoder) take(n uint64) []byte {
	if n > uint64(len(d.data)) {
		d.fail(io.ErrUnexpectedEOF)
		return nil
	}
	taken := d.data[:n:n]
	d.data = d.data[n:]
	return taken
}

func (d *decoder) byte() byte {
	if taken := d.take(1); taken != nil {
		return taken[0]
	}
	return 0
}

func (d *decoder) uvarint() uint64 {
	value, n := binary.Uvarint(d.data)
	switch {
	case n == 0:
		d.fail(io.ErrUnexpectedEOF)
	case n < 0:
		d.fail(errMalformed)
	default:
		d.data = d.data[n:]
	}
	return value
}

func (d *decoder) varint() int64 {
	zigzag := d.uvarint()
	return int64(zigzag>>1) ^ -int64(zigzag&1)
}

// field is a value that is about to be read. Reading it as another type is an error.
type field struct {
	*decoder
	id   int64
	wire wireType
}

// structure is the struct that starts at the decoder's position.
func (d *decoder) structure() field { return field{decoder: d, wire: wireStruct} }

func (f field) is(low, high wireType) bool {
	if f.wire < low || f.wire > high {
		f.fail(errMalformed)
	}
	return f.err == nil
}

func (f field) bool() bool { return f.is(wireTrue, wireFalse) && f.wire == wireTrue }

func (f field) int() int64 {
	if f.wire == wireByte {
		return int64(int8(f.byte()))
	}
	f.is(wireI16, wireI64)
	return f.varint()
}

func (f field) int32() int32 {
	value := f.int()
	if value != int64(int32(value)) {
		f.fail(errMalformed)
	}
	return int32(value)
}

// bytes is nil only on error.
func (f field) bytes() []byte {
	f.is(wireBinary, wireBinary)
	return f.take(f.uvarint())
}

// members yields a struct's fields. Each must be read or skipped.
func (f field) members(yield func(field) bool) {
	f.is(wireStruct, wireStruct)
	member := field{decoder: f.decoder}
	for header := f.byte(); header != byte(wireStop); header = f.byte() {
		member.wire = wireType(header & 15)
		if member.id += int64(header >> 4); header>>4 == 0 {
			member.id = f.varint()
		}
		if !yield(member) {
			return
		}
	}
}

// elements yields a list's elements. Each must be read or skipped.
func (f field) elements(yield func(field) bool) {
	f.is(wireList, wireSet)
	header := f.byte()
	count := uint64(header >> 4)
	if count == 15 {
		count = f.uvarint()
	}
	for element := f.element(header & 15); count > 0 && f.err == nil && yield(element); count-- {
	}
}

// element is a member of a container, where a boolean takes a byte of its own.
func (d *decoder) element(code byte) field {
	if wire := wireType(code); wire != wireTrue && wire != wireFalse {
		return field{decoder: d, wire: wire}
	}
	return field{decoder: d, wire: wireByte}
}

func (f field) skip() { f.skipAt(0) }

func (f field) skipAt(depth int) {
	if depth > maxSkipDepth {
		f.fail(errMalformed)
	}
	switch f.wire {
	case wireTrue, wireFalse:
	case wireByte, wireI16, wireI32, wireI64:
		f.int()
	case wireDouble:
		f.take(8)
	case wireUUID:
		f.take(16)
	case wireBinary:
		f.bytes()
	case wireList, wireSet:
		for element := range f.elements {
			element.skipAt(depth + 1)
		}
	case wireMap:
		if count := f.uvarint(); count > 0 {
			for codes := f.byte(); count > 0 && f.err == nil; count-- {
				f.element(codes >> 4).skipAt(depth + 1)
				f.element(codes & 15).skipAt(depth + 1)
			}
		}
	case wireStruct:
		for member := range f.members {
			member.skipAt(depth + 1)
		}
	default:
		f.fail(errMalformed)
	}
}

// encoder writes the compact protocol. A struct's fields must be written in rising order.
type encoder struct {
	data   []byte
	lastID int
}

func (e *encoder) header(id int, wire wireType) {
	if step := id - e.lastID; step <= 15 {
		e.data = append(e.data, byte(step)<<4|byte(wire))
	} else {
		e.data = binary.AppendVarint(append(e.data, byte(wire)), int64(id))
	}
	e.lastID = id
}

func (e *encoder) bool(id int, value bool) {
	if value {
		e.header(id, wireTrue)
	} else {
		e.header(id, wireFalse)
	}
}

func (e *encoder) int32(id int, value int32) {
	e.header(id, wireI32)
	e.data = binary.AppendVarint(e.data, int64(value))
}

func (e *encoder) int64(id int, value int64) {
	e.header(id, wireI64)
	e.data = binary.AppendVarint(e.data, value)
}

func (e *encoder) bytes(id int, value []byte) {
	e.header(id, wireBinary)
	e.data = append(binary.AppendUvarint(e.data, uint64(len(value))), value...)
}

func (e *encoder) text(id int, value string) {
	e.header(id, wireBinary)
	e.textElement(value)
}

func (e *encoder) textElement(value string) {
	e.data = append(binary.AppendUvarint(e.data, uint64(len(value))), value...)
}

// list starts a list, whose elements the caller writes next.
func (e *encoder) list(id int, element wireType, count int) {
	e.header(id, wireList)
	e.data = append(e.data, byte(min(count, 15))<<4|byte(element))
	if count >= 15 {
		e.data = binary.AppendUvarint(e.data, uint64(count))
	}
}

func (e *encoder) structure(id int, members func()) {
	e.header(id, wireStruct)
	e.structElement(members)
}

func (e *encoder) structElement(members func()) {
	outer := e.lastID
	e.lastID = 0
	members()
	e.data, e.lastID = append(e.data, byte(wireStop)), outer
}

// empty writes a struct with no fields, as the cases of unions often are.
func (e *encoder) empty(id int) { e.structure(id, func() {}) }
