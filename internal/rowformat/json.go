package rowformat

import (
	"fmt"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/deltamount/deltamount/internal/delta"
)

// jsonLines encodes rows, or the elements of a struct, as objects.
func jsonLines(schema delta.Schema, columns []arrow.Array) encoder {
	keys, values := make([][]byte, len(schema)), make([]encoder, len(schema))
	for j, field := range schema {
		if j > 0 {
			keys[j] = []byte{','}
		}
		keys[j], values[j] = append(appendJSONString(keys[j], field.Name), ':'), jsonValue(field.Type, columns[j])
	}
	return func(out []byte, i int) []byte {
		out = append(out, '{')
		for j, value := range values {
			out = value(append(out, keys[j]...), i)
		}
		return append(out, '}')
	}
}

func jsonValue(t delta.Type, column arrow.Array) encoder {
	bare := plain(t, column)
	present := bare
	switch t.Kind {
	case delta.String:
		strings := column.(*array.String)
		present = func(out []byte, i int) []byte { return appendJSONString(out, strings.Value(i)) }
	case delta.Binary, delta.Date, delta.Timestamp, delta.TimestampNTZ:
		present = func(out []byte, i int) []byte { return append(bare(append(out, '"'), i), '"') }
	case delta.Float, delta.Double:
		present = func(out []byte, i int) []byte { return quoteIfNotFinite(bare(out, i), len(out)) }
	}
	return orNull(column, "null", present)
}

// quoteIfNotFinite takes text that ends with a float. JSON has no number for NaN or an infinity.
func quoteIfNotFinite(out []byte, start int) []byte {
	if out[len(out)-1] <= '9' {
		return out
	}
	return appendJSONString(out[:start], string(out[start:]))
}

func orNull(column arrow.Array, null string, present encoder) encoder {
	void := column.DataType().ID() == arrow.NULL
	if !void && len(column.NullBitmapBytes()) == 0 {
		return present
	}
	return func(out []byte, i int) []byte {
		if void || column.IsNull(i) {
			return append(out, null...)
		}
		return present(out, i)
	}
}

func nestedJSON(t delta.Type, column arrow.Array) encoder {
	switch c := column.(type) {
	case *array.Map:
		key, value := plain(*t.Key, c.Keys()), jsonValue(*t.Element, c.Items())
		return sequence(c, "{}", func(out []byte, i int) []byte {
			return value(append(appendJSONString(out, string(key(nil, i))), ':'), i)
		})
	case array.ListLike:
		return sequence(c, "[]", jsonValue(*t.Element, c.ListValues()))
	case *array.Struct:
		if t.Kind == delta.Variant {
			return variantJSON(c)
		}
		members := make([]arrow.Array, c.NumField())
		for j := range members {
			members[j] = c.Field(j)
		}
		return jsonLines(t.Fields, members)
	default:
		return func([]byte, int) []byte { panic(fmt.Errorf("it has the type %s", column.DataType())) }
	}
}

func sequence(lists array.ListLike, brackets string, element encoder) encoder {
	return func(out []byte, i int) []byte {
		out = append(out, brackets[0])
		first, end := lists.ValueOffsets(i)
		for j := first; j < end; j++ {
			if j > first {
				out = append(out, ',')
			}
			out = element(out, int(j))
		}
		return append(out, brackets[1])
	}
}

var jsonEscapes = map[rune]string{'"': `\"`, '\\': `\\`, '\n': `\n`, '\r': `\r`, '\t': `\t`}

// appendJSONString also escapes the control characters that JSON allows bare, since a terminal may
// act on them.
func appendJSONString(out []byte, text string) []byte {
	out = append(out, '"')
	done := 0
	for i := 0; i < len(text); {
		if c := text[i]; ' ' <= c && c <= '~' && c != '"' && c != '\\' {
			i++
			continue
		}
		r, size := utf8.DecodeRuneInString(text[i:])
		if r == utf8.RuneError && size == 1 {
			panic(errNotUTF8)
		}
		if r < utf8.RuneSelf || movesCursor(r) {
			out, done = append(out, text[done:i]...), i+size
			if escape, ok := jsonEscapes[r]; ok {
				out = append(out, escape...)
			} else {
				out = fmt.Appendf(out, `\u%04x`, r)
			}
		}
		i += size
	}
	return append(append(out, text[done:]...), '"')
}
