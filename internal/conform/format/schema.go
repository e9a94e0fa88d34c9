package format

import (
	"errors"
	"fmt"
)

// Limits on a file's schema. Levels must fit in a byte.
const (
	MaxDepth = 250
	MaxNodes = 300_000
)

// Physical is how a leaf's values are stored.
type Physical int32

// The physical types, and Group for a node that has children instead.
const (
	Group Physical = iota - 1
	Boolean
	Int32
	Int64
	Int96
	Float
	Double
	ByteArray
	FixedLenByteArray
)

func (p Physical) String() string {
	return [...]string{"group", "boolean", "int32", "int64", "int96", "float", "double", "binary", "fixed-length binary"}[p-Group]
}

// Repetition says how often a node occurs in its parent.
type Repetition int32

// The repetitions.
const (
	Required Repetition = iota
	Optional
	Repeated
)

// Node is a field of a Parquet schema.
type Node struct {
	Name       string
	Repetition Repetition
	Physical   Physical
	Length     int32 // FixedLenByteArray
	Annotation Annotation
	ID         int32
	HasID      bool
	Children   []*Node

	// Set by Index.
	Parent         *Node
	MaxDef, MaxRep uint8
	First, End     int // the leaves at or below this node
}

// Index works out the levels and leaf numbers below a root, and returns the leaves.
func (n *Node) Index() []*Node { return n.index(nil) }

func (n *Node) index(leaves []*Node) []*Node {
	n.First = len(leaves)
	if n.Physical != Group {
		leaves = append(leaves, n)
	}
	for _, child := range n.Children {
		child.Parent, child.MaxDef, child.MaxRep = n, n.MaxDef, n.MaxRep
		if child.Repetition != Required {
			child.MaxDef++
		}
		if child.Repetition == Repeated {
			child.MaxRep++
		}
		leaves = child.index(leaves)
	}
	n.End = len(leaves)
	return leaves
}

// Path is the names that lead from the root to the node.
func (n *Node) Path() []string {
	if n.Parent == nil {
		return nil
	}
	return append(n.Parent.Path(), n.Name)
}

// Width is the bytes of one decoded value: 0 for a byte array, 1 for a boolean.
func (n *Node) Width() int {
	return [...]int{Boolean: 1, Int32: 4, Int64: 8, Int96: 12, Float: 4, Double: 8, FixedLenByteArray: int(n.Length)}[n.Physical]
}

// decodeSchema builds the tree from the format's depth-first list.
func decodeSchema(list field) *Node {
	type openGroup struct {
		node    *Node
		missing int32
	}
	var root *Node
	var open []openGroup
	count := 0
	for element := range list.elements {
		node, children := decodeNode(element, root == nil)
		switch count++; {
		case count > MaxNodes:
			list.fail(fmt.Errorf("the schema has more than %d fields", MaxNodes))
		case len(open) > MaxDepth:
			list.fail(fmt.Errorf("the schema is nested more than %d deep", MaxDepth))
		case root == nil:
			root = node
		case len(open) == 0:
			list.fail(errors.New("the schema has fields outside its root"))
		default:
			parent := &open[len(open)-1]
			parent.node.Children = append(parent.node.Children, node)
			parent.missing--
		}
		open = append(open, openGroup{node, children})
		for len(open) > 0 && open[len(open)-1].missing == 0 {
			open = open[:len(open)-1]
		}
	}
	if len(open) > 0 {
		list.fail(errors.New("the schema ends early"))
	}
	return root
}

func decodeNode(element field, isRoot bool) (node *Node, children int32) {
	node = &Node{Physical: Group}
	var converted Annotation
	var scale, precision int32
	for f := range element.members {
		switch f.id {
		case 1:
			node.Physical = Physical(f.int32())
		case 2:
			node.Length = f.int32()
		case 3:
			node.Repetition = Repetition(f.int32())
		case 4:
			node.Name = string(f.bytes())
		case 5:
			children = f.int32()
		case 6:
			converted = fromConverted(f.int32())
		case 7:
			scale = f.int32()
		case 8:
			precision = f.int32()
		case 9:
			node.ID, node.HasID = f.int32(), true
		case 10:
			node.Annotation = decodeLogical(f)
		default:
			f.skip()
		}
	}
	if converted.Kind == Decimal {
		converted.Precision, converted.Scale = precision, scale
	}
	if node.Annotation.Kind == None {
		node.Annotation = converted
	}
	if node.Annotation == SignedInt(32) && node.Physical == Int32 || node.Annotation == SignedInt(64) && node.Physical == Int64 {
		node.Annotation = Annotation{}
	}
	if isRoot || children > 0 {
		node.Physical = Group
	}
	if node.Physical != FixedLenByteArray {
		node.Length = 0
	}
	if children < 0 || node.Physical < Group || node.Physical > FixedLenByteArray ||
		node.Repetition < Required || node.Repetition > Repeated ||
		node.Physical == FixedLenByteArray && (node.Length <= 0 || node.Length > MaxPageSize) {
		element.fail(fmt.Errorf("field %q has an invalid type", node.Name))
	}
	return node, children
}

func (n *Node) count() int {
	total := 1
	for _, child := range n.Children {
		total += child.count()
	}
	return total
}

func (e *encoder) node(n *Node) {
	e.structElement(func() {
		if n.Physical != Group {
			e.int32(1, int32(n.Physical))
		}
		if n.Physical == FixedLenByteArray {
			e.int32(2, n.Length)
		}
		if n.Parent != nil {
			e.int32(3, int32(n.Repetition))
		}
		e.text(4, n.Name)
		if n.Physical == Group {
			e.int32(5, int32(len(n.Children)))
		}
		e.converted(n.Annotation)
		if n.HasID {
			e.int32(9, n.ID)
		}
		if n.Annotation.Kind != None {
			e.structure(10, func() { e.logical(n.Annotation) })
		}
	})
	for _, child := range n.Children {
		e.node(child)
	}
}

func (e *encoder) path(n *Node, depth int) {
	if n.Parent == nil {
		e.list(3, wireBinary, depth)
		return
	}
	e.path(n.Parent, depth+1)
	e.textElement(n.Name)
}
