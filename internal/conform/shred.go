package conform

import (
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/deltamount/deltamount/internal/conform/column"
	"github.com/deltamount/deltamount/internal/conform/format"
)

// entries are the levels of some rows down to one node, and where each entry is in the node's array.
type entries struct {
	rep, def []uint8
	at       []int32
	unbroken bool // none is absent, and each follows the one before in the array
}

// absent is the place of an entry that has ended in a null or an empty list.
const absent = -1

func (e *entries) add(rep, def uint8, at int32) {
	e.rep, e.def, e.at = append(e.rep, rep), append(e.def, def), append(e.at, at)
}

// shredder splits Arrow arrays into the levels and values of a canonical schema's leaves.
type shredder struct {
	leaves  []leaf
	batches []column.Batch // by leaf
	stack   []*entries     // memory for each depth
}

func (s *shredder) atDepth(depth int) *entries {
	if depth == len(s.stack) {
		s.stack = append(s.stack, &entries{})
	}
	e := s.stack[depth]
	*e = entries{rep: e.rep[:0], def: e.def[:0], at: e.at[:0]}
	return e
}

// addRows takes a range of rows of every column.
func (s *shredder) addRows(root *format.Node, batch arrow.RecordBatch, from, end int) error {
	rows := s.atDepth(0)
	count := end - from
	at := slices.Grow(rows.at, count)[:count]
	for i := range at {
		at[i] = int32(from + i)
	}
	*rows = entries{append(rows.rep, make([]uint8, count)...), append(rows.def, make([]uint8, count)...), at, true}
	for i, node := range root.Children {
		if err := s.add(node, batch.Column(i), rows, 1); err != nil {
			return err
		}
	}
	return nil
}

func (s *shredder) add(node *format.Node, values arrow.Array, parent *entries, depth int) error {
	e := s.atDepth(depth)
	e.rep, e.def, e.at = append(e.rep, parent.rep...), append(e.def, parent.def...), append(e.at, parent.at...)
	allNull, hasNulls := values.DataType().ID() == arrow.NULL, values.NullN() > 0
	if e.unbroken = parent.unbroken && !allNull && !hasNulls; e.unbroken && len(e.def) > 0 {
		e.def[0] = node.MaxDef
		for filled := 1; filled < len(e.def); filled *= 2 {
			copy(e.def[filled:], e.def[:filled])
		}
	}
	for i := 0; i < len(e.at) && !e.unbroken; i++ {
		switch at := e.at[i]; {
		case at == absent:
		case !allNull && (!hasNulls || values.IsValid(int(at))):
			e.def[i] = node.MaxDef
		case node.Repetition == format.Required:
			return errNull(s.leaves[node.First].path)
		default:
			e.at[i] = absent
		}
	}
	switch {
	case node.Physical != format.Group:
		return s.addLeaf(node, values, e)
	case node.Annotation.Kind == format.None:
		return s.addMembers(node, values, e, depth)
	}
	list, repeated, elements := values.(array.ListLike), node.Children[0], s.atDepth(depth+1)
	for i, at := range e.at {
		var first, end int64
		if at != absent {
			first, end = list.ValueOffsets(int(at))
		}
		if first == end {
			elements.add(e.rep[i], e.def[i], absent)
		}
		for rep := e.rep[i]; first < end; first, rep = first+1, repeated.MaxRep {
			elements.add(rep, repeated.MaxDef, int32(first))
		}
	}
	if node.Annotation.Kind == format.Map {
		return s.addMembers(repeated, list.ListValues(), elements, depth+1)
	}
	return s.add(repeated.Children[0], list.ListValues(), elements, depth+2)
}

func (s *shredder) addMembers(group *format.Node, values arrow.Array, e *entries, depth int) error {
	for i, member := range group.Children {
		if err := s.add(member, values.(*array.Struct).Field(i), e, depth+1); err != nil {
			return err
		}
	}
	return nil
}

func appendByteArrays(out *column.Values, from arrow.ArrayData, rows []int32) {
	if len(rows) == 0 {
		return
	}
	offsets := arrow.GetData[int32](from.Buffers()[1].Bytes())[from.Offset():]
	var source []byte
	if buffer := from.Buffers()[2]; buffer != nil { // there may be none if all are empty
		source = buffer.Bytes()
	}
	data, ends := out.Data, out.Ends
	for _, row := range rows {
		value := source[offsets[row]:offsets[row+1]]
		data = appendShort(le.AppendUint32(data, uint32(len(value))), value)
		ends = append(ends, uint32(len(data)))
	}
	out.Data, out.Ends = data, ends
}

func (s *shredder) addLeaf(node *format.Node, values arrow.Array, e *entries) (err error) {
	l, batch := &s.leaves[node.First], &s.batches[node.First]
	if !arrow.TypeEqual(values.DataType(), ArrowType(l.kind)) {
		return fmt.Errorf("column %q is %s, but was given as %s", l.path, l.kind, values.DataType())
	}
	if batch.Def = append(batch.Def, e.def...); node.MaxRep > 0 {
		batch.Rep = append(batch.Rep, e.rep...)
	}
	present := e.at
	if !e.unbroken {
		present = slices.DeleteFunc(present, func(at int32) bool { return at == absent })
	}
	out := &batch.Values
	if size := len(out.Data); cap(out.Data)-size < size/8 {
		out.Data = slices.Grow(out.Data, size) // append alone grows by quarters, copying all each time
	}
	each := func(put func(dst []byte, at int)) {
		start := len(out.Data)
		out.Data = append(out.Data, make([]byte, len(present)*out.Width)...)
		for i, at := range present {
			put(out.Data[start+i*out.Width:][:out.Width], int(at))
		}
	}
	switch typed := values.(type) {
	case *array.String, *array.Binary:
		appendByteArrays(out, values.Data(), present)
	case *array.Boolean:
		each(func(dst []byte, at int) {
			if typed.Value(at) {
				dst[0] = 1
			}
		})
	case *array.Int8:
		each(func(dst []byte, at int) { putInt(dst, int64(typed.Value(at))) })
	case *array.Int16:
		each(func(dst []byte, at int) { putInt(dst, int64(typed.Value(at))) })
	case *array.Decimal128:
		each(func(dst []byte, at int) {
			putUnscaled(dst, node, typed.Value(at))
			// Arrow has room for far more digits than the type declares, and they must not be cut off.
			if stored, _ := readUnscaled(node, dst); stored != typed.Value(at) && err == nil {
				err = refuse(remedyCast, "column %q is %s, which cannot hold its value %s", l.path, l.kind, typed.Value(at).ToString(int32(l.kind.Scale)))
			}
		})
	default: // laid out alike in Arrow and Parquet, so runs are copied whole
		for len(present) > 0 {
			run := 1
			if e.unbroken {
				run = len(present)
			}
			for run < len(present) && present[run] == present[0]+int32(run) {
				run++
			}
			start := (values.Data().Offset() + int(present[0])) * out.Width
			out.Data, present = append(out.Data, values.Data().Buffers()[1].Bytes()[start:][:run*out.Width]...), present[run:]
		}
	}
	return err
}
