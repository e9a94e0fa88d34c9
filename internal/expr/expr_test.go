package expr

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/deltamount/deltamount/internal/delta"
)

// constants pairs expressions with their type and value. The slow suite checks them against Spark.
var constants = [][2]string{
	{"1 + 2 * 3 - -4", "integer 11"},
	{"-2147483648", "integer -2147483648"},
	{"2147483648", "long 2147483648"},
	{"9223372036854775808", "decimal(19,0) 9223372036854775808"},
	{"1Y + 2S", "short 3"},
	{"7 / 2", "double 3.5"},
	{"-7 DIV 2", "long -3"},
	{"-7 % 2", "integer -1"},
	{"0.1 + 0.2", "decimal(2,1) 0.3"},
	{"1.0 / 3", "decimal(7,6) 0.333333"},
	{"-2.0 / 3.00", "decimal(9,6) -0.666667"},
	{"1.50 * 100", "decimal(7,2) 150.00"},
	{"-5.5 % 2", "decimal(2,1) -1.5"},
	{"1e7", "double 1.0E7"},
	{"1.E+1-.5e-1D+2.", "double 11.95"},
	{"1.1F = 1.1", "boolean false"},
	{"round(2.5) || round(-1.005D, 2)", "string 3-1.01"},
	{"floor(-1.5)", "decimal(2,0) -2"},
	{"ceil(-1.5D)", "long -1"},
	{"CAST(-1.9 AS INT)", "integer -1"},
	{"' 12 '::tinyint", "byte 12"},
	{"CAST('1.255' AS DECIMAL(4,2))", "decimal(4,2) 1.26"},
	{"CAST(0.00000001 AS STRING)", "string 0.00000001"},
	{"'NaN'::double > 'inf'::double AND 'nan'::double = 'NaN'::float AND -0D = 0D", "boolean true"},
	{"NULL AND FALSE", "boolean false"},
	{"NULL OR FALSE", "boolean NULL"},
	{"NOT 1 = 2 AND ! FALSE", "boolean true"},
	{"1 IN (2, NULL)", "boolean NULL"},
	{"1 NOT IN (1, NULL)", "boolean false"},
	{"NULL <=> NULL AND 1 IS DISTINCT FROM NULL AND (NULL = 1) IS NOT TRUE", "boolean true"},
	{"'10' > 9", "boolean true"},
	{"CASE 2 WHEN 1 THEN 1 WHEN 2 THEN 2.5 END", "decimal(11,1) 2.5"},
	{"greatest(NULL, 1, 3L)", "long 3"},
	{`'it''s' "\t\u00e9\101\q"`, "string it's\téAq"},
	{`'a%' LIKE 'a\%' AND 'ab' NOT LIKE 'a!%' ESCAPE '!' AND 'É' ILIKE 'é' AND 'a' NOT LIKE 'a%a'`, "boolean true"},
	{"upper('straße') || lower('ΟΔΟΣ')", "string STRASSEοδος"},
	{"substring('日本語', -5, 3) || substr('abc', 0, 2) || right('abc', 5) || left('abc', -1)", "string 日ababc"},
	{"concat_ws('-', 1, NULL, TRUE)", "string 1-true"},
	{"length(X'FFF')", "integer 2"},
	{"1 -- 2\n /* 3 */ + 4", "integer 5"},
	{"DATE '2020-1-2' + 30", "date 2020-02-01"},
	{"DATE '2024-01-31' + INTERVAL 1 MONTH - INTERVAL '1' YEAR", "date 2023-02-28"},
	{"DATE '2024-01-31' - INTERVAL '90 minutes'", "timestamp 2024-01-30 22:30:00"},
	{"TIMESTAMP '2024-01-01T00:30:00.1234567+01:00'", "timestamp 2023-12-31 23:30:00.123456"},
	{"TIMESTAMP_NTZ '2024-01-01 10:00' = TIMESTAMP '2024-01-01 10:00:00Z'", "boolean true"},
	{"to_date('2024-03-05 23:00:00-08:00')", "date 2024-03-05"},
	{"date_add('9999-12-31', 1)", "date +10000-01-01"},
	{"date_trunc('WEEK', '2021-01-03 10:00')", "timestamp 2020-12-28 00:00:00"},
	{`date_format('2024-03-05 00:07:09.25', "yyyy-MM-dd'T'H hh:mm:ss.SSS a EEE MMM")`, "string 2024-03-05T0 12:07:09.250 AM Tue Mar"},
	{"CAST(TIMESTAMP '1969-12-31 23:59:59.5' AS BIGINT)", "long -1"},
	{"current_date = to_date(now())", "boolean true"},
}

func TestConstants(t *testing.T) {
	batch := sampleBatch(sampleRows(rand.New(rand.NewPCG(1, 1)), 1))
	for _, c := range constants {
		typ, values, err := evalAsText(t, c[0], nil, batch)
		if err != nil {
			t.Errorf("%s: %v", c[0], err)
		} else if got := fmt.Sprint(typ, " ", values[0]); got != c[1] {
			t.Errorf("%s is %q, want %q", c[0], got, c[1])
		}
	}
}

