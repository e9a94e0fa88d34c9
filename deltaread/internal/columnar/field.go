package columnar

import (
	"slices"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/schema"

	"github.com/deltamount/deltamount/internal/delta"
)

type shape uint8

const (
	leafShape shape = iota
	structShape
	listShape // one child: the element
	mapShape  // two children: key and value
)

// Field is a node of a file's schema. Lists and maps are known by their shape, since writers name
// their inner levels differently. Child and Select accept a nil Field.
type Field struct {
	name     string
	shape    shape
	children []*Field
	present  int16 // the definition level from which it is not null
	repeats  int16 // the repetition level that continues a list or a map
	column   int   // of a leaf
	logical  schema.LogicalType
}

// newField returns nil for a node that no action uses, such as an empty struct.
func newField(columns *schema.Schema, node schema.Node, present, repeats int16, depth int) *Field {
	if depth > 4*delta.MaxSchemaDepth {
		panic("its schema is nested too deeply")
	}
	if depth > 0 && node.RepetitionType() != parquet.Repetitions.Required {
		present++
	}
	field := &Field{name: node.Name(), present: present, logical: node.LogicalType()}
	group, ok := node.(*schema.GroupNode)
	if !ok {
		field.column = columns.ColumnIndexByNode(node)
		return field
	}
	if depth > 0 && group.NumFields() == 1 && isRepeated(group.Field(0)) {
		field.repeats = repeats + 1
		return field.holding(newField(columns, group.Field(0), present, field.repeats, depth+1))
	}
	field.shape = structShape
	for i := range group.NumFields() {
		if isRepeated(group.Field(i)) {
			continue
		}
		if child := newField(columns, group.Field(i), present, repeats, depth+1); child != nil {
			field.children = append(field.children, child)
		}
	}
	if field.children == nil {
		return nil
	}
	return field
}

func isRepeated(node schema.Node) bool { return node.RepetitionType() == parquet.Repetitions.Repeated }

// holding makes f a list or a map of the repeated entry.
func (f *Field) holding(entry *Field) *Field {
	_, isList := f.logical.(schema.ListLogicalType)
	switch {
	case entry == nil:
		return nil
	case len(entry.children) == 2 && !isList:
		f.shape, f.children = mapShape, entry.children
	case len(entry.children) == 1 && entry.name != "array":
		f.shape, f.children = listShape, entry.children
	default:
		f.shape, f.children = listShape, []*Field{entry}
	}
	return f
}

// Child finds a member of a struct. It returns nil if there is none.
func (f *Field) Child(name string) *Field {
	if f == nil || f.shape != structShape {
		return nil
	}
	if i := slices.IndexFunc(f.children, func(child *Field) bool { return child.name == name }); i >= 0 {
		return f.children[i]
	}
	return nil
}

// Select is a struct with only the given members. It returns nil if it has none of them.
func (f *Field) Select(names ...string) *Field {
	var children []*Field
	for _, name := range names {
		if child := f.Child(name); child != nil {
			children = append(children, child)
		}
	}
	if children == nil {
		return nil
	}
	narrowed := *f
	narrowed.children = children
	return &narrowed
}

func (f *Field) leaves() []*Field {
	if f == nil {
		return nil
	}
	if f.shape == leafShape {
		return []*Field{f}
	}
	var leaves []*Field
	for _, child := range f.children {
		leaves = append(leaves, child.leaves()...)
	}
	return leaves
}
