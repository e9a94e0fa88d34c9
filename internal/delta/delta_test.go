package delta

import (
	"encoding/json"
	"errors"
	"io"
	"reflect"
	"strings"
	"testing"
	"time"
)

func wantError(t *testing.T, err error, cause string) {
	t.Helper()
	if cause == "" && err != nil || cause != "" && (err == nil || !strings.Contains(err.Error(), cause)) {
		t.Errorf("got the error %v, want %q", err, cause)
	}
}

func TestParseLogName(t *testing.T) {
	three, five := VersionPrefix(3), VersionPrefix(5)
	for name, want := range map[string]LogName{
		three + ".json":                                     {CommitFile, 3, 3, 0, 0},
		three + ".checkpoint.parquet":                       {CheckpointFile, 3, 3, 0, 0},
		three + ".checkpoint.80a083e8-7026.json":            {CheckpointFile, 3, 3, 0, 0},
		three + ".checkpoint.0000000002.0000000004.parquet": {CheckpointFile, 3, 3, 2, 4},
		three + "." + five + ".compacted.json":              {CompactionFile, 3, 5, 0, 0},
	} {
		if got, ok := ParseLogName(name); !ok || got != want {
			t.Errorf("%s is %+v, want %+v", name, got, want)
		}
	}
	for _, name := range []string{
		"", three, "3.json", three + ".crc", three + ".json.tmp", "." + three + ".json", "+" + three[1:] + ".json",
		three + ".80a083e8-7026.json", three + ".checkpoint.json", three + ".checkpoint.parquet.crc",
		three + ".checkpoint.0000000005.0000000004.parquet", three + ".checkpoint.0000000000.0000000004.parquet",
		three + ".checkpoint.0000000001.0000000002.80a083e8.parquet", five + "." + three + ".compacted.json",
		"99999999999999999999.json",
	} {
		if got, ok := ParseLogName(name); ok {
			t.Errorf("%q is %+v, want nothing", name, got)
		}
	}
}

func FuzzLogName(f *testing.F) {
	f.Add(CommitName(7))
	f.Add(VersionPrefix(7) + ".checkpoint.0000000002.0000000004.parquet")
	f.Add(VersionPrefix(7) + "." + VersionPrefix(9) + ".compacted.json")
	f.Fuzz(func(t *testing.T, name string) {
		got, ok := ParseLogName(name)
		if ok && (!strings.HasPrefix(name, VersionPrefix(got.First)+".") || got.First > got.Version || got.Part > got.Parts ||
			got.Kind == CommitFile && name != CommitName(got.Version)) {
			t.Errorf("%q is %+v", name, got)
		}
	})
}

func TestParseAction(t *testing.T) {
	for line, cause := range map[string]string{
		`{"commitInfo":7}`: "",
		`{"commitInfo":{"x":-Infinity,"timestamp":"noon"}}`: "",
		`{"add":{"path":"a","partitionValues":{"x":NaN}}}`:  "",
		`{"add":{"path":"a","partitionValues":{"x":[]}}}`:   "not text",
		`{"add":{"size":1}}`:                                 "no path",
		`{"remove":{}}`:                                      "no path",
		`{"add":{"path":"a","size":-1}}`:                     "negative",
		`{"add":{"path":"a","deletionVector":"x"}}`:          "deletionVector",
		`{"protocol":{}}`:                                    "minReaderVersion",
		`{"add":{"path":"a"}}{"remove":{"path":"a"}}`:        "after top-level value",
		"{\"add\":{\"path\":\"\xff\"}}":                      "UTF-8",
		`{"commitInfo":` + strings.Repeat("[", 100000) + "}": "depth",
	} {
		_, err := ParseAction([]byte(line))
		wantError(t, err, cause)
	}
}

func TestEveryPrefixOfAnActionIsUnfinished(t *testing.T) {
	for _, line := range []string{
		`{"add":{"path":"é\u00e9","size":12,"partitionValues":{"a":null,"b":1.5},"dataChange":true}}`,
		`{"commitInfo":{"operationParameters":{"a":[1,"x"]}}}`,
	} {
		for end := 1; end < len(line); end++ {
			if _, err := ParseAction([]byte(line[:end])); !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Errorf("%s: %v", line[:end], err)
			}
		}
	}
}

type endlessLine struct{}

func (endlessLine) Read(p []byte) (int, error) { return len(p), nil }

func TestLineLimit(t *testing.T) {
	var last error
	for _, err := range ReadActions(endlessLine{}, 1<<40) {
		last = err
	}
	wantError(t, last, "longer than the limit of 64 MiB")
}

