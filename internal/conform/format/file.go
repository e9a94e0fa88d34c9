// Package format reads and writes Parquet's Thrift structures: footers and page headers. It keeps
// only the fields that conforming needs, and is safe on any input: it does not panic, and its
// memory is in proportion to the bytes it is given.
package format

import (
	"encoding/binary"
	"errors"
	"math/bits"
)

// Magic starts and ends a Parquet file.
const Magic = "PAR1"

// ErrEncrypted is returned for a footer that declares encryption.
var ErrEncrypted = errors.New("the Parquet file is encrypted")

// File is a footer.
type File struct {
	Root      *Node
	Leaves    []*Node
	NumRows   int64
	RowGroups []RowGroup
	KeyValues []KeyValue
	CreatedBy string
	// IndexesEnd is where the last page index or bloom filter ends, of those that have a length.
	IndexesEnd int64
}

// KeyValue is an entry of a footer's free-form metadata.
type KeyValue struct {
	Key   string
	Value []byte
}

// RowGroup has a chunk for each leaf.
type RowGroup struct {
	NumRows int64
	Chunks  []Chunk
}

// Chunk describes the pages of one leaf in one row group.
type Chunk struct {
	Codec            Codec
	Encodings        EncodingSet
	NumValues        int64 // entries, nulls included
	Offset           int64 // of the first page
	DictionarySize   int64 // the bytes before the first data page, if the footer tells
	Size             int64
	UncompressedSize int64
	Stats            Stats

	physical Physical
}

// Stats are a chunk's statistics. Min and Max are plain values in the order of the leaf's type, or nil.
type Stats struct {
	Min, Max []byte
	Nulls    int64 // -1 if unknown
	Inexact  bool  // Min and Max are only bounds

	signedOrder bool // from the deprecated fields
}

// EncodingSet has a bit for each Encoding.
type EncodingSet uint32

// Add puts an encoding in the set.
func (s *EncodingSet) Add(e Encoding) { *s |= 1 << (uint32(e) % 32) }

// Has reports whether an encoding is in the set.
func (s EncodingSet) Has(e Encoding) bool { return s>>e&1 != 0 }

// DecodeFile parses a footer, which then shares memory with data. Statistics whose order the file
// does not vouch for are left out.
func DecodeFile(data []byte) (*File, error) {
	d := &decoder{data: data}
	file := &File{}
	var typeOrdered []bool
	for f := range d.structure().members {
		switch f.id {
		case 2:
			file.Root = decodeSchema(f)
		case 3:
			file.NumRows = f.int()
		case 4:
			width := 0
			for element := range f.elements {
				group := decodeRowGroup(element, width, file)
				file.RowGroups, width = append(file.RowGroups, group), len(group.Chunks)
			}
		case 5:
			for element := range f.elements {
				file.KeyValues = append(file.KeyValues, decodeKeyValue(element))
			}
		case 6:
			file.CreatedBy = string(f.bytes())
		case 7:
			for element := range f.elements {
				ordered := false
				for order := range element.members {
					ordered = order.id == 1
					order.skip()
				}
				typeOrdered = append(typeOrdered, ordered)
			}
		case 8:
			d.fail(ErrEncrypted)
		default:
			f.skip()
		}
	}
	if d.err != nil {
		return nil, d.err
	}
	if file.Root == nil {
		return nil, errors.New("there is no schema")
	}
	file.Leaves = file.Root.Index()
	return file, file.matchChunks(typeOrdered)
}

