package snapshot

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/deltamount/deltamount/deltaread"
)

func TestBaseNameIsDecodedOnceAndEscaped(t *testing.T) {
	for logPath, want := range map[string]string{
		"a=1/part-0.c000.snappy.parquet":      "part-0.c000.snappy",
		"two%20words%2520.parquet":            "two words%2520",
		"..%2F..%2Fup":                        "..%2F..%2Fup",
		"100%.parquet":                        "100%25",
		"https://host/c/f.parquet?sig=se/ret": "f",
		"bad%FFbyte":                          "bad%25FFbyte",
	} {
		if got := baseName(logPath); got != want {
			t.Errorf("baseName(%q) = %q, want %q", logPath, got, want)
		}
	}
}

func FuzzNamesAreVisibleAndLeadBack(f *testing.F) {
	for _, logPath := range []string{"", "a/", "_x", ".x", "%00", "a%2Fb", strings.Repeat("é", 300), "_" + strings.Repeat("x", 300), strings.Repeat("\x92", 300)} {
		f.Add(logPath, uint64(len(logPath))<<40)
	}
	f.Fuzz(func(t *testing.T, logPath string, id uint64) {
		name := finishName([]byte(baseName(logPath)), id)
		if len(name) > maxName || !isFileName(name) || isHidden(name[0]) || utf8.ValidString(logPath) && !utf8.ValidString(name) {
			t.Errorf("%q gives the name %q", logPath, name)
		}
		if parsed, ok := parseID(name); !ok || parsed != id {
			t.Errorf("%q leads to %x, want %x", name, parsed, id)
		}
	})
}

func TestAHistoryLineHoldsAnySummary(t *testing.T) {
	summary := deltaread.Summary{
		Version: 1 << 40, Operation: "CREATE OR REPLACE TABLE AS SELECT", User: strings.Repeat("ü\x01", 500),
		FilesAdded: 1 << 30, FilesRemoved: 1 << 30, BytesAdded: 1 << 50, BytesRemoved: 1 << 50,
	}
	line := []byte(strings.Repeat(" ", historyLine))
	if err := fillLine(line, summary); err != nil {
		t.Fatal(err)
	}
	var got deltaread.Summary
	if err := json.Unmarshal(line, &got); err != nil || line[historyLine-1] != '\n' || !strings.HasPrefix(summary.User, got.User) {
		t.Fatalf("the line is %q: %v", line, err)
	}
	if got.User = summary.User; got != summary {
		t.Errorf("the line is %q", line)
	}
}
