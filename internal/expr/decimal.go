package expr

import (
	"math/big"
	"regexp"
	"strconv"

	"github.com/apache/arrow-go/v18/arrow/decimal128"

	"github.com/deltamount/deltamount/internal/delta"
)

// powerOfTen takes 0 to delta.MaxPrecision.
func powerOfTen(n int) *big.Int { return decimal128.GetScaleMultiplier(n).BigInt() }

func decimalToRat(v decimal, scale int) *big.Rat {
	return new(big.Rat).SetFrac(v.BigInt(), powerOfTen(scale))
}

// The short exponent, like the limit on length, keeps big.Rat from building a huge number.
var ratSyntax = regexp.MustCompile(`^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?$`)

func parseRat(text string) (*big.Rat, bool) {
	if len(text) > 1000 || !ratSyntax.MatchString(text) {
		return nil, false
	}
	return new(big.Rat).SetString(text)
}

// floatToRat takes a float as the shortest decimal that names it, as Spark does.
func floatToRat(v float64) (_ *big.Rat, finite bool) {
	return new(big.Rat).SetString(strconv.FormatFloat(v, 'e', -1, 64))
}

// roundRat is the unscaled value at a scale, with halves rounded away from zero.
func roundRat(exact *big.Rat, scale int) *big.Int {
	scaled := new(big.Int).Mul(exact.Num(), powerOfTen(scale))
	quotient, remainder := scaled.QuoRem(scaled, exact.Denom(), new(big.Int))
	if remainder.Lsh(remainder, 1).CmpAbs(exact.Denom()) >= 0 {
		quotient.Add(quotient, big.NewInt(int64(exact.Sign())))
	}
	return quotient
}

// wholeToward rounds down for a direction of -1, up for 1 and toward zero for 0.
func wholeToward(exact *big.Rat, direction int64) *big.Int {
	quotient := new(big.Int).Quo(exact.Num(), exact.Denom())
	if !exact.IsInt() && int64(exact.Sign()) == direction {
		quotient.Add(quotient, big.NewInt(direction))
	}
	return quotient
}

func toDecimal(unscaled *big.Int, t delta.Type) (decimal, error) {
	if unscaled.CmpAbs(powerOfTen(t.Precision)) >= 0 {
		return decimal{}, errOverflow
	}
	return decimal128.FromBigInt(unscaled), nil
}

func ratToDecimal(exact *big.Rat, t delta.Type) (decimal, error) {
	return toDecimal(roundRat(exact, t.Scale), t)
}

// smallUnscaled is the unscaled value, if it fits in 64 bits.
func smallUnscaled(v decimal) (int64, bool) {
	low := int64(v.LowBits())
	return low, v.HighBits() == low>>63
}

func rescaler(from, to delta.Type) func(decimal) (decimal, error) {
	if to.Scale >= from.Scale && to.Precision-to.Scale >= from.Precision-from.Scale {
		factor := decimal128.GetScaleMultiplier(to.Scale - from.Scale)
		return func(v decimal) (decimal, error) { return v.Mul(factor), nil }
	}
	return func(v decimal) (decimal, error) { return ratToDecimal(decimalToRat(v, from.Scale), to) }
}

// decimalResult is Spark's type for the result of an operator, and whether it holds every result
// with no digit given up.
func decimalResult(operator string, a, b delta.Type) (_ delta.Type, roomy bool) {
	const leastScale = 6
	aWhole, bWhole := a.Precision-a.Scale, b.Precision-b.Scale
	whole, scale := max(aWhole, bWhole)+1, max(a.Scale, b.Scale)
	switch operator {
	case "*":
		whole, scale = aWhole+bWhole+1, a.Scale+b.Scale
	case "/":
		whole, scale = aWhole+b.Scale, max(leastScale, a.Scale+b.Precision+1)
	case "%":
		whole = min(aWhole, bWhole)
	}
	if whole+scale <= delta.MaxPrecision {
		return decimalType(whole+scale, scale), true
	}
	return decimalType(delta.MaxPrecision, max(delta.MaxPrecision-whole, min(scale, leastScale))), false
}

func decimalArithmetic(at place, operator string, left, right *node) *node {
	t, roomy := decimalResult(operator, left.typ, right.typ)
	switch {
	case roomy && operator == "+":
		return operation(at, t, binary(func(a, b decimal) (decimal, error) { return a.Add(b), nil }), left.as(t), right.as(t))
	case roomy && operator == "-":
		return operation(at, t, binary(func(a, b decimal) (decimal, error) { return a.Sub(b), nil }), left.as(t), right.as(t))
	case roomy && operator == "*":
		return operation(at, t, binary(func(a, b decimal) (decimal, error) { return a.Mul(b), nil }), left, right)
	}
	return operation(at, t, binary(func(a, b decimal) (decimal, error) {
		x, y := decimalToRat(a, left.typ.Scale), decimalToRat(b, right.typ.Scale)
		switch {
		case operator == "+":
			x.Add(x, y)
		case operator == "-":
			x.Sub(x, y)
		case operator == "*":
			x.Mul(x, y)
		case y.Sign() == 0:
			return decimal{}, errZero
		case operator == "/":
			x.Quo(x, y)
		default:
			times := new(big.Rat).SetInt(wholeToward(new(big.Rat).Quo(x, y), 0))
			x.Sub(x, y.Mul(y, times))
		}
		return ratToDecimal(x, t)
	}), left, right)
}
