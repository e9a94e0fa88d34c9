package deltaread

import (
	"fmt"
	"iter"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/storage"
)

// fileSet is a version's live files, in the order in which they were logged. Each layer is less than
// half the size of the one before, so there are few, and a commit rebuilds only the small ones. A
// path is live at most once. It is immutable.
type fileSet struct {
	version int64
	layers  []layer
}

// layer is a segment without the files that have been removed from it.
type layer struct {
	*segment
	dead *roaring.Bitmap
}

func (l layer) live() int { return l.count - int(l.dead.GetCardinality()) }

func (l layer) find(key pathKey) (uint32, bool) {
	for position := range l.byPath.find(key.hash) {
		if !l.dead.Contains(position) && delta.CanonicalPath(l.file(position).Path()) == key.path {
			return position, true
		}
	}
	return 0, false
}

func (s *fileSet) Weight() int64 {
	weight := uint64(100)
	for _, l := range s.layers {
		weight += 100 + l.dead.GetSizeInBytes()
	}
	return int64(weight)
}

func (s *fileSet) sharedParts() []weighed {
	parts := make([]weighed, len(s.layers))
	for i, l := range s.layers {
		parts[i] = l.segment
	}
	return parts
}

// place is where a file lies in a fileSet.
type place struct {
	layer    int
	position uint32
}

func (s *fileSet) find(key pathKey) (place, bool) {
	for i, l := range s.layers {
		if position, ok := l.find(key); ok {
			return place{i, position}, true
		}
	}
	return place{}, false
}

func (s *fileSet) from(start place) iter.Seq[File] {
	return func(yield func(File) bool) {
		first := start.position
		for _, l := range s.layers[start.layer:] {
			for position, f := range l.from(first) {
				if !l.dead.Contains(position) && !yield(f) {
					return
				}
			}
			first = 0
		}
	}
}

// checkpointFiles tolerates a file that is listed twice, but not with two deletion vectors: nothing
// says which is the newer.
func checkpointFiles(version int64, blocks []*block) (*fileSet, error) {
	const warmed = 64
	l := layer{newSegment(blocks), roaring.New()}
	for position, f := range l.from(0) {
		if f.row%warmed == 0 {
			l.byPath.warm(f.block.pathHashes[f.row:min(f.row+warmed, f.block.len())])
		}
		if l.byPath.insertNew(f.pathHash(), position) {
			continue
		}
		key := f.pathKey()
		if earlier, ok := l.find(key); !ok {
			l.byPath.insert(key.hash, position)
		} else if l.dead.Add(position); l.file(earlier).key() != f.key() {
			return nil, fmt.Errorf("%w: it lists %s with two deletion vectors", delta.ErrInvalidLog, storage.Redact(f.Path()))
		}
	}
	return &fileSet{version, []layer{l}}, nil
}

// with returns the set after some commits. An add replaces any file of the same path; a remove must
// match the deletion vector too.
func (s *fileSet) with(commits []*commit) *fileSet {
	blocks := make([]*block, len(commits))
	for i, c := range commits {
		blocks[i] = c.added
	}
	added := layer{newSegment(blocks), roaring.New()}
	next := &fileSet{layers: append(slices.Clone(s.layers), added)}
	kill := func(at place) {
		l := &next.layers[at.layer]
		if at.layer < len(s.layers) && l.dead == s.layers[at.layer].dead {
			l.dead = l.dead.Clone()
		}
		l.dead.Add(at.position)
	}
	var position uint32
	for _, c := range commits {
		c.inOrder(func(row int) {
			key := File{c.added, row}.pathKey()
			if at, ok := next.find(key); ok {
				kill(at)
			}
			added.byPath.insert(key.hash, position)
			position++
		}, func(removed fileKey) {
			at, ok := next.find(hashPath(removed.path))
			if ok && next.layers[at.layer].file(at.position).DeletionVector().ID() == removed.vector {
				kill(at)
			}
		})
	}
	next.compact()
	return next
}

func (s *fileSet) compact() {
	s.layers = slices.DeleteFunc(s.layers, func(l layer) bool { return l.live() == 0 })
	first, count := len(s.layers), 0
	for first > 0 && (count == 0 || s.layers[first-1].count < 2*count) {
		first--
		count += s.layers[first].count
	}
	if len(s.layers)-first > 1 {
		s.layers = slices.Replace(s.layers, first, len(s.layers), merge(s.layers[first:]))
	}
}

// merge copies no file: it indexes the same blocks anew, without those that have none left.
func merge(layers []layer) layer {
	var blocks []*block
	var count uint32
	dead := roaring.New()
	for _, l := range layers {
		for i, b := range l.blocks {
			start, length := l.starts[i], uint32(b.len())
			if l.dead.CardinalityInRange(uint64(start), uint64(start+length)) == uint64(length) {
				continue
			}
			for row := range length {
				if l.dead.Contains(start + row) {
					dead.Add(count + row)
				}
			}
			blocks, count = append(blocks, b), count+length
		}
	}
	merged := layer{newSegment(blocks), dead}
	for position, f := range merged.from(0) {
		if !dead.Contains(position) {
			merged.byPath.insert(f.pathHash(), position)
		}
	}
	return merged
}
