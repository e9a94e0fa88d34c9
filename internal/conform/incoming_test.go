package conform

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"

	"github.com/deltamount/deltamount/internal/conform/format"
	"github.com/deltamount/deltamount/internal/delta"
)

// accept does what a drop does, and returns the plan, or the first error.
func accept(t testing.TB, file []byte, target Target) (*Plan, []ColumnStats, error) {
	target.Incoming = true
	plan, err := NewPlan(footerOf(t, file), target)
	if err != nil {
		return nil, nil, err
	}
	stats, err := checkBothWays(t, plan, file)
	return plan, stats, err
}

// checkBothWays is Check, and fails the test if checking during a build gives another answer.
func checkBothWays(t testing.TB, plan *Plan, file []byte) ([]ColumnStats, error) {
	t.Helper()
	stats, err := plan.Check(t.Context(), bytes.NewReader(file))
	for _, size := range []int64{0, 1} { // nothing fits in one byte, so every chunk is rewritten
		checker := plan.NewChecker()
		var other []ColumnStats
		_, otherErr := checker.Build(t.Context(), bytes.NewReader(file), &memoryScratch{}, size)
		if _, overflowed := errors.AsType[*OverflowError](otherErr); otherErr == nil || overflowed {
			other, otherErr = checker.Check(t.Context(), bytes.NewReader(file))
		}
		if (err == nil) != (otherErr == nil) || fmt.Sprint(stats) != fmt.Sprint(other) {
			t.Fatalf("a check gives %v, %v, but with a build %v, %v", stats, err, other, otherErr)
		}
	}
	return stats, err
}

func wantRefusal(t testing.TB, err error, words ...string) {
	t.Helper()
	input, ok := errors.AsType[*InputError](err)
	if !ok || input.Remedy == "" {
		t.Fatalf("got %v, want an InputError with a remedy", err)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("%q does not mention %q", err, word)
		}
	}
}