func (f *File) matchChunks(typeOrdered []bool) error {
	for _, group := range f.RowGroups {
		if len(group.Chunks) != len(f.Leaves) {
			return errors.New("a row group does not have the schema's columns")
		}
		for i, leaf := range f.Leaves {
			if group.Chunks[i].physical != leaf.Physical {
				return errors.New("a column chunk does not have the schema's type")
			}
			stats := &group.Chunks[i].Stats
			ordered := i < len(typeOrdered) && typeOrdered[i]
			if stats.signedOrder {
				ordered = leaf.Physical < ByteArray && (leaf.Annotation.Kind != Integer || leaf.Annotation.Signed)
			}
			width := leaf.Width()
			if !ordered || leaf.Physical == Int96 || stats.Min == nil || stats.Max == nil ||
				width > 0 && (len(stats.Min) != width || len(stats.Max) != width) {
				stats.Min, stats.Max = nil, nil
			}
		}
	}
	return nil
}

func decodeKeyValue(element field) (entry KeyValue) {
	var key []byte
	for f := range element.members {
		switch f.id {
		case 1:
			key = f.bytes()
		case 2:
			entry.Value = f.bytes()
		default:
			f.skip()
		}
	}
	if entry.Key = string(key); key == nil {
		element.fail(errors.New("a metadata entry has no key"))
	}
	return entry
}

// fieldSet records which of a struct's fields were seen.
type fieldSet uint64

func (s *fieldSet) add(f field) { *s |= 1 << (uint64(f.id) % 64) }

// require also keeps a list of empty structs, a byte each, from filling memory.
func (s fieldSet) require(in field, ids fieldSet) {
	if s&ids != ids {
		in.fail(errors.New("a required field is missing"))
	}
}

func decodeRowGroup(element field, expectedChunks int, file *File) RowGroup {
	group := RowGroup{Chunks: make([]Chunk, 0, expectedChunks)}
	var seen fieldSet
	for f := range element.members {
		switch seen.add(f); f.id {
		case 1:
			for column := range f.elements {
				group.Chunks = append(group.Chunks, decodeChunk(column, file))
			}
		case 3:
			group.NumRows = f.int()
		default:
			f.skip()
		}
	}
	seen.require(element, 1<<1|1<<2|1<<3)
	return group
}

func decodeChunk(column field, file *File) (chunk Chunk) {
	var offsetIndexEnd, columnIndexEnd int64 // each an offset plus a length
	var seen fieldSet
	for f := range column.members {
		switch seen.add(f); f.id {
		case 1:
			if len(f.bytes()) > 0 {
				f.fail(errors.New("a column is stored in another file"))
			}
		case 3:
			chunk = decodeChunkMetadata(f, file)
		case 4, 5:
			offsetIndexEnd += f.int()
		case 6, 7:
			columnIndexEnd += f.int()
		case 8, 9:
			f.fail(ErrEncrypted)
		default:
			f.skip()
		}
	}
	seen.require(column, 1<<3)
	file.IndexesEnd = max(file.IndexesEnd, offsetIndexEnd, columnIndexEnd)
	return chunk
}

func decodeChunkMetadata(metadata field, file *File) Chunk {
	chunk := Chunk{Stats: Stats{Nulls: -1}}
	var dictionary, bloomEnd int64
	var seen fieldSet
	for f := range metadata.members {
		switch seen.add(f); f.id {
		case 1:
			chunk.physical = Physical(f.int32())
		case 2:
			for encoding := range f.elements {
				chunk.Encodings.Add(Encoding(encoding.int32()))
			}
		case 4:
			chunk.Codec = Codec(f.int32())
		case 5:
			chunk.NumValues = f.int()
		case 6:
			chunk.UncompressedSize = f.int()
		case 7:
			chunk.Size = f.int()
		case 9:
			chunk.Offset = f.int()
		case 11:
			dictionary = f.int()
		case 12:
			chunk.Stats = decodeStats(f)
		case 14, 15:
			bloomEnd += f.int()
		default:
			f.skip()
		}
	}
	seen.require(metadata, 1<<1|1<<2|1<<4|1<<5|1<<6|1<<7|1<<9)
	file.IndexesEnd = max(file.IndexesEnd, bloomEnd)
	if dictionary > 0 && dictionary < chunk.Offset { // some writers put 0 for none
		chunk.Offset, chunk.DictionarySize = dictionary, chunk.Offset-dictionary
	}
	return chunk
}

