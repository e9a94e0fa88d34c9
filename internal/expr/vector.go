package expr

import (
	"cmp"
	"errors"

	"github.com/apache/arrow-go/v18/arrow/decimal128"

	"github.com/deltamount/deltamount/internal/delta"
)

type decimal = decimal128.Num

// scalar lists how values are held. Booleans, dates and times are integers, as in delta.Value, and
// an array or a map is its length.
type scalar interface {
	int64 | float64 | decimal | string
}

// vector holds an expression's values for a run of rows, in the slice that suits their type. It is
// not changed once it is returned.
type vector struct {
	mask     int    // row&mask is a row's index: all ones, or zero for one value that all rows share
	nulls    []bool // nil if there are none
	ints     []int64
	floats   []float64
	decimals []decimal
	texts    []string
}

const eachRow = -1

func (v *vector) null(row int) bool { return v.nulls != nil && v.nulls[row&v.mask] }

func (v *vector) text(row int) string { return v.texts[row&v.mask] }

// is reports whether a boolean is known to have a value.
func (v *vector) is(row int, value bool) bool {
	return !v.null(row) && v.ints[row&v.mask] == truth(value)
}

func (v *vector) setNull(row, count int) {
	if v.nulls == nil {
		v.nulls = make([]bool, count)
	}
	v.nulls[row] = true
}

func truth(value bool) int64 {
	if value {
		return 1
	}
	return 0
}

func values[T scalar](v *vector) *[]T {
	for _, field := range [...]any{&v.ints, &v.floats, &v.decimals, &v.texts} {
		if slice, ok := field.(*[]T); ok {
			return slice
		}
	}
	panic("a scalar type has no slice")
}

func newVector[T scalar](count int) (*vector, []T) {
	v, slice := &vector{mask: eachRow}, make([]T, count)
	*values[T](v) = slice
	return v, slice
}

func single[T scalar](value T) *vector {
	v := &vector{}
	*values[T](v) = []T{value}
	return v
}

// allNull serves for every type.
var allNull = &vector{nulls: []bool{true}, ints: []int64{0}, floats: []float64{0}, decimals: []decimal{{}}, texts: []string{""}}

// compareFloats orders as Spark does: NaN equals itself and follows infinity, and the zeros are equal.
func compareFloats(a, b float64) int { return cmp.Compare(-b, -a) }

// byStorage picks the one of four alternatives that works on the values of a type.
func byStorage[T any](t delta.Type, ints, floats, decimals, texts T) T {
	switch {
	case isFloating(t):
		return floats
	case t.Kind == delta.Decimal:
		return decimals
	case isText(t):
		return texts
	default:
		return ints
	}
}

// compareAt orders two values of a type, neither of them null.
func compareAt(t delta.Type, a *vector, i int, b *vector, j int) int {
	i, j = i&a.mask, j&b.mask
	switch {
	case isFloating(t):
		return compareFloats(a.floats[i], b.floats[j])
	case t.Kind == delta.Decimal:
		return a.decimals[i].Cmp(b.decimals[j])
	case isText(t):
		return cmp.Compare(a.texts[i], b.texts[j])
	default:
		return cmp.Compare(a.ints[i], b.ints[j])
	}
}

// Failures of one row. They hold no value, so that a row whose result is not needed costs nothing.
var (
	errOverflow = errors.New("the result is out of range")
	errZero     = errors.New("division by zero")
	errSyntax   = errors.New("the text is not a valid value")
	errTooLong  = errors.New("the result is too long")
)

// step is one operation on one run of rows.
type step struct {
	count  int
	args   []*vector
	needed func(row int) bool // false where AND, OR or CASE would not have come this far
	room   *int               // for new strings, in bytes
	err    error
	errRow int
}

// kernel computes an operation from its operands.
type kernel func(*step) *vector

func (s *step) fail(result *vector, row int, err error) {
	result.setNull(row, s.count)
	if s.err == nil && s.needed(row) {
		s.err, s.errRow = err, row
	}
}

// strictResult makes a result that is null wherever an operand is.
func strictResult[T scalar](s *step) (*vector, []T) {
	result, slice := newVector[T](s.count)
	for _, arg := range s.args {
		if arg.nulls == nil {
			continue
		}
		if result.nulls == nil {
			result.nulls = make([]bool, s.count)
		}
		for row := range result.nulls {
			result.nulls[row] = result.nulls[row] || arg.nulls[row&arg.mask]
		}
	}
	return result, slice
}

// perRow makes a kernel that is null where an operand is. Given the operands, prepare returns the
// function of one row.
func perRow[R scalar](prepare func(args []*vector) func(row int) (R, error)) kernel {
	return func(s *step) *vector {
		result, slice := strictResult[R](s)
		compute := prepare(s.args)
		for row := 0; row < s.count && s.err == nil; row++ {
			if result.null(row) {
				continue
			}
			var err error
			if slice[row], err = compute(row); err != nil {
				s.fail(result, row, err)
			}
		}
		return result
	}
}

func unary[A, R scalar](f func(A) (R, error)) kernel {
	return perRow(func(args []*vector) func(int) (R, error) {
		a, mask := *values[A](args[0]), args[0].mask
		return func(row int) (R, error) { return f(a[row&mask]) }
	})
}

// total is unary for a function that cannot fail.
func total[A, R scalar](f func(A) R) kernel {
	return func(s *step) *vector {
		result, slice := strictResult[R](s)
		a, mask := *values[A](s.args[0]), s.args[0].mask
		for row := range slice {
			slice[row] = f(a[row&mask])
		}
		return result
	}
}

func binary[A, B, R scalar](f func(A, B) (R, error)) kernel {
	return perRow(func(args []*vector) func(int) (R, error) {
		a, aMask := *values[A](args[0]), args[0].mask
		b, bMask := *values[B](args[1]), args[1].mask
		return func(row int) (R, error) { return f(a[row&aMask], b[row&bMask]) }
	})
}

func ternary[A, B, C, R scalar](f func(A, B, C) (R, error)) kernel {
	return perRow(func(args []*vector) func(int) (R, error) {
		a, b, c := *values[A](args[0]), *values[B](args[1]), *values[C](args[2])
		return func(row int) (R, error) {
			return f(a[row&args[0].mask], b[row&args[1].mask], c[row&args[2].mask])
		}
	})
}

// withinRoom guards a kernel that builds strings, given about how many bytes a row's will have.
func withinRoom(size func(args []*vector, row int) int, apply kernel) kernel {
	return func(s *step) *vector {
		for row := range s.count {
			if *s.room -= size(s.args, row); *s.room < 0 {
				s.err, s.errRow = errTooLong, row
				return allNull
			}
		}
		return apply(s)
	}
}

func unchanged(s *step) *vector { return s.args[0] }

// selecting makes a kernel that takes each row from the operand that pick names.
func selecting(t delta.Type, pick func(args []*vector, row int) int) kernel {
	from := byStorage(t, selectFrom[int64], selectFrom[float64], selectFrom[decimal], selectFrom[string])
	return func(s *step) *vector { return from(s, pick) }
}

func selectFrom[T scalar](s *step, pick func([]*vector, int) int) *vector {
	result, slice := newVector[T](s.count)
	sources := make([][]T, len(s.args))
	for i, arg := range s.args {
		sources[i] = *values[T](arg)
	}
	for row := range slice {
		if i := pick(s.args, row); s.args[i].null(row) {
			result.setNull(row, s.count)
		} else {
			slice[row] = sources[i][row&s.args[i].mask]
		}
	}
	return result
}
