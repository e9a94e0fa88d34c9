package rowformat

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet/variant"
	"pgregory.net/rapid"

	"github.com/deltamount/deltamount/internal/conform"
	"github.com/deltamount/deltamount/internal/delta"
)

func schemaOf(t testing.TB, typeJSON string) delta.Schema {
	schema, err := delta.ParseSchema(`{"type":"struct","fields":[{"name":"c","type":` + typeJSON + `}]}`)
	if err != nil {
		t.Fatal(err)
	}
	return schema
}

func render(format Format, schema delta.Schema, fill func(array.Builder)) (string, error) {
	builder := array.NewRecordBuilder(memory.DefaultAllocator, conform.ArrowSchema(schema))
	fill(builder.Field(0))
	var out strings.Builder
	writer, err := NewWriter(&out, format, schema)
	if err == nil {
		err = writer.Write(builder.NewRecordBatch())
	}
	if err == nil {
		err = writer.Close()
	}
	return out.String(), err
}

func TestValuesAsText(t *testing.T) {
	for _, c := range []struct{ typ, given, csv, json string }{
		{`"long"`, `"-9223372036854775808"`, `-9223372036854775808`, `-9223372036854775808`},
		{`"float"`, `1.1`, `1.1`, `1.1`},
		{`"double"`, `2`, `2.0`, `2.0`},
		{`"double"`, `1e300`, `1e+300`, `1e+300`},
		{`"double"`, `"NaN"`, `NaN`, `"NaN"`},
		{`"double"`, `"-Inf"`, `-Infinity`, `"-Infinity"`},
		{`"decimal(38,2)"`, `"-999999999999999999999999999999999999.99"`, `-999999999999999999999999999999999999.99`, `-999999999999999999999999999999999999.99`},
		{`"decimal(9,4)"`, `"-0.0050"`, `-0.0050`, `-0.0050`},
		{`"string"`, `""`, `""`, `""`},
		{`"string"`, `null`, ``, `null`},
		{`"void"`, `null`, ``, `null`},
		{`"string"`, `"a,\"b\"\n\u009b"`, "\"a,\"\"b\"\"\n\u009b\"", `"a,\"b\"\n\u009b"`},
		{`"binary"`, `"AP8="`, `AP8=`, `"AP8="`},
		{`"date"`, `"0001-01-01"`, `0001-01-01`, `"0001-01-01"`},
		{`"timestamp"`, `253402300799999999`, `9999-12-31T23:59:59.999999Z`, `"9999-12-31T23:59:59.999999Z"`},
		{`"timestamp_ntz"`, `-1`, `1969-12-31T23:59:59.999999`, `"1969-12-31T23:59:59.999999"`},
		{`{"type":"array","elementType":"double"}`, `[1.5,null,"NaN"]`, `"[1.5,null,""NaN""]"`, `[1.5,null,"NaN"]`},
		{`{"type":"map","keyType":"integer","valueType":"date"}`, `[{"key":1,"value":null}]`, `"{""1"":null}"`, `{"1":null}`},
		{`{"type":"struct","fields":[{"name":"a\"","type":"boolean"}]}`, `{"a\"":true}`, `"{""a\"""":true}"`, `{"a\"":true}`},
	} {
		for format, want := range map[Format]string{CSV: "c\n" + c.csv + "\n", JSONLines: `{"c":` + c.json + "}\n"} {
			got, err := render(format, schemaOf(t, c.typ), func(b array.Builder) {
				if err := b.UnmarshalJSON([]byte("[" + c.given + "]")); err != nil {
					t.Fatal(c.given, err)
				}
			})
			if err != nil || got != want {
				t.Errorf("%s %s as %s: got %q, %v, want %q", c.typ, c.given, format, got, err, want)
			}
		}
	}
}

func TestVariantsAreJSON(t *testing.T) {
	var builder variant.Builder
	if err := builder.Append(map[string]any{"a": []any{int8(1), math.NaN(), nil, "x", arrow.Date32(0), []byte{0}}}); err != nil {
		t.Fatal(err)
	}
	value, err := builder.Build()
	if err != nil {
		t.Fatal(err)
	}
	got, err := render(JSONLines, schemaOf(t, `"variant"`), func(b array.Builder) {
		members := b.(*array.StructBuilder)
		members.Append(true)
		members.FieldBuilder(0).(*array.BinaryBuilder).Append(value.Metadata().Bytes())
		members.FieldBuilder(1).(*array.BinaryBuilder).Append(value.Bytes())
	})
	if want := `{"c":{"a":[1,"NaN",null,"x","1970-01-01","AA=="]}}` + "\n"; got != want || err != nil {
		t.Errorf("got %s, %v, want %s", got, err, want)
	}
}

func TestTextComesBackTheSame(t *testing.T) {
	texts, doubles := schemaOf(t, `"string"`), schemaOf(t, `"double"`)
	rapid.Check(t, func(t *rapid.T) {
		text := strings.ReplaceAll(rapid.String().Draw(t, "text"), "\r\n", "\n") // which encoding/csv folds
		fill := func(b array.Builder) { b.(*array.StringBuilder).Append(text) }
		asCSV, _ := render(CSV, texts, fill)
		if records, err := csv.NewReader(strings.NewReader(asCSV)).ReadAll(); err != nil || len(records) != 2 || records[1][0] != text {
			t.Errorf("CSV %q reads as %q, %v", asCSV, records, err)
		}
		asJSON, _ := render(JSONLines, texts, fill)
		var row struct{ C string }
		if err := json.Unmarshal([]byte(asJSON), &row); err != nil || row.C != text || asJSON != PrintableLines(asJSON) {
			t.Errorf("JSON %q reads as %q, %v", asJSON, row.C, err)
		}
		number := rapid.Float64().Draw(t, "number")
		asCSV, _ = render(CSV, doubles, func(b array.Builder) { b.(*array.Float64Builder).Append(number) })
		if back, err := strconv.ParseFloat(strings.Fields(asCSV)[1], 64); err != nil || math.Float64bits(back) != math.Float64bits(number) {
			t.Errorf("%v is written as %q", number, asCSV)
		}
	})
}

func TestJSONRefusesBytesThatAreNotText(t *testing.T) {
	got, err := render(JSONLines, schemaOf(t, `"string"`), func(b array.Builder) { b.(*array.StringBuilder).Append("a\xff") })
	if got != "" || err == nil || !strings.Contains(err.Error(), "not UTF-8") {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestLargeBatchesKeepTheirOrder(t *testing.T) {
	want := bytes.NewBufferString("c\n")
	got, err := render(CSV, schemaOf(t, `"date"`), func(b array.Builder) {
		for day := range 10_000 {
			b.(*array.Date32Builder).Append(arrow.Date32(day))
			fmt.Fprintln(want, time.Unix(0, 0).UTC().AddDate(0, 0, day).Format(time.DateOnly))
		}
	})
	if err != nil || got != want.String() {
		t.Errorf("the lines differ: %v", err)
	}
}

func TestGridAlignsAndEscapes(t *testing.T) {
	var out strings.Builder
	grid := NewGrid(&out, []string{"name", "n"}, []bool{false, true})
	for _, cells := range [][]string{{"日本", "100"}, {"\x1b[2J\n\xff\u202e", "2"}} {
		if err := grid.Add(cells...); err != nil {
			t.Fatal(err)
		}
	}
	want := "name                   n\n" + "日本                 100\n" + `\x1b[2J\n\xff\u202e    2` + "\n"
	if err := grid.Flush(); err != nil || out.String() != want {
		t.Errorf("got\n%s\nwant\n%s", &out, want)
	}
}
