package parquetwrite

import (
	"encoding/json"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/conform"
	"github.com/deltamount/deltamount/internal/delta"
)

const (
	defaultIndexedColumns = 32
	defaultStringPrefix   = 32
)

// statsPolicy says which statistics a table wants.
type statsPolicy struct {
	indexed      map[string]bool // by pathKey of physical names
	stringPrefix int
	required     bool // clustering makes them a duty of every writer
}

func pathKey(path []string) string { return strings.Join(path, "\x00") }

func newStatsPolicy(definition *delta.Definition, data delta.Schema, header *deltaread.Header) (statsPolicy, error) {
	properties := definition.Metadata.Configuration
	policy := statsPolicy{indexed: map[string]bool{}, stringPrefix: defaultStringPrefix}
	if length, err := strconv.Atoi(properties["delta.dataSkippingStringPrefixLength"]); err == nil && length >= 0 {
		policy.stringPrefix = length
	}
	limit, err := strconv.Atoi(properties["delta.dataSkippingNumIndexedCols"])
	if err != nil {
		limit = defaultIndexedColumns
	}
	list, listed := properties["delta.dataSkippingStatsColumns"]
	chosen := parseColumnList(list)
	seen := 0
	var walk func(fields []delta.Field, logical, physical []string)
	walk = func(fields []delta.Field, logical, physical []string) {
		for i, field := range fields {
			logical, physical := append(logical, field.Name), append(physical, field.PhysicalName(definition.Mapping))
			if field.Type.Kind == delta.Struct {
				walk(field.Type.Fields, logical, physical)
				continue
			}
			within := func(path []string) bool {
				return len(path) <= len(logical) && slices.EqualFunc(path, logical[:len(path)], strings.EqualFold)
			}
			// Spark counts a struct's members towards the limit, and older deltalake only the struct.
			seen++
			early := limit < 0 || seen <= limit || len(logical) == 1 && i < limit
			if listed && slices.ContainsFunc(chosen, within) || !listed && early {
				policy.indexed[pathKey(physical)] = true
			}
		}
	}
	walk(data, nil, nil)
	if header == nil || !definition.Protocol.Supports("clustering") {
		return policy, nil
	}
	policy.required = true
	return policy, policy.addClusteringColumns(header.Domains["delta.clustering"].Configuration)
}

// addClusteringColumns takes each as a list of names, as Spark writes it, or as one name.
func (p statsPolicy) addClusteringColumns(configuration string) error {
	if configuration == "" {
		return nil
	}
	var paths struct{ ClusteringColumns [][]string }
	if json.Unmarshal([]byte(configuration), &paths) == nil {
		for _, path := range paths.ClusteringColumns {
			p.indexed[pathKey(path)] = true
		}
		return nil
	}
	var plain struct{ ClusteringColumns []string }
	if err := json.Unmarshal([]byte(configuration), &plain); err != nil {
		return refuse(useAnotherWriter, "the clustering columns cannot be read: %w", err)
	}
	for _, name := range plain.ClusteringColumns {
		p.indexed[name], p.indexed[pathKey(strings.Split(name, "."))] = true, true
	}
	return nil
}

// parseColumnList reads dotted names separated by commas, where backticks quote a name.
func parseColumnList(text string) (paths [][]string) {
	var path []string
	var name []byte
	quoted := false
	for i, text := 0, text+","; i < len(text); i++ {
		switch c := text[i]; {
		case quoted && strings.HasPrefix(text[i:], "``"):
			name = append(name, c)
			i++
		case c == '`':
			quoted = !quoted
		case quoted || !strings.ContainsRune(",. \t\r\n", rune(c)):
			name = append(name, c)
		case c == '.':
			path, name = append(path, string(name)), nil
		case c == ',':
			paths = append(paths, append(path, string(name)))
			path, name = nil, nil
		}
	}
	return paths
}

// statsTree mirrors the schema: a value is a json.RawMessage, or the statsTree of a struct.
type statsTree map[string]any

func (t statsTree) set(path []string, value string) {
	for _, name := range path[:len(path)-1] {
		inner, ok := t[name].(statsTree)
		if !ok {
			inner = statsTree{}
			t[name] = inner
		}
		t = inner
	}
	t[path[len(path)-1]] = json.RawMessage(value)
}

