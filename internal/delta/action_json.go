package delta

import (
	"bufio"
	"bytes"
	"encoding/json"
	"encoding/json/jsontext"
	jsonv2 "encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"
	"unicode/utf8"
)

// MaxLogLine bounds one action, in bytes.
const MaxLogLine = 64 << 20

// ErrInvalidLog marks a log file whose content is wrong, as opposed to one that could not be fetched.
var ErrInvalidLog = errors.New("invalid log file")

// ReadActions streams a file of one action per line. Its size only chooses the buffer.
func ReadActions(file io.Reader, size int64) iter.Seq2[Line, error] {
	return func(yield func(Line, error) bool) {
		lines := bufio.NewReaderSize(file, int(min(size+1, 64<<10)))
		empty := true
		for number, last := 1, false; !last; number++ {
			line, err := readLine(lines)
			if last = errors.Is(err, io.EOF); err != nil && !last {
				yield(Line{}, err)
				return
			}
			if line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\ufeff"))); len(line) == 0 {
				continue
			}
			empty = false
			action, err := parseLine(line)
			if err != nil {
				yield(Line{}, fmt.Errorf("%w: line %d: %w", ErrInvalidLog, number, err))
				return
			}
			if !yield(action, nil) {
				return
			}
		}
		if empty {
			yield(Line{}, fmt.Errorf("%w: it is empty", ErrInvalidLog))
		}
	}
}

func readLine(lines *bufio.Reader) ([]byte, error) {
	var pieces [][]byte
	for length := 0; ; {
		piece, err := lines.ReadSlice('\n')
		switch length += len(piece); {
		case length > MaxLogLine:
			return nil, fmt.Errorf("%w: a line is longer than the limit of %d MiB", ErrInvalidLog, MaxLogLine>>20)
		case errors.Is(err, bufio.ErrBufferFull):
			pieces = append(pieces, bytes.Clone(piece))
		case pieces == nil:
			return piece, err
		default:
			return bytes.Join(append(pieces, piece), nil), err
		}
	}
}

var (
	usualOptions = jsonv2.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	// Some writers leave numbers and booleans unquoted in properties and tags.
	tolerantOptions = jsonv2.JoinOptions(usualOptions, jsonv2.WithUnmarshalers(jsonv2.UnmarshalFromFunc(
		func(decoder *jsontext.Decoder, texts *map[string]string) error {
			return (*PartitionValues)(texts).UnmarshalJSONFrom(decoder)
		})))
	stringOrNonFinite = regexp.MustCompile(`"(?:[^"\\]|\\.)*"?|NaN|-?Infinity`)
)

// ParseAction reads one action. A line that ends too soon gives io.ErrUnexpectedEOF.
func ParseAction(text []byte) (Action, error) {
	line, err := parseLine(text)
	return line.Action, err
}

func parseLine(text []byte) (Line, error) {
	var action Action
	if err := jsonv2.Unmarshal(text, &action, usualOptions); err != nil {
		action, text = Action{}, quoteNonFinite(text)
		if err := jsonv2.Unmarshal(text, &action, tolerantOptions); err != nil {
			return Line{}, err
		}
	}
	if action.CommitInfo == nil && !utf8.Valid(text) {
		return Line{}, errors.New("the text is not UTF-8")
	}
	return Line{action, text}, action.check()
}

// quoteNonFinite repairs the bare NaN and Infinity that Python writes into JSON.
func quoteNonFinite(line []byte) []byte {
	if !bytes.Contains(line, []byte("NaN")) && !bytes.Contains(line, []byte("Infinity")) {
		return line
	}
	return stringOrNonFinite.ReplaceAllFunc(line, func(token []byte) []byte {
		if token[0] == '"' {
			return token
		}
		return fmt.Appendf(nil, "%q", token)
	})
}

func (a Action) check() error {
	switch {
	case a.Add != nil && a.Add.Path == "", a.Remove != nil && a.Remove.Path == "":
		return errors.New("a file action has no path")
	case a.Add != nil && a.Add.Size < 0:
		return errors.New("an add action has a negative size")
	case a.Protocol != nil && a.Protocol.MinReaderVersion < 1:
		return errors.New("the protocol action has no minReaderVersion")
	default:
		return nil
	}
}

// UnmarshalJSON keeps the fields that have the usual types and ignores the rest, since the protocol
// lets a writer put any JSON here.
func (c *CommitInfo) UnmarshalJSON(data []byte) error {
	type plain CommitInfo
	if jsonv2.Unmarshal(data, (*plain)(c), usualOptions) == nil {
		return nil
	}
	*c = CommitInfo{} // this decoder is slower, but goes on after a mismatch
	var mismatch *json.UnmarshalTypeError
	if err := json.Unmarshal(data, (*plain)(c)); !errors.As(err, &mismatch) {
		return err
	}
	return nil
}