func TestIncomingValuesAreConvertedExactlyOrRefused(t *testing.T) {
	p := arrow.PrimitiveTypes
	stamp := func(unit arrow.TimeUnit, zone string) arrow.DataType {
		return &arrow.TimestampType{Unit: unit, TimeZone: zone}
	}
	decimal := func(precision, scale int32) arrow.DataType {
		return &arrow.Decimal128Type{Precision: precision, Scale: scale}
	}
	pairs := arrow.ListOf(arrow.StructOf(arrowField("key", int32Type), arrowField("value", int32Type)))
	longs := delta.Type{Kind: delta.Map, Key: &delta.Type{Kind: delta.Long}, Element: &delta.Type{Kind: delta.Long}, ContainsNull: true}
	for _, c := range []struct {
		from           arrow.DataType
		value          string
		to             delta.Type
		want, refusing string
	}{
		{from: p.Int8, value: `-128`, to: typeOf(delta.Long), want: `-128`},
		{from: p.Uint8, value: `255`, to: typeOf(delta.Short), want: `255`},
		{from: p.Uint8, value: `255`, to: typeOf(delta.Byte), refusing: "255"},
		{from: p.Uint32, value: `4294967295`, to: typeOf(delta.Long), want: `4294967295`},
		{from: p.Uint32, value: `4294967295`, to: typeOf(delta.Integer), refusing: "4294967295"},
		{from: p.Uint64, value: `9223372036854775808`, to: typeOf(delta.Long), refusing: "9223372036854775808"},
		{from: p.Uint64, value: `9223372036854775808`, to: decimalOf(20, 0), want: `"9223372036854775808"`},
		{from: p.Int64, value: `-2147483648`, to: typeOf(delta.Integer), want: `-2147483648`},
		{from: p.Int64, value: `2147483648`, to: typeOf(delta.Integer), refusing: "2147483648"},
		{from: p.Int64, value: `9007199254740993`, to: typeOf(delta.Double), refusing: "9007199254740993"},
		{from: p.Int64, value: `18014398509481984`, to: typeOf(delta.Double), want: `18014398509481984`},
		{from: p.Int32, value: `16777217`, to: typeOf(delta.Float), refusing: "16777217"},
		{from: p.Int32, value: `-999`, to: decimalOf(5, 2), want: `"-999"`},
		{from: p.Int32, value: `1000`, to: decimalOf(5, 2), refusing: "1000"},
		{from: p.Float64, value: `3`, to: typeOf(delta.Long), want: `3`},
		{from: p.Float64, value: `3.5`, to: typeOf(delta.Long), refusing: "3.5"},
		{from: p.Float64, value: `1e30`, to: typeOf(delta.Long), refusing: "1e+30"},
		{from: p.Float64, value: `0.25`, to: decimalOf(5, 2), want: `"0.25"`},
		{from: p.Float64, value: `0.5`, to: typeOf(delta.Float), want: `0.5`},
		{from: p.Float64, value: `0.1`, to: typeOf(delta.Float), refusing: "0.1"},
		{from: arrow.FixedWidthTypes.Float16, value: `-1.5`, to: typeOf(delta.Double), want: `-1.5`},
		{from: decimal(4, 2), value: `"-12.50"`, to: decimalOf(30, 5), want: `"-12.5"`},
		{from: decimal(30, 5), value: `"-12.50000"`, to: decimalOf(4, 1), want: `"-12.5"`},
		{from: decimal(30, 5), value: `"-12.55000"`, to: decimalOf(4, 1), refusing: "-12.55"},
		{from: decimal(38, 0), value: `"90000000000000000000000000000000000000"`, to: decimalOf(38, 10), refusing: "9000"},
		{from: decimal(2, 1), value: `"1.5"`, to: typeOf(delta.Double), want: `1.5`},
		{from: decimal(2, 1), value: `"0.1"`, to: typeOf(delta.Double), refusing: "0.1"},
		{from: stamp(arrow.Nanosecond, "UTC"), value: `-1000`, to: typeOf(delta.Timestamp), want: `"1969-12-31T23:59:59.999999Z"`},
		{from: stamp(arrow.Nanosecond, "UTC"), value: `1001`, to: typeOf(delta.Timestamp), refusing: "00:00:00.000001001"},
		{from: stamp(arrow.Millisecond, "UTC"), value: `9223372036854776`, to: typeOf(delta.Timestamp), refusing: "out of range"},
		{from: stamp(arrow.Microsecond, ""), value: `0`, to: typeOf(delta.Timestamp), refusing: "time zone"},
		{from: stamp(arrow.Microsecond, "UTC"), value: `0`, to: typeOf(delta.TimestampNTZ), refusing: "time zone"},
		{from: stamp(arrow.Millisecond, ""), value: `86400000`, to: typeOf(delta.Date), want: `"1970-01-02"`},
		{from: stamp(arrow.Millisecond, ""), value: `1000`, to: typeOf(delta.Date), refusing: "00:00:01"},
		{from: arrow.BinaryTypes.Binary, value: `"w6k="`, to: typeOf(delta.String), want: `"é"`},
		{from: arrow.BinaryTypes.Binary, value: `"/w=="`, to: typeOf(delta.String), refusing: `"\xff" is not UTF-8`},
		{from: &arrow.FixedSizeBinaryType{ByteWidth: 1}, value: `"/w=="`, to: typeOf(delta.Binary), want: `"/w=="`},
		{from: stringType, value: `"7"`, to: typeOf(delta.Long), refusing: "string"},
		{from: arrow.Null, value: `null`, to: arrayOf(typeOf(delta.Long)), want: `null`},
		{from: arrow.ListOf(arrow.Null), value: `[null]`, to: arrayOf(structOf(fieldOf("x", typeOf(delta.Long)))), want: `[null]`},
		{from: arrow.ListOf(p.Int8), value: `[1,null]`, to: arrayOf(typeOf(delta.Long)), want: `[1,null]`},
		{from: arrow.ListOf(p.Int8), value: `[1,null]`, to: delta.Type{Kind: delta.Array, Element: &delta.Type{Kind: delta.Long}}, refusing: "NOT NULL"},
		{from: pairs, value: `[{"key":1},{"key":2,"value":3}]`, to: longs, want: `[{"key":1,"value":null},{"key":2,"value":3}]`},
		{from: pairs, value: `[]`, to: longs, want: `[]`},
		{from: pairs, value: `[{"value":3}]`, to: longs, refusing: "NOT NULL"},
		{from: pairs, value: `[null]`, to: longs, refusing: "NOT NULL"},
		{from: arrow.ListOf(p.Int8), value: `[1]`, to: typeOf(delta.Byte), refusing: "list"},
	} {
		// Without statistics, only the pages can tell.
		for _, options := range [][]parquet.WriterProperty{nil, {noIndices, parquet.WithStats(false)}} {
			t.Run(fmt.Sprint(c.from, " ", c.value, " to ", c.to), func(t *testing.T) {
				file := fileOf(t, batchOf(t, `[{"a":`+c.value+`},{"a":null}]`, arrowField("a", c.from)), options...)
				plan, _, err := accept(t, file, Target{Schema: delta.Schema{fieldOf("a", c.to)}})
				if c.refusing != "" {
					wantRefusal(t, err, `"a`, c.refusing)
					return
				}
				check(t, err)
				wantRows(t, build(t, plan, file, 0), `[{"a":`+c.want+`},{"a":null}]`)
			})
		}
	}
}

