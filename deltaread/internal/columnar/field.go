package columnar

import (
	"slices"

	"github.com/deltamount/deltamount/internal/conform/format"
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
	node     *format.Node
	shape    shape
	children []*Field
}

// newField returns nil for a node that no action uses, such as an empty struct.
func newField(node *format.Node) *Field {
	field := &Field{node: node}
	if node.Physical != format.Group {
		return field
	}
	if len(node.Children) == 1 && node.Children[0].Repetition == format.Repeated {
		return field.holding(newField(node.Children[0]))
	}
	field.shape = structShape
	for _, member := range node.Children {
		if child := newField(member); child != nil && member.Repetition != format.Repeated {
			field.children = append(field.children, child)
		}
	}
	if field.children == nil {
		return nil
	}
	return field
}

// holding makes f a list or a map of the repeated entry.
func (f *Field) holding(entry *Field) *Field {
	switch {
	case entry == nil:
		return nil
	case len(entry.children) == 2 && f.node.Annotation.Kind != format.List:
		f.shape, f.children = mapShape, entry.children
	case len(entry.children) == 1 && entry.node.Name != "array":
		f.shape, f.children = listShape, entry.children
	default:
		f.shape, f.children = listShape, []*Field{entry}
	}
	return f
}

// present is the definition level from which the field is not null.
func (f *Field) present() uint8 { return f.node.MaxDef }

// Child finds a member of a struct. It returns nil if there is none.
func (f *Field) Child(name string) *Field {
	if f == nil || f.shape != structShape {
		return nil
	}
	if i := slices.IndexFunc(f.children, func(child *Field) bool { return child.node.Name == name }); i >= 0 {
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
