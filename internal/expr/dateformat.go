package expr

import (
	"strconv"
	"strings"
	"time"
)

// patternLayouts maps the letters of Spark's datetime patterns to layouts of the time package.
var patternLayouts = map[string]string{
	"yyyy": "2006", "yy": "06", "M": "1", "MM": "01", "MMM": "Jan", "MMMM": "January", "d": "2", "dd": "02",
	"DDD": "002", "E": "Mon", "EE": "Mon", "EEE": "Mon", "EEEE": "Monday",
	"HH": "15", "h": "3", "hh": "03", "m": "4", "mm": "04", "s": "5", "ss": "05", "a": "PM",
}

// A piece appends one part of a formatted time.
type piece func(out []byte, t time.Time) []byte

func dateFormat(at place, args []*node) *node {
	var pieces []piece
	pattern := constantText(args[1], "a pattern")
	for rest := pattern; rest != ""; {
		var next piece
		next, rest = nextPiece(args[1].place, rest)
		pieces = append(pieces, next)
	}
	size := func([]*vector, int) int { return len(pattern) }
	return operation(at, stringType, withinRoom(size, unary(func(micros int64) (string, error) {
		t := instant(micros)
		if t.Year() < 1 || t.Year() > 9999 {
			return "", errOverflow
		}
		out := make([]byte, 0, 32)
		for _, appendPiece := range pieces {
			out = appendPiece(out, t)
		}
		return string(out), nil
	})), timestamp(args[0]))
}

func nextPiece(at place, pattern string) (_ piece, rest string) {
	verbatim := func(text string) piece {
		return func(out []byte, _ time.Time) []byte { return append(out, text...) }
	}
	first := pattern[0]
	if first == '\'' {
		quoted, rest, closed := strings.Cut(pattern[1:], "'")
		if !closed || quoted == "" || strings.HasPrefix(rest, "'") {
			at.refuse("a lone or doubled quote in a date pattern")
		}
		return verbatim(quoted), rest
	}
	if lower := first | ' '; (lower < 'a' || lower > 'z') && !strings.Contains("[]{}#", pattern[:1]) {
		return verbatim(pattern[:1]), pattern[1:]
	}
	rest = strings.TrimLeft(pattern, pattern[:1])
	letters := pattern[:len(pattern)-len(rest)]
	switch layout, known := patternLayouts[letters]; {
	case known:
		return func(out []byte, t time.Time) []byte { return t.AppendFormat(out, layout) }, rest
	case letters == "H":
		return func(out []byte, t time.Time) []byte { return strconv.AppendInt(out, int64(t.Hour()), 10) }, rest
	case first == 'S' && len(letters) <= 9:
		layout := "." + strings.Repeat("0", len(letters))
		return func(out []byte, t time.Time) []byte { return append(out, t.Format(layout)[1:]...) }, rest
	}
	at.refuse("%s in a date pattern", excerpt(letters))
	return nil, ""
}
