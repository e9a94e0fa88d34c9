package expr

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/deltamount/deltamount/internal/delta"
)

func TestMatchFile(t *testing.T) {
	schema, err := delta.ParseSchema(`{"type":"struct","fields":[
		{"name":"day","type":"date","metadata":{"delta.columnMapping.physicalName":"c1"}},
		{"name":"n","type":"long","metadata":{"delta.columnMapping.physicalName":"c2"}},
		{"name":"in","type":{"type":"struct","fields":[{"name":"x","type":"integer","metadata":{"delta.columnMapping.physicalName":"c3"}}]}},
		{"name":"s","type":"string"}, {"name":"ts","type":"timestamp"}, {"name":"d","type":"double"}, {"name":"none","type":"long"},
		{"name":"m","type":"decimal(9,2)"}, {"name":"w","type":"decimal(38,0)"}, {"name":"unlisted","type":"long"},
		{"name":"wide","type":"double","metadata":{"delta.typeChanges":[{"fromType":"float","toType":"double"}]}}]}`)
	if err != nil {
		t.Fatal(err)
	}
	table := &delta.Definition{Schema: schema, Mapping: delta.MappingName, Partitioning: []int{0}}
	const stats = `{"numRecords":10,"tightBounds":false,
		"minValues":{"c2":5,"n":100,"in":{"c3":1},"s":"apple","ts":"2024-01-01T00:00:00.000Z","d":1,"m":1.1000000000000001,"w":1e20,"wide":0.7},
		"maxValues":{"c2":9,"n":200,"in":{"c3":1},"s":"apply\ufffd","ts":"2024-01-01T02:00:00.000+01:00","d":2,"m":2.2,"w":1e20},
		"nullCount":{"c2":0,"in":{"c3":3},"s":0,"ts":0,"d":0,"none":10,"m":0}}`
	verdict := func(sql string, partition delta.PartitionValues, stats string) Match {
		e, err := CompileCondition(sql, schema)
		if err != nil {
			t.Fatal(err)
		}
		return e.MatchFile(table, partition, stats)
	}
	for want, conditions := range map[Match][]string{
		NoRow: {"day = '2024-01-02'", "date_format(day, 'yyyy') = '2023'", "n > 9", "n = 150", "n IN (4, 10)", "n IS NULL", "n = NULL",
			"`in`.x <> 1", "s < 'apple'", "s LIKE 'b%'", "ts > '2024-01-01 01:00:00.000999'", "year(ts) = 2023", "d < 1",
			"none = 1", "NOT none = 1", "m < 1.1 OR m > 2.2", "unlisted = 1 AND n = 0"},
		EveryRow: {"day = '2024-01-01'", "n BETWEEN 5 AND 9", "s LIKE 'appl%'", "to_date(ts) = day", "d >= 1", "none IS NULL",
			"m >= 1.1", "unlisted = 1 OR n > 0", "TRUE"},
		Undecided: {"n = 7", "`in`.x = 1", "s = 'apply😀'", "ts > '2024-01-01 01:00:00'", "d > 100", "d <= 2", "unlisted IS NULL",
			"w = 100000000000000000001", "wide < 0.69999999", "n / (year(day) - 2024) > 1"},
	} {
		for _, sql := range conditions {
			if got := verdict(sql, delta.PartitionValues{"c1": "2024-01-01"}, stats); got != want {
				t.Errorf("%s: verdict %d, want %d", sql, got, want)
			}
		}
	}
	for _, broken := range []string{"", "{", `{"minValues":{"c2":5,"d":NaN}}`, `{"minValues":{"c2":"x"}}`, `{"minValues":{"c2":5},"maxValues":{"c2":4}}`} {
		if got := verdict("n < 5", nil, broken); got != Undecided {
			t.Errorf("statistics %s gave the verdict %d", broken, got)
		}
	}
	if verdict("day IS NULL", delta.PartitionValues{"c1": ""}, "") != EveryRow || verdict("day IS NULL", nil, "") != Undecided {
		t.Error("a null partition value and a missing one are not told apart")
	}
}

// lossyStats describes rows as careless writers do: strings cut short, times cut to milliseconds,
// decimals passed through doubles, NaN left out, and some entries missing.
func lossyStats(random *rand.Rand, rows [][]*string) string {
	sections := map[string]map[string]any{"minValues": {}, "maxValues": {}, "nullCount": {}}
	for j, field := range sampleSchema {
		var values []*vector
		nulls := 0
		for _, row := range rows {
			if v := sampleValue(field, row[j]); v.null(0) {
				nulls++
			} else if !isFloating(field.Type) || !math.IsNaN(v.floats[0]) {
				values = append(values, v)
			}
		}
		slices.SortFunc(values, func(a, b *vector) int { return compareAt(field.Type, a, 0, b, 0) })
		sections["nullCount"][field.Name] = nulls
		if len(values) > 0 {
			sections["minValues"][field.Name] = lossyBound(field.Type, values[0], "")
			sections["maxValues"][field.Name] = lossyBound(field.Type, values[len(values)-1], []string{"", "\ufffd", "\x7f"}[random.IntN(3)])
		}
		if dropped := random.IntN(20); dropped < 3 {
			delete(sections[[]string{"minValues", "maxValues", "nullCount"}[dropped]], field.Name)
		}
	}
	text, _ := json.Marshal(sections)
	return `{"numRecords":` + strconv.Itoa(len(rows)) + "," + string(text[1:])
}

func lossyBound(t delta.Type, v *vector, cutMark string) any {
	switch {
	case t.Kind == delta.String:
		if rest := skipCharacters(v.texts[0], 2); rest != "" {
			return v.texts[0][:len(v.texts[0])-len(rest)] + cutMark
		}
		return v.texts[0]
	case isInstant(t):
		return instant(v.ints[0]).Format("2006-01-02T15:04:05.000Z")
	case t.Kind == delta.Decimal:
		return v.decimals[0].ToFloat64(int32(t.Scale))
	case t.Kind == delta.Date, isFloating(t) && math.IsInf(v.floats[0], 0):
		return formatter(t)(v, 0)
	default:
		return json.RawMessage(formatter(t)(v, 0))
	}
}

func TestVerdictsHoldForTheRows(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 7))
	verdicts := map[Match]int{}
	for range 1500 {
		rows := sampleRows(random, 1+random.IntN(3))
		table, partition := &delta.Definition{Schema: sampleSchema}, delta.PartitionValues{}
		if j := random.IntN(len(samples)); rows[0][j] == nil || *rows[0][j] != "" {
			table.Partitioning, partition[samples[j].Name] = []int{j}, ""
			for _, row := range rows {
				if row[j] = rows[0][j]; row[j] != nil {
					partition[samples[j].Name] = *row[j]
				}
			}
		}
		stats, sql := lossyStats(random, rows), randomCondition(random, 2)
		e, err := CompileCondition(sql, sampleSchema)
		if err != nil {
			t.Fatal(err)
		}
		verdict := e.MatchFile(table, partition, stats)
		verdicts[verdict]++
		// A deletion vector may have removed some of the rows that the statistics describe.
		_, values, err := evalAsText(t, sql, sampleSchema, sampleBatch(rows[random.IntN(len(rows)):]))
		for _, value := range values {
			if verdict != Undecided && (value == "true") != (verdict == EveryRow) {
				t.Fatalf("%s is %v, but the verdict is %d on %v and %s", sql, values, verdict, partition, stats)
			}
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	if min(verdicts[NoRow], verdicts[EveryRow], verdicts[Undecided]) < 150 {
		t.Errorf("the verdicts are too one-sided to show much: %v", verdicts)
	}
}
