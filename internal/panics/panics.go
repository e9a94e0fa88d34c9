// Package panics turns panics into errors. The Arrow, bitmap and cloud libraries panic on some input,
// and no table, drop or answer from a store may end the process.
package panics

import "fmt"

// Recover sets *err to what failed, followed by the panic's cause. It must itself be the deferred call.
func Recover(err *error, what string) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("%s: %v", what, cause)
	}
}

// Guard calls work, and returns a panic as its error.
func Guard(work func() error) (err error) {
	defer Recover(&err, "the data could not be processed")
	return work()
}
