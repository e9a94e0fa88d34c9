package conform

import (
	"encoding/base64"

	flatbuffers "github.com/google/flatbuffers/go"

	"github.com/deltamount/deltamount/internal/conform/format"
	"github.com/deltamount/deltamount/internal/delta"
)

// Members of Arrow's Type union.
const (
	arrowInt       = 2
	arrowFloat     = 3
	arrowBinary    = 4
	arrowString    = 5
	arrowBoolean   = 6
	arrowDecimal   = 7
	arrowDate      = 8
	arrowTimestamp = 10
	arrowList      = 12
	arrowStruct    = 13
	arrowMap       = 17
)

// arrowSchemaAgrees reports whether the Arrow schema that a writer left in a footer says no more than
// the file's real schema, which is canonical. Readers prefer the copy, so large or view strings,
// dictionaries, extension types or a time zone in one file would set it apart from the others.
//
// The walk follows the real schema. The library's parser would allocate whatever the copy declares.
func arrowSchemaAgrees(encoded []byte, root *format.Node) (agrees bool) {
	defer func() { agrees = recover() == nil && agrees }() // flatbuffers index without checking
	data, err := base64.StdEncoding.AppendDecode(nil, encoded)
	if err != nil {
		return false
	}
	if le.Uint32(data) == 0xffffffff { // the continuation marker
		data = data[4:]
	}
	data = data[4:]
	schema := flatTable{flatbuffers.Table{Bytes: data, Pos: flatbuffers.GetUOffsetT(data)}}.child(2)
	return schema.fieldsAgree(1, root.Children)
}

// flatTable reads a flatbuffer table's fields by number.
type flatTable struct{ flatbuffers.Table }

func slot(field int) flatbuffers.VOffsetT { return flatbuffers.VOffsetT(4 + 2*field) }

func (t flatTable) at(field int) flatbuffers.UOffsetT {
	return flatbuffers.UOffsetT(t.Offset(slot(field)))
}

func (t flatTable) follow(position flatbuffers.UOffsetT) flatTable {
	return flatTable{flatbuffers.Table{Bytes: t.Bytes, Pos: t.Indirect(position)}}
}

func (t flatTable) child(field int) flatTable { return t.follow(t.Pos + t.at(field)) }

func (t flatTable) text(field int) string {
	if t.at(field) == 0 {
		return ""
	}
	return string(t.ByteVector(t.Pos + t.at(field)))
}

func (t flatTable) count(field int) int {
	if t.at(field) == 0 {
		return 0
	}
	return t.VectorLen(t.at(field))
}

func (t flatTable) element(field, i int) flatTable {
	return t.follow(t.Vector(t.at(field)) + flatbuffers.UOffsetT(4*i))
}

func (t flatTable) fieldsAgree(field int, nodes []*format.Node) bool {
	if t.count(field) != len(nodes) {
		return false
	}
	for i, node := range nodes {
		if arrowField := t.element(field, i); arrowField.text(0) != node.Name || !arrowField.typeAgrees(node) {
			return false
		}
	}
	return true
}

// maxFieldMetadata bounds the search for an extension type.
const maxFieldMetadata = 64

func (t flatTable) typeAgrees(node *format.Node) bool {
	const nullable, typeTag, typeTable, dictionary, children, metadata = 1, 2, 3, 4, 5, 6
	if t.at(dictionary) != 0 || t.GetBoolSlot(slot(nullable), false) != (node.Repetition == format.Optional) {
		return false
	}
	for i := range t.count(metadata) {
		if i > maxFieldMetadata || t.element(metadata, i).text(0) == "ARROW:extension:name" {
			return false
		}
	}
	tag, details := t.GetByteSlot(slot(typeTag), 0), t.child(typeTable)
	switch {
	case node.Annotation.Kind == format.List:
		return tag == arrowList && t.count(children) == 1 && t.element(children, 0).typeAgrees(node.Children[0].Children[0])
	case node.Annotation.Kind == format.Map:
		return tag == arrowMap && !details.GetBoolSlot(slot(0), false) && t.count(children) == 1 &&
			t.element(children, 0).fieldsAgree(children, node.Children[0].Children)
	case node.Physical == format.Group:
		return tag == arrowStruct && t.fieldsAgree(children, node.Children)
	}
	unit := func(fallback int16) int16 { return details.GetInt16Slot(slot(0), fallback) } // or a float's precision
	long := func(field int, fallback int32) int { return int(details.GetInt32Slot(slot(field), fallback)) }
	switch want := naturalType(node); want.Kind {
	case delta.Boolean:
		return tag == arrowBoolean
	case delta.Byte, delta.Short, delta.Integer, delta.Long:
		return tag == arrowInt && long(0, 0) == 8<<(want.Kind-delta.Byte) && details.GetBoolSlot(slot(1), false)
	case delta.Float, delta.Double:
		return tag == arrowFloat && 2<<unit(0) == node.Width()
	case delta.Decimal:
		return tag == arrowDecimal && long(0, 0) == want.Precision && long(1, 0) == want.Scale && long(2, 128) == 128
	case delta.String:
		return tag == arrowString
	case delta.Binary:
		return tag == arrowBinary
	case delta.Date:
		return tag == arrowDate && unit(1) == 0 // days
	case delta.Timestamp:
		return tag == arrowTimestamp && unit(0) == 2 && details.text(1) == "UTC" // microseconds
	case delta.TimestampNTZ:
		return tag == arrowTimestamp && unit(0) == 2 && details.text(1) == ""
	default: // polars reads a void column one way with the copy and another way without it
		return false
	}
}