func TestIncomingColumnsAreMatchedByName(t *testing.T) {
	id := delta.Field{Name: "id", Type: typeOf(delta.Long)}
	target := Target{Schema: delta.Schema{id, fieldOf("Name", typeOf(delta.String))}, Omit: []string{"day"}}
	fileWith := func(rows string, names ...string) []byte {
		var fields []arrow.Field
		for _, name := range names {
			if fields = append(fields, arrowField(name, int64Type)); strings.Contains(rows, `"`+name+`":"`) {
				fields[len(fields)-1].Type = stringType
			}
		}
		return fileOf(t, batchOf(t, rows, fields...))
	}
	for _, c := range []struct {
		file      []byte
		want      string
		unchanged bool
	}{
		{fileWith(`[{"id":1,"Name":"x"}]`, "id", "Name"), `[{"Name":"x","id":1}]`, true},
		{fileWith(`[{"ID":1,"name":"x"}]`, "name", "DAY", "ID", "__index_level_0__"), `[{"Name":"x","id":1}]`, false},
		{fileWith(`[{"id":1}]`, "id"), `[{"Name":null,"id":1}]`, false},
		{fileWith(`[{"id":1}]`, "id", "Name"), `[{"Name":null,"id":1}]`, false}, // all null, of the wrong type
	} {
		plan, _, err := accept(t, c.file, target)
		check(t, err)
		if wantRows(t, build(t, plan, c.file, 0), c.want); plan.Unchanged() != c.unchanged {
			t.Errorf("%q: unchanged is %v", footerOf(t, c.file).Columns(), plan.Unchanged())
		}
	}
	for words, file := range map[string][]byte{
		`no column "extra"`: fileWith(`[{"id":1}]`, "id", "extra"),
		`"ID" twice`:        fileWith(`[{"id":1}]`, "id", "ID"),
		`"id" is NOT NULL`:  fileWith(`[{"Name":"x"}]`, "Name"),
		`has null`:          fileWith(`[{"id":1},{}]`, "id"),
		`such as 5`:         fileWith(`[{"id":1,"Name":5}]`, "id", "Name"),
	} {
		_, err := NewPlan(footerOf(t, file), Target{Schema: target.Schema, Incoming: true})
		wantRefusal(t, err, words)
	}
}

func TestFooterThatLiesAboutNullsLosesNothing(t *testing.T) {
	file := fileOf(t, batchOf(t, `[{"a":1}]`, arrowField("a", int64Type)))
	footer := footerOf(t, file)
	footer.file.RowGroups[0].Chunks[0].Stats = format.Stats{Nulls: 1}
	plan, err := NewPlan(footer, Target{Schema: delta.Schema{fieldOf("a", typeOf(delta.String))}, Incoming: true})
	check(t, err)
	_, err = plan.Check(t.Context(), bytes.NewReader(file))
	wantRefusal(t, err, `"a" is string`)
}

func mapped(field delta.Field, id int) delta.Field {
	field.Metadata = map[string]json.RawMessage{
		delta.FieldIDKey: fmt.Append(nil, id), delta.PhysicalNameKey: fmt.Appendf(nil, `"col-%d"`, id),
	}
	return field
}

