package delta

import (
	"strconv"
	"strings"
)

// CanonicalPath is equal for every spelling of one path in a log. It is for comparing, not opening.
func CanonicalPath(path string) string {
	if strings.IndexByte(path, '%') >= 0 {
		path = unescape(path)
	}
	if local, ok := strings.CutPrefix(path, "file:"); ok && strings.HasPrefix(local, "/") {
		return "/" + strings.TrimLeft(local, "/")
	}
	return path
}

// unescape decodes %XX and leaves a stray % alone, as Hive does.
func unescape(text string) string {
	var plain strings.Builder
	plain.Grow(len(text))
	for {
		before, after, found := strings.Cut(text, "%")
		plain.WriteString(before)
		if !found {
			return plain.String()
		}
		code, err := strconv.ParseUint(after[:min(2, len(after))], 16, 8)
		if err != nil || len(after) < 2 {
			plain.WriteByte('%')
			text = after
			continue
		}
		plain.WriteByte(byte(code))
		text = after[2:]
	}
}
