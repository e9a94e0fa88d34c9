package parquetwrite

import (
	"errors"
	"fmt"
)

// ErrConflict marks a write that lost to another writer. Nothing was committed.
var ErrConflict = errors.New("another writer changed the table")

// errRedefined marks a conflict that an append survives by fitting its input again.
var errRedefined = fmt.Errorf("%w: its schema, protocol or properties differ", ErrConflict)

const useAnotherWriter = "write to this table with a program that supports it"

// RefusedError says why a write cannot be made as it was asked for. Trying again will not help.
type RefusedError struct {
	// Input names the file at fault. It is empty if the table itself refuses the write.
	Input  string
	Cause  error
	Remedy string
}

func (e *RefusedError) Error() string {
	text := e.Cause.Error()
	if e.Input != "" {
		text = e.Input + ": " + text
	}
	if e.Remedy != "" {
		text += "; " + e.Remedy
	}
	return text
}

func (e *RefusedError) Unwrap() error { return e.Cause }

func refuse(remedy, format string, args ...any) error {
	return &RefusedError{Cause: fmt.Errorf(format, args...), Remedy: remedy}
}
