package parquetwrite

import (
	"context"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/deltamount/deltamount/internal/delta"
)

func hasVariant(t delta.Type) bool {
	_, found := t.Find(func(t delta.Type) bool { return t.Kind == delta.Variant })
	return found
}

// variantRule is needed because any struct of two binaries fits a variant column, and bytes that
// are no variant make other readers fail.
func variantRule(column delta.Field) rule {
	columns := []string{column.Name}
	return rule{columns, func(_ context.Context, batch arrow.RecordBatch) error {
		arrays, err := columnsOf(batch, columns)
		if err == nil && !variantsAreSound(column.Type, arrays[0], 0, arrays[0].Len()) {
			err = refuse("write it in Parquet's variant encoding", "column %q has a value that is not a variant (variantType)", column.Name)
		}
		return err
	}}
}

func variantsAreSound(t delta.Type, values arrow.Array, first, end int) bool {
	if !hasVariant(t) {
		return true
	}
	sound := true
	for row := first; row < end && sound; row++ {
		if values.IsNull(row) {
			continue
		}
		switch values := values.(type) {
		case *array.Struct:
			if t.Kind == delta.Variant {
				sound = isVariant(values.Field(0).(*array.Binary).Value(row), values.Field(1).(*array.Binary).Value(row))
			}
			for i, member := range t.Fields {
				sound = sound && variantsAreSound(member.Type, values.Field(i), row, row+1)
			}
		case *array.Map:
			from, to := values.ValueOffsets(row)
			sound = variantsAreSound(*t.Key, values.Keys(), int(from), int(to)) && variantsAreSound(*t.Element, values.Items(), int(from), int(to))
		case *array.List:
			from, to := values.ValueOffsets(row)
			sound = variantsAreSound(*t.Element, values.ListValues(), int(from), int(to))
		}
	}
	return sound
}

// variantReader takes bytes from the front of a buffer, and notes if there were too few.
type variantReader struct {
	rest  []byte
	short bool
}

func (r *variantReader) take(count int64) (taken []byte) {
	if r.short = r.short || count < 0 || count > int64(len(r.rest)); !r.short {
		taken, r.rest = r.rest[:count], r.rest[count:]
	}
	return taken
}

func (r *variantReader) number(width int64) (number int64) {
	for i, b := range r.take(width) {
		number |= int64(b) << (8 * i)
	}
	return number
}

// variantKeys counts the strings of a variant's metadata.
func variantKeys(metadata []byte) (count int64, ok bool) {
	r := variantReader{rest: metadata}
	header := r.number(1)
	width := header>>6 + 1
	count = r.number(width)
	offsets := variantReader{rest: r.take((count + 1) * width)}
	start := offsets.number(width)
	ok = header&0xf == 1 && !r.short && start == 0
	for ok && len(offsets.rest) > 0 {
		end := offsets.number(width)
		ok, start = utf8.Valid(r.take(end-start)) && !r.short, end
	}
	return count, ok
}

// The basic types of the encoding, and its two primitive types that have a length.
const (
	variantPrimitive, variantShortString, variantObject = 0, 1, 2
	variantBinary, variantString                        = 15, 16
)

// variantWidths has the bytes of each primitive type, by its id.
var variantWidths = [...]int64{0, 0, 0, 1, 2, 4, 8, 8, 5, 9, 17, 4, 8, 8, 4, 0, 0, 8, 8, 8, 16}

// isVariant checks all that a reader follows. It leaves the order of keys alone, on which writers differ.
func isVariant(metadata, value []byte) bool {
	keys, ok := variantKeys(metadata)
	pending := append(make([][]byte, 0, 16), value)
	// Values that overlap could take for ever, so no more bytes are visited than there are.
	for budget := len(value); ok && len(pending) > 0; {
		next := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		r := variantReader{rest: next}
		first := r.number(1)
		members := 0
		switch basic, header := first&3, first>>2; {
		case basic == variantShortString:
			ok = utf8.Valid(r.take(header))
		case basic != variantPrimitive:
			pending, members, ok = r.appendMembers(pending, basic == variantObject, header, keys)
		case header == variantBinary || header == variantString:
			text := r.take(r.number(4))
			ok = header == variantBinary || utf8.Valid(text)
		case header < int64(len(variantWidths)):
			r.take(variantWidths[header])
		default:
			ok = false
		}
		budget -= len(next) - len(r.rest) - members
		ok = ok && !r.short && budget >= 0
	}
	return ok
}

// appendMembers reads an object or an array after its first byte. Size is that of the members' values.
func (r *variantReader) appendMembers(values [][]byte, object bool, header, keys int64) (_ [][]byte, size int, ok bool) {
	offsetWidth, idWidth, large := header&3+1, int64(0), header>>2&1
	if object {
		idWidth, large = header>>2&3+1, header>>4&1
	}
	count := r.number(1 + 3*large)
	ids, offsets := variantReader{rest: r.take(count * idWidth)}, variantReader{rest: r.take(count * offsetWidth)}
	data := r.take(r.number(offsetWidth))
	for len(offsets.rest) > 0 {
		offset := offsets.number(offsetWidth)
		if offset >= int64(len(data)) || object && ids.number(idWidth) >= keys {
			return nil, 0, false
		}
		values = append(values, data[offset:])
	}
	return values, len(data), true
}
