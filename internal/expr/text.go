package expr

import (
	"math"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/language"

	"github.com/deltamount/deltamount/internal/delta"
)

// Beyond ASCII a change of case follows Unicode's full rules, as Java's does: "ß" becomes "SS".
func toUpper(v string) string {
	if utf8.RuneCountInString(v) == len(v) {
		return strings.ToUpper(v)
	}
	return cases.Upper(language.Und).String(v)
}

func toLower(v string) string {
	if utf8.RuneCountInString(v) == len(v) {
		return strings.ToLower(v)
	}
	return cases.Lower(language.Und).String(v)
}

func totalLength(args []*vector, row int) (bytes int) {
	for _, arg := range args {
		bytes += len(arg.text(row))
	}
	return bytes
}

func changingCase(change func(string) string) builder {
	return func(at place, args []*node) *node {
		return operation(at, stringType, withinRoom(totalLength, total(change)), text(args[0]))
	}
}

func trimming(trim func(v, cutset string) string) builder {
	return func(at place, args []*node) *node {
		return operation(at, stringType, total(func(v string) string { return trim(v, " ") }), text(args[0]))
	}
}

func textTest(test func(v, part string) bool) builder {
	return func(at place, args []*node) *node {
		apply := binary(func(v, part string) (int64, error) { return truth(test(v, part)), nil })
		return operation(at, booleanType, apply, text(args[0]), text(args[1]))
	}
}

func length(at place, args []*node) *node {
	if args[0].typ.Kind == delta.Binary {
		return octetLength(at, args)
	}
	return operation(at, integerType, total(func(v string) int64 { return int64(utf8.RuneCountInString(v)) }), text(args[0]))
}

func octetLength(at place, args []*node) *node {
	value := args[0]
	if !isText(value.typ) {
		value = text(value)
	}
	return operation(at, integerType, total(func(v string) int64 { return int64(len(v)) }), value)
}

// skipCharacters drops up to count characters from the start.
func skipCharacters(v string, count int64) string {
	for i := range v {
		if count <= 0 {
			return v[i:]
		}
		count--
	}
	return ""
}

// characters counts from 1, or back from the end if position is negative.
func characters(v string, position, count int64) (string, error) {
	start := max(position-1, 0)
	if position < 0 {
		start = int64(utf8.RuneCountInString(v)) + position
	}
	v = skipCharacters(v, start)
	return v[:len(v)-len(skipCharacters(v, count+min(start, 0)))], nil
}

func substring(at place, args []*node) *node {
	args = append(args, literal(at, integerType, int64(math.MaxInt32)))
	return operation(at, stringType, ternary(characters), text(args[0]), integer(args[1]), integer(args[2]))
}

func leftPart(at place, args []*node) *node {
	return substring(at, []*node{args[0], literal(at, integerType, int64(1)), args[1]})
}

func rightPart(at place, args []*node) *node {
	return operation(at, stringType, binary(func(v string, count int64) (string, error) {
		return characters(v, -count, count)
	}), text(args[0]), integer(args[1]))
}

func instr(at place, args []*node) *node {
	return operation(at, integerType, binary(func(v, part string) (int64, error) {
		before, _, found := strings.Cut(v, part)
		return truth(found) * int64(utf8.RuneCountInString(before)+1), nil
	}), text(args[0]), text(args[1]))
}

func replace(at place, args []*node) *node {
	args = append(args, literal(at, stringType, ""))
	size := func(args []*vector, row int) int {
		v, old, with := args[0].text(row), args[1].text(row), args[2].text(row)
		return len(v) + strings.Count(v, old)*max(0, len(with)-len(old))
	}
	apply := withinRoom(size, ternary(func(v, old, with string) (string, error) {
		if old == "" {
			return v, nil
		}
		return strings.ReplaceAll(v, old, with), nil
	}))
	return operation(at, stringType, apply, text(args[0]), text(args[1]), text(args[2]))
}

func texts(args []*node) []*node {
	converted := make([]*node, len(args))
	for i, arg := range args {
		converted[i] = text(arg)
	}
	return converted
}

