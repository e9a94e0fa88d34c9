package expr

import (
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/deltamount/deltamount/internal/delta"
)

// file is what the log says of one data file.
type file struct {
	table     *delta.Definition
	partition delta.PartitionValues
	stats     statistics
}

// statistics hold for the rows that a deletion vector leaves, whether or not they are tight: bounds
// are only used as bounds, and a count of nulls only if it is none or all.
type statistics struct {
	NumRecords int64                     `json:"numRecords"`
	MinValues  map[string]jsontext.Value `json:"minValues"`
	MaxValues  map[string]jsontext.Value `json:"maxValues"`
	NullCount  map[string]jsontext.Value `json:"nullCount"`
}

func (f *file) parseStats(text string) bool {
	return text != "" && json.Unmarshal([]byte(text), &f.stats) == nil
}

// lookUp finds a column in one section of the statistics.
func (f *file) lookUp(section map[string]jsontext.Value, c *column) jsontext.Value {
	raw := section[c.path[0].PhysicalName(f.table.Mapping)]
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
	if !isPrimitive(leaf.Type) {
		return anything
	}
	e := anything
	if nulls, err := strconv.ParseInt(string(f.lookUp(f.stats.NullCount, c)), 10, 64); err == nil {
		e.null, e.value = nulls != 0, nulls == 0 || nulls != f.stats.NumRecords
	}
	e.low = readBound(leaf, f.lookUp(f.stats.MinValues, c), -1)
	e.high = readBound(leaf, f.lookUp(f.stats.MaxValues, c), 1)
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
	default:
		return byStorage(t, single(value.Int), single(value.Float), nil, single(value.Bytes))
	}
}

// readBound widens a minimum (direction -1) or a maximum (1) by as much as any writer may have cut
// from it. It is nil if nothing is certain.
func readBound(field delta.Field, raw jsontext.Value, direction int64) *vector {
	t, text := field.Type, string(raw)
	if raw.Kind() == '"' {
		unquoted, _ := jsontext.AppendUnquote(nil, raw) // checked when it was parsed
		text = string(unquoted)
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
