package conform

import (
	"slices"

	"github.com/deltamount/deltamount/internal/conform/format"
	"github.com/deltamount/deltamount/internal/delta"
)

// Plan says how one file becomes a Target. It is immutable.
type Plan struct {
	footer    *Footer
	target    Target
	root      *format.Node
	leaves    []leaf
	groups    []rowGroup // those with rows left
	rows      int64
	unchanged bool
	mustMerge bool // row groups, whatever size is asked for
}

// NewPlan does no I/O.
func NewPlan(f *Footer, t Target) (_ *Plan, err error) {
	defer recovered(&err)
	m := matcher{Target: t, footer: f, leaves: make([]leaf, 0, len(t.Schema))}
	p := &Plan{footer: f, target: t}
	if p.root, err = m.root(); err != nil {
		return nil, err
	}
	p.leaves = m.leaves
	if err := p.countRows(t.Deleted); err != nil {
		return nil, err
	}
	if t.Incoming && p.rows == f.rows {
		if err := p.checkFooterStats(); err != nil {
			return nil, err
		}
	}
	if p.unchanged = p.isUnchanged(); !p.unchanged {
		if err := p.boundFooter(); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// checkFooterStats finds what it can before any page is read, for writers that heed only an error
// from the write that completes the footer.
func (p *Plan) checkFooterStats() error {
	for i := range p.leaves {
		l := &p.leaves[i]
		if l.source == nil {
			continue
		}
		for chunk := range p.footer.chunksOf(l.source) {
			stats := chunk.Stats
			if l.source.MaxDef == 1 && stats.Nulls > 0 && l.levels[0].fault != nil {
				return l.levels[0].fault()
			}
			if l.convert == nil || stats.Min == nil || stats.Inexact {
				continue
			}
			for _, value := range [][]byte{stats.Min, stats.Max} {
				if _, ok := l.convert(nil, value); !ok {
					return l.cannotHold(l.source, value)
				}
			}
		}
	}
	return nil
}

func (l *leaf) cannotHold(from *format.Node, value []byte) error {
	if l.unknownShift && precedes(from, value, firstAgreedDay) {
		return errUnknownShift(l, value)
	}
	return refuse(remedyCast, "column %q is %s in the table, which cannot hold the file's value %s", l.path, l.kind, describe(from, value))
}

// keeps reports whether a stored chunk serves as it is, deletions aside.
func (l *leaf) keeps(chunk *format.Chunk) bool {
	return chunk.Size > 0 && !l.borrowed && l.convert == nil && l.levels.isIdentity() && isWidelyRead(chunk, l.source.Physical)
}

// isWidelyRead is false for what DuckDB or polars cannot decode.
func isWidelyRead(chunk *format.Chunk, physical format.Physical) bool {
	return chunk.Codec != format.HadoopLZ4 &&
		(!chunk.Encodings.Has(format.ByteStreamSplit) || physical == format.Float || physical == format.Double) &&
		(!chunk.Encodings.Has(format.DeltaByteArray) || physical == format.ByteArray)
}

func (p *Plan) isUnchanged() bool {
	file := p.footer.file
	if p.rows != file.NumRows || p.rows != p.footer.rows || !sameChildren(file.Root, p.root) {
		return false
	}
	for i := range p.leaves {
		l := &p.leaves[i]
		if l.source != file.Leaves[i] {
			return false
		}
		for chunk := range p.footer.chunksOf(l.source) {
			if !l.keeps(chunk) {
				return false
			}
		}
	}
	// Other Delta readers go by the table's schema, so a schema copy in an incoming file does no harm.
	return p.target.Incoming || !slices.ContainsFunc(file.KeyValues, p.footer.misleads)
}

// misleads reports whether a metadata entry could make some reader see other columns or types.
func (f *Footer) misleads(entry format.KeyValue) bool {
	switch entry.Key {
	case "ARROW:schema":
		return !arrowSchemaAgrees(entry.Value, f.file.Root)
	case sparkSchemaKey: // pyarrow copies it from the file that it read, whatever became of the columns
		return !f.isFromJava()
	default:
		return entry.Key == PandasKey || entry.Key == "geo"
	}
}

// sameChildren compares schemas, leaving out the names that make no difference to a reader's types.
func sameChildren(stored, out *format.Node) bool {
	return slices.EqualFunc(stored.Children, out.Children, func(s, o *format.Node) bool {
		anyName := out.Annotation.Kind == format.Map || out.Repetition == format.Repeated && out.Parent.Annotation.Kind == format.List
		annotation := s.Annotation
		if out.Annotation.Kind == format.Map { // old writers mark the middle level too
			annotation = o.Annotation
		}
		return (s.Name == o.Name || anyName) && s.Repetition == o.Repetition && s.Physical == o.Physical && s.Length == o.Length &&
			annotation == o.Annotation && (!o.HasID || s.HasID && s.ID == o.ID) && sameChildren(s, o)
	})
}

// Unchanged reports whether the stored bytes already are the target.
func (p *Plan) Unchanged() bool { return p.unchanged }

// NumRows counts the rows of the result.
func (p *Plan) NumRows() int64 { return p.rows }

// rewrites reports whether a leaf's chunk in a row group must be decoded.
func (l *leaf) rewrites(group rowGroup) bool {
	return l.source != nil && (group.kept < group.NumRows || !l.keeps(&group.Chunks[l.source.First]))
}

// Needs lists the stored chunks that Build decodes: none for a pure splice.
func (p *Plan) Needs() []Chunk {
	return p.chunks(p.groups, func(leaf int, group rowGroup) bool { return p.mustMerge || p.leaves[leaf].rewrites(group) })
}

// chunks lists the stored chunks from which some leaves of the result come.
func (p *Plan) chunks(groups []rowGroup, wanted func(leaf int, group rowGroup) bool) (chunks []Chunk) {
	needed := make([]bool, len(p.footer.file.Leaves))
	for _, group := range groups {
		clear(needed)
		for i := range p.leaves {
			if source := p.leaves[i].source; source != nil && wanted(i, group) {
				needed[source.First] = true
			}
		}
		for i := range needed {
			if needed[i] {
				chunks = append(chunks, Chunk{group.index, i, group.Chunks[i].Offset, group.Chunks[i].Size})
			}
		}
	}
	return chunks
}

// emptyFooter has no columns and no rows, so a plan for it is just the target's canonical schema.
var emptyFooter = &Footer{file: &format.File{Root: &format.Node{Physical: format.Group}, CreatedBy: createdBy}}

// Empty is a file with the schema and no rows.
func Empty(schema delta.Schema) ([]byte, error) {
	plan, err := NewPlan(emptyFooter, Target{Schema: schema})
	if err != nil {
		return nil, err
	}
	return plan.assemble(nil).finish(0).Extents[0].Data, nil
}
