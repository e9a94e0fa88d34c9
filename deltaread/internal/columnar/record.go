package columnar

import (
	"iter"
	"math"
	"math/big"
	"strconv"
	"time"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/schema"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/deltamount/deltamount/internal/delta"
)

// Records yields a field as JSON for each row in which it is not null, as {"name":value}, which for
// a top-level column is a line of a commit. The number counts the earlier rows in which parent is
// not null; a nil parent stands for the row. The bytes are valid until the next step.
func (g *Group) Records(parent, field *Field) iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		if field == nil {
			return
		}
		if parent == nil {
			parent = g.file.root
		}
		// Only one column is decoded until a record turns up.
		first := g.cursor(field.leaves()[0])
		defer first.reader.Close()
		var root *assembler
		var record []byte
		ordinal, done := -1, 0
		for row := range g.within(parent, first) {
			if ordinal++; first.level() < field.present {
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
	a := &assembler{Field: field, label: append(appendText(nil, []byte(field.name)), ':')}
	switch {
	case field == first.leaf:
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

// appendValue reports false if it appended null.
func (a *assembler) appendValue(out []byte) ([]byte, bool) {
	first := a.cursors[0]
	level := first.level()
	if level < a.present {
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
		return closeWith(out, '}'), true
	}
	brackets := "[]"
	if a.shape == mapShape {
		brackets = "{}"
	}
	if level == a.present {
		a.skipEntry()
		return append(out, brackets...), true
	}
	out = append(out, brackets[0])
	for more := true; more; more = first.continues(a.repeats) {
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
	i := c.next()
	if decimal, ok := c.leaf.logical.(schema.DecimalLogicalType); ok {
		return c.appendDecimal(out, i, int(decimal.Scale())), true
	}
	switch {
	case c.integers != nil:
		return c.appendInteger(out, c.integers[i]), true
	case c.texts != nil:
		if quoted, err := jsontext.AppendQuote(out, []byte(c.texts[i])); err == nil {
			return quoted, true
		} else if _, isText := c.leaf.logical.(schema.StringLogicalType); isText && !c.isBound() {
			c.fail("it holds text that is not UTF-8")
		}
	case !math.IsNaN(c.floats[i]) && !math.IsInf(c.floats[i], 0):
		return strconv.AppendFloat(out, c.floats[i], 'g', -1, 64), true
	}
	return append(out, "null"...), false
}

// isBound reports whether the column is a statistic, which may be left out.
func (c *cursor) isBound() bool {
	path := c.reader.Descriptor().ColumnPath()
	return len(path) > 1 && path[1] == "stats_parsed"
}

func appendText(out, text []byte) []byte {
	out, _ = jsontext.AppendQuote(out, text) // invalid bytes are replaced, so the name matches no other
	return out
}

func (c *cursor) appendDecimal(out []byte, i, scale int) []byte {
	unscaled := new(big.Int)
	if c.integers != nil {
		unscaled.SetInt64(c.integers[i])
	} else if stored := c.texts[i]; unscaled.SetBytes(stored).BitLen() == 8*len(stored) && len(stored) > 0 {
		unscaled.Sub(unscaled, new(big.Int).Lsh(big.NewInt(1), uint(8*len(stored))))
	}
	if scale < 0 || scale > delta.MaxPrecision {
		c.fail("its decimal scale is out of range")
	}
	return append(out, delta.FormatValue(delta.Type{Kind: delta.Decimal, Scale: scale}, delta.Value{Unscaled: unscaled})...)
}

func (c *cursor) appendInteger(out []byte, number int64) []byte {
	switch logical := c.leaf.logical.(type) {
	case schema.DateLogicalType:
		return strconv.AppendQuote(out, delta.FormatValue(delta.Type{Kind: delta.Date}, delta.Value{Int: number}))
	case schema.TimestampLogicalType:
		moment := time.UnixMicro(number)
		switch logical.TimeUnit() {
		case schema.TimeUnitMillis:
			moment = time.UnixMilli(number)
		case schema.TimeUnitNanos:
			moment = time.Unix(0, number)
		}
		return appendTime(out, moment, logical.IsAdjustedToUTC())
	}
	switch c.reader.Type() {
	case parquet.Types.Int96:
		return appendTime(out, time.UnixMicro(number), true)
	case parquet.Types.Boolean:
		return strconv.AppendBool(out, number != 0)
	default:
		return strconv.AppendInt(out, number, 10)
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
