package parquetwrite

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/parquet/variant"
)

const noKeys = "\x01\x00\x00"

func TestVariantsAreCheckedAtAnyDepth(t *testing.T) {
	spell := func(metadata, value string) string {
		return fmt.Sprintf(`{"metadata":%q,"value":%q}`, base64.StdEncoding.EncodeToString([]byte(metadata)), base64.StdEncoding.EncodeToString([]byte(value)))
	}
	seven, text := spell(noKeys, "\x0c\x07"), spell(noKeys, `{"a":7}`)
	for kind, form := range map[string]string{
		"variant":                       `%s`,
		structOf("n long", "v variant"): `{"v":%s}`,
		`{"type":"array","elementType":"variant"}`:                `[null,%s]`,
		`{"type":"map","keyType":"string","valueType":"variant"}`: `[{"key":"k","value":%s}]`,
	} {
		schema := schemaOf("c " + kind)
		row := func(value string) string { return `{"c":` + fmt.Sprintf(form, value) + `}` }
		f := layout{schema: schema, features: []string{"variantType"}}.create(t, Options{})
		f.append(file(schema, `{}`, row(seven), row("null")))
		f.refuses(Write{}, file(schema, `{}`, row(seven), row(text)), `"c"`, "not a variant")
	}
}

func TestVariantEncoding(t *testing.T) {
	long := `"` + strings.Repeat("é", 200) + `"`
	wide := []string{`"k":` + long}
	for i := range 300 {
		wide = append(wide, fmt.Sprintf(`"key%d":%d`, i, i*i*i))
	}
	for _, text := range []string{
		`null`, `true`, `-5000000000`, `1.25`, `1e300`, `12345678901234567890.5`, `""`, long, `[]`, `{}`,
		`{"b":[1,{"a":null}],"a":"x"}`, `[` + strings.Repeat(`0,`, 300) + `1]`, `{` + strings.Join(wide, ",") + `}`,
	} {
		parsed := must(variant.ParseJSON(text, false))
		metadata, value := parsed.Metadata().Bytes(), parsed.Bytes()
		want(t, text, isVariant(metadata, value), true)
		for end := range value {
			want(t, "a cut value", isVariant(metadata, value[:end]), false)
		}
		for end := range metadata {
			want(t, "cut metadata", isVariant(metadata[:end], value), false)
		}
	}
	shared := "\x00"
	for range 40 {
		shared = string([]byte{3, 2, 0, 0, byte(len(shared))}) + shared
	}
	for fault, parts := range map[string][2]string{
		"another version":         {"\x02\x00\x00", "\x00"},
		"a key that is not text":  {"\x01\x01\x00\x01\xff", "\x00"},
		"text that is not UTF-8":  {noKeys, "\x05\xff"},
		"an unknown type":         {noKeys, "\xfc"},
		"a key that is not there": {noKeys, "\x02\x01\x00\x00\x01\x00"},
		"an offset past the end":  {noKeys, "\x03\x01\x01\x01\x00"},
		"values that overlap":     {noKeys, shared},
	} {
		want(t, fault, isVariant([]byte(parts[0]), []byte(parts[1])), false)
	}
}