func joinTexts(args []*vector, row int, separator string) string {
	parts := make([]string, 0, 8)
	for _, arg := range args {
		if !arg.null(row) {
			parts = append(parts, arg.text(row))
		}
	}
	return strings.Join(parts, separator)
}

func concat(at place, args []*node) *node {
	return operation(at, stringType, withinRoom(totalLength, perRow(func(args []*vector) func(int) (string, error) {
		return func(row int) (string, error) { return joinTexts(args, row, ""), nil }
	})), texts(args)...)
}

// concatWithSeparator passes over nulls.
func concatWithSeparator(at place, args []*node) *node {
	separator := constantText(args[0], "a separator")
	size := func(args []*vector, row int) int { return totalLength(args, row) + len(separator)*len(args) }
	return operation(at, stringType, withinRoom(size, func(s *step) *vector {
		result, joined := newVector[string](s.count)
		for row := range joined {
			joined[row] = joinTexts(s.args, row, separator)
		}
		return result
	}), texts(args[1:])...)
}

// like is LIKE or ILIKE, as the keyword says.
func like(keyword token, subject, pattern *node, escape string) *node {
	subject = text(subject)
	if pattern.constant == allNull {
		return null(subject.place, booleanType)
	}
	if utf8.RuneCountInString(escape) != 1 {
		keyword.fail("ESCAPE takes one character")
	}
	if keyword.is("ILIKE") {
		lower := changingCase(toLower)
		subject, pattern = lower(subject.place, []*node{subject}), lower(pattern.place, []*node{pattern})
	}
	pieces, wildcards := splitPattern(pattern, []rune(escape)[0])
	matches := matcher(pattern.place, pieces, wildcards)
	// No UTF-8 string holds the byte 0xff, so these two enclose all that start with the first piece.
	prefixed := extent{low: single(pieces[0]), high: single(pieces[0] + "\xff"), value: true}
	onlyPrefix := wildcards == "%" && pieces[1] == ""
	return operation(subject.place, booleanType, total(func(v string) int64 { return truth(matches(v)) }), subject).
		bounded(func(args []extent) extent {
			e := args[0]
			within := e.orderings(stringType, exactly(prefixed.low))&less == 0 &&
				e.high != nil && strings.HasPrefix(e.high.texts[0], pieces[0])
			return truthExtent(e.orderings(stringType, prefixed)&equal != 0, e.value && (!onlyPrefix || !within), e.null)
		})
}

// splitPattern returns a pattern's wildcards and the plain text before, between and after them.
func splitPattern(pattern *node, escape rune) (pieces []string, wildcards string) {
	var piece, found []rune
	escaped := false
	for _, r := range constantText(pattern, "a pattern") {
		wild := r == '%' || r == '_'
		switch {
		case escaped && !wild && r != escape:
			pattern.fail("the escape character cannot come before %q", r)
		case !escaped && r == escape:
			escaped = true
		case !escaped && wild:
			pieces, piece, found = append(pieces, string(piece)), nil, append(found, r)
		default:
			piece, escaped = append(piece, r), false
		}
	}
	if escaped {
		pattern.fail("the pattern ends with its escape character")
	}
	return append(pieces, string(piece)), string(found)
}

func matcher(at place, pieces []string, wildcards string) func(string) bool {
	if wildcards == "" || strings.Contains(wildcards, "_") {
		var syntax strings.Builder
		for i, wildcard := range wildcards {
			syntax.WriteString(regexp.QuoteMeta(pieces[i]) + map[rune]string{'%': ".*", '_': "."}[wildcard])
		}
		compiled, err := regexp.Compile(`(?s)^` + syntax.String() + regexp.QuoteMeta(pieces[len(wildcards)]) + `$`)
		if err != nil {
			at.fail("the pattern is too large")
		}
		return compiled.MatchString
	}
	first, middle, last := pieces[0], pieces[1:len(pieces)-1], pieces[len(pieces)-1]
	return func(v string) bool {
		v, ok := strings.CutPrefix(v, first)
		for i := 0; ok && i < len(middle); i++ {
			_, v, ok = strings.Cut(v, middle[i])
		}
		return ok && strings.HasSuffix(v, last)
	}
}
