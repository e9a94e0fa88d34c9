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
		for _, field := range fields {
			logical, physical := append(logical, field.Name), append(physical, field.PhysicalName(definition.Mapping))
			if field.Type.Kind == delta.Struct {
				walk(field.Type.Fields, logical, physical)
				continue
			}
			within := func(path []string) bool {
				return len(path) <= len(logical) && slices.EqualFunc(path, logical[:len(path)], strings.EqualFold)
			}
			if seen++; listed && slices.ContainsFunc(chosen, within) || !listed && (limit < 0 || seen <= limit) {
				policy.indexed[pathKey(physical)] = true
			}
		}
	}
	walk(data, nil, nil)
	if header == nil || !definition.Protocol.Supports("clustering") {
		return policy, nil
	}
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
// negative count of nulls is one that is not known.
func (p statsPolicy) encode(rows int64, columns []conform.ColumnStats) (string, error) {
	stats := struct {
		NumRecords int64     `json:"numRecords"`
		MinValues  statsTree `json:"minValues"`
		MaxValues  statsTree `json:"maxValues"`
		NullCount  statsTree `json:"nullCount"`
	}{rows, statsTree{}, statsTree{}, statsTree{}}
	for _, column := range columns {
		if !p.indexed[pathKey(column.Path)] || column.Type.Kind == delta.Void {
			continue
		}
		if column.Nulls >= 0 {
			stats.NullCount.set(column.Path, strconv.FormatInt(column.Nulls, 10))
		}
		// Engines disagree on where NaN sorts, so no bound holds for all of them.
		if column.NaNs != 0 || column.Min.Null || column.Max.Null {
			continue
		}
		low, lowOK := p.bound(column.Type, column.Min, false)
		high, highOK := p.bound(column.Type, column.Max, true)
		if lowOK && highOK {
			stats.MinValues.set(column.Path, low)
			stats.MaxValues.set(column.Path, high)
		}
	}
	encoded, err := json.Marshal(stats)
	return string(encoded), err
}

// Some readers parse a decimal bound as a double, which is exact only to fifteen digits.
var exactInDouble = big.NewInt(1e15)

// bound spells a value in JSON, rounded outwards. It reports false if no spelling is safe.
func (p statsPolicy) bound(t delta.Type, value delta.Value, upper bool) (string, bool) {
	switch t.Kind {
	case delta.Byte, delta.Short, delta.Integer, delta.Long:
		return strconv.FormatInt(value.Int, 10), true
	case delta.Float, delta.Double:
		return floatBound(value.Float, upper)
	case delta.Decimal:
		return delta.FormatValue(t, value), value.Unscaled.CmpAbs(exactInDouble) < 0
	case delta.String:
		text, ok := stringBound(value.Bytes, p.stringPrefix, upper)
		return string(quote(text)), ok
	case delta.Date:
		return timeBound(time.Unix(0, 0).UTC().AddDate(0, 0, int(value.Int)), time.DateOnly)
	case delta.Timestamp, delta.TimestampNTZ:
		moment := time.UnixMicro(value.Int).UTC()
		if upper {
			moment = moment.Add(time.Millisecond - time.Microsecond)
		}
		if t.Kind == delta.TimestampNTZ {
			return timeBound(moment, "2006-01-02T15:04:05.000")
		}
		return timeBound(moment, "2006-01-02T15:04:05.000Z")
	default:
		return "", false
	}
}

// floatBound spells a float as the double that equals it, which every reader parses exactly.
func floatBound(number float64, upper bool) (string, bool) {
	switch {
	case number == 0 && upper:
		return "0.0", true
	case number == 0:
		return "-0.0", true
	default:
		return strconv.FormatFloat(number, 'g', -1, 64), !math.IsInf(number, 0)
	}
}

func timeBound(moment time.Time, layout string) (string, bool) {
	return `"` + moment.Format(layout) + `"`, 1 <= moment.Year() && moment.Year() <= 9999
}

// stringBound cuts text to a number of characters. An upper bound that is cut has its last
// character raised, so that it still sorts after the whole text.
func stringBound(text string, length int, upper bool) (string, bool) {
	if !utf8.ValidString(text) {
		return "", false
	}
	var kept []rune
	for _, character := range text {
		if len(kept) == length {
			break
		}
		kept = append(kept, character)
	}
	if prefix := string(kept); !upper || prefix == text {
		return prefix, true
	}
	for i := len(kept) - 1; i >= 0; i-- {
		if kept[i]++; utf8.ValidRune(kept[i]) {
			return string(kept[:i+1]), true
		}
	}
	return "", false
}
