package expr

import (
	"math"
	"strings"
	"time"

	"github.com/deltamount/deltamount/internal/delta"
)

// builder makes a function's node from as many arguments as the function takes.
type builder func(at place, args []*node) *node

type function struct {
	fewest, most int
	build        builder
}

const many = math.MaxInt

var aliases = map[string]string{
	"dayofmonth": "day", "date": "to_date", "timestamp": "to_timestamp", "dateadd": "date_add", "date_diff": "datediff",
	"char_length": "length", "character_length": "length", "len": "length", "lcase": "lower", "ucase": "upper",
	"substr": "substring", "ceiling": "ceil", "nvl": "ifnull", "cardinality": "size",
}

var functions = map[string]function{
	"coalesce":  {1, many, coalesce},
	"ifnull":    {2, 2, coalesce},
	"if":        {3, 3, func(at place, args []*node) *node { return choose(at, args[:1], args[1:]) }},
	"nullif":    {2, 2, nullIf},
	"isnull":    {1, 1, func(_ place, args []*node) *node { return isNull(args[0]) }},
	"isnotnull": {1, 1, func(_ place, args []*node) *node { return not(isNull(args[0])) }},
	"least":     {2, many, extreme(less)},
	"greatest":  {2, many, extreme(greater)},
	"size":      {1, 1, size},

	"abs":   {1, 1, func(at place, args []*node) *node { return signChange(at, args[0], true) }},
	"mod":   {2, 2, func(at place, args []*node) *node { return arithmetic(at, "%", args[0], args[1]) }},
	"round": {1, 2, round},
	"floor": {1, 1, toWhole(-1)},
	"ceil":  {1, 1, toWhole(1)},
	"isnan": {1, 1, isNaN},

	"length":       {1, 1, length},
	"octet_length": {1, 1, octetLength},
	"lower":        {1, 1, changingCase(toLower)},
	"upper":        {1, 1, changingCase(toUpper)},
	"trim":         {1, 1, trimming(strings.Trim)},
	"ltrim":        {1, 1, trimming(strings.TrimLeft)},
	"rtrim":        {1, 1, trimming(strings.TrimRight)},
	"substring":    {2, 3, substring},
	"left":         {2, 2, leftPart},
	"right":        {2, 2, rightPart},
	"concat":       {1, many, concat},
	"concat_ws":    {2, many, concatWithSeparator},
	"replace":      {2, 3, replace},
	"instr":        {2, 2, instr},
	"startswith":   {2, 2, textTest(strings.HasPrefix)},
	"endswith":     {2, 2, textTest(strings.HasSuffix)},
	"contains":     {2, 2, textTest(strings.Contains)},

	"year":         {1, 1, func(at place, args []*node) *node { return datePart(time.Time.Year)(at, args).rising() }},
	"quarter":      {1, 1, datePart(func(t time.Time) int { return (int(t.Month()) + 2) / 3 })},
	"month":        {1, 1, datePart(func(t time.Time) int { return int(t.Month()) })},
	"day":          {1, 1, datePart(time.Time.Day)},
	"dayofyear":    {1, 1, datePart(time.Time.YearDay)},
	"dayofweek":    {1, 1, datePart(func(t time.Time) int { return int(t.Weekday()) + 1 })},
	"weekday":      {1, 1, datePart(daysSinceMonday)},
	"weekofyear":   {1, 1, datePart(func(t time.Time) int { _, week := t.ISOWeek(); return week })},
	"hour":         {1, 1, clockPart(microsPerHour, 24)},
	"minute":       {1, 1, clockPart(microsPerMinute, 60)},
	"second":       {1, 1, clockPart(microsPerSecond, 60)},
	"to_date":      {1, 1, func(_ place, args []*node) *node { return date(args[0]) }},
	"to_timestamp": {1, 1, func(at place, args []*node) *node { return cast(at, args[0], timestampType) }},
	"date_format":  {2, 2, dateFormat},
	"date_trunc":   {2, 2, dateTrunc},
	"trunc":        {2, 2, trunc},
	"date_add":     {2, 2, addDays("+")},
	"date_sub":     {2, 2, addDays("-")},
	"datediff":     {2, 2, dateDiff},
	"add_months": {2, 2, func(at place, args []*node) *node {
		return operation(at, dateType, binary(addMonths), date(args[0]), integer(args[1]))
	}},
}

func findFunction(name token) function {
	key := strings.ToLower(name.text)
	if canonical, ok := aliases[key]; ok {
		key = canonical
	}
	found, ok := functions[key]
	if !ok {
		name.refuse("the function %s", excerpt(name.text))
	}
	return found
}

func (f function) call(name token, args []*node) *node {
	if len(args) < f.fewest || len(args) > f.most {
		name.refuse("the function %q with %d arguments", name.text, len(args))
	}
	return f.build(name.place, args)
}

func nullIf(at place, args []*node) *node {
	return choose(at, []*node{compare(at, equal, args[0], args[1])}, []*node{null(at, voidType), args[0]})
}

// isNaN is false for null.
func isNaN(at place, args []*node) *node {
	return same(at, number(args[0]).as(doubleType), literal(at, doubleType, math.NaN()))
}

func size(at place, args []*node) *node {
	if kind := args[0].typ.Kind; kind != delta.Array && kind != delta.Map {
		args[0].fail("expected an array or a map, not a value of type %s", args[0].typ)
	}
	return operation(at, integerType, unchanged, args[0])
}