// encode writes an add action's statistics. Columns are named by their physical paths, and a
// negative count is one that is not known.
//
// A file has bounds for all its indexed columns or for none, because deltalake's Arrow datasets take
// a bound that is missing beside others for null, and drop the file's rows from any filter on it.
func (p statsPolicy) encode(rows int64, columns []conform.ColumnStats) (string, error) {
	stats := struct {
		NumRecords int64     `json:"numRecords"`
		MinValues  statsTree `json:"minValues,omitzero"`
		MaxValues  statsTree `json:"maxValues,omitzero"`
		NullCount  statsTree `json:"nullCount"`
	}{rows, statsTree{}, statsTree{}, statsTree{}}
	bounded := true
	for _, column := range columns {
		if !p.indexed[pathKey(column.Path)] || column.Type.Kind == delta.Void {
			continue
		}
		if column.Nulls >= 0 {
			stats.NullCount.set(column.Path, strconv.FormatInt(column.Nulls, 10))
		}
		if !hasBounds(column.Type.Kind) || column.Nulls == rows {
			continue
		}
		if bounded = bounded && isBounded(column); !bounded {
			continue
		}
		low, lowOK := p.bound(column.Type, column.Min, false)
		high, highOK := p.bound(column.Type, column.Max, true)
		stats.MinValues.set(column.Path, low)
		stats.MaxValues.set(column.Path, high)
		bounded = lowOK && highOK
	}
	if !bounded {
		stats.MinValues, stats.MaxValues = nil, nil
	}
	encoded, err := json.Marshal(stats)
	return string(encoded), err
}

// suffice reports whether every indexed column has its null count and its bounds.
func (p statsPolicy) suffice(rows int64, columns []conform.ColumnStats) bool {
	return !slices.ContainsFunc(columns, func(column conform.ColumnStats) bool {
		unbounded := hasBounds(column.Type.Kind) && column.Nulls != rows && !isBounded(column)
		return p.indexed[pathKey(column.Path)] && (column.Nulls < 0 || unbounded)
	})
}

// isBounded is false with NaN: engines disagree on where it sorts, so no bound holds for all of them.
func isBounded(column conform.ColumnStats) bool {
	return column.NaNs == 0 && !column.Min.Null && !column.Max.Null
}

func hasBounds(kind delta.Kind) bool {
	return delta.Byte <= kind && kind <= delta.TimestampNTZ && kind != delta.Binary
}

// bound spells a value in JSON, rounded outwards. It reports false if no spelling is safe.
func (p statsPolicy) bound(t delta.Type, value delta.Value, upper bool) (string, bool) {
	switch t.Kind {
	case delta.Float, delta.Double:
		return floatBound(value.Float, upper), true
	case delta.Decimal:
		return delta.FormatValue(t, delta.Value{Unscaled: decimalBound(value.Unscaled, t.Precision, upper)}), true
	case delta.String:
		text, ok := stringBound(value.Bytes, p.stringPrefix, upper)
		return string(quote(text)), ok
	case delta.Date:
		return timeBound(time.Unix(0, 0).UTC().AddDate(0, 0, int(value.Int)), time.DateOnly)
	case delta.Timestamp, delta.TimestampNTZ:
		moment, layout := time.UnixMicro(value.Int).UTC(), "2006-01-02T15:04:05.000"
		if later := moment.Add(time.Millisecond - time.Microsecond); upper && later.Year() > lastYear {
			layout += "000"
		} else if upper {
			moment = later
		}
		if t.Kind == delta.Timestamp {
			layout += "Z"
		}
		return timeBound(moment, layout)
	default:
		return strconv.FormatInt(value.Int, 10), true
	}
}

// floatBound spells a float as the double that equals it, which every reader parses exactly.
func floatBound(number float64, upper bool) string {
	text := delta.FormatValue(delta.Type{Kind: delta.Double}, delta.Value{Float: number})
	switch {
	case math.IsInf(number, 0):
		return `"` + text + `"`
	case number == 0 && upper:
		return "0.0"
	case number == 0:
		return "-0.0"
	default:
		return text
	}
}

// decimalBound leaves a margin in the sixteenth digit, since some readers parse it as a double.
func decimalBound(unscaled *big.Int, precision int, upper bool) *big.Int {
	margin := new(big.Int).Quo(new(big.Int).Abs(unscaled), big.NewInt(1e15))
	if !upper {
		margin.Neg(margin)
	}
	largest, _ := new(big.Int).SetString(strings.Repeat("9", precision), 10)
	if bound := margin.Add(margin, unscaled); bound.CmpAbs(largest) <= 0 {
		return bound
	}
	return largest.Mul(largest, big.NewInt(int64(unscaled.Sign())))
}

const lastYear = 9999

func timeBound(moment time.Time, layout string) (string, bool) {
	return `"` + moment.Format(layout) + `"`, 1 <= moment.Year() && moment.Year() <= lastYear
}

// stringBound cuts text to a number of characters. An upper bound that is cut has its last
// character raised, so that it still sorts after the whole text.
func stringBound(text string, length int, upper bool) (string, bool) {
	var kept []rune
	for _, character := range text {
		if len(kept) == length {
			break
		}
		kept = append(kept, character)
	}
	// Bytes that are not UTF-8 come back as other ones.
	if prefix := string(kept); !upper || prefix == text || !strings.HasPrefix(text, prefix) {
		return prefix, strings.HasPrefix(text, prefix)
	}
	for i := len(kept) - 1; i >= 0; i-- {
		if kept[i]++; utf8.ValidRune(kept[i]) {
			return string(kept[:i+1]), true
		}
	}
	return "", false
}
