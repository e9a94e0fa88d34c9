package conform

import (
	"github.com/deltamount/deltamount/internal/conform/column"
	"github.com/deltamount/deltamount/internal/conform/format"
)

const createdBy = "deltamount version 1.0.0"

// assembly is a file without its padding.
type assembly struct {
	data   Layout
	footer []byte
}

func (a *assembly) size() int64 { return a.data.Size + int64(len(a.footer)) }

// finish pads between the data and the footer, where readers do not look.
func (a *assembly) finish(size int64) *Layout {
	a.data.add(Extent{From: Zero, Length: max(size-a.size(), 0)})
	a.data.add(Extent{From: Inline, Data: a.footer})
	return &a.data
}

// assemble puts each row group's chunks together and in order: Spark assigns a row group to a task
// by where its first column lies. Page indexes and bloom filters are left out.
func (p *Plan) assemble(groups []outputGroup) *assembly {
	// Readers work round writers' old faults by this name, and spliced chunks still have them.
	// Stored metadata is left out: it may hold copies of the old schema, or name dropped columns.
	file := format.File{Root: p.root, NumRows: p.rows, CreatedBy: p.footer.file.CreatedBy, KeyValues: p.footer.gregorianNotes()}
	for i := range p.leaves {
		file.Leaves = append(file.Leaves, p.leaves[i].node)
	}
	a := &assembly{}
	a.data.add(Extent{From: Inline, Data: []byte(format.Magic)})
	for _, group := range groups {
		chunks := make([]format.Chunk, len(p.leaves))
		for i := range p.leaves {
			start := a.data.Size
			chunks[i] = a.addChunk(&p.leaves[i], group, group.rewritten[i])
			chunks[i].Offset = start
		}
		file.RowGroups = append(file.RowGroups, format.RowGroup{NumRows: group.rows, Chunks: chunks})
	}
	a.footer = file.Append(make([]byte, 0, 64*len(p.leaves)*(len(groups)+1)))
	return a
}

func (a *assembly) addChunk(l *leaf, group outputGroup, rewritten *piece) format.Chunk {
	switch {
	case rewritten != nil:
		for _, extent := range rewritten.extents {
			a.data.add(extent)
		}
		return rewritten.chunk
	case l.source != nil:
		chunk := group.sources[0].Chunks[l.source.First]
		a.data.add(Extent{From: Stored, Offset: chunk.Offset, Length: chunk.Size})
		return chunk
	default:
		chunk, pages := column.Constant(l.node, l.levels[0].to, l.constant, int(group.rows))
		if l.constant != nil {
			seen := l.constantBounds()
			chunk.Stats = seen.stats(0, maxStatLength)
		}
		a.data.add(Extent{From: Inline, Data: pages})
		return chunk
	}
}

func (l *leaf) constantBounds() bounds {
	seen, values := bounds{leaf: l.node}, column.Values{Width: l.node.Width()}
	values.Append(l.constant)
	seen.add(&values)
	return seen
}
