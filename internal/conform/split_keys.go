package conform

import (
	"context"
	"io"
	"slices"

	"github.com/deltamount/deltamount/internal/conform/column"
	"github.com/deltamount/deltamount/internal/delta"
)

// grouping numbers the combinations of values in a plan's columns.
type grouping struct {
	plan    *Plan
	most    int
	columns []keyColumn
	pairs   column.Values
}

// keyColumn numbers one column's values from 1; null is 0.
type keyColumn struct {
	stream
	values column.Dictionary
	ready  []uint32 // the numbers of the rows that have been read and not taken
	// combined numbers the pairs of a combination of the columns before, and a value of this one.
	combined column.Dictionary
}

func newGrouping(plan *Plan, most int) *grouping {
	g := &grouping{plan: plan, most: most, columns: make([]keyColumn, len(plan.leaves))}
	for i, l := range plan.leaves {
		g.columns[i].values.Reset(l.node.Width())
		g.columns[i].combined.Reset(8)
	}
	return g
}

// limit is above every number given so far.
func (g *grouping) limit() int {
	if last := len(g.columns) - 1; last > 0 {
		return g.columns[last].combined.Entries.Len()
	}
	return g.columns[0].values.Entries.Len() + 1
}

func (g *grouping) values(number uint32) []delta.Value {
	values := make([]delta.Value, len(g.columns))
	for i := range slices.Backward(g.columns) {
		c, own := &g.columns[i], number
		if i > 0 {
			pair := c.combined.Entries.At(int(number))
			number, own = le.Uint32(pair), le.Uint32(pair[4:])
		}
		if values[i].Null = own == 0; own > 0 {
			values[i] = valueOf(g.plan.leaves[i].node, c.values.Entries.At(int(own-1)))
		}
	}
	return values
}

// numberRows calls visit with the numbers of consecutive rows, which it may change.
func (g *grouping) numberRows(ctx context.Context, stored io.ReaderAt, groups []rowGroup, visit func([]uint32) error) error {
	const stepRows = 32 << 10
	for _, group := range groups {
		for i := range g.columns {
			if c, l := &g.columns[i], &g.plan.leaves[i]; l.source != nil {
				c.open(g.plan, stored, l, group)
			}
		}
		for left := group.NumRows; left > 0; left -= stepRows {
			rows := int(min(left, stepRows))
			numbers, err := g.next(ctx, rows)
			if err == nil {
				err = visit(numbers)
			}
			if err != nil {
				return err
			}
			for i := range g.columns {
				g.columns[i].ready = slices.Delete(g.columns[i].ready, 0, rows)
			}
		}
	}
	return nil
}

func (g *grouping) next(ctx context.Context, rows int) (numbers []uint32, err error) {
	for i := range g.columns {
		c := &g.columns[i]
		for len(c.ready) < rows {
			if l := &g.plan.leaves[i]; l.source == nil {
				c.repeat(l.constant, rows)
			} else if err := c.read(ctx); err != nil {
				return nil, err
			}
		}
		if i == 0 {
			numbers = c.ready[:rows]
		} else {
			pairs := g.pairs.Data[:0]
			for row, number := range numbers {
				pairs = le.AppendUint64(pairs, uint64(number)|uint64(c.ready[row])<<32)
			}
			g.pairs = column.Values{Width: 8, Data: pairs}
			numbers = c.combined.InternAll(numbers[:0], &g.pairs, column.Span{End: rows})
		}
		if max(c.values.Entries.Len(), c.combined.Entries.Len()) > g.most {
			return nil, refuse("partition by columns with fewer values, or write the rows in parts", "the rows fall into more than %d partitions", g.most)
		}
	}
	return numbers, nil
}

// repeat makes so many rows ready, all with one value, which is nil for null.
func (c *keyColumn) repeat(value []byte, rows int) {
	var number uint32
	if value != nil {
		number = c.values.Intern(value) + 1
	}
	for len(c.ready) < rows {
		c.ready = append(c.ready, number)
	}
}

// read makes a batch's rows ready. The reader fails before it would run out of rows.
func (c *keyColumn) read(ctx context.Context) error {
	batch, err := c.next(ctx)
	if err != nil {
		return err
	}
	if batch.Indexed {
		for i, index := range c.fresh {
			c.renumber[index] = c.values.Intern(batch.Values.At(i))
		}
		c.applyRenumbering(batch)
	} else {
		batch.Indices = c.values.InternAll(batch.Indices[:0], &batch.Values, column.Span{End: batch.Values.Len()})
	}
	start, indices, present := len(c.ready), batch.Indices, c.leaf.node.MaxDef
	c.ready = append(c.ready, make([]uint32, len(batch.Def))...)
	ready := c.ready[start:]
	for i, def := range batch.Def {
		if def == present {
			ready[i], indices = indices[0]+1, indices[1:]
		}
	}
	return nil
}