func TestWrittenFilesHavePhysicalNamesAndIDs(t *testing.T) {
	member := mapped(delta.Field{Name: "x", Type: decimalOf(5, 2)}, 2)
	text := typeOf(delta.String)
	schema := delta.Schema{
		mapped(fieldOf("l", arrayOf(structOf(member))), 1),
		mapped(fieldOf("m", delta.Type{Kind: delta.Map, Key: &text, Element: &text, ContainsNull: true}), 3),
		mapped(fieldOf("t", typeOf(delta.TimestampNTZ)), 4),
		mapped(fieldOf("v", typeOf(delta.Variant)), 5),
	}
	const rows = `[{"l":[{"x":"1.5"},null],"m":[{"key":"k","value":null}],"t":null,"v":{"metadata":"AQ==","value":"AA=="}},{"l":null,"m":null,"t":null,"v":null}]`
	batch := batchOf(t, rows, ArrowSchema(schema).Fields()...)

	var written bytes.Buffer
	writer, err := NewWriter(&written, schema, delta.MappingID, compress.Codecs.Snappy)
	check(t, err)
	check(t, writer.Write(batch))
	check(t, writer.Close())

	writer, err = NewWriter(io.Discard, schema, delta.MappingID, compress.Codecs.Snappy)
	check(t, err)
	wantRefusal(t, writer.Write(batchOf(t, `[{"l":[{"x":null}]}]`, batch.Schema().Fields()...)), `"l.element.x"`, "NOT NULL")
	wantRefusal(t, writer.Close(), "NOT NULL")

	dropped := fileOf(t, batch)
	plan, _, err := accept(t, dropped, Target{Schema: schema, Mapping: delta.MappingID})
	check(t, err)

	for _, file := range [][]byte{written.Bytes(), build(t, plan, dropped, 0)} {
		x := footerOf(t, file).file.Leaves[0]
		if path := strings.Join(x.Path(), "."); path != "col-1.list.element.col-2" || x.ID != 2 || x.Repetition != format.Required {
			t.Errorf("the first leaf is %s, %+v", path, x)
		}
		wantRows(t, build(t, planOf(t, file, Target{Schema: schema, Mapping: delta.MappingID}), file, 0), rows)
	}
}

func TestCheckGivesTrueStatistics(t *testing.T) {
	inner := arrow.StructOf(arrowField("d", &arrow.Decimal128Type{Precision: 20, Scale: 1}), arrowField("l", arrow.ListOf(int32Type)))
	batch := batchOf(t, `[
		{"f":"NaN","s":"é","b":true,"n":{"d":"-0.5","l":[null,null]}}, {"f":-1,"s":"","b":true,"n":{"d":"3.0","l":[]}},
		{"f":"NaN","s":"z","n":{}}, {"f":"+Inf"}, {"f":"NaN"}]`,
		arrowField("f", arrow.PrimitiveTypes.Float32), arrowField("s", stringType), arrowField("b", arrow.FixedWidthTypes.Boolean), arrowField("n", inner))
	for _, options := range [][]parquet.WriterProperty{nil, {noIndices, parquet.WithMaxRowGroupLength(2)}} {
		file := fileOf(t, batch, options...)
		schema := append(schemaOf(t, file), fieldOf("absent", typeOf(delta.Long)), fieldOf("constant", typeOf(delta.Double)))
		schema[0].Type.Kind = delta.Double
		plan, stats, err := accept(t, file, Target{Schema: schema, Constants: map[string]delta.Value{"constant": {Float: math.NaN()}}})
		check(t, err)
		spell := func(columns []ColumnStats) (text string) {
			for _, c := range columns {
				text += fmt.Sprintf("%v %d %d %s..%s;", c.Path, c.Nulls, c.NaNs, delta.FormatValue(c.Type, c.Min), delta.FormatValue(c.Type, c.Max))
			}
			return text
		}
		if got, want := spell(stats), "[f] 0 3 -1..Infinity;[s] 2 0 ..é;[b] 3 0 true..true;[n d] 3 0 -0.5..3.0;[n l] 3 0 ..;[absent] 5 0 ..;[constant] 0 5 ..;"; got != want || stats[1].Min.Null {
			t.Errorf("statistics are\n%s, want\n%s", got, want)
		}
		if got, want := spell(plan.FooterStats()), "[f] 0 -1 ..;[s] 2 0 ..é;[b] 3 0 true..true;[n d] 3 0 -0.5..3.0;[n l] -1 0 ..;[absent] 5 0 ..;[constant] 0 5 ..;"; got != want {
			t.Errorf("the footer's statistics are\n%s, want\n%s", got, want)
		}
	}
}