const nestedSchemaJSON = `{"type":"struct","fields":[
	{"name":"a b","type":{"type":"struct","fields":[{"name":"N","type":"long"}]}},
	{"name":"tags","type":{"type":"array","elementType":"string"}},
	{"name":"folded","type":"string","metadata":{"__COLLATIONS":{"folded":"spark.UTF8_LCASE"}}},
	{"name":"code","type":"string","metadata":{"__CHAR_VARCHAR_TYPE_STRING":"char(3)"}}]}`

func nestedSchema(t testing.TB) delta.Schema {
	schema, err := delta.ParseSchema(nestedSchemaJSON)
	if err != nil {
		t.Fatal(err)
	}
	return slices.Concat(schema, sampleSchema)
}

func TestErrorsPointAtTheirCause(t *testing.T) {
	for _, c := range []struct {
		sql, want   string
		unsupported bool
	}{
		{"", "expected a value, at the end", false},
		{"s = 'é' AND nope = 1", `unknown column "nope" (there are "a b", "tags"`, false},
		{"s = 'é' AND nope = 1", `at character 13 ("nope = 1")`, false},
		{"i = 1 j", `expected an operator, at character 7`, false},
		{"(i = 1", `expected ")"`, false},
		{"s = 'a", "the quote is not closed, at character 5", false},
		{"i + 1", "expected a condition, not a value of type integer", false},
		{"dt = 3", "the types date and integer do not go together", false},
		{"dt = '2021-02-29'", `date from "2021-02-29"`, false},
		{"ts < '2021-01-01 24:00:00'", "not a valid value", false},
		{"i = 1x", "not a number", false},
		{"i = 2147483647 + 1", "from 2147483647 and 1: the result is out of range, at character 16", false},
		{`"s" <> 'a'`, "could be a column or a string", false},
		{"`\x1b[2J` = 1", `"\x1b[2J"`, false},
		{"sha1(s) = ''", `the function "sha1" is not supported`, true},
		{"to_date(s, 'yyyyMMdd') = dt", `"to_date" with 2 arguments`, true},
		{"s RLIKE 'a'", "RLIKE", true},
		{"s LIKE s", "a pattern that is not a constant", true},
		{"date_format(ts, 'YYYY') = ''", `"YYYY" in a date pattern`, true},
		{"folded = 'a'", `collation of the column "folded"`, true},
		{"code = 'a'", `CHAR column "code"`, true},
		{"tags = tags", "array<string>", true},
		{"tags[0] = 'a'", "'['", true},
		{strings.Repeat("(", 300) + "b" + strings.Repeat(")", 300), "nested more than", false},
		{strings.Repeat("NOT ", 300) + "b", "nested more than", false},
		{strings.Repeat("i + ", 300) + "1 = 1", "nested more than", false},
		{strings.Repeat("(", 30) + "b" + strings.Repeat(" BETWEEN b AND b)", 30), "more than 10000 operations", false},
		{strings.Repeat(" ", maxLength) + "b", "longer than", false},
	} {
		_, err := CompileCondition(c.sql, nestedSchema(t))
		if err == nil || !strings.Contains(err.Error(), c.want) || errors.Is(err, delta.ErrUnsupported) != c.unsupported {
			t.Errorf("%.60s: got %v, want %q (unsupported: %v)", c.sql, err, c.want, c.unsupported)
		}
	}
}

func TestOnlyRowsThatAreReachedFail(t *testing.T) {
	batch := sampleBatch(sampleRows(rand.New(rand.NewPCG(2, 2)), 3*chunkRows))
	for sql, want := range map[string]error{
		"10 / i":                                         errZero,
		"i <> 0 AND 10 / i > 1":                          nil,
		"i = 0 OR b OR 10 % i = 1":                       nil,
		"i >= 0 AND 10 / i > 1":                          errZero,
		"CASE WHEN i = 0 THEN 0 ELSE 10 / i END":         nil,
		"CASE WHEN i <> 0 THEN 1 ELSE 10 / i END":        errZero,
		"CASE WHEN i = 0 THEN 0 WHEN 1/i > 0 THEN 1 END": nil,
		"coalesce(i, 10 / i)":                            nil,
		"m / nullif(m, 0)":                               nil,
		"y + 1Y":                                         errOverflow,
		"abs(y)":                                         errOverflow,
		"l * l":                                          errOverflow,
		"w * w":                                          errOverflow,
		"CAST(d AS BIGINT)":                              errOverflow,
		"CAST(m AS DECIMAL(8,1))":                        errOverflow,
		"CAST(s AS INT)":                                 errSyntax,
	} {
		if _, _, err := evalAsText(t, sql, sampleSchema, batch); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", sql, err, want)
		}
	}
}

