package conform

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/parquet"

	"github.com/deltamount/deltamount/internal/conform/format"
	"github.com/deltamount/deltamount/internal/delta"
)

func sparkFile(t *testing.T, stored arrow.DataType, value string, notes ...string) []byte {
	batch := batchOf(t, `[{"a":`+value+`}]`, arrowField("a", stored))
	return withNotes(t, fileOf(t, batch, parquet.WithCreatedBy("parquet-mr version 1.10.1")), notes...)
}

// withNotes adds keys and values, given in turn, to a footer.
func withNotes(t testing.TB, file []byte, notes ...string) []byte {
	footer := footerOf(t, file)
	for ; len(notes) > 0; notes = notes[2:] {
		footer.file.KeyValues = append(footer.file.KeyValues, format.KeyValue{Key: notes[0], Value: []byte(notes[1])})
	}
	return footer.file.Append(bytes.Clone(file[:footer.size-footer.length]))
}

func TestSparksLegacyCalendar(t *testing.T) {
	date, instant, local := arrow.FixedWidthTypes.Date32, arrow.FixedWidthTypes.Timestamp_us, &arrow.TimestampType{Unit: arrow.Microsecond}
	micros := func(text string) string {
		moment, err := time.Parse(time.DateTime, text)
		check(t, err)
		return fmt.Sprint(moment.UnixMicro())
	}
	legacy := []string{sparkVersionKey, "3.4.0", legacyKey, "", sparkZoneKey, "Etc/UTC"}
	unzoned := legacy[:4]
	for name, c := range map[string]struct {
		file      []byte
		kind      delta.Kind
		want      string
		unchanged bool
	}{
		"the first day":        {sparkFile(t, date, "-719164", legacy...), delta.Date, "0001-01-01", false},
		"the last Julian day":  {sparkFile(t, date, "-141428", legacy...), delta.Date, "1582-10-04", false},
		"the day after":        {sparkFile(t, date, "-141427", legacy...), delta.Date, "1582-10-15", true},
		"a Julian leap day":    {sparkFile(t, date, "-354221", legacy...), delta.Date, "1000-03-01", false},
		"Spark 2.4.8":          {sparkFile(t, date, "-719164", sparkVersionKey, "2.4.8"), delta.Date, "0001-01-01", false},
		"Spark 2.4.3":          {sparkFile(t, date, "-719164", sparkSchemaKey, "{}"), delta.Date, "0001-01-01", false},
		"Spark 3":              {sparkFile(t, date, "-719162", sparkVersionKey, "3.0.0", legacyInt96Key, ""), delta.Date, "0001-01-01", true},
		"another writer":       {sparkFile(t, date, "-719162"), delta.Date, "0001-01-01", true},
		"a widened date":       {sparkFile(t, date, "-719164", legacy...), delta.TimestampNTZ, "0001-01-01T00:00:00", false},
		"an instant":           {sparkFile(t, instant, micros("1500-01-10 12:30:00"), legacy...), delta.Timestamp, "1500-01-01T12:30:00Z", false},
		"a local time":         {sparkFile(t, local, micros("1500-01-10 12:30:00"), legacy...), delta.TimestampNTZ, "1500-01-10T12:30:00", true},
		"1753 in UTC":          {sparkFile(t, instant, micros("1753-01-01 00:00:00"), legacy...), delta.Timestamp, "1753-01-01T00:00:00Z", true},
		"1900 in unknown zone": {sparkFile(t, instant, micros("1900-01-01 00:00:00"), unzoned...), delta.Timestamp, "1900-01-01T00:00:00Z", true},
	} {
		t.Run(name, func(t *testing.T) {
			for _, incoming := range []bool{false, true} {
				target := Target{Schema: delta.Schema{fieldOf("a", typeOf(c.kind))}, Incoming: incoming}
				plan := planOf(t, c.file, target)
				if plan.Unchanged() != c.unchanged {
					t.Errorf("unchanged is %v", plan.Unchanged())
				}
				built := build(t, plan, c.file, 0)
				if wantRows(t, built, `[{"a":"`+c.want+`"}]`); !planOf(t, built, target).Unchanged() {
					t.Error("the result would be rebased again")
				}
			}
		})
	}
	for _, notes := range [][]string{unzoned, {sparkVersionKey, "3.4.0", legacyKey, "", sparkZoneKey, "Europe/Paris"}} {
		file := sparkFile(t, instant, micros("1899-12-31 23:59:59"), notes...)
		plan := planOf(t, file, Target{Schema: delta.Schema{fieldOf("a", typeOf(delta.Timestamp))}})
		_, err := plan.Build(t.Context(), bytes.NewReader(file), &memoryScratch{}, 0)
		wantRefusal(t, err, `"a"`, "1899-12-31", "legacy calendar")
	}
}
