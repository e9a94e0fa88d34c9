package deltaread

import (
	"hash/maphash"
	"iter"
	"math"
	"slices"
	"sync"

	"github.com/deltamount/deltamount/internal/delta"
)

// segment numbers the files of several blocks in a row and indexes them. Once it is filled, versions
// share it.
type segment struct {
	blocks []*block
	starts []uint32 // the position of each block's first file
	count  int
	weight int64
	byPath index

	fingerprintsOnce sync.Once
	byFingerprint    index
}

// newSegment leaves byPath empty.
func newSegment(blocks []*block) *segment {
	const indexWeight = 24
	s := &segment{}
	for _, b := range blocks {
		if b.len() > 0 {
			s.blocks, s.starts = append(s.blocks, b), append(s.starts, uint32(s.count))
			s.count += b.len()
			s.weight += b.weight + int64(indexWeight*b.len())
		}
	}
	if s.count > math.MaxInt32 {
		panic("it has more than the limit of two billion files")
	}
	s.byPath = newIndex(s.count)
	return s
}

func (s *segment) Weight() int64 { return s.weight }

func (s *segment) blockAt(position uint32) int {
	i, isStart := slices.BinarySearch(s.starts, position)
	if !isStart {
		i--
	}
	return i
}

func (s *segment) file(position uint32) File {
	i := s.blockAt(position)
	return File{s.blocks[i], int(position - s.starts[i])}
}

// from yields the files at a position and after it.
func (s *segment) from(position uint32) iter.Seq2[uint32, File] {
	return func(yield func(uint32, File) bool) {
		for i, at := s.blockAt(position), position; 0 <= i && i < len(s.blocks); i++ {
			for row := int(at - s.starts[i]); row < s.blocks[i].len(); row, at = row+1, at+1 {
				if !yield(at, File{s.blocks[i], row}) {
					return
				}
			}
		}
	}
}

func (s *segment) withFingerprint(key uint32) iter.Seq[uint32] {
	s.fingerprintsOnce.Do(func() {
		s.byFingerprint = newIndex(s.count)
		for position, f := range s.from(0) {
			s.byFingerprint.insert(uint32(f.Fingerprint()), position)
		}
	})
	return s.byFingerprint.find(key)
}

// pathKey is a canonical path with its hash.
type pathKey struct {
	path string
	hash uint32
}

var pathSeed = maphash.MakeSeed()

func hashPath(canonical string) pathKey {
	return pathKey{canonical, uint32(maphash.String(pathSeed, canonical))}
}

func (f File) pathHash() uint32 { return f.block.pathHashes[f.row] }

func (f File) pathKey() pathKey { return pathKey{delta.CanonicalPath(f.Path()), f.pathHash()} }

// index is a fixed-size hash table from hashes to positions. It takes 12 bytes a file, where a map
// would take three times that. A slot holds the hash above the position plus one.
type index []uint64

func newIndex(count int) index { return make(index, count+count/2+1) }

func (x index) home(hash uint32) int { return int(uint64(hash) * uint64(len(x)) >> 32) }

func (x index) after(slot int) int {
	if slot++; slot == len(x) {
		return 0
	}
	return slot
}

func (x index) insert(hash, position uint32) {
	slot := x.home(hash)
	for x[slot] != 0 {
		slot = x.after(slot)
	}
	x[slot] = uint64(hash)<<32 | uint64(position+1)
}

// insertNew inserts nothing, and reports false, if the index has the hash already.
func (x index) insertNew(hash, position uint32) bool {
	slot := x.home(hash)
	for ; x[slot] != 0; slot = x.after(slot) {
		if uint32(x[slot]>>32) == hash {
			return false
		}
	}
	x[slot] = uint64(hash)<<32 | uint64(position+1)
	return true
}

// warm touches the slots of some hashes, so that the processor waits for all their memory at once.
// Its result only keeps the compiler from leaving that out.
//
//go:noinline
func (x index) warm(hashes []uint32) (sum uint64) {
	for _, hash := range hashes {
		sum += x[x.home(hash)]
	}
	return sum
}

func (x index) find(hash uint32) iter.Seq[uint32] {
	return func(yield func(uint32) bool) {
		for slot := x.home(hash); x[slot] != 0; slot = x.after(slot) {
			if uint32(x[slot]>>32) == hash && !yield(uint32(x[slot])-1) {
				return
			}
		}
	}
}
