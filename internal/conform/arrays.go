package conform

import (
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/deltamount/deltamount/internal/conform/column"
	"github.com/deltamount/deltamount/internal/conform/format"
)

// assemble makes a node's array from what the cursors have collected. The array has a slot for each
// entry that reaches slotDef, the level of the nearest enclosing list's elements, and its parent
// expects length of them.
func (r *rowReader) assemble(node *format.Node, t arrow.DataType, slotDef uint8, length int) (arrow.ArrayData, error) {
	c := r.byLeaf[node.First]
	var repeated *format.Node
	if node.Physical == format.Group && node.Annotation.Kind != format.None {
		repeated = node.Children[0]
	}
	s := c.slots(node, repeated, slotDef)
	if s.count != length {
		return nil, refuse(remedyRewrite, "column %q is corrupt: its parts differ in length", c.leaf.path)
	}
	buffers := []*memory.Buffer{nil}
	if s.nulls > 0 {
		buffers[0] = memory.NewBufferBytes(s.valid)
	}
	var children []arrow.ArrayData
	var err error
	switch t := t.(type) {
	case *arrow.NullType:
		buffers[0], s.nulls = nil, length
	case *arrow.StructType:
		children = make([]arrow.ArrayData, len(node.Children))
		for i := 0; i < len(children) && err == nil; i++ {
			children[i], err = r.assemble(node.Children[i], t.Field(i).Type, slotDef, length)
		}
	case arrow.ListLikeType:
		element := repeated // a map's entry
		if node.Annotation.Kind == format.List {
			element = repeated.Children[0]
		}
		buffers, children = append(buffers, bufferOf(s.offsets)), make([]arrow.ArrayData, 1)
		children[0], err = r.assemble(element, t.Elem(), repeated.MaxDef, int(s.offsets[length]))
	default:
		buffers = append(buffers, c.valueBuffers(t, s)...)
	}
	if err != nil {
		return nil, err
	}
	return array.NewData(t, length, buffers, children, s.nulls, 0), nil
}

func bufferOf[T int8 | int16 | int32 | int64 | decimal128.Num](values []T) *memory.Buffer {
	return memory.NewBufferBytes(arrow.GetBytes(values))
}

// arraySlots is the structure of one array.
type arraySlots struct {
	count, nulls int
	valid        []byte  // a bitmap, if there are nulls
	offsets      []int32 // of a list or map
}

func (c *cursor) slots(node, repeated *format.Node, slotDef uint8) (s arraySlots) {
	if len(c.rep) == 0 && repeated == nil && column.Count(c.def, c.leaf.node.MaxDef) == len(c.def) {
		return arraySlots{count: len(c.def)}
	}
	s.valid = make([]byte, (len(c.def)+7)/8)
	elements := int32(0)
	for i, def := range c.def {
		rep := uint8(0)
		if len(c.rep) > 0 {
			rep = c.rep[i]
		}
		if rep <= node.MaxRep && def >= slotDef {
			if def >= node.MaxDef {
				bitutil.SetBit(s.valid, s.count)
			} else {
				s.nulls++
			}
			if s.count++; repeated != nil {
				s.offsets = append(s.offsets, elements)
			}
		}
		if repeated != nil && rep <= repeated.MaxRep && def >= repeated.MaxDef {
			elements++
		}
	}
	s.offsets = append(s.offsets, elements)
	return s
}

// spread gives each valid slot the next value, and leaves the others zero.
func spread[T int8 | int16 | int32 | int64 | decimal128.Num](s arraySlots, value func(i int) T) []*memory.Buffer {
	out, next := make([]T, s.count), 0
	for slot := range out {
		if s.nulls == 0 || bitutil.BitIsSet(s.valid, slot) {
			out[slot] = value(next)
			next++
		}
	}
	return []*memory.Buffer{bufferOf(out)}
}

func (c *cursor) valueBuffers(t arrow.DataType, s arraySlots) []*memory.Buffer {
	data, width := c.data, c.leaf.node.Width()
	switch id := t.ID(); {
	case width == 0:
		size := 4 * (s.count + 1)
		offsets, next := arrow.GetData[int32](newBuffer(size)[:size]), 0
		if offsets[0] = 0; s.nulls == 0 {
			copy(offsets[1:], c.ends)
		}
		for slot := 0; slot < s.count && s.nulls > 0; slot++ {
			if offsets[slot+1] = offsets[slot]; bitutil.BitIsSet(s.valid, slot) {
				offsets[slot+1] = c.ends[next]
				next++
			}
		}
		return []*memory.Buffer{bufferOf(offsets), memory.NewBufferBytes(data)}
	case id == arrow.BOOL:
		bits := make([]byte, (s.count+7)/8)
		for slot, truth := range spread(s, func(i int) int8 { return int8(data[i]) })[0].Bytes() {
			bits[slot/8] |= truth << (slot % 8)
		}
		return []*memory.Buffer{memory.NewBufferBytes(bits)}
	case id == arrow.DECIMAL128:
		return spread(s, func(i int) decimal128.Num {
			number, _ := readUnscaled(c.leaf.node, data[i*width:][:width]) // canonical leaves fit
			return number
		})
	case id == arrow.INT8:
		return spread(s, func(i int) int8 { return int8(data[4*i]) })
	case id == arrow.INT16:
		return spread(s, func(i int) int16 { return int16(le.Uint16(data[4*i:])) })
	case s.nulls == 0:
		return []*memory.Buffer{memory.NewBufferBytes(data)}
	case width == 4:
		return spread(s, func(i int) int32 { return int32(le.Uint32(data[4*i:])) })
	default:
		return spread(s, func(i int) int64 { return int64(le.Uint64(data[8*i:])) })
	}
}
