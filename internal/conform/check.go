package conform

import (
	"bytes"
	"context"
	"io"
	"math"
	"slices"
	"sync"
	"unicode/utf8"

	"github.com/deltamount/deltamount/internal/conform/column"
	"github.com/deltamount/deltamount/internal/conform/format"
	"github.com/deltamount/deltamount/internal/delta"
)

// ColumnStats describes a column, or a member of a struct, that is not itself a struct.
type ColumnStats struct {
	Path        []string // the names in the result
	Type        delta.Type
	Nulls, NaNs int64       // rows; a null struct counts for its members
	Min, Max    delta.Value // exact up to 1 MiB, leaving NaN out; Null if there is no value, and for arrays, maps and variants
}

// tally is what is known of a leaf's values.
type tally struct {
	bounds
	nulls, nans int64
	nanEntries  nanSet
	// For the ancestors shared with the leaves before and after: how many places they have, and in
	// how many they are present. Neighbours must agree.
	before, after occupancy
}

type occupancy struct{ places, present int }

// Check decodes every page that the result is made from, and returns the result's statistics.
// It finds every fault that Build would, and checks UTF-8, ranges and that nested columns agree.
func (p *Plan) Check(ctx context.Context, stored io.ReaderAt) ([]ColumnStats, error) {
	return p.NewChecker().Check(ctx, stored)
}

// Checker is a plan for one build and one check, which then decode no chunk twice.
type Checker struct {
	*Plan
	columns []ColumnStats
	owners  []*format.Node

	lock    sync.Mutex
	totals  []tally
	checked map[chunkID]bool
}

type chunkID struct{ leaf, group int }

// NewChecker does no I/O.
func (p *Plan) NewChecker() *Checker {
	c := &Checker{Plan: p, totals: make([]tally, len(p.leaves)), checked: map[chunkID]bool{}}
	c.columns, c.owners = p.statsColumns()
	for i := range p.leaves {
		if l := &p.leaves[i]; l.source == nil {
			c.totals[i] = p.constantTally(l, c.owners[i])
		} else {
			c.totals[i].leaf = l.node
		}
	}
	return c
}

// Build is Plan.Build, and checks the chunks that it rewrites.
func (c *Checker) Build(ctx context.Context, stored io.ReaderAt, scratch ScratchFile, size int64) (*Layout, error) {
	return c.build(ctx, stored, scratch, size, c.checkChunk)
}

// Check is Plan.Check. It must not run during Build.
func (c *Checker) Check(ctx context.Context, stored io.ReaderAt) ([]ColumnStats, error) {
	p, totals := c.Plan, c.totals
	var jobs []job
	for i := range p.leaves {
		for _, group := range p.groups {
			if source := p.leaves[i].source; source != nil && !c.checked[chunkID{i, group.index}] {
				jobs = append(jobs, job{group.Chunks[source.First].UncompressedSize, func(ctx context.Context, w *worker) error {
					return c.checkChunk(ctx, &w.stream, stored, i, group, func(*column.Batch) error { return nil })
				}})
			}
		}
	}
	if err := runJobs(ctx, jobs); err != nil {
		return nil, err
	}
	for i := range p.leaves {
		l := &p.leaves[i]
		if i > 0 && l.source != nil && p.leaves[i-1].source != nil && totals[i].before != totals[i-1].after {
			return nil, refuse(remedyRewrite, "columns %q and %q are corrupt: they differ in length", p.leaves[i-1].path, l.path)
		}
		if err := l.checkRange(totals[i].bounds); err != nil {
			return nil, err
		}
	}
	return describeColumns(c.columns, c.owners, totals), nil
}

func (t *tally) merge(part tally) {
	t.include(part.min, part.max)
	t.nulls, t.nans = t.nulls+part.nulls, t.nans+part.nans
	t.before = occupancy{t.before.places + part.before.places, t.before.present + part.before.present}
	t.after = occupancy{t.after.places + part.after.places, t.after.present + part.after.present}
}

// checkChunk is a chunkReader that checks each batch before it is visited.
func (c *Checker) checkChunk(ctx context.Context, s *stream, stored io.ReaderAt, index int, group rowGroup, visit func(*column.Batch) error) error {
	l, owner := &c.leaves[index], c.owners[index]
	t := tally{leaf: l.node}
	before, after := sharedAncestor(l.node, index-1), sharedAncestor(l.node, index+1)
	err := c.readChunk(ctx, s, stored, index, group, func(batch *column.Batch) error {
		t.count(s, batch, owner)
		t.before.count(batch, before)
		t.after.count(batch, after)
		if l.kind.Kind == delta.String {
			if err := l.checkText(&batch.Values); err != nil {
				return err
			}
		}
		return visit(batch)
	})
	if err == nil {
		c.merge(chunkID{index, group.index}, t)
	}
	return err
}

func (c *Checker) merge(id chunkID, t tally) {
	c.lock.Lock()
	defer c.lock.Unlock()
	if !c.checked[id] { // a build may try again
		c.checked[id] = true
		c.totals[id.leaf].merge(t)
	}
}

// count takes in a batch of one chunk. Owner is the column that the statistics are of.
func (t *tally) count(s *stream, batch *column.Batch, owner *format.Node) {
	for def := range owner.MaxDef {
		t.nulls += int64(column.Count(batch.Def, def))
	}
	if nans := t.add(&batch.Values); !batch.Indexed {
		t.nans += int64(nans)
	} else if t.hasNaN {
		t.nans += t.nanEntries.count(s, batch)
	}
}

// nanSet has a 1 for each entry of a chunk's dictionary that is NaN.
type nanSet []uint8

