package expr

import (
	"math"
	"math/big"
	"strconv"
	"strings"

	"github.com/deltamount/deltamount/internal/delta"
)

func addInts(a, b int64) (int64, error) {
	if sum := a + b; (sum > a) == (b > 0) {
		return sum, nil
	}
	return 0, errOverflow
}

func subtractInts(a, b int64) (int64, error) {
	if difference := a - b; (difference < a) == (b > 0) {
		return difference, nil
	}
	return 0, errOverflow
}

func multiplyInts(a, b int64) (int64, error) {
	if product := a * b; a == 0 || product/a == b && (a != -1 || b != math.MinInt64) {
		return product, nil
	}
	return 0, errOverflow
}

func divideInts(a, b int64) (int64, error) {
	switch b {
	case 0:
		return 0, errZero
	case -1:
		return subtractInts(0, a)
	default:
		return a / b, nil
	}
}

func remainderOfInts(a, b int64) (int64, error) {
	if b == 0 {
		return 0, errZero
	}
	return a % b, nil
}

var (
	integerOperators = map[string]func(a, b int64) (int64, error){
		"+": addInts, "-": subtractInts, "*": multiplyInts, "DIV": divideInts, "%": remainderOfInts,
	}
	floatOperators = map[string]func(a, b float64) float64{
		"+": func(a, b float64) float64 { return a + b },
		"-": func(a, b float64) float64 { return a - b },
		"*": func(a, b float64) float64 { return a * b },
		"/": func(a, b float64) float64 { return a / b },
		"%": math.Mod,
	}
)

func arithmetic(at place, operator string, left, right *node) *node {
	if operator == "+" && right.typ.Kind == delta.Date {
		left, right = right, left
	}
	if left.typ.Kind == delta.Date && isIntegral(right.typ) && (operator == "+" || operator == "-") {
		return addDays(operator)(at, []*node{left, right})
	}
	if isTemporal(left.typ) || isTemporal(right.typ) {
		at.refuse("arithmetic on times other than adding days or an INTERVAL")
	}
	t, ok := commonType(left.typ, right.typ)
	if t.Kind == delta.Void || operator == "/" && t.Kind != delta.Decimal && isNumeric(t) {
		t = doubleType
	}
	switch {
	case !ok || !isNumeric(t):
		at.fail("%s needs numbers, not %s and %s", operator, left.typ, right.typ)
	case operator == "DIV" && !isIntegral(t):
		at.refuse("DIV on values of type %s", t)
	case operator == "DIV":
		t = longType
	case t.Kind == delta.Decimal:
		return decimalArithmetic(at, operator, decimalOperand(left, t), decimalOperand(right, t))
	case isFloating(t):
		compute, divides := floatOperators[operator], operator == "/" || operator == "%"
		return operation(at, t, binary(func(a, b float64) (float64, error) {
			if divides && b == 0 {
				return 0, errZero
			}
			return narrow(compute(a, b), t.Kind), nil
		}), left.as(t), right.as(t))
	}
	compute := integerOperators[operator]
	return operation(at, t, binary(func(a, b int64) (int64, error) {
		result, err := compute(a, b)
		if err != nil {
			return 0, err
		}
		return checkRange(result, t.Kind)
	}), left.as(t), right.as(t))
}

// narrow rounds to single precision if the kind is Float.
func narrow(value float64, kind delta.Kind) float64 {
	if kind == delta.Float {
		return float64(float32(value))
	}
	return value
}

// decimalOperand gives an integer literal only the digits that it has, as Spark does.
func decimalOperand(value *node, common delta.Type) *node {
	switch {
	case value.typ.Kind == delta.Void:
		return value.as(common)
	case isIntegral(value.typ) && value.typ.Kind != delta.Byte && value.constant != nil:
		return value.as(decimalType(len(strings.TrimPrefix(strconv.FormatInt(value.constant.ints[0], 10), "-")), 0))
	default:
		return value.as(asDecimal(value.typ))
	}
}

// signChange is negation, or the absolute value if only negative numbers change.
func signChange(at place, value *node, onlyNegative bool) *node {
	value = number(value)
	t := value.typ
	return operation(at, t, byStorage(t,
		unary(func(v int64) (int64, error) {
			if onlyNegative && v >= 0 {
				return v, nil
			}
			if v == math.MinInt64 {
				return 0, errOverflow
			}
			return checkRange(-v, t.Kind)
		}),
		total(func(v float64) float64 {
			if onlyNegative {
				return math.Abs(v)
			}
			return -v
		}),
		total(func(v decimal) decimal {
			if onlyNegative {
				return v.Abs()
			}
			return v.Negate()
		}), nil), value)
}

func negate(at place, value *node) *node { return signChange(at, value, false) }

// round rounds halves away from zero, on a number's decimal digits.
func round(at place, args []*node) *node {
	value, digits := number(args[0]), 0
	if len(args) == 2 {
		given := integer(args[1]).constant
		if given == nil || given.null(0) || given.ints[0] < 0 || given.ints[0] > delta.MaxPrecision {
			args[1].refuse("rounding to other than a constant 0 to %d places", delta.MaxPrecision)
		}
		digits = int(given.ints[0])
	}
	t := value.typ
	switch {
	case isIntegral(t):
		return value
	case t.Kind == delta.Decimal:
		scale := min(t.Scale, digits)
		return value.as(decimalType(min(t.Precision-t.Scale+1+scale, delta.MaxPrecision), scale))
	}
	return operation(at, t, total(func(v float64) float64 {
		exact, finite := floatToRat(v)
		if !finite {
			return v
		}
		rounded, _ := new(big.Rat).SetFrac(roundRat(exact, digits), powerOfTen(digits)).Float64()
		return narrow(rounded, t.Kind)
	}), value)
}

// toWhole is floor for a direction of -1 and ceil for 1.
func toWhole(direction int64) builder {
	return func(at place, args []*node) *node {
		value := number(args[0])
		t := value.typ
		switch {
		case isIntegral(t):
			return value.as(longType)
		case isFloating(t):
			sign := float64(direction)
			return operation(at, t, total(func(v float64) float64 { return sign * math.Ceil(sign*v) }), value).as(longType)
		case t.Scale == 0:
			return value
		}
		whole := decimalType(t.Precision-t.Scale+1, 0)
		return operation(at, whole, unary(func(v decimal) (decimal, error) {
			return toDecimal(wholeToward(decimalToRat(v, t.Scale), direction), whole)
		}), value)
	}
}
