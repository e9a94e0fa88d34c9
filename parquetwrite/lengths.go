package parquetwrite

import (
	"context"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/deltamount/deltamount/internal/delta"
)

// Spark stores char(n) and varchar(n) as strings, and the declared type in the field's metadata.
const declaredTypeKey = "__CHAR_VARCHAR_TYPE_STRING"

// typeWord matches a word of a type such as struct<a:varchar(3)>. Before a colon it is a name.
var typeWord = regexp.MustCompile("(`[^`]*`|[^<>,:( ]+)(?:\\((\\d+)\\))?(:?)")

func hasLengths(column delta.Field) (found bool) {
	delta.Schema{column}.Walk(func(_ []string, field delta.Field) {
		_, declared := field.Metadata[declaredTypeKey]
		found = found || declared
	})
	return found
}

// lengthLimits mirrors a type: a limit for a string, or the limits of a nested type's children.
type lengthLimits struct {
	most     int // 0 is no limit
	children []lengthLimits
}

// declaredLengths lists a limit for each string type in a declaration, in order.
func declaredLengths(declaration string) []int {
	lengths := []int{}
	for _, word := range typeWord.FindAllStringSubmatch(strings.ToLower(declaration), -1) {
		if word[3] == "" && (word[1] == "string" || word[1] == "char" || word[1] == "varchar") {
			most, _ := strconv.Atoi(word[2]) // a plain string has none
			lengths = append(lengths, most)
		}
	}
	return lengths
}

// fieldLimits takes the limits from the declaration of an enclosing field, or else from the field's own.
func fieldLimits(field delta.Field, declared *[]int) (lengthLimits, bool) {
	declaration, ok := field.Text(declaredTypeKey)
	if !ok || declared != nil {
		return typeLimits(field.Type, declared)
	}
	own := declaredLengths(declaration)
	limits, ok := typeLimits(field.Type, &own)
	return limits, ok && len(own) == 0
}

func typeLimits(t delta.Type, declared *[]int) (limits lengthLimits, ok bool) {
	if t.Kind == delta.String && declared != nil {
		if len(*declared) == 0 {
			return limits, false
		}
		limits.most, *declared = (*declared)[0], (*declared)[1:]
	}
	members := t.Fields
	for _, inner := range []*delta.Type{t.Key, t.Element} {
		if inner != nil {
			members = append(members, delta.Field{Type: *inner})
		}
	}
	for _, member := range members {
		child, ok := fieldLimits(member, declared)
		if !ok {
			return limits, false
		}
		limits.children = append(limits.children, child)
	}
	return limits, true
}

func lengthRule(column delta.Field) (rule, error) {
	limits, ok := fieldLimits(column, nil)
	if !ok {
		return rule{}, refuse(useAnotherWriter, "the char or varchar declaration of column %q is %w", column.Name, delta.ErrUnsupported)
	}
	columns := []string{column.Name}
	return rule{columns, func(_ context.Context, batch arrow.RecordBatch) error {
		arrays, err := columnsOf(batch, columns)
		if err != nil {
			return err
		}
		if text, most := limits.excess(arrays[0], 0, arrays[0].Len()); most > 0 {
			return refuse("shorten the value", "column %q has %.100q, which is longer than its char or varchar length of %d", column.Name, text, most)
		}
		return nil
	}}, nil
}

// excess finds a string in some rows that is too long, and its limit.
func (l lengthLimits) excess(values arrow.Array, first, end int) (text string, most int) {
	if l.most == 0 && l.children == nil {
		return "", 0
	}
	for row := first; row < end && most == 0; row++ {
		if values.IsNull(row) {
			continue
		}
		switch values := values.(type) {
		case *array.String:
			if text = values.Value(row); len(text) > l.most && utf8.RuneCountInString(text) > l.most {
				most = l.most
			}
		case *array.Struct:
			for i := 0; i < len(l.children) && most == 0; i++ {
				text, most = l.children[i].excess(values.Field(i), row, row+1)
			}
		case *array.Map:
			from, to := values.ValueOffsets(row)
			text, most = l.excess(values.ListValues(), int(from), int(to))
		case *array.List:
			from, to := values.ValueOffsets(row)
			text, most = l.children[0].excess(values.ListValues(), int(from), int(to))
		}
	}
	return text, most
}
