package expr

import (
	"cmp"
	"math/rand/v2"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/deltamount/deltamount/internal/conform"
	"github.com/deltamount/deltamount/internal/delta"
)

// samples are columns with awkward values, spelled as SQL casts them from strings.
var samples = []struct {
	Name   string   `json:"name"`
	Type   string   `json:"type"`
	Values []string `json:"-"`
}{
	{"b", "boolean", []string{"true", "false"}},
	{"y", "byte", []string{"-128", "-3", "0", "2", "127"}},
	{"i", "integer", []string{"-1000", "-7", "-1", "0", "1", "2", "3", "10", "40000"}},
	{"l", "long", []string{"-5000000000", "-2", "0", "1", "7", "9007199254740993"}},
	{"f", "float", []string{"-Infinity", "-1.5", "0", "1.1", "16777216", "NaN"}},
	{"d", "double", []string{"-1e300", "-2.5", "-0.0", "0", "0.0001", "1.005", "2.5", "12345678.9", "Infinity", "NaN"}},
	{"m", "decimal(9,2)", []string{"-9999999.99", "-2.50", "0.00", "0.05", "1.10", "3.00"}},
	{"w", "decimal(38,10)", []string{"-0.0000000001", "0", "1.1", "1234567890123456789.0123456789", "1234567890123456789.0123456788"}},
	{"s", "string", []string{"", " a ", "a", "a%b", "ab", "abc", "abd", "a\nb", "Ab", "b", "é", "ab😀", "ab\ufffd", "日本語"}},
	{"dt", "date", []string{"1582-10-10", "1969-12-31", "1970-01-01", "2020-02-29", "2021-01-03", "2024-01-31", "9998-12-31"}},
	{"ts", "timestamp", []string{"1969-12-31 23:59:59.999999", "1970-01-01 00:00:00", "2020-02-29 13:05:09.000456", "2024-01-31 00:00:00.5", "2024-01-31 23:59:59.9995"}},
	{"ntz", "timestamp_ntz", []string{"1900-01-01 00:00:00", "2020-02-29 00:00:00", "2024-01-31 12:00:00.123456"}},
}

var sampleSchema = func() (schema delta.Schema) {
	for _, sample := range samples {
		schema = append(schema, delta.Field{Name: sample.Name, Type: delta.ParsePrimitive(sample.Type), Nullable: true})
	}
	return schema
}()

// sampleRows picks rows of samples, with nil for null.
func sampleRows(random *rand.Rand, count int) [][]*string {
	rows := make([][]*string, count)
	for i := range rows {
		rows[i] = make([]*string, len(samples))
		for j, sample := range samples {
			if pick := random.IntN(len(sample.Values) + 1); pick < len(sample.Values) {
				rows[i][j] = &sample.Values[pick]
			}
		}
	}
	return rows
}

func sampleValue(field delta.Field, text *string) *vector {
	switch {
	case text == nil:
		return allNull
	case field.Type.Kind == delta.String:
		return single(*text)
	default:
		return parseValue(field.Type, *text)
	}
}

func sampleBatch(rows [][]*string) arrow.RecordBatch {
	var fields []arrow.Field
	for _, field := range sampleSchema {
		t := conform.ArrowType(field.Type)
		fields = append(fields, arrow.Field{Name: field.Name, Type: t, Nullable: true})
	}
	builder := array.NewRecordBuilder(memory.DefaultAllocator, arrow.NewSchema(fields, nil))
	builder.Reserve(len(rows))
	for _, row := range rows {
		for j, text := range row {
			appendVector(builder.Field(j), sampleValue(sampleSchema[j], text), 1)
		}
	}
	return builder.NewRecordBatch()
}

// evalAsText returns an expression's type and its values as strings, with "NULL" for null.
func evalAsText(t testing.TB, sql string, schema delta.Schema, batch arrow.RecordBatch) (delta.Type, []string, error) {
	typed, err := compileAny(sql, schema)
	if err != nil {
		return delta.Type{}, nil, err
	}
	spelled, spellErr := CompileAs(sql, schema, stringType)
	_, err = typed.Eval(t.Context(), batch)
	if err = cmp.Or(err, spellErr); err != nil {
		return delta.Type{}, nil, err
	}
	result, err := spelled.Eval(t.Context(), batch)
	if err != nil {
		return delta.Type{}, nil, err
	}
	return typed.root.typ, collect(0, result.Len(), func(i int) string {
		if result.IsNull(i) {
			return "NULL"
		}
		return result.ValueStr(i)
	}), nil
}

// compileAny leaves the result in the type that the expression gives it.
func compileAny(sql string, schema delta.Schema) (*Expr, error) {
	return compile(sql, schema, func(root *node) *node {
		if !root.typ.Kind.IsPrimitive() {
			root.refuse("a result of type %s", root.typ)
		}
		return root
	})
}
