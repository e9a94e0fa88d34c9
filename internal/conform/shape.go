package conform

import (
	"regexp"

	"github.com/deltamount/deltamount/internal/conform/format"
	"github.com/deltamount/deltamount/internal/delta"
)

// shape is a stored node seen as a value of some type, whichever of the format's old or new
// spellings of lists and maps it uses. The zero shape is a field that the file lacks.
type shape struct {
	*format.Node
	// element is set where a repeated node stands for one of its repetitions, not for their list.
	element bool
}

func (s shape) isBareList() bool { return s.Repetition == format.Repeated && !s.element }

// onlyRepeatedChild is the middle level of a list or map.
func (s shape) onlyRepeatedChild(kind format.Kind) (*format.Node, bool) {
	if s.isBareList() || s.Annotation.Kind != kind || len(s.Children) != 1 {
		return nil, false
	}
	return s.Children[0], s.Children[0].Repetition == format.Repeated
}

// asList follows the format's backward-compatibility rules.
func (s shape) asList() (repeated *format.Node, element shape, ok bool) {
	if s.isBareList() {
		return s.Node, shape{s.Node, true}, true
	}
	if repeated, ok = s.onlyRepeatedChild(format.List); !ok {
		return nil, shape{}, false
	}
	if len(repeated.Children) != 1 || repeated.Children[0].Repetition == format.Repeated ||
		repeated.Name == "array" || repeated.Name == s.Name+"_tuple" {
		return repeated, shape{repeated, true}, true
	}
	return repeated, shape{Node: repeated.Children[0]}, true
}

func (s shape) asMap() (repeated *format.Node, key, value shape, ok bool) {
	if repeated, ok = s.onlyRepeatedChild(format.Map); !ok || len(repeated.Children) < 1 || len(repeated.Children) > 2 {
		return nil, key, value, false
	}
	if len(repeated.Children) == 2 {
		value.Node = repeated.Children[1]
	}
	return repeated, shape{Node: repeated.Children[0]}, value, true
}

// asPairs sees a list of structs of a key and a value as a map, which is how polars writes one.
func (s shape) asPairs() (repeated *format.Node, pair, key, value shape, ok bool) {
	if repeated, pair, ok = s.asList(); !ok || !pair.isStruct() || len(pair.Children) != 2 {
		return nil, pair, key, value, false
	}
	key.Node, value.Node = pair.Children[0], pair.Children[1]
	return repeated, pair, key, value, key.Name == "key" && value.Name == "value"
}

func (s shape) isStruct() bool {
	return s.Physical == format.Group && !s.isBareList() && s.Annotation.Kind != format.List && s.Annotation.Kind != format.Map
}

func (s shape) isLeaf() bool { return s.Physical != format.Group && !s.isBareList() }

func (s shape) String() string {
	switch {
	case s.isBareList():
		return "list"
	case s.Annotation.Kind != format.None:
		return s.Annotation.String()
	case s.isStruct():
		return "struct"
	default:
		return s.Physical.String()
	}
}

var pandasIndex = regexp.MustCompile(`^__index_level_\d+__$`)

// SchemaOf is the table schema that holds a file's values. Every column is nullable, and pandas'
// unnamed index is left out.
func SchemaOf(f *Footer) (delta.Schema, error) { return fieldsOf(f.file.Root, "") }

func fieldsOf(group *format.Node, path string) ([]delta.Field, error) {
	var fields []delta.Field
	seen := map[string]bool{}
	for _, child := range group.Children {
		if group.Parent == nil && pandasIndex.MatchString(child.Name) {
			continue
		}
		if seen[foldCase(child.Name)] {
			return nil, errTwice(join(path, child.Name))
		}
		seen[foldCase(child.Name)] = true
		fieldType, err := shape{Node: child}.deltaType(join(path, child.Name))
		if err != nil {
			return nil, err
		}
		fields = append(fields, delta.Field{Name: child.Name, Type: *fieldType, Nullable: true})
	}
	if len(fields) == 0 {
		return nil, refuse(remedyRewrite, "the file, or a struct in it, has no columns")
	}
	return fields, nil
}

func (s shape) deltaType(path string) (t *delta.Type, err error) {
	t = &delta.Type{Kind: delta.Void}
	if s.Node == nil {
		return t, nil
	}
	if _, element, ok := s.asList(); ok {
		t.Kind, t.ContainsNull = delta.Array, true
		t.Element, err = element.deltaType(path + ".element")
		return t, err
	}
	if _, key, value, ok := s.asMap(); ok {
		t.Kind, t.ContainsNull = delta.Map, true
		if t.Key, err = key.deltaType(path + ".key"); err == nil {
			t.Element, err = value.deltaType(path + ".value")
		}
		return t, err
	}
	switch {
	case s.isStruct() && s.Annotation.Kind == format.Variant:
		t.Kind = delta.Variant
	case s.isStruct():
		t.Kind = delta.Struct
		t.Fields, err = fieldsOf(s.Node, path)
	default:
		if *t = naturalType(s.Node); t.Kind == delta.Unknown {
			err = refuse(remedyType, "column %q is of type %s, which Delta tables cannot hold", path, s)
		}
	}
	return t, err
}
