package storage

import "github.com/deltamount/deltamount/internal/testenv"

// PartSize is the size above which an upload goes in parts.
const PartSize = partSize

func init() { gcsStreamLimit = partSize }

// Must returns the value of a call that is not what the test is about.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Check ends the test on an error.
var Check = testenv.Check

// SetPageSize shortens the pages of listings. It must precede the first request.
func (r *Router) SetPageSize(size int32) { r.pageSize = size }
