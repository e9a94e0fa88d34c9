package snapshot

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"strings"

	"github.com/deltamount/deltamount/deltaread"
)

// historyLine is the length to which every line is padded. Readers trust a file's size, and this
// way neither `ls -l` nor `tail` has to read a hundred thousand commits to learn it.
const historyLine = 256

// History is history.jsonl at one moment: a line for each version, oldest first.
type History struct {
	versions *deltaread.Versions
	numbers  []int64
}

// History reads no commit.
func (t *Table) History(ctx context.Context) (History, error) {
	versions, err := t.Versions(ctx, Fresh)
	if errors.Is(err, deltaread.ErrNoTable) {
		return History{}, nil
	}
	if err != nil {
		return History{}, err
	}
	return History{versions, versions.All()}, nil
}

// Size is in bytes.
func (h History) Size() int64 { return int64(len(h.numbers)) * historyLine }

// Stamp is equal for two histories of a table only if their bytes are.
func (h History) Stamp() [3]int64 {
	if len(h.numbers) == 0 {
		return [3]int64{}
	}
	return [3]int64{int64(h.versions.Epoch()), h.numbers[0], int64(len(h.numbers))}
}

// ReadAt reads only the commits whose lines it returns. It is short only at the end.
func (h History) ReadAt(ctx context.Context, p []byte, offset int64) (int, error) {
	if offset >= h.Size() {
		return 0, nil
	}
	end := min(offset+int64(len(p)), h.Size())
	numbers := h.numbers[offset/historyLine : (end+historyLine-1)/historyLine]
	lines := bytes.Repeat([]byte(" "), len(numbers)*historyLine)
	for i, number := range numbers { // in order, so that the log reader fetches ahead
		summary, err := h.versions.Summary(ctx, number)
		if err != nil {
			return 0, err
		}
		if err := fillLine(lines[i*historyLine:][:historyLine], summary); err != nil {
			return 0, err
		}
	}
	return copy(p, lines[offset%historyLine:]), nil
}

// fillLine cuts the longer of the user's and the operation's names until the line fits.
func fillLine(line []byte, summary deltaread.Summary) error {
	for {
		text, err := json.Marshal(summary)
		if err != nil {
			return err
		}
		excess := len(text) + 1 - len(line)
		if excess <= 0 {
			copy(line, text)
			line[len(line)-1] = '\n'
			return nil
		}
		longest := &summary.User
		if len(summary.Operation) > len(summary.User) {
			longest = &summary.Operation
		}
		if *longest == "" {
			return errors.New("a commit's summary does not fit a line of history.jsonl")
		}
		*longest = strings.ToValidUTF8((*longest)[:max(0, len(*longest)-excess)], "")
	}
}
