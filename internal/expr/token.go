package expr

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

type tokenKind uint8

const (
	endToken tokenKind = iota
	wordToken
	symbolToken
	nameToken // in backquotes
	numberToken
	stringToken
)

type token struct {
	place
	kind tokenKind
	text string // without quotes and escapes
}

// is reports whether the token is a keyword, in any case, or a symbol.
func (t token) is(text string) bool {
	return (t.kind == wordToken || t.kind == symbolToken) && strings.EqualFold(t.text, text)
}

// symbols has the longer ones first.
var symbols = strings.Fields("<=> <> <= >= == != || :: - + * / % = < > ! ( ) , .")

func tokenize(sql string) []token {
	var tokens []token
	for at := (place{sql: sql}); ; {
		at.offset = skipBlanks(at)
		next, length := scan(at)
		tokens = append(tokens, next)
		if next.kind == endToken {
			return tokens
		}
		at.offset += length
	}
}

func skipBlanks(at place) int {
	for rest := at.sql[at.offset:]; ; {
		rest = strings.TrimLeftFunc(rest, unicode.IsSpace)
		at.offset = len(at.sql) - len(rest)
		switch {
		case strings.HasPrefix(rest, "--"):
			rest = strings.TrimLeftFunc(rest, func(r rune) bool { return r != '\n' && r != '\r' })
		case strings.HasPrefix(rest, "/*"):
			comment, after, closed := strings.Cut(rest[2:], "*/")
			if !closed {
				at.fail("the comment is not closed")
			}
			if strings.Contains(comment, "/*") {
				at.refuse("a comment within a comment")
			}
			rest = after
		default:
			return at.offset
		}
	}
}

func scan(at place) (token, int) {
	rest := at.sql[at.offset:]
	if rest == "" {
		return token{place: at}, 0
	}
	switch rest[0] {
	case '`':
		return scanQuoted(at, nameToken)
	case '\'', '"':
		return scanQuoted(at, stringToken)
	}
	first, _ := utf8.DecodeRuneInString(rest)
	switch {
	case startsWithDigit(strings.TrimPrefix(rest, ".")):
		text := rest[:numberLength(rest)]
		return token{at, numberToken, text}, len(text)
	case first == '_' || unicode.IsLetter(first):
		text := rest[:wordLength(rest)]
		return token{at, wordToken, text}, len(text)
	}
	for _, symbol := range symbols {
		if strings.HasPrefix(rest, symbol) {
			return token{at, symbolToken, symbol}, len(symbol)
		}
	}
	at.refuse("the character %q", first)
	return token{}, 0
}

func startsWithDigit(text string) bool { return text != "" && '0' <= text[0] && text[0] <= '9' }

func wordLength(text string) int {
	return len(text) - len(strings.TrimLeftFunc(text, func(r rune) bool {
		return r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r) || unicode.IsMark(r)
	}))
}

// numberLength takes in any letters that follow, which numberLiteral then judges.
func numberLength(text string) int {
	end := wordLength(text)
	if strings.HasPrefix(text[end:], ".") {
		end += 1 + wordLength(text[end+1:])
	}
	if rest := text[end:]; strings.ContainsAny(text[end-1:end], "eE") && startsWithDigit(strings.TrimLeft(rest, "+-")) {
		end += 1 + wordLength(rest[1:])
	}
	return end
}

func scanQuoted(at place, kind tokenKind) (token, int) {
	rest := at.sql[at.offset:]
	quote := rest[0]
	var text strings.Builder
	for i := 1; i < len(rest); {
		switch c := rest[i]; {
		case c == quote && (i+1 == len(rest) || rest[i+1] != quote):
			if !utf8.ValidString(text.String()) {
				at.fail("the text is not UTF-8")
			}
			return token{at, kind, text.String()}, i + 1
		case c == quote:
			text.WriteByte(quote)
			i += 2
		case c == '\\' && kind == stringToken && i+1 < len(rest):
			plain, length := unescape(place{at.sql, at.offset + i})
			text.WriteString(plain)
			i += length
		default:
			text.WriteByte(c)
			i++
		}
	}
	at.fail("the quote is not closed")
	return token{}, 0
}

var (
	codePointSyntax = regexp.MustCompile(`^\\(u[[:xdigit:]]{4}|U[[:xdigit:]]{8}|[01][0-7]{2})`)
	// \% and \_ keep their backslash, for LIKE.
	escapes = map[byte]string{'0': "\x00", 'b': "\b", 'n': "\n", 'r': "\r", 't': "\t", 'Z': "\x1a", '%': `\%`, '_': `\_`}
)

func unescape(at place) (plain string, length int) {
	rest := at.sql[at.offset:]
	if escape := codePointSyntax.FindString(rest[:min(len(rest), len(`\U00000000`))]); escape != "" {
		plain, err := strconv.Unquote(`"` + escape + `"`)
		if err != nil {
			at.refuse("the escape %s", escape)
		}
		return plain, len(escape)
	}
	if plain, ok := escapes[rest[1]]; ok {
		return plain, 2
	}
	return rest[1:2], 2
}
