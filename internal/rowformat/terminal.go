package rowformat

import (
	"io"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// movesCursor reports whether a terminal may take a character as a command, or reorder text for it.
func movesCursor(r rune) bool {
	return unicode.IsControl(r) || r > unicode.MaxLatin1 && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// Printable escapes whatever in text a terminal would not simply show on one line.
func Printable(text string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, movesCursor) {
		return text
	}
	var shown strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if character := text[:size]; movesCursor(r) || r == utf8.RuneError && size == 1 {
			shown.WriteString(strings.Trim(strconv.QuoteToASCII(character), `"`))
		} else {
			shown.WriteString(character)
		}
		text = text[size:]
	}
	return shown.String()
}

// PrintableLines is Printable for text of several lines.
func PrintableLines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = Printable(line)
	}
	return strings.Join(lines, "\n")
}

// Terminal applies PrintableLines to each write, which must hold whole characters.
type Terminal struct{ Screen io.Writer }

func (t Terminal) Write(text []byte) (int, error) {
	if _, err := io.WriteString(t.Screen, PrintableLines(string(text))); err != nil {
		return 0, err
	}
	return len(text), nil
}
