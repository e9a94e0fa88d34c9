// Package tests checks the built binary on real mounts, judged by independent readers and writers.
package tests

import (
	"testing"

	"github.com/deltamount/deltamount/tests/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
