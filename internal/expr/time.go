package expr

import (
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/deltamount/deltamount/internal/delta"
)

const (
	secondsPerDay   = 24 * 60 * 60
	microsPerSecond = 1_000_000
	microsPerMinute = 60 * microsPerSecond
	microsPerHour   = 60 * microsPerMinute
	microsPerDay    = 24 * microsPerHour
)

func floorDiv(a, positive int64) int64 { return a/positive - truth(a%positive < 0) }
func floorMod(a, positive int64) int64 { return (a%positive + positive) % positive }

func dayStart(days int64) time.Time  { return time.Unix(days*secondsPerDay, 0).UTC() }
func instant(micros int64) time.Time { return time.UnixMicro(micros).UTC() }

// dayNumber counts days since the epoch. The month and the day may lie outside their usual ranges.
func dayNumber(year int, month time.Month, day int) int64 {
	return time.Date(year, month, day, 0, 0, 0, 0, time.UTC).Unix() / secondsPerDay
}

// formatTime gives a year of five digits its sign, for a layout that starts with the year.
func formatTime(t time.Time, layout string) string {
	if t.Year() > 9999 {
		return "+" + t.Format(layout)
	}
	return t.Format(layout)
}

// moment is a date and a time of day as written.
type moment struct {
	local  int64 // microseconds
	offset int64 // of the zone from UTC, in microseconds
	zoned  bool
}

func (m moment) as(kind delta.Kind) int64 {
	switch kind {
	case delta.Date:
		return floorDiv(m.local, microsPerDay)
	case delta.Timestamp:
		return m.local - m.offset
	default:
		return m.local
	}
}

var momentSyntax = regexp.MustCompile(`^([+-]?\d{4,5})(?:-(\d\d?)(?:-(\d\d?)` +
	`(?:[ T](\d\d?)(?::(\d\d?)(?::(\d\d?)(?:\.(\d*))? ?(Z|UTC|GMT|([+-])(\d\d)(?::?(\d\d))?)?)?)?)?)?)?$`)

func parseMoment(text string) (moment, error) {
	if day, err := time.Parse(time.DateOnly, text); err == nil {
		return moment{local: day.UnixMicro()}, nil
	}
	parts := momentSyntax.FindStringSubmatch(text)
	if parts == nil {
		return moment{}, errSyntax
	}
	part := func(i, absent int) int {
		if value, err := strconv.Atoi(parts[i]); err == nil {
			return value
		}
		return absent
	}
	parts[7] = (parts[7] + "000000")[:6]
	month, day, hour, minute, second := time.Month(part(2, 1)), part(3, 1), part(4, 0), part(5, 0), part(6, 0)
	local := time.Date(part(1, 0), month, day, hour, minute, second, part(7, 0)*1000, time.UTC)
	offset := int64(part(10, 0)*microsPerHour + part(11, 0)*microsPerMinute)
	if local.Month() != month || local.Day() != day || max(minute, second, part(11, 0)) > 59 || offset > 18*microsPerHour {
		return moment{}, errSyntax
	}
	if parts[9] == "-" {
		offset = -offset
	}
	return moment{local.UnixMicro(), offset, parts[8] != ""}, nil
}

func datePart(part func(time.Time) int) builder {
	return func(at place, args []*node) *node {
		return operation(at, integerType, total(func(days int64) int64 { return int64(part(dayStart(days))) }), date(args[0]))
	}
}

func clockPart(unit, count int64) builder {
	return func(at place, args []*node) *node {
		return operation(at, integerType, total(func(v int64) int64 { return floorMod(floorDiv(v, unit), count) }), timestamp(args[0]))
	}
}

func daysSinceMonday(t time.Time) int { return (int(t.Weekday()) + 6) % 7 }

