package columnar

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/deltamount/deltamount/internal/conform/column"
	"github.com/deltamount/deltamount/internal/conform/format"
)

// cursor walks the entries of one leaf column. An entry is a value, or a null at some level.
type cursor struct {
	leaf   *format.Node
	ctx    context.Context
	reader column.Reader
	batch  *column.Batch
	// Where the next entry and the next value are in the batch.
	entry, value int
}

// cursor walks the first leaf of a field.
func (g *Group) cursor(field *Field) *cursor {
	leaf := field.leaves()[0]
	c := &cursor{leaf: leaf.node, ctx: g.ctx, batch: &column.Batch{}}
	c.reader.Open(g, leaf.node, g.chunk(leaf), g.NumRows)
	return c
}

// more reports whether an entry is left. It may invalidate earlier values.
func (c *cursor) more() bool { return c.entry < len(c.batch.Def) || c.refill() }

func (c *cursor) refill() bool {
	batch, err := c.reader.Next(c.ctx)
	if failure, ok := errors.AsType[column.ReadError](err); ok {
		panic(failure)
	} else if err != nil {
		c.fail(err)
	}
	if batch != nil {
		c.batch, c.entry, c.value = batch, 0, 0
	}
	return batch != nil
}

func (c *cursor) fail(cause any) {
	panic(fmt.Sprintf("column %s: %v", strings.Join(c.leaf.Path(), "."), cause))
}

// level is the current entry's definition level.
func (c *cursor) level() uint8 {
	if !c.more() {
		c.fail("it has too few rows")
	}
	return c.batch.Def[c.entry]
}

// continues reports whether the current entry extends a list or a map at the given depth.
func (c *cursor) continues(depth uint8) bool {
	return c.leaf.MaxRep > 0 && c.more() && c.batch.Rep[c.entry] >= depth
}

// next passes the current entry and returns its plain bytes, which are empty for a null.
func (c *cursor) next() []byte {
	level := c.level()
	if c.entry++; level != c.leaf.MaxDef {
		return nil
	}
	if c.value++; c.batch.Indexed {
		return c.reader.Dictionary.At(int(c.batch.Indices[c.value-1]))
	}
	return c.batch.Values.At(c.value - 1)
}

// skipAbsent passes the rows in which a field above the leaf is null, and counts them.
func (c *cursor) skipAbsent(field *Field) (rows int) {
	for present := field.present(); c.more(); {
		for i, level := range c.batch.Def[c.entry:] {
			if level >= present {
				c.entry += i
				return rows + i
			}
		}
		rows, c.entry = rows+len(c.batch.Def)-c.entry, len(c.batch.Def)
	}
	return rows
}

// skipRows passes rows that hold nothing of the field being read, so each is one null.
func (c *cursor) skipRows(rows int) {
	for rows > 0 {
		c.level()
		count := min(rows, len(c.batch.Def)-c.entry)
		if column.Count(c.batch.Def[c.entry:][:count], c.leaf.MaxDef) > 0 {
			c.fail("it has a value where its parent is null")
		}
		c.entry, rows = c.entry+count, rows-count
	}
}

// within yields the number of each row in which parent is not null, and the caller passes that row.
func (c *cursor) within(parent *Field) iter.Seq[int] {
	return func(yield func(int) bool) {
		for row, present := 0, parent.present(); ; row++ {
			if c.entry >= len(c.batch.Def) || c.batch.Def[c.entry] < present {
				row += c.skipAbsent(parent)
			}
			if !c.more() || !yield(row) {
				return
			}
		}
	}
}

func (c *cursor) need(kinds ...format.Physical) {
	if !slices.Contains(kinds, c.leaf.Physical) {
		c.fail(fmt.Sprintf("it should not be of type %s", c.leaf.Physical))
	}
}

// integer reads a plain INT32 or INT64. A null is zero.
func integer(plain []byte) int64 {
	switch len(plain) {
	case 4:
		return int64(int32(binary.LittleEndian.Uint32(plain)))
	case 8:
		return int64(binary.LittleEndian.Uint64(plain))
	default:
		return 0
	}
}

// Texts yields a text member for each row in which its parent is not null. A null is empty. The
// bytes are valid until the next step.
func (g *Group) Texts(parent, leaf *Field) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		c := g.cursor(leaf)
		defer c.reader.Close()
		c.need(format.ByteArray)
		for range c.within(parent) {
			if !yield(c.next()) {
				return
			}
		}
	}
}

// Integers returns an integer member for each row in which its parent is not null. A null is zero.
func (g *Group) Integers(parent, leaf *Field) []int64 {
	c := g.cursor(leaf)
	defer c.reader.Close()
	c.need(format.Int32, format.Int64)
	integers := make([]int64, 0, g.Rows())
	for range c.within(parent) {
		integers = append(integers, integer(c.next()))
	}
	return integers
}

// Maps yields a map of texts for each row in which its parent is not null, packed so that it can be
// compared cheaply. The bytes are valid until the next step.
func (g *Group) Maps(parent, field *Field) iter.Seq[PackedMap] {
	return func(yield func(PackedMap) bool) {
		if field.shape != mapShape || len(field.leaves()) != 2 {
			panic(fmt.Sprintf("column %s is not a map of texts", field.node.Name))
		}
		keys, values := g.cursor(field.children[0]), g.cursor(field.children[1])
		defer keys.reader.Close()
		defer values.reader.Close()
		var packed PackedMap
		done := 0
		for row := range keys.within(parent) {
			values.skipRows(row - done)
			done, packed = row+1, packed[:0]
			for more := true; more; {
				if keys.level() > field.present() {
					keys.need(format.ByteArray)
					if values.level() == values.leaf.MaxDef { // a column of only nulls may have any type
						values.need(format.ByteArray)
					}
					packed = packed.append(keys.next()).append(values.next())
				} else {
					keys.next()
					values.next()
				}
				if more = keys.continues(1); more != values.continues(1) {
					values.fail("it does not match its keys")
				}
			}
			if !yield(packed) {
				return
			}
		}
	}
}

// PackedMap holds keys and values in turn, each after its length.
type PackedMap []byte

func (m PackedMap) append(text []byte) PackedMap {
	return append(binary.LittleEndian.AppendUint32(m, uint32(len(text))), text...)
}

// Unpack copies the map.
func (m PackedMap) Unpack() map[string]string {
	take := func() string {
		end := 4 + binary.LittleEndian.Uint32(m)
		text := string(m[4:end])
		m = m[end:]
		return text
	}
	unpacked := map[string]string{}
	for len(m) > 0 {
		key := take()
		unpacked[key] = take()
	}
	return unpacked
}
