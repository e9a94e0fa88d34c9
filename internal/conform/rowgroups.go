package conform

import (
	"fmt"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/deltamount/deltamount/internal/conform/format"
)

// rowGroup is a stored row group.
type rowGroup struct {
	*format.RowGroup
	index    int
	firstRow int64
	kept     int64
}

func (p *Plan) countRows(deleted *roaring64.Bitmap) error {
	var row, deletedBefore int64
	for i := range p.footer.file.RowGroups {
		group := rowGroup{RowGroup: &p.footer.file.RowGroups[i], index: i, firstRow: row}
		row += group.NumRows
		if group.kept = group.NumRows; deleted != nil && group.NumRows > 0 {
			through := int64(deleted.Rank(uint64(row - 1)))
			group.kept, deletedBefore = group.kept-(through-deletedBefore), through
		}
		if group.kept > 0 {
			p.groups, p.rows = append(p.groups, group), p.rows+group.kept
		}
	}
	if deleted != nil && deleted.GetCardinality() != uint64(deletedBefore) {
		return unreadable(fmt.Errorf("the deletion vector names row %d, but the file has %d rows", deleted.Maximum(), row))
	}
	return nil
}

// outputGroup is a row group of the result.
type outputGroup struct {
	sources   []rowGroup
	rows      int64
	rewritten []*piece // by leaf; nil where the chunk is spliced or constant
}

// Row groups are merged until they take mergedSize, within a bound on their dictionaries' memory.
const (
	mergedSize             = 8 << 20
	mergedUncompressedSize = 64 << 20
)

func (p *Plan) outputGroups(merge bool) (groups []outputGroup) {
	var size, uncompressed int64
	for i, source := range p.groups {
		var ownSize, ownUncompressed int64
		for c := 0; c < len(source.Chunks) && merge; c++ {
			ownSize += source.Chunks[c].Size
			ownUncompressed += min(source.Chunks[c].UncompressedSize, mergedUncompressedSize)
		}
		if !merge || i == 0 || size >= mergedSize || uncompressed+ownUncompressed > mergedUncompressedSize ||
			groups[len(groups)-1].rows+source.kept > maxRowGroupRows {
			groups, size, uncompressed = append(groups, outputGroup{sources: p.groups[i:i]}), 0, 0
		}
		last := &groups[len(groups)-1]
		last.sources, last.rows = last.sources[:len(last.sources)+1], last.rows+source.kept
		size, uncompressed = size+ownSize, uncompressed+ownUncompressed
	}
	return groups
}

// boundFooter keeps many added columns in many row groups from filling memory.
func (p *Plan) boundFooter() error {
	const chunkEntry, harmless = 64, 16 << 20
	var perGroup int64
	for i := range p.leaves {
		perGroup += chunkEntry + int64(len(p.leaves[i].path)+len(p.leaves[i].constant))
	}
	unmerged := perGroup * int64(len(p.groups))
	if unmerged <= max(harmless, 4*p.footer.length) {
		return nil
	}
	merged := perGroup * int64(len(p.outputGroups(true)))
	if p.mustMerge = merged <= unmerged/2; merged > maxFooterSize || unmerged > 8*maxFooterSize {
		return refuse(remedyGroups, "%d columns in %d row groups would pass the footer's limit of %d MiB", len(p.leaves), len(p.groups), maxFooterSize>>20)
	}
	return nil
}