func FuzzAction(f *testing.F) {
	f.Add(`{"add":{"path":"a","partitionValues":{"a":1,"b":null},"tags":{"x":true},"deletionVector":{"offset":1}}}`)
	f.Add(`{"commitInfo":{"timestamp":"x","operationParameters":{"a":NaN}}}` + "\n" + `{"txn":{"appId":"a"}}`)
	f.Add(`{"metaData":{"id":"a","format":{"options":{}},"partitionColumns":["a"]}}`)
	f.Fuzz(func(t *testing.T, file string) {
		for line, err := range ReadActions(strings.NewReader(file), int64(len(file))) {
			action := line.Action
			if err != nil {
				if !errors.Is(err, ErrInvalidLog) {
					t.Errorf("%v is not ErrInvalidLog", err)
				}
				continue
			}
			action.CommitInfo = nil
			if action.Add != nil {
				moved, err := ReplaceText(line.Text, `"moved"`, "add", "path")
				if again, _ := ParseAction(moved); err != nil || again.Add == nil || again.Add.Path != `"moved"` || again.Add.Size != action.Add.Size {
					t.Errorf("%s became %s: %v", line.Text, moved, err)
				}
			}
			written, _ := json.Marshal(action)
			again, err := ParseAction(written)
			if rewritten, _ := json.Marshal(again); err != nil || string(rewritten) != string(written) {
				t.Errorf("%s became %s: %v", written, rewritten, err)
			}
		}
	})
}

func schemaOf(fields ...string) string {
	return `{"type":"struct","fields":[` + strings.Join(fields, ",") + `]}`
}

func fieldOf(name, fieldType, metadata string) string {
	return `{"name":"` + name + `","type":` + fieldType + `,"nullable":true,"metadata":{` + metadata + `}}`
}

func nested(depth int) string {
	return strings.Repeat(`{"type":"struct","fields":[{"name":"a","type":`, depth) + `"long"` + strings.Repeat("}]}", depth)
}

func TestDefinitions(t *testing.T) {
	changed := func(from, to string) string {
		return schemaOf(fieldOf("a", `"long"`, `"delta.typeChanges":[{"fromType":"`+from+`","toType":"`+to+`"}]`))
	}
	long := fieldOf("a", `"long"`, "")
	mapped := func(name, physical, id string) string {
		return fieldOf(name, `"long"`, `"delta.columnMapping.physicalName":"`+physical+`","delta.columnMapping.id":`+id)
	}
	for _, c := range []struct{ schema, mode, partitions, cause string }{
		{schema: nested(MaxSchemaDepth)},
		{schema: nested(MaxSchemaDepth + 1), cause: "nested more than 100 deep"},
		{schema: nested(1_000_000), cause: "nested more than 100 deep"},
		{schema: schemaOf(strings.Repeat(long+",", MaxSchemaFields) + long), cause: "more than 100000 fields"},
		{schema: schemaOf(long, long), cause: `two fields are named "a"`},
		{schema: schemaOf(`{"name":"a"}`), cause: "a type is missing"},
		{schema: `"long"`, cause: "not a struct"},
		{schema: schemaOf(fieldOf("a", `{"type":"array","elementType":"interval day"}`, "")), cause: `"interval day" is not supported`},
		{schema: schemaOf(fieldOf("a", `"decimal(39,0)"`, "")), cause: "not supported"},
		{schema: schemaOf(long), partitions: "A"},
		{schema: schemaOf(long), partitions: "b", cause: "not in the schema"},
		{schema: schemaOf(long), partitions: "a A", cause: "listed twice"},
		{schema: changed("short", "long")},
		{schema: changed("integer", "decimal(12, 2)")},
		{schema: changed("date", "timestamp_ntz")},
		{schema: changed("long", "double"), cause: "from long to double is not supported"},
		{schema: changed("decimal(5,2)", "decimal(5,3)"), cause: "not supported"},
		{schema: schemaOf(mapped("a", "x", "1"), mapped("b", "y", "2")), mode: "id"},
		{schema: schemaOf(mapped("a", "x", "1"), mapped("b", "x", "2")), mode: "name", cause: `physical name "x"`},
		{schema: schemaOf(mapped("a", "x", "1"), mapped("b", "y", "1")), mode: "id", cause: "no column mapping id"},
		{schema: schemaOf(long), mode: "position", cause: "not supported"},
	} {
		_, err := NewDefinition(Protocol{MinReaderVersion: 2, MinWriterVersion: 5}, Metadata{
			SchemaString: c.schema, PartitionColumns: strings.Fields(c.partitions),
			Configuration: map[string]string{"delta.columnMapping.mode": c.mode},
		})
		wantError(t, err, c.cause)
	}
}

func FuzzSchema(f *testing.F) {
	f.Add(nested(3))
	f.Add(schemaOf(fieldOf("m", `{"type":"map","keyType":"decimal(5, 2)","valueType":{"type":"array","elementType":"date"}}`, `"a":[1]`)))
	f.Add(schemaOf(fieldOf("u", `{"type":"udt","sqlType":"binary"}`, "")))
	f.Fuzz(func(t *testing.T, text string) {
		definition, err := NewDefinition(Protocol{MinReaderVersion: 1}, Metadata{SchemaString: text})
		if err != nil {
			return
		}
		written, err := json.Marshal(definition.Schema)
		if err != nil {
			t.Fatal(err)
		}
		again, err := ParseSchema(string(written))
		if err != nil || (Type{Kind: Struct, Fields: again}).String() != (Type{Kind: Struct, Fields: definition.Schema}).String() {
			t.Errorf("%s became %s: %v", text, written, err)
		}
	})
}

