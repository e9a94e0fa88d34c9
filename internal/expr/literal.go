package expr

import (
	"encoding/hex"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/deltamount/deltamount/internal/delta"
)

var numberSuffixes = map[string]delta.Kind{
	"Y": delta.Byte, "S": delta.Short, "L": delta.Long, "F": delta.Float, "D": delta.Double, "BD": delta.Decimal,
}

// numberLiteral gives a number the narrowest of integer, long and decimal that holds it, unless an
// exponent makes it a double or a suffix names its type.
func numberLiteral(at place, text string) *node {
	text = strings.ToUpper(text)
	digits := strings.TrimRight(text, "YSLFDB")
	kind, known := numberSuffixes[text[len(digits):]]
	if digits == text {
		kind, known = delta.Decimal, true
		if whole, err := strconv.ParseInt(text, 10, 64); err == nil {
			if kind = delta.Long; fits(whole, delta.Integer) {
				kind = delta.Integer
			}
		} else if strings.Contains(text, "E") {
			kind = delta.Double
		}
	}
	if _, ok := parseRat(digits); !ok || !known {
		at.fail("%s is not a number", excerpt(text))
	}
	t := delta.Type{Kind: kind}
	if kind == delta.Decimal {
		whole, fraction, _ := strings.Cut(strings.TrimLeft(digits, "-0"), ".")
		t = decimalType(max(1, len(whole)+len(fraction)), len(fraction))
		if t.Precision > delta.MaxPrecision || strings.Contains(digits, "E") {
			at.refuse("a decimal with an exponent or more than %d digits", delta.MaxPrecision)
		}
	}
	value := literal(at, stringType, digits).as(t)
	if isFloating(t) && math.IsInf(value.constant.floats[0], 0) {
		at.fail("%s is too large for a %s", excerpt(text), t)
	}
	return value
}

func (p *parser) stringLiteral(first token) *node {
	// Spark reads "name" as a string and most other dialects as a column. Either guess could
	// delete the wrong rows.
	if first.sql[first.offset] == '"' && p.schema.Index(first.text) >= 0 {
		first.fail("%q could be a column or a string; put a column in backquotes and a string in single quotes", first.text)
	}
	parts := []string{first.text}
	for p.peek().kind == stringToken {
		parts = append(parts, p.next().text)
	}
	return literal(first.place, stringType, strings.Join(parts, ""))
}

func typedLiteral(name, value token) *node {
	if name.is("X") {
		decoded, err := hex.DecodeString(strings.Repeat("0", len(value.text)%2) + value.text)
		if err != nil {
			value.fail("expected hexadecimal digits")
		}
		return literal(name.place, binaryType, string(decoded))
	}
	t := delta.Type{Kind: typeNames[strings.ToLower(name.text)]}
	if !isTemporal(t) {
		value.fail("expected an operator")
	}
	if moment, err := parseMoment(value.text); t.Kind == delta.TimestampNTZ && err == nil && moment.zoned {
		value.fail("a timestamp_ntz has no time zone")
	}
	return literal(value.place, stringType, value.text).as(t)
}

var typeNames = map[string]delta.Kind{
	"boolean": delta.Boolean, "tinyint": delta.Byte, "byte": delta.Byte, "smallint": delta.Short, "short": delta.Short,
	"int": delta.Integer, "integer": delta.Integer, "bigint": delta.Long, "long": delta.Long,
	"float": delta.Float, "real": delta.Float, "double": delta.Double,
	"decimal": delta.Decimal, "dec": delta.Decimal, "numeric": delta.Decimal,
	"string": delta.String, "binary": delta.Binary, "date": delta.Date,
	"timestamp": delta.Timestamp, "timestamp_ltz": delta.Timestamp, "timestamp_ntz": delta.TimestampNTZ,
}

func (p *parser) typeName() delta.Type {
	name := p.expectKind(wordToken, "a type")
	kind, ok := typeNames[strings.ToLower(name.text)]
	if !ok {
		name.refuse("the type %s", excerpt(name.text))
	}
	if kind != delta.Decimal {
		return delta.Type{Kind: kind}
	}
	precision, scale := "10", "0"
	if p.accept("(") {
		precision = p.expectKind(numberToken, "a precision").text
		if p.accept(",") {
			scale = p.expectKind(numberToken, "a scale").text
		}
		p.expect(")")
	}
	t := delta.ParsePrimitive(fmt.Sprintf("decimal(%s,%s)", precision, scale))
	if t.Kind != delta.Decimal {
		name.fail("a decimal has 1 to %d digits, and a scale no larger", delta.MaxPrecision)
	}
	return t
}

func (p *parser) atInterval() bool {
	amount := p.peekSecond()
	return p.peek().is("INTERVAL") &&
		(amount.kind == numberToken || amount.kind == stringToken || amount.is("-") && p.schema.Index("interval") < 0)
}

// interval parses INTERVAL 3 DAYS, INTERVAL '3' DAY or INTERVAL '3 days', and moves a time by it.
func (p *parser) interval(operator token, moment *node) *node {
	at := p.next().place
	text := ""
	if p.accept("-") {
		text = "-"
	}
	text += p.next().text
	words := strings.Fields(text)
	if len(words) == 1 {
		words = append(words, p.expectKind(wordToken, "a unit such as DAY").text)
	}
	if len(words) != 2 {
		at.refuse("an interval that is not one number and one unit")
	}
	amount, err := strconv.ParseInt(words[0], 10, 32)
	if err != nil {
		at.refuse("the interval length %s", excerpt(words[0]))
	}
	if operator.is("-") {
		amount = -amount
	}
	return shift(at, moment, amount, strings.TrimSuffix(strings.ToLower(words[1]), "s"))
}
