package parquetwrite

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/deltamount/deltamount/internal/delta"
)

type parsedStats struct{ MinValues, MaxValues, NullCount map[string]json.RawMessage }

func (f *fixture) stats(version int64) (stats parsedStats) {
	must(0, json.Unmarshal([]byte(f.added(version)[0].Stats), &stats))
	return stats
}

func TestBoundsAreRoundedOutwardsOrLeftOut(t *testing.T) {
	long := strings.Repeat("a", 31)
	for _, c := range []struct{ kind, values, bounds string }{
		{"long", `-9223372036854775808|9223372036854775807|null`, `-9223372036854775808 9223372036854775807`},
		{"long", `null`, ` `},
		{"float", `0.1`, `0.10000000149011612 0.10000000149011612`},
		{"double", `0`, `-0.0 0.0`},
		{"double", `1|"NaN"`, ` `},
		{"double", `"-Inf"|"+Inf"`, `"-Infinity" "Infinity"`},
		{"decimal(38,2)", `"-1.5"|"9999999999999.99"`, `-1.50 9999999999999.99`},
		{"decimal(38,2)", `"12345678901234567.89"`, `12345678901234555.55 12345678901234580.23`},
		{"decimal(18,0)", `"-999999999999999998"|"999999999999999998"`, `-999999999999999999 999999999999999999`},
		{"string", `"` + long + `bc"`, `"` + long + `b" "` + long + `c"`},
		{"date", `"0001-01-01"|"9999-12-31"`, `"0001-01-01" "9999-12-31"`},
		{"date", `0|2147483647`, ` `},
		{"timestamp", `"1969-12-31T23:59:59.999999Z"`, `"1969-12-31T23:59:59.999Z" "1970-01-01T00:00:00.000Z"`},
		{"timestamp", `0|253402300799999999`, `"1970-01-01T00:00:00.000Z" "9999-12-31T23:59:59.999999Z"`},
		{"timestamp", `0|253402300800000000`, ` `},
		{"timestamp_ntz", `"2026-01-01T00:00:00.001"`, `"2026-01-01T00:00:00.001" "2026-01-01T00:00:00.001"`},
		{"boolean", `true`, ` `},
		{"binary", `"YQ=="`, ` `},
	} {
		var rows []string
		for value := range strings.SplitSeq(c.values, "|") {
			rows = append(rows, `{"v":`+value+`}`)
		}
		f := newFixture(t, Options{})
		f.append(file(schemaOf("v "+c.kind), rows...))
		stats := f.stats(0)
		want(t, c.kind+" "+c.values, string(stats.MinValues["v"])+" "+string(stats.MaxValues["v"]), c.bounds)
		want(t, c.kind+" nulls", string(stats.NullCount["v"]), fmt.Sprint(strings.Count(c.values, "null")))
	}
}

func TestOneColumnWithoutBoundsLeavesTheFileWithout(t *testing.T) {
	f := newFixture(t, Options{})
	f.append(file(schemaOf("a long", "x double", "z long"), `{"a":1,"x":"NaN","z":1}`))
	want(t, "stats", f.added(0)[0].Stats, `{"numRecords":1,"nullCount":{"a":0,"x":0,"z":0}}`)
}

func TestStringBoundsHold(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringOf(rapid.SampledFrom([]rune{0, 'a', 0x7f, 0xd7ff, 0xfffd, 0xffff, utf8.MaxRune})).Draw(t, "text")
		length := rapid.IntRange(0, 4).Draw(t, "length")
		low, _ := stringBound(text, length, false)
		high, ok := stringBound(text, length, true)
		if low > text || ok && high < text || !utf8.ValidString(low+high) || max(utf8.RuneCountInString(low), utf8.RuneCountInString(high)) > length {
			t.Fatalf("%q is bounded by %q and %q", text, low, high)
		}
	})
}

func TestStatisticsCoverTheColumnsThatTheTableAsksFor(t *testing.T) {
	schema := schemaOf("p long", "a long", "s "+structOf("x long", "y long"), "b.c long", "id long")
	for _, c := range []struct {
		properties properties
		clustering string
		columns    string
	}{
		{nil, "", `a:1 b.c:1 id:0 s:{"x":1,"y":1}`},
		{properties{"delta.dataSkippingNumIndexedCols": "2"}, "", `a:1 s:{"x":1}`},
		{properties{"delta.dataSkippingNumIndexedCols": "3"}, "", `a:1 b.c:1 s:{"x":1,"y":1}`},
		{properties{"delta.dataSkippingNumIndexedCols": "0", "delta.dataSkippingStatsColumns": "`b.c`, S.y"}, "", `b.c:1 s:{"y":1}`},
		{properties{"delta.dataSkippingStatsColumns": "s"}, "", `s:{"x":1,"y":1}`},
		{properties{"delta.dataSkippingNumIndexedCols": "0"}, `[["s","y"],["id"]]`, `id:0 s:{"y":1}`},
		{properties{"delta.dataSkippingNumIndexedCols": "0"}, `["id"]`, `id:0`},
	} {
		var domains []delta.Action
		if c.clustering != "" {
			domains = append(domains, delta.Action{DomainMetadata: &delta.DomainMetadata{Domain: "delta.clustering", Configuration: `{"clusteringColumns":` + c.clustering + `}`}})
		}
		f := layout{schema: schema, partitionBy: []string{"p"}, properties: c.properties, features: []string{"clustering", "domainMetadata"}}.create(t, Options{}, domains...)
		f.append(ids(1))
		counts := f.stats(1).NullCount
		var got []string
		for _, name := range slices.Sorted(maps.Keys(counts)) {
			got = append(got, name+":"+string(counts[name]))
		}
		want(t, fmt.Sprint(c.properties, c.clustering), strings.Join(got, " "), c.columns)
	}
}
