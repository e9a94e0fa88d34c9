package expr

import (
	"cmp"
	"slices"
	"sort"
	"strings"
)

// ordering is a set of the ways in which one value can stand to another.
type ordering uint8

const (
	less ordering = 1 << iota
	equal
	greater
)

// holds takes -1, 0 or 1.
func (o ordering) holds(order int) bool { return o>>(order+1)&1 != 0 }

func forComparison(at place, operands ...*node) []*node {
	for _, operand := range operands {
		if operand.isPadded() {
			operand.refuse("comparing the CHAR column %q other than through rtrim", operand.column.leaf().Name)
		}
	}
	return unify(at, operands...)
}

func comparing[T scalar](wanted ordering, order func(a, b T) int) kernel {
	return func(s *step) *vector {
		result, slice := strictResult[int64](s)
		a, aMask := *values[T](s.args[0]), s.args[0].mask
		b, bMask := *values[T](s.args[1]), s.args[1].mask
		for row := range slice {
			slice[row] = truth(wanted.holds(order(a[row&aMask], b[row&bMask])))
		}
		return result
	}
}

// comparingInts is comparing with no call for each row, since most conditions are on integers and times.
func comparingInts(wanted ordering) kernel {
	return func(s *step) *vector {
		result, slice := strictResult[int64](s)
		a, aMask, b, bMask := s.args[0].ints, s.args[0].mask, s.args[1].ints, s.args[1].mask
		for row := range slice {
			x, y := a[row&aMask], b[row&bMask]
			slice[row] = int64(wanted) >> uint(truth(x > y)+truth(x >= y)) & 1
		}
		return result
	}
}

func compare(at place, wanted ordering, left, right *node) *node {
	args := forComparison(at, left, right)
	t := args[0].typ
	apply := byStorage(t, comparingInts(wanted), comparing(wanted, compareFloats),
		comparing(wanted, decimal.Cmp), comparing(wanted, strings.Compare))
	return operation(left.place, booleanType, apply, args...).bounded(func(args []extent) extent {
		possible := args[0].orderings(t, args[1])
		return truthExtent(possible&wanted != 0, possible&^wanted != 0, args[0].null || args[1].null)
	})
}

// same is <=>, for which two nulls are equal.
func same(at place, left, right *node) *node {
	args := forComparison(at, left, right)
	t := args[0].typ
	apply := func(s *step) *vector {
		result, slice := newVector[int64](s.count)
		a, b := s.args[0], s.args[1]
		for row := range slice {
			slice[row] = truth(a.null(row) == b.null(row) && (a.null(row) || compareAt(t, a, row, b, row) == 0))
		}
		return result
	}
	return operation(left.place, booleanType, apply, args...).bounded(func(args []extent) extent {
		a, b := args[0], args[1]
		possible := a.orderings(t, b)
		return truthExtent(possible&equal != 0 || a.null && b.null,
			possible&^equal != 0 || a.null && b.value || a.value && b.null, false)
	})
}

func in(at place, subject *node, list []*node) *node {
	unified := forComparison(at, append([]*node{subject}, list...)...)
	subject, list = unified[0], unified[1:]
	var constants []*vector
	var tests []*node
	for _, item := range list {
		if item.constant != nil && !item.constant.null(0) {
			constants = append(constants, item.constant)
		} else {
			tests = append(tests, compare(at, equal, subject, item))
		}
	}
	return balance(or, append(tests, memberOf(subject, constants)))
}

// memberOf searches constants, none of them null, so that a long list costs little.
func memberOf(subject *node, constants []*vector) *node {
	t := subject.typ
	slices.SortFunc(constants, func(a, b *vector) int { return compareAt(t, a, 0, b, 0) })
	apply := byStorage(t, searching(cmp.Compare[int64]), searching(compareFloats),
		searching(decimal.Cmp), searching(strings.Compare))(constants)
	return operation(subject.place, booleanType, apply, subject).bounded(func(args []extent) extent {
		e := args[0]
		first := sort.Search(len(constants), func(i int) bool {
			return e.low == nil || compareAt(t, constants[i], 0, e.low, 0) >= 0
		})
		found := first < len(constants) && e.orderings(t, exactly(constants[first]))&equal != 0
		return truthExtent(found, e.value && (!found || !e.hasOneValue(t)), e.null)
	})
}

func searching[T scalar](order func(a, b T) int) func(sorted []*vector) kernel {
	return func(sorted []*vector) kernel {
		members := collect(0, len(sorted), func(i int) T { return (*values[T](sorted[i]))[0] })
		return total(func(value T) int64 {
			_, found := slices.BinarySearchFunc(members, value, order)
			return truth(found)
		})
	}
}
