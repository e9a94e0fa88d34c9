package conform

import (
	"slices"

	"github.com/apache/arrow-go/v18/parquet/compress"

	"github.com/deltamount/deltamount/internal/conform/format"
)

// CompressedWith reports whether every stored chunk has a codec.
func (f *Footer) CompressedWith(codec compress.Compression) bool {
	for _, leaf := range f.file.Leaves {
		for chunk := range f.chunksOf(leaf) {
			if chunk.Codec != format.Codec(codec) {
				return false
			}
		}
	}
	return true
}

// DependsOnValues reports whether only Check can tell that a sound file fits: a conversion could
// lose a value, or the footer does not rule out a null that the table forbids.
func (p *Plan) DependsOnValues() bool {
	return slices.ContainsFunc(p.leaves, func(l leaf) bool {
		if l.source == nil {
			return false
		}
		forbidsNull := slices.ContainsFunc(l.levels, func(at level) bool { return at.fault != nil })
		return l.convert != nil || forbidsNull && (l.borrowed || p.footer.tally(&l).nulls != 0)
	})
}
