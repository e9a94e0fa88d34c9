package expr

import (
	"slices"
	"strings"
	"time"

	"github.com/deltamount/deltamount/internal/delta"
)

// parser turns tokens into typed nodes, with a method for each level of precedence.
type parser struct {
	tokens  []token // the last is the end
	schema  delta.Schema
	now     time.Time
	depth   int
	columns []string
}

func (p *parser) peek() token { return p.tokens[0] }

func (p *parser) peekSecond() token { return p.tokens[min(1, len(p.tokens)-1)] }

func (p *parser) next() token {
	first := p.tokens[0]
	if first.kind != endToken {
		p.tokens = p.tokens[1:]
	}
	return first
}

// accept takes the next token if it is one of the given keywords or symbols.
func (p *parser) accept(choices ...string) bool {
	if !slices.ContainsFunc(choices, p.peek().is) {
		return false
	}
	p.next()
	return true
}

func (p *parser) expect(text string) {
	if !p.accept(text) {
		p.peek().fail("expected %q", text)
	}
}

func (p *parser) expectKind(kind tokenKind, what string) token {
	if p.peek().kind != kind {
		p.peek().fail("expected %s", what)
	}
	return p.next()
}

// nested parses something that may recurse.
func (p *parser) nested(parse func() *node) *node {
	if p.depth++; p.depth > maxDepth {
		p.peek().fail("the expression is nested more than %d deep", maxDepth)
	}
	defer func() { p.depth-- }()
	return parse()
}

func (p *parser) whole() *node {
	root := p.expression()
	p.expectKind(endToken, "an operator")
	return root
}

func (p *parser) expression() *node {
	return p.nested(func() *node { return p.chain("OR", or, p.conjunction) })
}

func (p *parser) conjunction() *node { return p.chain("AND", and, p.negation) }

func (p *parser) chain(keyword string, join func(a, b *node) *node, operand func() *node) *node {
	operands := []*node{operand()}
	for p.accept(keyword) {
		operands = append(operands, operand())
	}
	return balance(join, operands)
}

// balance joins operands as a shallow tree, so that a long chain does not count as deep.
func balance(join func(a, b *node) *node, operands []*node) *node {
	if len(operands) == 1 {
		return operands[0]
	}
	half := len(operands) / 2
	return join(balance(join, operands[:half]), balance(join, operands[half:]))
}

func (p *parser) negation() *node {
	if p.accept("NOT", "!") {
		return not(p.nested(p.negation))
	}
	return p.predicate()
}

