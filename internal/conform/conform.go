// Package conform turns a Parquet file into one that has exactly a given schema and rows.
//
// NewPlan matches a file's Footer to a Target, leaf by leaf. Build then lays out the result: column
// chunks that can stay are referred to where they are stored, constant ones are a few bytes made on
// the spot, and the rest are rewritten page by page. The same plan, marked as incoming, checks and
// converts files that are written to a table. Plan.Rows and Writer go between files and Arrow batches.
//
// Pages are decoded here, not by the Arrow library, whose Parquet reader checks no CRCs, allocates
// what a file declares, and fails on old lists, Hadoop's LZ4 and INT96 beyond the year 2262.
package conform

import (
	"fmt"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/deltamount/deltamount/internal/delta"
)

// Target is what a file is conformed to.
type Target struct {
	Schema    delta.Schema           // the columns of the result, in order
	Mapping   delta.Mapping          // how to find them in a stored file, or name them if Incoming
	Constants map[string]delta.Value // by logical name; they win over a stored column
	Deleted   *roaring64.Bitmap      // may be nil

	// Incoming marks a file that is being written to a table. Columns are found by logical name in
	// any case, conversions must be lossless, unknown columns are an error, and the result has the
	// physical names and field ids of Mapping.
	Incoming bool
	Omit     []string // columns of an incoming file to leave out, such as partition columns
}

// InputError is any fault of the file itself, as against failed I/O or cancellation.
type InputError struct {
	Cause  error
	Remedy string // for someone who is writing the file to a table
}

func (e *InputError) Error() string { return e.Cause.Error() }
func (e *InputError) Unwrap() error { return e.Cause }

const (
	remedyRewrite = "write the file again as plain, complete Parquet"
	remedyCast    = "cast the column to the table's type and write the file again"
	remedyZone    = "give the timestamps a time zone if the table's column has one, or remove it if not, and write the file again"
	remedyNulls   = "give the column a value in every row, or leave those rows out"
	remedyColumns = "remove or rename the column, or use --merge-schema to add it to the table"
	remedyGroups  = "write larger row groups, or smaller files"
	remedyRename  = "rename one of the columns"
	remedyType    = "cast the column to a type that Delta has, such as a string"
)

func refuse(remedy, format string, args ...any) error {
	return &InputError{fmt.Errorf(format, args...), remedy}
}

// recovered turns a panic, in a library or in this package, into an error about the file.
func recovered(err *error) {
	if cause := recover(); cause != nil {
		*err = refuse(remedyRewrite, "cannot decode the file: %v", cause)
	}
}
