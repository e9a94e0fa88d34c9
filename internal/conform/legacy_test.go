package conform

import (
	"encoding/binary"
	"hash/crc32"
	"testing"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/pierrec/lz4/v4"

	"github.com/deltamount/deltamount/internal/conform/column"
	"github.com/deltamount/deltamount/internal/conform/format"
	"github.com/deltamount/deltamount/internal/delta"
)

func group(name string, repetition format.Repetition, kind format.Kind, children ...*format.Node) *format.Node {
	return &format.Node{Name: name, Repetition: repetition, Physical: format.Group, Annotation: format.Annotation{Kind: kind}, Children: children}
}

func number(name string, repetition format.Repetition) *format.Node {
	return &format.Node{Name: name, Repetition: repetition, Physical: format.Int32}
}

func int32s(numbers ...int32) column.Values {
	data, _ := binary.Append(nil, le, numbers)
	return column.Values{Width: 4, Data: data}
}

// rawFile makes a file of one row group from each leaf's pages.
func rawFile(field *format.Node, rows int64, chunk func(leaf *format.Node) (format.Chunk, []byte)) []byte {
	root := group("root", format.Required, format.None, field)
	file := format.File{Root: root, Leaves: root.Index(), NumRows: rows, RowGroups: []format.RowGroup{{NumRows: rows}}}
	data := []byte(format.Magic)
	for _, leaf := range file.Leaves {
		described, pages := chunk(leaf)
		described.Offset, described.Size, described.Stats.Nulls = int64(len(data)), int64(len(pages)), -1
		file.RowGroups[0].Chunks, data = append(file.RowGroups[0].Chunks, described), append(data, pages...)
	}
	return file.Append(data)
}

func levelsFile(t testing.TB, field *format.Node, rows int64, batches ...column.Batch) []byte {
	return rawFile(field, rows, func(leaf *format.Node) (format.Chunk, []byte) {
		var writer column.Writer
		var pages []byte
		writer.Open(leaf, column.Snappy, func(page []byte) error { pages = append(pages, page...); return nil })
		check(t, writer.Write(&batches[leaf.First]))
		chunk, err := writer.Finish()
		check(t, err)
		return chunk, pages
	})
}

func TestLegacyListsAndMaps(t *testing.T) {
	const required, optional, repeated = format.Required, format.Optional, format.Repeated
	integer := typeOf(delta.Integer)
	ofX := arrayOf(structOf(fieldOf("x", integer)))
	list := func(middle *format.Node) *format.Node { return group("a", optional, format.List, middle) }
	// Three rows: two elements, none, null.
	twoLevel := column.Batch{Rep: []uint8{0, 1, 0, 0}, Def: []uint8{2, 2, 1, 0}, Values: int32s(1, 2)}
	threeLevel := column.Batch{Rep: twoLevel.Rep, Def: []uint8{3, 2, 1, 0}, Values: int32s(1)}
	for name, c := range map[string]struct {
		field   *format.Node
		batches []column.Batch
		to      delta.Type
		first   string
		spliced bool
	}{
		"two levels": {list(number("array", repeated)), []column.Batch{twoLevel}, arrayOf(integer), `[1,2]`, false},
		"Hive's bag": {list(group("bag", repeated, format.None, number("array", optional))), []column.Batch{threeLevel}, arrayOf(integer), `[1,null]`, true},
		"Avro":       {list(group("array", repeated, format.None, number("x", required))), []column.Batch{twoLevel}, ofX, `[{"x":1},{"x":2}]`, false},
		"Thrift":     {list(group("a_tuple", repeated, format.None, number("x", optional))), []column.Batch{threeLevel}, ofX, `[{"x":1},{"x":null}]`, false},
		"wide element": {list(group("element", repeated, format.None, number("y", required), number("x", optional))),
			[]column.Batch{twoLevel, threeLevel}, ofX, `[{"x":1},{"x":null}]`, false},
		"list of lists": {list(group("array", repeated, format.List, number("array", repeated))),
			[]column.Batch{threeLevel}, arrayOf(arrayOf(integer)), `[[1],[]]`, false},
		"map": {group("a", optional, format.Map, group("map", repeated, format.Map, number("k", required), number("v", optional))),
			[]column.Batch{twoLevel, threeLevel}, delta.Type{Kind: delta.Map, Key: &integer, Element: &integer}, `[{"key":1,"value":1},{"key":2,"value":null}]`, true},
		"set": {group("a", optional, format.Map, group("map", repeated, format.None, number("k", required))),
			[]column.Batch{twoLevel}, delta.Type{Kind: delta.Map, Key: &integer, Element: &integer}, `[{"key":1,"value":null},{"key":2,"value":null}]`, false},
	} {
		t.Run(name, func(t *testing.T) {
			file := levelsFile(t, c.field, 3, c.batches...)
			plan := planOf(t, file, Target{Schema: delta.Schema{fieldOf("a", c.to)}})
			if plan.Unchanged() || (len(plan.Needs()) == 0) != c.spliced {
				t.Errorf("unchanged is %v, and it needs %v", plan.Unchanged(), plan.Needs())
			}
			wantRows(t, build(t, plan, file, plan.Size()), `[{"a":`+c.first+`},{"a":[]},{"a":null}]`)
		})
	}
	bare := levelsFile(t, number("a", repeated), 2, column.Batch{Rep: []uint8{0, 1, 0}, Def: []uint8{1, 1, 0}, Values: int32s(1, 2)})
	wantRows(t, build(t, planOf(t, bare, Target{Schema: schemaOf(t, bare)}), bare, 0), `[{"a":[1,2]},{"a":[]}]`)
}

