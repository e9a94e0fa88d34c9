package storage

import "testing"

// PartSize is the size above which an upload goes in parts.
const PartSize = partSize

// Must returns the value of a call that is not what the test is about.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Check ends the test on an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// SetPageSize shortens the pages of listings. It must precede the first request.
func (r *Router) SetPageSize(size int32) { r.pageSize = size }
