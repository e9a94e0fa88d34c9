package expr

import "github.com/deltamount/deltamount/internal/delta"

// extent encloses what an expression can be for the rows of one file.
type extent struct {
	null, value bool    // whether a row may be null, and whether one may not be
	low, high   *vector // inclusive bounds on the values; nil where there is none
}

var anything = extent{null: true, value: true}

func exactly(v *vector) extent {
	if v.null(0) {
		return extent{null: true}
	}
	return extent{value: true, low: v, high: v}
}

var truthValues = [2]*vector{single(truth(false)), single(truth(true))}

func truthExtent(canBeTrue, canBeFalse, canBeNull bool) extent {
	return extent{canBeNull, canBeTrue || canBeFalse, truthValues[truth(!canBeFalse)], truthValues[truth(canBeTrue)]}
}

// canBe is for the extent of a condition.
func (e extent) canBe(value bool) bool {
	return e.orderings(booleanType, exactly(truthValues[truth(value)]))&equal != 0
}

// orderings holds every way in which a value of e can stand to one of other.
func (e extent) orderings(t delta.Type, other extent) (possible ordering) {
	if !e.value || !other.value {
		return 0
	}
	lowest, highest := -1, 1
	if e.low != nil && other.high != nil {
		lowest = compareAt(t, e.low, 0, other.high, 0)
	}
	if e.high != nil && other.low != nil {
		highest = compareAt(t, e.high, 0, other.low, 0)
	}
	for order := lowest; order <= highest; order++ {
		possible |= 1 << (order + 1)
	}
	return possible
}

func (e extent) hasOneValue(t delta.Type) bool {
	return e.value && e.low != nil && e.high != nil && compareAt(t, e.low, 0, e.high, 0) == 0
}

// only is the value of every row, or nil if they may differ.
func (e extent) only(t delta.Type) *vector {
	switch {
	case !e.value:
		return allNull
	case !e.null && e.hasOneValue(t) && (!isFloating(t) || e.low == e.high): // the two zeros compare as equal
		return e.low
	default:
		return nil
	}
}

// rising marks an operation on one operand that never reverses the order of two values, and that
// is null only for null.
func (n *node) rising() *node {
	return n.bounded(func(args []extent) extent {
		e := args[0]
		for _, end := range []**vector{&e.low, &e.high} {
			if *end != nil {
				*end, _ = n.applyOnce([]*vector{*end}) // a bound out of range is no bound
			}
		}
		return e
	})
}

func (n *node) extent(f *file) extent {
	if n.constant != nil {
		return exactly(n.constant)
	}
	if n.column != nil {
		return f.extent(n.column)
	}
	args := make([]extent, len(n.args))
	known := make([]*vector, 0, len(n.args))
	for i, arg := range n.args {
		args[i] = arg.extent(f)
		if value := args[i].only(arg.typ); value != nil {
			known = append(known, value)
		}
	}
	if len(known) == len(args) {
		if value, err := n.applyOnce(known); err == nil {
			return exactly(value)
		}
	} else if n.bound != nil {
		return n.bound(args)
	}
	return anything
}

// Match says for which of a file's rows a condition is true.
type Match uint8

// The verdicts on a file.
const (
	Undecided Match = iota // the rows must be read
	NoRow
	EveryRow
)

// MatchFile judges a condition, compiled for the table's schema, by what the log says of a file. The
// statistics may be empty or malformed; they are parsed only if the partition values do not decide.
func (e *Expr) MatchFile(table *delta.Definition, partition delta.PartitionValues, stats string) Match {
	f := &file{table: table, partition: partition}
	verdict := e.match(f)
	if verdict == Undecided && f.parseStats(stats, e.columns) {
		return e.match(f)
	}
	return verdict
}

func (e *Expr) match(f *file) Match {
	switch result := e.root.extent(f); {
	case !result.canBe(true):
		return NoRow
	case !result.canBe(false) && !result.null:
		return EveryRow
	default:
		return Undecided
	}
}