func TestNestedColumnsThatDisagreeAreRefused(t *testing.T) {
	file := levelsFile(t, group("a", format.Repeated, format.None, number("x", format.Required), number("y", format.Required)), 1,
		column.Batch{Rep: []uint8{0, 1}, Def: []uint8{1, 1}, Values: int32s(1, 2)},
		column.Batch{Rep: []uint8{0}, Def: []uint8{1}, Values: int32s(1)})
	_, _, err := accept(t, file, Target{Schema: schemaOf(t, file)})
	wantRefusal(t, err, "differ in length")
}

// pageFile holds three rows of an optional column in one page.
func pageFile(codec format.Codec, header, body []byte) []byte {
	return rawFile(number("a", format.Optional), 3, func(*format.Node) (format.Chunk, []byte) {
		return format.Chunk{Codec: codec, NumValues: 3}, append(header, body...)
	})
}

func TestUnusualPages(t *testing.T) {
	values := int32s(7, 9).Data
	plain := append([]byte{2, 0, 0, 0, 0b11, 0b101}, values...)
	header := func(size int) []byte {
		return format.PageHeader{NumValues: 3, Size: int32(size), UncompressedSize: int32(len(plain))}.Append(nil)
	}
	block := make([]byte, 64)
	size, err := lz4.CompressBlock(plain, block, nil)
	check(t, err)
	framed := append([]byte{0, 0, 0, byte(len(plain)), 0, 0, 0, byte(size)}, block[:size]...)
	// Headers that only other writers make, in Thrift's compact protocol.
	bitPacked := []byte{0x15, 0, 0x15, 18, 0x15, 18, 0x2c, 0x15, 6, 0x15, 0, 0x15, 8, 0x15, 8, 0, 0}
	emptyV2 := []byte{0x15, 6, 0x15, 4, 0x15, 4, 0x5c, 0x15, 6, 0x15, 6, 0x15, 6, 0x15, 10, 0x15, 4, 0x15, 0, 0, 0}
	withCRC := func(crc uint32) []byte {
		return format.PageHeader{NumValues: 3, Size: 14, UncompressedSize: 14, CRC: crc, HasCRC: true}.Append(nil)
	}
	target := Target{Schema: delta.Schema{fieldOf("a", typeOf(delta.Integer))}, Deleted: roaring64.BitmapOf(0)}
	const kept = `[{"a":null},{"a":9}]`
	for name, c := range map[string]struct {
		file []byte
		want string
	}{
		"Hadoop LZ4":        {pageFile(format.HadoopLZ4, header(len(framed)), framed), kept},
		"unframed LZ4":      {pageFile(format.HadoopLZ4, header(size), block[:size]), kept},
		"bit-packed levels": {pageFile(format.Uncompressed, bitPacked, append([]byte{0b1010_0000}, values...)), kept},
		"checksum":          {pageFile(format.Uncompressed, withCRC(crc32.ChecksumIEEE(plain)), plain), kept},
		"empty version 2":   {pageFile(format.Snappy, emptyV2, []byte{6, 0}), `[{"a":null},{"a":null}]`},
	} {
		t.Run(name, func(t *testing.T) { wantRows(t, build(t, planOf(t, c.file, target), c.file, 0), c.want) })
	}

	target.Deleted = nil
	if planOf(t, pageFile(format.HadoopLZ4, header(len(framed)), framed), target).Unchanged() {
		t.Error("Hadoop LZ4 is served as it is, and DuckDB cannot read it")
	}
	huge := format.PageHeader{NumValues: 3, Size: 14, UncompressedSize: format.MaxPageSize + 1}.Append(nil)
	for words, file := range map[string][]byte{
		"checksum":     pageFile(format.Uncompressed, withCRC(1), plain),
		"decompressed": pageFile(format.Snappy, header(len(plain)), plain),
		"fewer values": pageFile(format.Uncompressed, header(len(plain)-1), plain),
		"past the end": pageFile(format.Uncompressed, header(len(plain)+1), plain),
		"limit":        pageFile(format.Zstd, huge, plain),
		"LZO":          pageFile(format.LZO, header(len(plain)), plain),
	} {
		_, _, err := accept(t, file, target)
		wantRefusal(t, err, `"a"`, words)
	}
}
