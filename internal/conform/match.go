package conform

import (
	"fmt"
	"slices"

	"github.com/deltamount/deltamount/internal/conform/format"
	"github.com/deltamount/deltamount/internal/delta"
)

// leaf says where one leaf of the result comes from.
type leaf struct {
	node *format.Node
	path string // logical, for messages
	kind delta.Type

	source  *format.Node // nil if every row is the same
	levels  levelMap
	convert conversion
	// unknownShift marks a conversion that refuses old times in Spark's legacy calendar.
	unknownShift bool

	// borrowed marks a field that the file lacks. Only its source's levels are used, down to
	// sharedRep, to learn where the field's parent is present.
	borrowed  bool
	sharedRep uint8

	constant []byte // without a source; nil for null
}

// level is what a stored definition level becomes.
type level struct {
	to    uint8
	fault func() error // if the level must not occur
}

// levelMap is indexed by stored definition level. While the schema is walked, its last entry stands
// for "present so far".
type levelMap []level

func (m levelMap) present() uint8 { return m[len(m)-1].to }

// descend steps to a node that adds a level in the file, in the result, in both or in neither.
func (m levelMap) descend(inStored, inResult bool, whenNull func() error) levelMap {
	next := level{to: m.present()}
	if inResult {
		next.to++
	}
	m = append(make(levelMap, 0, len(m)+1), m...)
	if m[len(m)-1].fault = whenNull; !inStored {
		m = m[:len(m)-1]
	}
	return append(m, next)
}

func (m levelMap) isIdentity() bool {
	for stored, level := range m {
		if int(level.to) != stored {
			return false
		}
	}
	return true
}

// place is a position in the table's schema, with what the file has above it.
type place struct {
	path     string
	nullable bool // in the table
	always   bool // required in the result, whatever the table says: map keys and variants' parts

	parent *format.Node // the nearest stored ancestor
	levels levelMap     // down to parent
	lost   bool         // an ancestor is missing from the file, so levels are final
}

func join(path, name string) string {
	if path == "" {
		return name
	}
	return path + "." + name
}

// matcher walks the table's schema beside the file's, and builds the result's schema and leaves.
type matcher struct {
	Target
	footer *Footer
	leaves []leaf
}

func (m *matcher) root() (*format.Node, error) {
	root := &format.Node{Name: "schema", Physical: format.Group}
	stored := m.footer.file.Root
	if err := m.members(root, m.Schema, stored, place{parent: stored, levels: levelMap{{}}}, false); err != nil {
		return nil, err
	}
	root.Index()
	return root, nil
}

