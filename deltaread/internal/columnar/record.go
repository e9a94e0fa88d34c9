package columnar

import (
	"cmp"
	"encoding/binary"
	"encoding/json/jsontext"
	"iter"
	"math"
	"math/big"
	"strconv"
	"time"

	"github.com/deltamount/deltamount/internal/conform/format"
	"github.com/deltamount/deltamount/internal/delta"
)

// Records yields a field as JSON for each row in which it is not null, as {"name":value}, which for
// a top-level column is a line of a commit. The number counts the earlier rows in which parent is
// not null, or the earlier records if it is nil. The bytes are valid until the next step.
func (g *Group) Records(parent, field *Field) iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		if field == nil {
			return
		}
		parent = cmp.Or(parent, field)
		// Only one column is decoded until a record turns up.
		first := g.cursor(field)
		defer first.reader.Close()
		var root *assembler
		var record []byte
		ordinal, done := -1, 0
		for row := range first.within(parent) {
			if ordinal++; first.level() < field.present() {
				first.entry++
				continue
			}
			if root == nil {
				root = g.assembler(field, first)
				defer root.close()
			}
			for _, other := range root.cursors[1:] {
				other.skipRows(row - done)
			}
			done = row + 1
			record, _ = root.appendValue(append(append(record[:0], '{'), root.label...))
			record = append(record, '}')
			if !yield(ordinal, record) {
				return
			}
		}
	}
}

// assembler is a field with cursors over its leaves.
type assembler struct {
	*Field
	label   []byte
	members []*assembler
	cursors []*cursor
}

func (g *Group) assembler(field *Field, first *cursor) *assembler {
	a := &assembler{Field: field, label: append(appendText(nil, []byte(field.node.Name)), ':')}
	switch {
	case field.node == first.leaf:
		a.cursors = []*cursor{first}
	case field.shape == leafShape:
		a.cursors = []*cursor{g.cursor(field)}
	}
	for _, child := range field.children {
		member := g.assembler(child, first)
		a.members, a.cursors = append(a.members, member), append(a.cursors, member.cursors...)
	}
	return a
}

func (a *assembler) close() {
	for _, other := range a.cursors[1:] {
		other.reader.Close()
	}
}

// appendValue reports false if a struct should leave the value out.
func (a *assembler) appendValue(out []byte) ([]byte, bool) {
	first := a.cursors[0]
	level := first.level()
	if level < a.present() {
		a.skipEntry()
		return append(out, "null"...), false
	}
	switch a.shape {
	case leafShape:
		return first.appendValue(out)
	case structShape:
		out = append(out, '{')
		for _, member := range a.members {
			if longer, ok := member.appendValue(append(out, member.label...)); ok {
				out = append(longer, ',')
			}
		}
		// Some readers take empty bounds for bounds that no row meets.
		isEmptyBounds := out[len(out)-1] == '{' && first.isBound()
		return closeWith(out, '}'), !isEmptyBounds
	}
	brackets := "[]"
	if a.shape == mapShape {
		brackets = "{}"
	}
	if level == a.present() {
		a.skipEntry()
		return append(out, brackets...), true
	}
	out = append(out, brackets[0])
	for more := true; more; more = first.continues(a.node.MaxRep + 1) {
		for _, member := range a.members {
			out, _ = member.appendValue(out)
			out = append(out, ':')
		}
		if out[len(out)-1] = ','; len(out) > delta.MaxLogLine {
			first.fail("an action is longer than the limit for a log line")
		}
	}
	return closeWith(out, brackets[1]), true
}

func (a *assembler) skipEntry() {
	for _, c := range a.cursors {
		c.next()
	}
}

func closeWith(out []byte, bracket byte) []byte {
	if out[len(out)-1] == ',' {
		out = out[:len(out)-1]
	}
	return append(out, bracket)
}

