//go:build !faults

// Package step labels the moments at which a crash or a failure matters. In a normal build a label
// costs nothing. Built with the tag "faults", a test can fail or kill the process at any of them.
package step

// Reach marks that the labelled step comes next. The caller treats an error as that step's failure.
func Reach(string) error { return nil }
