package columnar

import (
	"encoding/binary"
	"fmt"
	"iter"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/file"
)

const batchSize = 1024

// cursor walks the entries of one leaf column. An entry is a value, or a null at some level.
type cursor struct {
	leaf        *Field
	reader      file.ColumnChunkReader
	readBatch   func() (entries int64, values int, err error)
	definitions []int16
	repetitions []int16
	// One of these holds the batch's values. Texts point into the current page.
	integers []int64
	floats   []float64
	texts    []parquet.ByteArray

	entry, entries, value int
}

func (g *Group) cursor(leaf *Field) *cursor {
	size := max(1, min(batchSize, g.Rows()))
	c := &cursor{leaf: leaf, reader: must(g.reader.Column(leaf.column))}
	c.definitions, c.repetitions = make([]int16, size), make([]int16, size)
	switch reader := c.reader.(type) {
	case *file.ByteArrayColumnChunkReader:
		c.texts = make([]parquet.ByteArray, size)
		c.readBatch = func() (int64, int, error) {
			return reader.ReadBatchInPage(int64(size), c.texts, c.definitions, c.repetitions)
		}
	case *file.Int64ColumnChunkReader:
		c.integers = make([]int64, size)
		c.readBatch = func() (int64, int, error) {
			return reader.ReadBatch(int64(size), c.integers, c.definitions, c.repetitions)
		}
	case *file.FixedLenByteArrayColumnChunkReader:
		convert(c, reader.ReadBatch, &c.texts, func(v parquet.FixedLenByteArray) parquet.ByteArray { return parquet.ByteArray(v) })
	case *file.Int32ColumnChunkReader:
		convert(c, reader.ReadBatch, &c.integers, func(v int32) int64 { return int64(v) })
	case *file.Int96ColumnChunkReader:
		convert(c, reader.ReadBatch, &c.integers, int96Microseconds)
	case *file.BooleanColumnChunkReader:
		convert(c, reader.ReadBatch, &c.integers, func(v bool) int64 {
			if v {
				return 1
			}
			return 0
		})
	case *file.Float32ColumnChunkReader:
		convert(c, reader.ReadBatch, &c.floats, func(v float32) float64 { return float64(v) })
	case *file.Float64ColumnChunkReader:
		convert(c, reader.ReadBatch, &c.floats, func(v float64) float64 { return v })
	}
	return c
}

func convert[Stored, Wide any](c *cursor, read func(int64, []Stored, []int16, []int16) (int64, int, error),
	into *[]Wide, widen func(Stored) Wide,
) {
	stored, wide := make([]Stored, len(c.definitions)), make([]Wide, len(c.definitions))
	*into = wide
	c.readBatch = func() (int64, int, error) {
		entries, values, err := read(int64(len(stored)), stored, c.definitions, c.repetitions)
		for i, value := range stored[:values] {
			wide[i] = widen(value)
		}
		return entries, values, err
	}
}

func int96Microseconds(v parquet.Int96) int64 {
	const julianEpoch, microsecondsPerDay = 2440588, 86400e6
	day := int64(binary.LittleEndian.Uint32(v[8:])) - julianEpoch
	return day*microsecondsPerDay + int64(binary.LittleEndian.Uint64(v[:8]))/1000
}

// more reports whether an entry is left. It may invalidate earlier texts.
func (c *cursor) more() bool { return c.entry < c.entries || c.refill() }

func (c *cursor) refill() bool {
	entries, values, err := c.readBatch()
	if err == nil {
		err = c.reader.Err()
	}
	if err != nil {
		c.fail(err)
	}
	for _, level := range c.definitions[:entries] {
		if level == c.leaf.present {
			values--
		}
	}
	if values != 0 {
		c.fail("a page has too few values")
	}
	c.entry, c.entries, c.value = 0, int(entries), 0
	return entries > 0
}

func (c *cursor) fail(cause any) {
	panic(fmt.Sprintf("column %s: %v", c.reader.Descriptor().Path(), cause))
}

// level is the current entry's definition level.
func (c *cursor) level() int16 {
	if !c.more() {
		c.fail("it has too few rows")
	}
	return c.definitions[c.entry]
}

// continues reports whether the current entry belongs to the same list or map as the last.
func (c *cursor) continues(repeats int16) bool { return c.more() && c.repetitions[c.entry] >= repeats }

// next passes the current entry and returns the index of its value, or -1 for a null.
func (c *cursor) next() int {
	level := c.level()
	c.entry++
	if level != c.leaf.present {
		return -1
	}
	c.value++
	return c.value - 1
}

func (c *cursor) skipRows(rows int) {
	for range rows {
		for c.next(); c.continues(1); {
			c.next()
		}
	}
}

// text passes the current entry and returns its bytes, which are empty for a null.
func (c *cursor) text() []byte {
	i := c.next()
	if i < 0 {
		return nil
	}
	if c.texts == nil {
		c.fail("it does not hold text")
	}
	return c.texts[i]
}

// within yields once for each row in which parent is not null, and the caller passes that row.
func (g *Group) within(parent *Field, c *cursor) iter.Seq[int] {
	return func(yield func(int) bool) {
		for row := range g.Rows() {
			if c.level() < parent.present {
				c.entry++
			} else if !yield(row) {
				return
			}
		}
		if c.more() {
			c.fail("it has too many rows")
		}
	}
}

// Texts yields a text member for each row in which its parent is not null. A null is empty. The
// bytes are valid until the next step.
func (g *Group) Texts(parent, leaf *Field) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		c := g.cursor(leaf.leaves()[0])
		defer c.reader.Close()
		for range g.within(parent, c) {
			if !yield(c.text()) {
				return
			}
		}
	}
}

// Integers returns an integer member for each row in which its parent is not null. A null is zero.
func (g *Group) Integers(parent, leaf *Field) []int64 {
	c := g.cursor(leaf.leaves()[0])
	defer c.reader.Close()
	integers := make([]int64, 0, g.Rows())
	for range g.within(parent, c) {
		if i := c.next(); i < 0 {
			integers = append(integers, 0)
		} else if c.integers == nil {
			c.fail("it does not hold integers")
		} else {
			integers = append(integers, c.integers[i])
		}
	}
	return integers
}

// Maps yields a map of texts for each row in which its parent is not null, packed so that it can be
// compared cheaply. The bytes are valid until the next step.
func (g *Group) Maps(parent, field *Field) iter.Seq[PackedMap] {
	return func(yield func(PackedMap) bool) {
		if field.shape != mapShape || len(field.leaves()) != 2 {
			panic(fmt.Sprintf("column %s is not a map of texts", field.name))
		}
		keys, values := g.cursor(field.children[0]), g.cursor(field.children[1])
		defer keys.reader.Close()
		defer values.reader.Close()
		var packed PackedMap
		done := 0
		for row := range g.within(parent, keys) {
			values.skipRows(row - done)
			done, packed = row+1, packed[:0]
			for more := true; more; {
				if keys.level() > field.present {
					packed = packed.append(keys.text()).append(values.text())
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
