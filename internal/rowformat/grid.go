package rowformat

import (
	"bufio"
	"io"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/rivo/uniseg"

	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/panics"
)

const (
	// The first rows decide the columns' widths, so that any number can follow in bounded memory.
	measuredRows  = 1000
	measuredBytes = 4 << 20
	// A cell wider than this shifts the rest of its own line instead of widening every line.
	widestColumn = 60
)

// Grid prints lines of cells in aligned columns, for people. No cell is cut short.
type Grid struct {
	out          *bufio.Writer
	rightAligned []bool
	widths       []int
	held         [][]string // nil once the widths are settled
	heldBytes    int
}

// NewGrid starts with the headings. A column of numbers is aligned to the right.
func NewGrid(out io.Writer, headings []string, numeric []bool) *Grid {
	g := &Grid{out: bufio.NewWriterSize(out, 64<<10), rightAligned: numeric, widths: make([]int, len(headings)), held: [][]string{}}
	_ = g.Add(headings...) // a failed write fails the next one too
	return g
}

func width(cell string) int {
	if strings.ContainsFunc(cell, func(r rune) bool { return r > '~' }) {
		return uniseg.StringWidth(cell)
	}
	return len(cell)
}

// Add takes a line, and keeps the slice.
func (g *Grid) Add(cells ...string) error {
	for j := range cells {
		cells[j] = Printable(cells[j])
	}
	if g.held == nil {
		return g.print(cells)
	}
	for j, cell := range cells {
		g.widths[j] = max(g.widths[j], min(width(cell), widestColumn))
		g.heldBytes += len(cell)
	}
	if g.held = append(g.held, cells); len(g.held) > measuredRows || g.heldBytes > measuredBytes {
		return g.Flush()
	}
	return nil
}

var blanks = strings.Repeat(" ", widestColumn)

func (g *Grid) print(cells []string) error {
	line := g.out.AvailableBuffer()
	for j, cell := range cells {
		padding := blanks[:max(0, g.widths[j]-width(cell))]
		if j > 0 {
			line = append(line, "  "...)
		}
		if g.rightAligned[j] {
			line = append(line, padding...)
		}
		line = append(line, cell...)
		if !g.rightAligned[j] && j < len(cells)-1 {
			line = append(line, padding...)
		}
	}
	_, err := g.out.Write(append(line, '\n'))
	return err
}

// Flush prints every line that was added.
func (g *Grid) Flush() error {
	for _, cells := range g.held {
		if err := g.print(cells); err != nil {
			return err
		}
	}
	g.held = nil
	return g.out.Flush()
}

type tableWriter struct {
	grid   *Grid
	schema delta.Schema
}

func newTableWriter(out io.Writer, schema delta.Schema) tableWriter {
	headings, numeric := make([]string, len(schema)), make([]bool, len(schema))
	for j, field := range schema {
		headings[j], numeric[j] = field.Name, delta.Byte <= field.Type.Kind && field.Type.Kind <= delta.Decimal
	}
	return tableWriter{NewGrid(out, headings, numeric), schema}
}

func (w tableWriter) Write(batch arrow.RecordBatch) (err error) {
	defer panics.Recover(&err, notText)
	encoders := make([]encoder, len(w.schema))
	for j, field := range w.schema {
		encoders[j] = orNull(batch.Column(j), "NULL", plain(field.Type, batch.Column(j)))
	}
	var text []byte
	for row := 0; row < int(batch.NumRows()) && err == nil; row++ {
		cells := make([]string, len(encoders))
		for j, encode := range encoders {
			text = encode(text[:0], row)
			cells[j] = string(text)
		}
		err = w.grid.Add(cells...)
	}
	return err
}

func (w tableWriter) Close() error { return w.grid.Flush() }