var (
	unitMicros = map[string]int64{
		"microsecond": 1, "millisecond": 1000, "second": microsPerSecond, "minute": microsPerMinute,
		"hour": microsPerHour, "day": microsPerDay, "dd": microsPerDay,
	}
	unitMonths = map[string]int{"year": 12, "yyyy": 12, "yy": 12, "quarter": 3, "month": 1, "mon": 1, "mm": 1}
)

// truncateDate moves a date to the start of its week, month, quarter or year.
func truncateDate(at place, value *node, unit string) *node {
	months, ok := unitMonths[unit]
	if !ok && unit != "week" {
		at.refuse("truncating to the unit %s", excerpt(unit))
	}
	return operation(at, dateType, unary(func(days int64) (int64, error) {
		t := dayStart(days)
		if months == 0 {
			return checkRange(days-int64(daysSinceMonday(t)), delta.Date)
		}
		return checkRange(dayNumber(t.Year(), t.Month()-(t.Month()-1)%time.Month(months), 1), delta.Date)
	}), date(value)).rising()
}

func trunc(at place, args []*node) *node {
	return truncateDate(at, args[0], strings.ToLower(constantText(args[1], "a unit")))
}

func dateTrunc(at place, args []*node) *node {
	unit, value := strings.ToLower(constantText(args[0], "a unit")), timestamp(args[1])
	micros, ok := unitMicros[unit]
	if !ok {
		return truncateDate(at, value, unit).as(timestampType)
	}
	return operation(at, timestampType, unary(func(v int64) (int64, error) {
		return subtractInts(v, floorMod(v, micros))
	}), value).rising()
}

func addDays(operator string) builder {
	compute := integerOperators[operator]
	return func(at place, args []*node) *node {
		return operation(at, dateType, binary(func(days, more int64) (int64, error) {
			moved, _ := compute(days, more) // both have 32 bits
			return checkRange(moved, delta.Date)
		}), date(args[0]), integer(args[1]))
	}
}

func dateDiff(at place, args []*node) *node {
	return operation(at, integerType, binary(func(end, start int64) (int64, error) {
		return checkRange(end-start, delta.Integer)
	}), date(args[0]), date(args[1]))
}

// addMonths stops at the end of a month that is too short.
func addMonths(days, months int64) (int64, error) {
	year, month, day := dayStart(days).Date()
	month += time.Month(months)
	return checkRange(min(dayNumber(year, month, day), dayNumber(year, month+1, 0)), delta.Date)
}

// shift adds an interval. A date stays one unless the unit is shorter than a day.
func shift(at place, value *node, amount int64, unit string) *node {
	if !isTemporal(value.typ) {
		value.fail("expected a date or a timestamp, not a value of type %s", value.typ)
	}
	switch unit {
	case "year":
		amount, unit = amount*12, "month"
	case "week":
		amount, unit = amount*7, "day"
	}
	micros, known := unitMicros[unit]
	var move func(int64) (int64, error)
	switch isDate := value.typ.Kind == delta.Date; {
	case unit == "month" && isDate:
		move = func(days int64) (int64, error) { return addMonths(days, amount) }
	case unit == "month":
		// Not rising: two late days of a month can land on one day, with their times in the other order.
		return operation(at, value.typ, unary(func(v int64) (int64, error) {
			days := floorDiv(v, microsPerDay)
			moved, err := addMonths(days, amount)
			if err != nil {
				return 0, err
			}
			return addUnits(v, moved-days, microsPerDay)
		}), value)
	case !known:
		at.refuse("the interval unit %s", excerpt(unit))
	case unit == "day" && isDate:
		move = func(days int64) (int64, error) { return checkRange(days+amount, delta.Date) }
	default:
		if isDate {
			value = value.as(timestampType)
		}
		move = func(v int64) (int64, error) { return addUnits(v, amount, micros) }
	}
	return operation(at, value.typ, unary(move), value).rising()
}

func addUnits(v, amount, unit int64) (int64, error) {
	micros, err := multiplyInts(amount, unit)
	if err != nil {
		return 0, err
	}
	return addInts(v, micros)
}