func TestStringsThatAnExpressionBuildsAreBounded(t *testing.T) {
	batch := sampleBatch(sampleRows(rand.New(rand.NewPCG(2, 2)), chunkRows))
	multiplied := func(times int) string {
		return strings.Repeat("replace(", times) + "'a'" + strings.Repeat(", 'a', 'aaaaaaaa')", times)
	}
	long := "'" + strings.Repeat("-", 200<<10) + "'"
	for _, sql := range []string{
		multiplied(30) + " = s",
		"least(" + strings.Repeat(multiplied(5)+", ", 50) + "s) = s", // each is small enough alone
		"concat(s, " + long + ") = s",
		"concat_ws(" + long + ", s, s) = s",
		"date_format(ts, " + long + ") = s",
		long,
	} {
		if _, _, err := evalAsText(t, sql, sampleSchema, batch); !errors.Is(err, errTooLong) {
			t.Errorf("%.60s: got %v", sql, err)
		}
	}
	// What one test has built is free again for the next.
	if _, _, err := evalAsText(t, strings.Repeat("s = "+multiplied(5)+" OR ", 5)+"b", sampleSchema, batch); err != nil {
		t.Error(err)
	}
}

func TestNestedColumnsOfASlicedBatch(t *testing.T) {
	batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, arrow.NewSchema([]arrow.Field{
		{Name: "tags", Type: arrow.ListOf(arrow.BinaryTypes.String), Nullable: true},
		{Name: "a b", Type: arrow.StructOf(arrow.Field{Name: "N", Type: arrow.PrimitiveTypes.Int64, Nullable: true}), Nullable: true},
	}, nil), strings.NewReader(`[{"a b":{"N":9},"tags":["skipped"]}, {"a b":{"N":1},"tags":["x","y"]}, {"a b":{},"tags":[]}, {}]`))
	if err != nil {
		t.Fatal(err)
	}
	for sql, want := range map[string]string{
		"`A B`.n + 1":   "[2 NULL NULL]",
		"`a b` IS NULL": "[false false true]",
		"size(tags)":    "[2 0 NULL]",
	} {
		if _, got, err := evalAsText(t, sql, nestedSchema(t), batch.NewSlice(1, 4)); err != nil || fmt.Sprint(got) != want {
			t.Errorf("%s: got %v, %v, want %s", sql, got, err, want)
		}
	}
	e, err := compileAny(Quote("a b")+".N > I OR i > 0", nestedSchema(t))
	if err != nil || !slices.Equal(e.Columns(), []string{"a b", "i"}) {
		t.Fatalf("columns: %v, %v", e, err)
	}
	if _, err := e.Eval(t.Context(), batch); err == nil || !strings.Contains(err.Error(), `lack the column "i"`) {
		t.Errorf("a missing column gave %v", err)
	}
}

func TestLongListsAreNotDeep(t *testing.T) {
	var numbers, tests []string
	for i := range 11_000 {
		numbers, tests = append(numbers, fmt.Sprint(i)), append(tests, fmt.Sprint("i = ", i))
	}
	batch := sampleBatch(sampleRows(rand.New(rand.NewPCG(3, 3)), 50))
	_, want, _ := evalAsText(t, "i BETWEEN 0 AND 1999", sampleSchema, batch)
	for _, sql := range []string{"i IN (" + strings.Join(numbers, ",") + ")", strings.Join(tests[:2000], " OR ")} {
		if _, got, err := evalAsText(t, sql, sampleSchema, batch); err != nil || !slices.Equal(got, want) {
			t.Errorf("%.20s: got %v, %v, want %v", sql, got, err, want)
		}
	}
}

func FuzzExpression(f *testing.F) {
	for _, c := range constants {
		f.Add(c[0], "")
	}
	for _, sql := range slices.Concat(portable, sparkOnly) {
		f.Add(sql, `{"numRecords":2,"minValues":{"i":1,"s":"a","m":0.5},"maxValues":{"ts":"2020-01-01T00:00:00Z"},"nullCount":{"i":0}}`)
	}
	schema := nestedSchema(f)
	batch := sampleBatch(sampleRows(rand.New(rand.NewPCG(4, 4)), 20))
	f.Fuzz(func(t *testing.T, sql, stats string) {
		if _, values, err := evalAsText(t, sql, schema, batch); err == nil && len(values) != 20 {
			t.Errorf("%d values for 20 rows", len(values))
		}
		if e, err := CompileCondition(sql, schema); err == nil {
			e.MatchFile(&delta.Definition{Schema: schema}, nil, stats)
		}
	})
}

func BenchmarkEval(b *testing.B) {
	const rows = 1 << 16
	batch := sampleBatch(sampleRows(rand.New(rand.NewPCG(5, 5)), rows))
	for _, sql := range []string{"l > 5", "i > 0 AND d < 2 OR s = 'ab'", "m * 2 > 1.5", "s LIKE 'a%'", "year(ts) = 2024", "i IN (1,2,3,4,5)"} {
		b.Run(sql, func(b *testing.B) {
			e, err := compileAny(sql, sampleSchema)
			for err == nil && b.Loop() {
				_, err = e.Eval(b.Context(), batch)
			}
			if err != nil {
				b.Fatal(err)
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*rows), "ns/row")
		})
	}
}
