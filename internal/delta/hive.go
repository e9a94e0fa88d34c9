package delta

import "strings"

// HiveNull stands for a null in a col=value directory name.
const HiveNull = "__HIVE_DEFAULT_PARTITION__"

// HiveSegment is the col=value directory name for a partition value, where "" is null.
func HiveSegment(column, text string) string {
	switch text {
	case "":
		return EscapeHive(column) + "=" + HiveNull
	case HiveNull:
		return EscapeHive(column) + "=%5F" + HiveNull[1:]
	default:
		return EscapeHive(column) + "=" + EscapeHive(text)
	}
}

// ParseHiveSegment reverses HiveSegment. It reports false for a name that is not col=value.
func ParseHiveSegment(name string) (column, text string, ok bool) {
	column, text, ok = strings.Cut(name, "=")
	if !ok || column == "" {
		return "", "", false
	}
	if text == HiveNull {
		text = ""
	}
	return unescape(column), unescape(text), true
}

var hiveEscaped = func() (escaped [256]bool) {
	for c := range byte(' ') {
		escaped[c] = true
	}
	for _, c := range []byte("\"#%'*/:=?\\\x7f{}[]^") {
		escaped[c] = true
	}
	return escaped
}()

// EscapeHive percent-encodes the bytes that mean something in a path, a glob or a URL.
func EscapeHive(text string) string {
	const digits = "0123456789ABCDEF"
	var escaped []byte
	done := 0
	for i := range len(text) {
		if c := text[i]; hiveEscaped[c] {
			escaped = append(append(escaped, text[done:i]...), '%', digits[c>>4], digits[c&15])
			done = i + 1
		}
	}
	if done == 0 {
		return text
	}
	return string(escaped) + text[done:]
}