var partitionValues = []struct{ kind, text, canonical string }{
	{"boolean", "True", "true"},
	{"byte", "-128", "-128"},
	{"byte", "128", ""},
	{"long", "007", "7"},
	{"long", "1_0", ""},
	{"float", "1.0E10", "1e+10"},
	{"double", "-Infinity", "-Infinity"},
	{"double", "NaN", "NaN"},
	{"decimal(5,2)", "1.5E1", "15.00"},
	{"decimal(5,2)", "0.001", ""},
	{"decimal(5,2)", "1000", ""},
	{"date", "0001-01-01", "0001-01-01"},
	{"date", "2021-02-30", ""},
	{"timestamp", "2021-09-08 11:11:11.5", "2021-09-08T11:11:11.500000Z"},
	{"timestamp", "2021-09-08T11:11:11+02:00", "2021-09-08T09:11:11.000000Z"},
	{"timestamp", "2021-09-08 11:11:11.0000001", ""},
	{"timestamp_ntz", "9999-12-31 23:59:59.999999", "9999-12-31 23:59:59.999999"},
	{"binary", `\u0041\u0042`, "AB"},
	{"string", "../\x00", "../\x00"},
	{"string", "\xff", ""},
}

func TestPartitionValues(t *testing.T) {
	for _, c := range partitionValues {
		value, err := ParseValue(ParsePrimitive(c.kind), c.text)
		if c.canonical == "" {
			wantError(t, err, "is not a value of type")
		} else if err != nil || FormatValue(ParsePrimitive(c.kind), value) != c.canonical {
			t.Errorf("%s %q is %+v (%v), want %s", c.kind, c.text, value, err, c.canonical)
		}
	}
}

func FuzzPartitionValue(f *testing.F) {
	for _, c := range partitionValues {
		f.Add(c.kind, c.text)
	}
	f.Fuzz(func(t *testing.T, kind, text string) {
		if column, back, ok := ParseHiveSegment(HiveSegment("c"+kind, text)); !ok || column != "c"+kind || back != text ||
			strings.ContainsAny(HiveSegment(kind, text), "/\x00") {
			t.Errorf("%q=%q came back from a directory name as %q=%q", kind, text, column, back)
		}
		valueType := ParsePrimitive(kind)
		value, err := ParseValue(valueType, text)
		if err != nil || value.Float != value.Float {
			return
		}
		written := FormatValue(valueType, value)
		again, err := ParseValue(valueType, written)
		if value.Unscaled != nil && again.Unscaled != nil && value.Unscaled.Cmp(again.Unscaled) == 0 {
			return
		}
		if err != nil || !reflect.DeepEqual(again, value) {
			t.Errorf("%s %q became %q: %v", kind, text, written, err)
		}
	})
}

func TestTimesAsPeopleSpellThem(t *testing.T) {
	for want, spellings := range map[string][]string{
		"2027-01-03T00:00:00Z": {"2027-01-03", "20270103"},
		"2027-01-03T17:00:00Z": {"2027-01-03T17", "20270103T18+01", "2027-01-03 17Z"},
		"2027-01-03T17:12:00Z": {"2027-01-03t17:12z", "20270103T1712", "2027-01-03 17:12:00 UTC", "2027-01-03 12:12:00 -0500"},
		"2027-01-03T17:11:48Z": {"20270103T171148Z", "2027-01-03T171148", "2027-01-03T17:11:48 +00:00"},
		"":                     {"2027", "202701", "2027013", "20271301", "2027-01-03T171", "2027-01-03 17:12 CET", "2027-01-03 "},
	} {
		for _, text := range spellings {
			if got, err := ParseTime(text); (err != nil) != (want == "") || err == nil && got.Format(time.RFC3339) != want {
				t.Errorf("%q gave %v, %v", text, got, err)
			}
		}
	}
}

func FuzzTime(f *testing.F) {
	for _, text := range []string{"2026-12-01", "2026-12-01T09:00Z", "2026-12-01 09:00:01.5+0530", "0000-01-01T00:00+01"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if moment, err := ParseTime(text); err == nil {
			if again, err := ParseTime(moment.Format(time.RFC3339Nano)); err != nil || !again.Equal(moment) {
				t.Errorf("%q is %v, which reads as %v: %v", text, moment, again, err)
			}
		}
	})
}

func FuzzVectorDescriptor(f *testing.F) {
	f.Add("ab^-aqEH.-t@S}K{vb[*k^", int32(16))
	f.Add("/b^-aqEH.-t@S}K{vb[*k^", int32(16))
	f.Add("^Bg9^0rr91##093", int32(10))
	f.Fuzz(func(t *testing.T, text string, size int32) {
		vector := DeletionVector{StorageType: VectorRelative, PathOrInlineDV: text, SizeInBytes: size}
		if data, err := vector.Inline(); err == nil && len(data) != int(size) {
			t.Errorf("%d bytes, want %d", len(data), size)
		}
		if path, err := vector.Path(); err == nil && (strings.ContainsAny(path, ":?#") || strings.HasPrefix(path, "/")) {
			t.Errorf("the relative vector %q is at %q", text, path)
		}
	})
}