// appendValue spells a value as statistics do. One that JSON cannot hold is null.
func (c *cursor) appendValue(out []byte) ([]byte, bool) {
	plain, annotation := c.next(), c.leaf.Annotation
	switch kind := c.leaf.Physical; {
	case annotation.Kind == format.Decimal:
		return c.appendDecimal(out, plain), true
	case kind == format.Boolean:
		return strconv.AppendBool(out, plain[0] != 0), true
	case kind == format.Int32 || kind == format.Int64:
		return appendInteger(out, integer(plain), annotation), true
	case kind == format.Int96:
		const julianEpoch, secondsPerDay = 2440588, 86400
		return appendTime(out, time.Unix((integer(plain[8:])-julianEpoch)*secondsPerDay, integer(plain[:8])), true), true
	case kind == format.Float:
		return appendFloat(out, float64(math.Float32frombits(binary.LittleEndian.Uint32(plain)))), true
	case kind == format.Double:
		return appendFloat(out, math.Float64frombits(binary.LittleEndian.Uint64(plain))), true
	}
	quoted, err := jsontext.AppendQuote(out, plain)
	if (err != nil || annotation.Kind != format.String) && c.isBound() {
		return append(out, "null"...), false
	} else if err != nil {
		c.fail("it holds text that is not UTF-8")
	}
	return quoted, true
}

// isBound reports whether the column is a statistic, which may be left out.
func (c *cursor) isBound() bool {
	node := c.leaf
	for node != nil && node.Name != "stats_parsed" {
		node = node.Parent
	}
	return node != nil
}

func appendText(out, text []byte) []byte {
	out, _ = jsontext.AppendQuote(out, text) // invalid bytes are replaced, so the name matches no other
	return out
}

// appendFloat quotes what is not a JSON number, as Spark does.
func appendFloat(out []byte, number float64) []byte {
	text := delta.FormatValue(delta.Type{Kind: delta.Double}, delta.Value{Float: number})
	if math.IsNaN(number) || math.IsInf(number, 0) {
		return strconv.AppendQuote(out, text)
	}
	return append(out, text...)
}

func (c *cursor) appendDecimal(out, plain []byte) []byte {
	const longest = 32
	scale := int(c.leaf.Annotation.Scale)
	if scale < 0 || scale > delta.MaxPrecision || len(plain) > longest {
		c.fail("its decimals are out of range")
	}
	unscaled := new(big.Int)
	if c.leaf.Physical == format.Int32 || c.leaf.Physical == format.Int64 {
		unscaled.SetInt64(integer(plain))
	} else if unscaled.SetBytes(plain); len(plain) > 0 && int8(plain[0]) < 0 {
		unscaled.Sub(unscaled, new(big.Int).Lsh(big.NewInt(1), uint(8*len(plain))))
	}
	return append(out, delta.FormatValue(delta.Type{Kind: delta.Decimal, Scale: scale}, delta.Value{Unscaled: unscaled})...)
}

func appendInteger(out []byte, number int64, annotation format.Annotation) []byte {
	switch {
	case annotation.Kind == format.Date:
		return strconv.AppendQuote(out, delta.FormatValue(delta.Type{Kind: delta.Date}, delta.Value{Int: number}))
	case annotation.Kind != format.Timestamp:
		return strconv.AppendInt(out, number, 10)
	case annotation.Unit == format.Millis:
		return appendTime(out, time.UnixMilli(number), annotation.UTC)
	case annotation.Unit == format.Nanos:
		return appendTime(out, time.Unix(0, number), annotation.UTC)
	default:
		return appendTime(out, time.UnixMicro(number), annotation.UTC)
	}
}

func appendTime(out []byte, moment time.Time, zoned bool) []byte {
	layout := "2006-01-02T15:04:05.000"
	if moment.Nanosecond()%1e6 != 0 {
		layout += "000"
	}
	if zoned {
		layout += "Z"
	}
	return append(moment.UTC().AppendFormat(append(out, '"'), layout), '"')
}