func decodeStats(statistics field) Stats {
	stats := Stats{Nulls: -1}
	var oldMin, oldMax []byte
	for f := range statistics.members {
		switch f.id {
		case 1:
			oldMax = f.bytes()
		case 2:
			oldMin = f.bytes()
		case 3:
			stats.Nulls = max(f.int(), -1)
		case 5:
			stats.Max = f.bytes()
		case 6:
			stats.Min = f.bytes()
		case 7, 8:
			stats.Inexact = !f.bool() || stats.Inexact
		default:
			f.skip()
		}
	}
	if stats.Min == nil && stats.Max == nil {
		stats.Min, stats.Max, stats.signedOrder = oldMin, oldMax, true
	}
	return stats
}

// Append encodes the footer, its length and the closing magic.
func (f *File) Append(data []byte) []byte {
	e := &encoder{data: data}
	e.structElement(func() {
		e.int32(1, 1)
		e.list(2, wireStruct, f.Root.count())
		e.node(f.Root)
		e.int64(3, f.NumRows)
		e.list(4, wireStruct, len(f.RowGroups))
		for _, group := range f.RowGroups {
			e.structElement(func() { e.rowGroup(group, f.Leaves) })
		}
		if len(f.KeyValues) > 0 {
			e.list(5, wireStruct, len(f.KeyValues))
			for _, entry := range f.KeyValues {
				e.structElement(func() { e.text(1, entry.Key); e.bytes(2, entry.Value) })
			}
		}
		e.text(6, f.CreatedBy)
		e.list(7, wireStruct, len(f.Leaves))
		for range f.Leaves {
			e.structElement(func() { e.empty(1) })
		}
	})
	return append(binary.LittleEndian.AppendUint32(e.data, uint32(len(e.data)-len(data))), Magic...)
}

func (e *encoder) rowGroup(group RowGroup, leaves []*Node) {
	var size, uncompressed int64
	e.list(1, wireStruct, len(group.Chunks))
	for i := range group.Chunks {
		chunk := &group.Chunks[i]
		size, uncompressed = size+chunk.Size, uncompressed+chunk.UncompressedSize
		e.structElement(func() {
			e.int64(2, 0) // required, but deprecated
			e.structure(3, func() { e.chunk(chunk, leaves[i]) })
		})
	}
	e.int64(2, uncompressed)
	e.int64(3, group.NumRows)
	e.int64(5, group.Chunks[0].Offset)
	e.int64(6, size)
}

func (e *encoder) chunk(chunk *Chunk, leaf *Node) {
	e.int32(1, int32(leaf.Physical))
	e.list(2, wireI32, bits.OnesCount32(uint32(chunk.Encodings)))
	for set := uint32(chunk.Encodings); set != 0; set &= set - 1 {
		e.data = binary.AppendVarint(e.data, int64(bits.TrailingZeros32(set)))
	}
	e.path(leaf, 0)
	e.int32(4, int32(chunk.Codec))
	e.int64(5, chunk.NumValues)
	e.int64(6, chunk.UncompressedSize)
	e.int64(7, chunk.Size)
	e.int64(9, chunk.Offset+chunk.DictionarySize)
	if chunk.DictionarySize > 0 {
		e.int64(11, chunk.Offset)
	}
	if stats := &chunk.Stats; stats.Nulls >= 0 || stats.Min != nil {
		e.structure(12, func() { e.stats(stats) })
	}
}

func (e *encoder) stats(stats *Stats) {
	if stats.Nulls >= 0 {
		e.int64(3, stats.Nulls)
	}
	if stats.Min == nil {
		return
	}
	e.bytes(5, stats.Max)
	e.bytes(6, stats.Min)
	if stats.Inexact {
		e.bool(7, false)
		e.bool(8, false)
	}
}
