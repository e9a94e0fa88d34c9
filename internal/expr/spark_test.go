//go:build slow

package expr

import (
	"slices"
	"testing"

	"github.com/deltamount/deltamount/internal/testenv"
)

func TestAgreesWithSpark(t *testing.T) {
	expressions := slices.Concat(portable, sparkOnly)
	for _, c := range constants {
		expressions = append(expressions, c[0])
	}
	agreeWithPeer(t, testenv.Spark(t, "expressions.py", "spark"), expressions)
}
