package expr

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"math"
	"math/big"
	"slices"
	"strings"
	"sync"

	"github.com/apache/arrow-go/v18/arrow/decimal128"

	"github.com/deltamount/deltamount/internal/delta"
)

// file is what the log says of one data file. Its statistics hold for the rows that a deletion vector
// leaves, tight or not: bounds are only used as bounds, and a count of nulls only if it is none or all.
type file struct {
	table     *delta.Definition
	partition delta.PartitionValues
	rows      jsontext.Value
	columns   []columnStats
}

// columnStats holds the JSON of a top-level column in each section of the statistics.
type columnStats struct {
	name     string
	sections [3]jsontext.Value
}

const (
	minValues = iota
	maxValues
	nullCount
)

var sectionNames = []string{minValues: "minValues", maxValues: "maxValues", nullCount: "nullCount"}

var decoders = sync.Pool{New: func() any { return new(jsontext.Decoder) }}

// parseStats keeps only what concerns some columns, since it runs for each of millions of files.
func (f *file) parseStats(text string, columns []string) bool {
	if text == "" {
		return false
	}
	for _, name := range columns {
		f.columns = append(f.columns, columnStats{name: f.table.Schema[f.table.Schema.Index(name)].PhysicalName(f.table.Mapping)})
	}
	decoder := decoders.Get().(*jsontext.Decoder)
	defer decoders.Put(decoder)
	decoder.Reset(bytes.NewBufferString(text), jsontext.AllowDuplicateNames(true))
	keep := func(into *jsontext.Value) error {
		value, err := decoder.ReadValue()
		*into = value.Clone()
		return err
	}
	return eachMember(decoder, func(name []byte) error {
		section := slices.Index(sectionNames, string(name))
		switch {
		case string(name) == "numRecords":
			return keep(&f.rows)
		case section < 0 || decoder.PeekKind() != '{':
			return decoder.SkipValue()
		}
		return eachMember(decoder, func(name []byte) error {
			if column := f.column(string(name)); column != nil {
				return keep(&column.sections[section])
			}
			return decoder.SkipValue()
		})
	}) == nil
}

// eachMember reads an object. visit must read each member's value, which overwrites its name.
func eachMember(decoder *jsontext.Decoder, visit func(name []byte) error) error {
	if token, err := decoder.ReadToken(); err != nil || token.Kind() != '{' {
		return errSyntax
	}
	for decoder.PeekKind() == '"' {
		quoted, err := decoder.ReadValue()
		if err == nil {
			err = visit(unquote(quoted))
		}
		if err != nil {
			return err
		}
	}
	_, err := decoder.ReadToken()
	return err
}

// unquote takes a string that a decoder has checked.
func unquote(quoted jsontext.Value) []byte {
	if bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1]
	}
	plain, _ := jsontext.AppendUnquote(nil, quoted)
	return plain
}

func (f *file) column(physicalName string) *columnStats {
	for i := range f.columns {
		if f.columns[i].name == physicalName {
			return &f.columns[i]
		}
	}
	return nil
}

// lookUp finds a column in one section of the statistics.
func (f *file) lookUp(section int, c *column) jsontext.Value {
	raw := f.column(c.path[0].PhysicalName(f.table.Mapping)).sections[section]
	for _, field := range c.path[1:] {
		var members map[string]jsontext.Value
		if json.Unmarshal(raw, &members) != nil {
			return nil
		}
		raw = members[field.PhysicalName(f.table.Mapping)]
	}
	return raw
}

func (f *file) extent(c *column) extent {
	leaf := c.leaf()
	if slices.ContainsFunc(f.table.Partitioning, func(i int) bool { return f.table.Schema[i].Name == c.path[0].Name }) {
		text, present := f.partition.Lookup(leaf.PhysicalName(f.table.Mapping))
		if value := parseValue(leaf.Type, text); present && value != nil {
			return exactly(value)
		}
		return anything
	}
	// Writers disagree on what the nulls of an array, a map or a struct are.
	if f.columns == nil || !leaf.Type.Kind.IsPrimitive() {
		return anything
	}
	e := anything
	if nulls := f.lookUp(nullCount, c); nulls.Kind() == '0' {
		e.null = string(nulls) != "0"
		e.value = !e.null || !bytes.Equal(nulls, f.rows)
	}
	e.low = readBound(leaf, f.lookUp(minValues, c), -1)
	e.high = readBound(leaf, f.lookUp(maxValues, c), 1)
	if e.low != nil && e.high != nil && compareAt(leaf.Type, e.low, 0, e.high, 0) > 0 {
		return anything
	}
	return e
}

// parseValue is nil for text that is not a value of the type.
func parseValue(t delta.Type, text string) *vector {
	switch value, err := delta.ParseValue(t, text); {
	case err != nil:
		return nil
	case value.Null:
		return allNull
	case t.Kind == delta.Decimal:
		return single(decimal128.FromBigInt(value.Unscaled))
	case isFloating(t):
		return single(value.Float)
	case isText(t):
		return single(value.Bytes)
	default:
		return single(value.Int)
	}
}

// readBound widens a minimum (direction -1) or a maximum (1) by as much as any writer may have cut
// from it. It is nil if nothing is certain.
func readBound(field delta.Field, raw jsontext.Value, direction int64) *vector {
	t, text := field.Type, string(raw)
	if raw.Kind() == '"' {
		text = string(unquote(raw))
	} else if t.Kind == delta.String {
		return nil
	}
	switch {
	case text == "", t.Kind == delta.Binary:
		return nil
	case t.Kind == delta.String && direction > 0:
		// A maximum may be a prefix, alone or with a character that was meant to sort last.
		return single(strings.TrimRight(text, "?\x7f\ufffd\U0010ffff") + "\xff")
	case t.Kind == delta.Decimal:
		return decimalBound(t, text, direction)
	}
	bound := parseValue(t, text)
	switch _, widened := field.Metadata[delta.TypeChangesKey]; {
	case bound == nil:
	case isInstant(t) && direction > 0:
		bound.ints[0] += 999 // cut to milliseconds
	case isFloating(t) && (direction > 0 || math.IsNaN(bound.floats[0])):
		return nil // NaN is the largest value, and most writers leave it out
	case t.Kind == delta.Double && widened:
		// The digits may be the shortest that name a float.
		bound.floats[0] = float64(math.Nextafter32(float32(bound.floats[0]), float32(math.Inf(-1))))
	}
	return bound
}

// decimalBound allows for writers that pass a decimal through a double. Up to 14 digits that
// changes nothing.
func decimalBound(t delta.Type, text string, direction int64) *vector {
	exact, ok := parseRat(text)
	if !ok {
		return nil
	}
	exact.Mul(exact, new(big.Rat).SetInt(powerOfTen(t.Scale)))
	margin := new(big.Rat).Mul(new(big.Rat).Abs(exact), big.NewRat(direction, 1<<49))
	bound, err := toDecimal(wholeToward(exact.Add(exact, margin), -direction), t)
	if err != nil {
		return nil
	}
	return single(bound)
}
