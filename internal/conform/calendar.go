package conform

import (
	"regexp"
	"strings"
	"time"

	"github.com/deltamount/deltamount/internal/conform/format"
	"github.com/deltamount/deltamount/internal/delta"
)

// Spark before 3.0, and later ones in their legacy mode, which Databricks sets, count old dates in
// the Julian calendar. Only the footer says so, and only Spark heeds it.
const (
	sparkVersionKey = "org.apache.spark.version"
	sparkSchemaKey  = "org.apache.spark.sql.parquet.row.metadata"
	sparkZoneKey    = "org.apache.spark.timeZone"
	legacyKey       = "org.apache.spark.legacyDateTime"
	legacyInt96Key  = "org.apache.spark.legacyINT96"

	// The first versions that write Gregorian values unless told otherwise. Spark compares them as text too.
	gregorianSince, gregorianInt96Since = "3.0.0", "3.1.0"

	firstGregorianDay = -141_427 // 1582-10-15
	// Before 1900 Spark's two calendars also disagree about the offsets of time zones.
	firstAgreedDay = -25_567
)

var utcNames = regexp.MustCompile(`^(Etc/)?(UTC|UCT|UT|GMT|GMT[+-]?0|Greenwich|Universal|Zulu|Z|(GMT|UTC)?[+-]00:00)$`)

func (f *Footer) note(key string) (string, bool) {
	for _, entry := range f.file.KeyValues {
		if entry.Key == key {
			return string(entry.Value), true
		}
	}
	return "", false
}

func (f *Footer) isFromJava() bool { return strings.HasPrefix(f.file.CreatedBy, "parquet-mr") }

// sparkVersion is empty for other writers. Spark has named its version since 2.4.6.
func (f *Footer) sparkVersion() string {
	version, named := f.note(sparkVersionKey)
	if _, hasSchema := f.note(sparkSchemaKey); !named && hasSchema && f.isFromJava() {
		return "2"
	}
	return version
}

// gregorianNotes are a changed file's only metadata. Spark 3 refuses old dates without a version.
func (f *Footer) gregorianNotes() []format.KeyValue {
	if f.sparkVersion() == "" {
		return nil
	}
	return []format.KeyValue{{Key: sparkVersionKey, Value: []byte(max(f.sparkVersion(), gregorianInt96Since))}}
}

func (f *Footer) isJulian(leaf *format.Node) bool {
	key, since := legacyKey, gregorianSince
	if leaf.Physical == format.Int96 {
		key, since = legacyInt96Key, gregorianInt96Since
	}
	_, legacy := f.note(key)
	version := f.sparkVersion()
	return version != "" && (legacy || version < since)
}

// mayPrecede is false if statistics prove that a date or timestamp has no value before a day.
func (f *Footer) mayPrecede(leaf *format.Node, day int64) bool {
	for chunk := range f.chunksOf(leaf) {
		if chunk.Stats.Nulls != chunk.NumValues && (chunk.Stats.Min == nil || precedes(leaf, chunk.Stats.Min, day)) {
			return true
		}
	}
	return false
}

func precedes(leaf *format.Node, value []byte, day int64) bool {
	micros, _, ok := readTime(leaf, value)
	return !ok || micros < day*microsPerDay
}

// rebase extends a leaf's conversion, if it may meet Julian values, to give the same year, month,
// day and time in the Gregorian calendar.
func (f *Footer) rebase(l *leaf) {
	from, convert := naturalType(l.source).Kind, l.convert
	isInstant := from == delta.Timestamp && (l.kind.Kind == delta.Timestamp || l.source.Physical == format.Int96)
	if from != delta.Date && !isInstant || !f.isJulian(l.source) {
		return
	}
	if convert == nil {
		convert = func(dst, value []byte) ([]byte, bool) { return append(dst, value...), true }
	}
	zone, _ := f.note(sparkZoneKey)
	switch {
	case isInstant && !utcNames.MatchString(zone):
		if l.unknownShift = f.mayPrecede(l.source, firstAgreedDay); l.unknownShift {
			l.convert = func(dst, value []byte) ([]byte, bool) {
				dst, ok := convert(dst, value)
				return dst, ok && readInt(dst[len(dst)-8:]) >= firstAgreedDay*microsPerDay
			}
		}
	case !f.mayPrecede(l.source, firstGregorianDay):
	case isInstant:
		l.convert = func(dst, value []byte) ([]byte, bool) {
			dst, ok := convert(dst, value)
			micros := dst[len(dst)-8:]
			if day, inDay := floorDivide(readInt(micros), microsPerDay); day < firstGregorianDay {
				putInt(micros, gregorianDay(day)*microsPerDay+inDay)
			}
			return dst, ok
		}
	default:
		l.convert = func(dst, value []byte) ([]byte, bool) {
			if day := readInt(value); day < firstGregorianDay {
				value = le.AppendUint32(nil, uint32(gregorianDay(day)))
			}
			return convert(dst, value)
		}
	}
}

// gregorianDay is the day that has a Julian day's date. A 29 February that only the Julian calendar
// has becomes 1 March, as in Spark.
func gregorianDay(julian int64) int64 {
	const marchOfYearZero, daysInFourYears = -719_470, 1461
	year, quarterDays := floorDivide(4*(julian-marchOfYearZero)+3, daysInFourYears)
	return time.Date(int(year), time.March, 1+int(quarterDays/4), 0, 0, 0, 0, time.UTC).Unix() / (microsPerDay / 1_000_000)
}

// errUnknownShift refuses a value whose meaning lies in the time zone rules of the Java that wrote it.
func errUnknownShift(l *leaf, value []byte) error {
	const remedy = "have Spark write the rows again with spark.sql.parquet.datetimeRebaseModeInWrite and int96RebaseModeInWrite set to CORRECTED"
	return refuse(remedy, "column %q has a time before 1900 (stored as %s) in Spark's legacy calendar, which is ambiguous unless the file says that its zone was UTC",
		l.path, describe(l.source, value))
}