// members fills in a struct. The stored group is nil if the file lacks it.
func (m *matcher) members(out *format.Node, fields []delta.Field, stored *format.Node, at place, variant bool) error {
	if len(fields) == 0 {
		return refuse(remedyRewrite, "Parquet cannot hold a table or struct %q that has no columns", at.path)
	}
	found, err := m.find(fields, stored, at.path)
	if err != nil {
		return err
	}
	for i, field := range fields {
		node := &format.Node{Name: field.Name}
		if m.Incoming && m.Mapping != delta.MappingNone {
			node.Name = field.PhysicalName(m.Mapping)
			node.ID, node.HasID = field.ID()
		}
		out.Children = append(out.Children, node)
		here := at
		here.path, here.nullable, here.always = join(at.path, field.Name), field.Nullable, variant
		if constant, ok := m.Constants[field.Name]; ok && at.path == "" {
			err = m.constant(node, field.Type, constant, here)
		} else {
			err = m.value(node, field.Type, shape{Node: found[i]}, here)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// repetition decides between required and optional. A served version must read as one schema, and
// writers differ, so whatever is nested is optional. A NOT NULL column stays as it is stored, which
// no reader minds and which spares both Spark's files and delta-rs's a rewrite.
func (m *matcher) repetition(stored shape, at place) format.Repetition {
	topLevel := at.parent.Parent == nil && !at.lost
	switch {
	case at.always, !at.nullable && !topLevel && m.Incoming:
		return format.Required
	case !at.nullable && topLevel && stored.Node != nil && stored.Repetition == format.Required:
		return format.Required
	default:
		return format.Optional
	}
}

// whenNull is the error for a null at a place, or nil if there may be one.
func (m *matcher) whenNull(at place) func() error {
	if !at.always && (at.nullable || !m.Incoming) {
		return nil
	}
	path := at.path
	return func() error { return errNull(path) }
}

func errNull(path string) error {
	return refuse(remedyNulls, "column %q is NOT NULL, but a row has null for it", path)
}

func (m *matcher) value(out *format.Node, t delta.Type, stored shape, at place) error {
	if t.Kind == delta.Unknown {
		return refuse(remedyType, "column %q is of type %s, which is not supported", at.path, t)
	}
	if stored.Node == nil || stored.First == stored.End || t.Kind == delta.Void && !m.Incoming && stored.Annotation.Kind != format.Null {
		return m.missing(out, t, nil, at)
	}
	if out.Repetition = m.repetition(stored, at); stored.isLeaf() && stored.Annotation.Kind == format.Null && t.Kind != delta.Void {
		return m.missing(out, t, nil, at)
	}
	inside := at
	inside.parent = stored.Node
	inside.levels = at.levels.descend(stored.Repetition == format.Optional, out.Repetition == format.Optional, m.whenNull(at))
	if t.Kind.IsPrimitive() && stored.isLeaf() {
		makeLeaf(out, t)
		if convert, ok := chooseConversion(stored.Node, out, t, m.Incoming); ok {
			m.leaves = append(m.leaves, leaf{node: out, path: at.path, kind: t, source: stored.Node, levels: inside.levels, convert: convert})
			m.footer.rebase(&m.leaves[len(m.leaves)-1])
			return nil
		}
	}
	if matched, err := m.container(out, t, stored, inside); matched {
		return err
	}
	if stored.isLeaf() && m.footer.allNull(stored.Node) { // DuckDB and pandas give such a column a type of their own choosing
		return m.missing(out, t, stored.Node, at)
	}
	return m.footer.mismatch(at.path, stored, t)
}

// container fills in a struct, variant, array or map, unless the file has something else there.
func (m *matcher) container(out *format.Node, t delta.Type, stored shape, at place) (matched bool, err error) {
	var repeated *format.Node
	var pair, key, element shape
	switch matched = true; {
	case t.Kind.IsPrimitive():
		return false, nil
	case stored.Node == nil:
	case t.Kind == delta.Array:
		repeated, element, matched = stored.asList()
	case t.Kind == delta.Map:
		if repeated, key, element, matched = stored.asMap(); !matched {
			repeated, pair, key, element, matched = stored.asPairs()
		}
	default:
		matched = stored.isStruct()
	}
	if !matched {
		return false, nil
	}
	out.Physical = format.Group
	switch t.Kind {
	case delta.Struct:
		return true, m.members(out, t.Fields, stored.Node, at, false)
	case delta.Variant:
		if stored.Node != nil && slices.ContainsFunc(stored.Children, func(n *format.Node) bool { return n.Name == "typed_value" }) {
			return true, refuse("write the file without variant shredding", "column %q holds shredded variants (variantShredding), which are not supported", at.path)
		}
		return true, m.members(out, variantFields, stored.Node, at, true)
	}
	middle := &format.Node{Name: "list", Physical: format.Group, Repetition: format.Repeated}
	out.Annotation.Kind, out.Children = format.List, []*format.Node{middle}
	if repeated != nil {
		at.parent, at.levels = repeated, at.levels.descend(true, true, nil)
	}
	if path := at.path; pair.Node != nil {
		at.parent, at.levels = pair.Node, at.levels.descend(pair.Repetition == format.Optional, false, func() error { return errNull(path + ".key") })
	}
	child := func(name string, t *delta.Type, stored shape, nullable, always bool) error {
		node, here := &format.Node{Name: name}, at
		middle.Children = append(middle.Children, node)
		here.path, here.nullable, here.always = at.path+"."+name, nullable, always
		return m.value(node, *t, stored, here)
	}
	if t.Kind == delta.Array {
		return true, child("element", t.Element, element, t.ContainsNull, false)
	}
	out.Annotation.Kind, middle.Name = format.Map, "key_value"
	if err := child("key", t.Key, key, false, true); err != nil {
		return true, err
	}
	return true, child("value", t.Element, element, t.ContainsNull, false)
}

// missing fills in a field that is null wherever its parent is present. A stored leaf that is said
// to be all null may be given, to be held to that.
func (m *matcher) missing(out *format.Node, t delta.Type, allNull *format.Node, at place) error {
	out.Repetition = m.repetition(shape{}, at)
	if !at.lost {
		at.levels, at.lost = slices.Clone(at.levels), true
		at.levels[len(at.levels)-1].fault = m.whenNull(at)
	}
	first := len(m.leaves)
	if t.Kind.IsPrimitive() {
		makeLeaf(out, t)
		m.leaves = append(m.leaves, leaf{node: out, path: at.path, kind: t})
	} else if _, err := m.container(out, t, shape{}, at); err != nil {
		return err
	}
	source, levels := allNull, at.levels
	if source == nil && at.parent.MaxDef > 0 {
		source = m.footer.smallestLeaf(at.parent)
	}
	if source == nil && levels[0].fault != nil && m.footer.rows > 0 {
		return refuse(remedyNulls, "column %q is NOT NULL, but the file has no values for it", at.path)
	}
	for source != nil && len(levels) <= int(source.MaxDef) {
		levels = append(slices.Clip(levels), levels[len(levels)-1])
	}
	if allNull != nil {
		levels[len(levels)-1].fault = func() error { return m.footer.mismatch(at.path, shape{allNull, true}, t) }
	}
	for i := first; i < len(m.leaves); i++ {
		l := &m.leaves[i]
		l.source, l.levels, l.borrowed, l.sharedRep = source, levels, true, at.parent.MaxRep
	}
	return nil
}

func (m *matcher) constant(out *format.Node, t delta.Type, value delta.Value, at place) error {
	if value.Null {
		return m.value(out, t, shape{}, at)
	}
	if !t.Kind.IsPrimitive() || t.Kind == delta.Void {
		return fmt.Errorf("column %q of type %s cannot be a constant", at.path, t)
	}
	out.Repetition = format.Optional
	makeLeaf(out, t)
	m.leaves = append(m.leaves, leaf{node: out, path: at.path, kind: t, levels: levelMap{{to: 1}}, constant: plainOf(out, value)})
	return nil
}

func (f *Footer) allNull(leaf *format.Node) bool {
	for chunk := range f.chunksOf(leaf) {
		if chunk.Stats.Nulls != chunk.NumValues {
			return false
		}
	}
	return true
}

// smallestLeaf is the cheapest to read of those below a group.
func (f *Footer) smallestLeaf(group *format.Node) *format.Node {
	var best *format.Node
	var bestSize int64
	for _, leaf := range f.file.Leaves[group.First:group.End] {
		var size int64
		for chunk := range f.chunksOf(leaf) {
			size += chunk.Size
		}
		if best == nil || size < bestSize {
			best, bestSize = leaf, size
		}
	}
	return best
}

func (f *Footer) mismatch(path string, stored shape, t delta.Type) error {
	example := ""
	if stored.isLeaf() {
		for chunk := range f.chunksOf(stored.Node) {
			if chunk.Stats.Min != nil {
				example = ", such as " + describe(stored.Node, chunk.Stats.Min)
			}
		}
	}
	if stored.isLeaf() && t.Kind.IsTimestamp() && naturalType(stored.Node).Kind.IsTimestamp() {
		return refuse(remedyZone, "column %q is %s in the table, but the file has %s%s: the time zone is ambiguous", path, t, stored, example)
	}
	return refuse(remedyCast, "column %q is %s in the table, but the file has %s%s", path, t, stored, example)
}
