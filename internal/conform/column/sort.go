package column

import (
	"encoding/binary"
	"slices"

	"github.com/deltamount/deltamount/internal/conform/format"
)

// Sorter gathers entries that each have a key, and sorts them by counting. What it makes is for this
// process alone to read back, so ReadPiece checks nothing.
type Sorter struct {
	pending Batch
	keys    []uint32
	cursors []uint32
	sizes   []pieceSize
	sorted  []byte
}

type pieceSize struct{ entries, values, bytes uint32 }

// A piece holds one key's entries: their number and that of their values, the repetition levels if
// the leaf has any, the definition levels unless every entry has a value, and the values or indices.
const pieceHeader = 8

// Block is a table of where each piece starts and the last one ends, and then the pieces.
type Block struct {
	First, Last uint32 // keys
	Indexed     bool
}

// TableEntry is where a block has a key's start, and after that its end, in four bytes each.
func (b Block) TableEntry(key uint32) int64 { return 4 * int64(key-b.First) }

// Reset empties the sorter and keeps its memory.
func (s *Sorter) Reset(leaf *format.Node) {
	s.pending.Reset(leaf.Width())
	s.keys = s.keys[:0]
}

// Size is the memory that the entries take.
func (s *Sorter) Size() int {
	return 5*len(s.keys) + 4*len(s.pending.Indices) + len(s.pending.Values.Data)
}

// Takes reports whether a batch can join the entries, which are all indexed or all not.
func (s *Sorter) Takes(b *Batch) bool { return len(s.keys) == 0 || s.pending.Indexed == b.Indexed }

// Add takes a batch, and a key for each of its entries.
func (s *Sorter) Add(b *Batch, keys []uint32) {
	s.pending.Indexed, s.keys = b.Indexed, append(s.keys, keys...)
	s.pending.appendRange(b, Span{0, len(b.Def)}, Span{0, b.valueCount()})
}

// Sort empties the sorter, which must have entries. The block's bytes are valid until the next call.
func (s *Sorter) Sort(leaf *format.Node, keyCount int) (Block, []byte) {
	defer s.Reset(leaf)
	b, keys := &s.pending, s.keys
	s.measure(keyCount, leaf.MaxDef)
	block := Block{Last: uint32(keyCount - 1), Indexed: b.Indexed}
	for s.sizes[block.First].entries == 0 {
		block.First++
	}
	for s.sizes[block.Last].entries == 0 {
		block.Last--
	}
	out, cursors := s.layOut(block, leaf)
	if leaf.MaxRep > 0 {
		scatterBytes(out, cursors, keys, b.Rep)
	}
	if b.valueCount() < len(keys) {
		kept := keys[:0]
		for i, key := range keys {
			if size := &s.sizes[key]; size.values < size.entries {
				out[cursors[key]] = b.Def[i]
				cursors[key]++
			}
			if b.Def[i] == leaf.MaxDef {
				kept = append(kept, key)
			}
		}
		keys = kept
	}
	if b.Indexed {
		scatterIndices(out, cursors, keys, b.Indices)
	} else {
		scatterValues(out, cursors, keys, &b.Values)
	}
	return block, out
}

// measure fills in the size of each key's piece.
func (s *Sorter) measure(keyCount int, maxDef uint8) {
	s.sizes = resize(s.sizes, keyCount)
	b, sizes := &s.pending, s.sizes
	clear(sizes)
	width := uint32(b.Values.Width)
	if b.Indexed {
		width = 4
	}
	if width > 0 && b.valueCount() == len(s.keys) {
		for _, key := range s.keys {
			sizes[key].entries++
		}
		for key := range sizes {
			sizes[key].values, sizes[key].bytes = sizes[key].entries, sizes[key].entries*width
		}
		return
	}
	ends, start := b.Values.Ends, uint32(0)
	for i, key := range s.keys {
		size := &sizes[key]
		if size.entries++; b.Def[i] != maxDef {
			continue
		}
		if size.values++; width > 0 {
			size.bytes += width
		} else {
			size.bytes, start, ends = size.bytes+ends[0]-start, ends[0], ends[1:]
		}
	}
}

// layOut writes the table and the pieces' headers, and returns where each piece goes on.
func (s *Sorter) layOut(block Block, leaf *format.Node) (out []byte, cursors []uint32) {
	s.cursors = resize(s.cursors, int(block.Last)+1)
	out = resize(s.sorted, int(block.TableEntry(block.Last+2)))
	for key := block.First; key <= block.Last; key++ {
		binary.LittleEndian.PutUint32(out[block.TableEntry(key):], uint32(len(out)))
		if size := s.sizes[key]; size.entries > 0 {
			out = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(out, size.entries), size.values)
			s.cursors[key] = uint32(len(out))
			body := int(size.bytes)
			if leaf.MaxRep > 0 {
				body += int(size.entries)
			}
			if size.values < size.entries {
				body += int(size.entries)
			}
			out = slices.Grow(out, body)[:len(out)+body]
		}
	}
	binary.LittleEndian.PutUint32(out[block.TableEntry(block.Last+1):], uint32(len(out)))
	s.sorted = out
	return out, s.cursors
}

func scatterBytes(out []byte, cursors, keys []uint32, values []byte) {
	for i, key := range keys {
		out[cursors[key]] = values[i]
		cursors[key]++
	}
}

func scatterIndices(out []byte, cursors, keys, indices []uint32) {
	for i, key := range keys {
		at := int(cursors[key])
		cursors[key] += 4
		binary.LittleEndian.PutUint32(out[at:at+4], indices[i])
	}
}

func scatterValues(out []byte, cursors, keys []uint32, values *Values) {
	switch data := values.Data; values.Width {
	case 1:
		scatterBytes(out, cursors, keys, data)
	case 4:
		for i, key := range keys {
			at := int(cursors[key])
			cursors[key] += 4
			*(*[4]byte)(out[at : at+4]) = [4]byte(data[4*i : 4*i+4])
		}
	case 8:
		for i, key := range keys {
			at := int(cursors[key])
			cursors[key] += 8
			*(*[8]byte)(out[at : at+8]) = [8]byte(data[8*i : 8*i+8])
		}
	default:
		for i, key := range keys {
			cursors[key] += uint32(copy(out[cursors[key]:], data[values.offset(i):values.offset(i+1)]))
		}
	}
}

// ReadPiece makes the batch that of a piece, whose memory its values then share.
func (b *Batch) ReadPiece(piece []byte, leaf *format.Node, indexed bool) {
	entries, values := int(binary.LittleEndian.Uint32(piece)), int(binary.LittleEndian.Uint32(piece[4:]))
	piece = piece[pieceHeader:]
	b.Reset(leaf.Width())
	if leaf.MaxRep > 0 {
		b.Rep, piece = append(b.Rep, piece[:entries]...), piece[entries:]
	}
	if b.Def = resize(b.Def, entries); values < entries {
		piece = piece[copy(b.Def, piece):]
	} else {
		fill(b.Def, leaf.MaxDef)
	}
	if b.Indexed = indexed; indexed {
		indices := resize(b.Indices, values)
		for i := range indices {
			indices[i] = binary.LittleEndian.Uint32(piece[4*i : 4*i+4])
		}
		b.Indices = indices
		return
	}
	b.Values.Data = piece
	for end := uint32(0); b.Values.Width == 0 && len(b.Values.Ends) < values; {
		end += 4 + binary.LittleEndian.Uint32(piece[end:])
		b.Values.Ends = append(b.Values.Ends, end)
	}
}
