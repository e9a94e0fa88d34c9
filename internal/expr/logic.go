package expr

import "slices"

func and(a, b *node) *node { return connective(false, a, b) }
func or(a, b *node) *node  { return connective(true, a, b) }

// connective is AND or OR: the decisive value in either operand settles it, even beside a null.
func connective(decisive bool, a, b *node) *node {
	apply := func(s *step) *vector {
		result, slice := strictResult[int64](s)
		a, b := s.args[0], s.args[1]
		for row := range slice {
			settled := a.is(row, decisive) || b.is(row, decisive)
			slice[row] = truth(settled == decisive)
			if settled && result.nulls != nil {
				result.nulls[row] = false
			}
		}
		return result
	}
	return operation(a.place, booleanType, apply, condition(a), condition(b)).
		guarded(func(earlier []*vector, row int) bool { return !earlier[0].is(row, decisive) }).
		bounded(func(args []extent) extent {
			a, b := args[0], args[1]
			settled, open := a.canBe(decisive) || b.canBe(decisive), a.canBe(!decisive) && b.canBe(!decisive)
			unknown := a.null && (b.null || b.canBe(!decisive)) || b.null && a.canBe(!decisive)
			if decisive {
				return truthExtent(settled, open, unknown)
			}
			return truthExtent(open, settled, unknown)
		})
}

func not(value *node) *node {
	return operation(value.place, booleanType, total(func(v int64) int64 { return v ^ 1 }), condition(value)).
		bounded(func(args []extent) extent {
			return truthExtent(args[0].canBe(false), args[0].canBe(true), args[0].null)
		})
}

func isNull(value *node) *node {
	apply := func(s *step) *vector {
		result, slice := newVector[int64](s.count)
		for row := range slice {
			slice[row] = truth(s.args[0].null(row))
		}
		return result
	}
	return operation(value.place, booleanType, apply, value).
		bounded(func(args []extent) extent { return truthExtent(args[0].null, args[0].value, false) })
}

// choose is CASE. There is a result for each test and one more for when none is true.
func choose(at place, tests, results []*node) *node {
	results = unify(at, results...)
	var args []*node
	for i, test := range tests {
		args = append(args, condition(test), results[i])
	}
	// pick is the index of the operand that a row needs, as far as the given operands tell.
	pick := func(args []*vector, row int) int {
		i := 0
		for ; i < len(args) && i < 2*len(tests); i += 2 {
			if args[i].is(row, true) {
				return i + 1
			}
		}
		return i
	}
	t := results[0].typ
	return operation(at, t, selecting(t, pick), append(args, results[len(tests)])...).
		guarded(func(earlier []*vector, row int) bool { return pick(earlier, row) == len(earlier) })
}

func coalesce(at place, args []*node) *node {
	args = unify(at, args...)
	firstValue := func(args []*vector, row int) int {
		return slices.IndexFunc(args, func(v *vector) bool { return !v.null(row) })
	}
	pick := func(args []*vector, row int) int { return max(0, firstValue(args, row)) }
	return operation(at, args[0].typ, selecting(args[0].typ, pick), args...).
		guarded(func(earlier []*vector, row int) bool { return firstValue(earlier, row) < 0 })
}

// extreme is least or greatest, which pass over nulls.
func extreme(wanted ordering) builder {
	return func(at place, args []*node) *node {
		args = unify(at, args...)
		t := args[0].typ
		pick := func(args []*vector, row int) int {
			best := 0
			for i, arg := range args {
				if args[best].null(row) || !arg.null(row) && wanted.holds(compareAt(t, arg, row, args[best], row)) {
					best = i
				}
			}
			return best
		}
		return operation(at, t, selecting(t, pick), args...)
	}
}