func (n *nanSet) count(s *stream, batch *column.Batch) (nans int64) {
	*n = append(*n, make([]uint8, len(s.renumber)-len(*n))...)
	for i, index := range s.fresh {
		if math.IsNaN(readFloat(batch.Values.At(i))) {
			(*n)[index] = 1
		}
	}
	for _, index := range batch.Indices {
		nans += int64((*n)[index])
	}
	return nans
}

// sharedAncestor is the lowest node above both a leaf and the one with the given number, or the root.
func sharedAncestor(node *format.Node, other int) *format.Node {
	for node.Parent != nil && (other < node.First || other >= node.End) {
		node = node.Parent
	}
	return node
}

func (o *occupancy) count(batch *column.Batch, ancestor *format.Node) {
	if ancestor.MaxDef == 0 {
		return // the reader has counted the rows
	}
	for i, def := range batch.Def {
		if len(batch.Rep) == 0 || batch.Rep[i] <= ancestor.MaxRep {
			if o.places++; def >= ancestor.MaxDef {
				o.present++
			}
		}
	}
}

// checkText matters because one bad string makes polars and DuckDB refuse the whole table.
func (l *leaf) checkText(values *column.Values) error {
	if isASCII(values.Data) { // lengths and all
		return nil
	}
	for i := range values.Len() {
		if value := values.At(i); !utf8.Valid(value) {
			return refuse(remedyCast, "column %q is string in the table, but the file's value %.40q is not UTF-8", l.path, value)
		}
	}
	return nil
}

func isASCII(data []byte) bool {
	var all uint64
	for ; len(data) >= 32; data = data[32:] {
		all |= le.Uint64(data) | le.Uint64(data[8:]) | le.Uint64(data[16:]) | le.Uint64(data[24:])
	}
	return all&0x8080808080808080 == 0 && !bytes.ContainsFunc(data, func(r rune) bool { return r >= utf8.RuneSelf })
}

// checkRange finds values that are too large for the type that the file itself declares.
func (l *leaf) checkRange(seen bounds) error {
	if seen.min == nil || !l.kind.Kind.IsInteger() && l.kind.Kind != delta.Decimal {
		return nil
	}
	low, high := exactRange(l.kind)
	for _, value := range [][]byte{seen.min, seen.max} {
		if number, _ := readUnscaled(l.node, value); !within(number, low, high) {
			return l.cannotHold(l.node, value)
		}
	}
	return nil
}

func (p *Plan) constantTally(l *leaf, owner *format.Node) tally {
	t := tally{leaf: l.node}
	if l.levels[0].to < owner.MaxDef {
		t.nulls = p.rows
	}
	if l.constant != nil && p.rows > 0 {
		if t.bounds = l.constantBounds(); t.hasNaN {
			t.nans = p.rows
		}
	}
	return t
}

// statsColumns lists the columns that have statistics, and the node of that column for each leaf.
func (p *Plan) statsColumns() (columns []ColumnStats, owners []*format.Node) {
	var walk func(fields []delta.Field, nodes []*format.Node)
	walk = func(fields []delta.Field, nodes []*format.Node) {
		for i, node := range nodes {
			if fields[i].Type.Kind == delta.Struct {
				walk(fields[i].Type.Fields, node.Children)
				continue
			}
			columns = append(columns, ColumnStats{Path: node.Path(), Type: fields[i].Type})
			for range node.End - node.First {
				owners = append(owners, node)
			}
		}
	}
	walk(p.target.Schema, p.root.Children)
	return columns, owners
}

func describeColumns(columns []ColumnStats, owners []*format.Node, totals []tally) []ColumnStats {
	for i, first := 0, 0; i < len(columns); i, first = i+1, owners[first].End {
		c, total := &columns[i], totals[first]
		if c.Nulls = total.nulls; !c.Type.Kind.IsPrimitive() {
			total = tally{}
		}
		c.NaNs, c.Min, c.Max = total.nans, valueOf(total.leaf, total.min), valueOf(total.leaf, total.max)
	}
	return columns
}

// FooterStats is what the stored footer tells of the result, with no page read. An unknown count is
// -1, and an unknown bound Null. Floats have no bounds here, since a footer does not count NaN.
func (p *Plan) FooterStats() []ColumnStats {
	columns, owners := p.statsColumns()
	totals := make([]tally, len(p.leaves))
	for i := range p.leaves {
		switch l := &p.leaves[i]; {
		case l.source == nil:
			totals[i] = p.constantTally(l, owners[i])
		case l.borrowed || l.node != owners[i] || p.rows != p.footer.rows:
			totals[i].nulls, totals[i].nans = -1, -1
		default:
			totals[i] = p.footer.tally(l)
		}
	}
	return describeColumns(columns, owners, totals)
}

func (f *Footer) tally(l *leaf) tally {
	t := tally{leaf: l.node}
	bounded := l.convert == nil && !l.kind.Kind.IsFloat()
	for chunk := range f.chunksOf(l.source) {
		stats := chunk.Stats
		if l.source.MaxDef == 0 {
			stats.Nulls = 0
		}
		if t.nulls += stats.Nulls; stats.Nulls < 0 {
			t.nulls = math.MinInt64 / 2
		}
		if bounded = bounded && !stats.Inexact && (stats.Min != nil || stats.Nulls == chunk.NumValues); bounded {
			t.include(stats.Min, stats.Max)
		}
	}
	if t.nulls = max(t.nulls, -1); !bounded {
		t.min, t.max = nil, nil
	}
	if l.kind.Kind.IsFloat() {
		t.nans = -1
	}
	return t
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