func (p *parser) predicate() *node {
	subject := p.comparison()
	is := p.accept("IS")
	negated := p.accept("NOT")
	var result *node
	switch keyword := p.peek(); {
	case is:
		result = p.identity(subject)
	case p.accept("IN"):
		p.expect("(")
		result = in(keyword.place, subject, p.list())
	case p.accept("BETWEEN"):
		low := p.comparison()
		p.expect("AND")
		result = and(compare(keyword.place, greater|equal, subject, low),
			compare(keyword.place, less|equal, subject, p.comparison()))
	case p.accept("LIKE", "ILIKE"):
		pattern, escape := p.comparison(), `\`
		if p.accept("ESCAPE") {
			escape = p.expectKind(stringToken, "a character in quotes").text
		}
		result = like(keyword, subject, pattern, escape)
	case p.accept("RLIKE", "REGEXP", "COLLATE"):
		keyword.refuse("%s", strings.ToUpper(keyword.text))
	case negated:
		keyword.fail("expected IN, BETWEEN or LIKE")
	default:
		return subject
	}
	if negated {
		return not(result)
	}
	return result
}

// identity parses what follows IS or IS NOT.
func (p *parser) identity(subject *node) *node {
	keyword := p.next()
	switch {
	case keyword.is("NULL"):
		return isNull(subject)
	case keyword.is("UNKNOWN"):
		return isNull(condition(subject))
	case keyword.is("TRUE"), keyword.is("FALSE"):
		return same(keyword.place, condition(subject), literal(keyword.place, booleanType, truth(keyword.is("TRUE"))))
	case keyword.is("DISTINCT"):
		p.expect("FROM")
		return not(same(keyword.place, subject, p.comparison()))
	}
	keyword.fail("expected NULL, TRUE, FALSE or DISTINCT FROM")
	return nil
}

// list parses expressions up to and including a closing parenthesis.
func (p *parser) list() []*node {
	items := []*node{p.expression()}
	for p.accept(",") {
		items = append(items, p.expression())
	}
	p.expect(")")
	return items
}

var comparisons = map[string]ordering{
	"=": equal, "==": equal, "<>": less | greater, "!=": less | greater,
	"<": less, "<=": less | equal, ">": greater, ">=": greater | equal,
}

func (p *parser) comparison() *node {
	left := p.sum()
	for {
		operator := p.peek()
		if wanted, ok := comparisons[operator.text]; ok && p.accept(operator.text) {
			left = compare(operator.place, wanted, left, p.sum())
		} else if p.accept("<=>") {
			left = same(operator.place, left, p.sum())
		} else {
			return left
		}
	}
}

func (p *parser) sum() *node {
	left := p.product()
	for operator := p.peek(); p.accept("+", "-", "||"); operator = p.peek() {
		switch {
		case operator.is("||"):
			left = concat(operator.place, []*node{left, p.product()})
		case p.atInterval():
			left = p.interval(operator, left)
		default:
			left = arithmetic(operator.place, operator.text, left, p.product())
		}
	}
	return left
}

func (p *parser) product() *node {
	left := p.signed()
	for operator := p.peek(); p.accept("*", "/", "%", "DIV"); operator = p.peek() {
		left = arithmetic(operator.place, strings.ToUpper(operator.text), left, p.signed())
	}
	return left
}

func (p *parser) signed() *node {
	sign := p.peek()
	switch {
	case sign.is("-") && p.peekSecond().kind == numberToken:
		// The sign is part of the number, or the smallest integer could not be written.
		p.next()
		return p.casts(numberLiteral(sign.place, "-"+p.next().text))
	case p.accept("-"):
		return negate(sign.place, p.nested(p.signed))
	case p.accept("+"):
		return number(p.nested(p.signed))
	default:
		return p.casts(p.primary())
	}
}

func (p *parser) casts(value *node) *node {
	for operator := p.peek(); p.accept("::"); operator = p.peek() {
		value = cast(operator.place, value, p.typeName())
	}
	return value
}

var reservedWords = []string{"AND", "OR", "NOT", "IN", "IS", "WHEN", "THEN", "ELSE", "END", "AS", "SELECT"}

func (p *parser) primary() *node {
	if p.atInterval() {
		p.peek().refuse("an interval that is not added to or subtracted from a time")
	}
	first := p.next()
	switch {
	case first.kind == numberToken:
		return numberLiteral(first.place, first.text)
	case first.kind == stringToken:
		return p.stringLiteral(first)
	case first.is("("):
		inner := p.expression()
		p.expect(")")
		return inner
	case first.is("NULL"):
		return null(first.place, voidType)
	case first.is("TRUE"), first.is("FALSE"):
		return literal(first.place, booleanType, truth(first.is("TRUE")))
	case first.is("CASE"):
		return p.caseBranches(first.place)
	case first.kind == nameToken:
		return p.column(first)
	case first.kind != wordToken, slices.ContainsFunc(reservedWords, first.is) && p.schema.Index(first.text) < 0:
		first.fail("expected a value")
	case p.accept("("):
		return p.call(first)
	case p.peek().kind == stringToken:
		return typedLiteral(first, p.next())
	case (first.is("CURRENT_DATE") || first.is("CURRENT_TIMESTAMP")) && p.schema.Index(first.text) < 0:
		return p.currentTime(first)
	}
	return p.column(first)
}

func (p *parser) caseBranches(at place) *node {
	var subject *node
	if !p.peek().is("WHEN") {
		subject = p.expression()
	}
	var tests, results []*node
	for p.expect("WHEN"); len(tests) == 0 || p.accept("WHEN"); {
		test := p.expression()
		if subject != nil {
			test = compare(test.place, equal, subject, test)
		}
		p.expect("THEN")
		tests, results = append(tests, test), append(results, p.expression())
	}
	otherwise := null(at, voidType)
	if p.accept("ELSE") {
		otherwise = p.expression()
	}
	p.expect("END")
	return choose(at, tests, append(results, otherwise))
}

// call parses a function's arguments, after the opening parenthesis.
func (p *parser) call(name token) *node {
	switch {
	case name.is("CAST"):
		value := p.expression()
		p.expect("AS")
		target := p.typeName()
		p.expect(")")
		return cast(name.place, value, target)
	case name.is("EXTRACT"):
		field := p.next()
		if !slices.ContainsFunc([]string{"YEAR", "QUARTER", "MONTH", "DAY", "HOUR", "MINUTE"}, field.is) {
			field.refuse("extracting %q", field.text)
		}
		p.expect("FROM")
		return findFunction(field).call(field, p.list())
	case name.is("NOW"), name.is("CURRENT_DATE"), name.is("CURRENT_TIMESTAMP"):
		p.expect(")")
		return p.currentTime(name)
	}
	called := findFunction(name)
	if p.accept(")") {
		return called.call(name, nil)
	}
	return called.call(name, p.list())
}

func (p *parser) currentTime(name token) *node {
	now := literal(name.place, timestampType, p.now.UnixMicro())
	if name.is("CURRENT_DATE") {
		return now.as(dateType)
	}
	return now
}
