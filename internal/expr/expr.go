// Package expr is the subset of Spark SQL in which predicates, constraints and generated columns
// are written. It follows Spark's ANSI mode in the UTC time zone, evaluates an expression on Arrow
// rows, and judges it on a file's partition values and statistics.
package expr

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/deltamount/deltamount/internal/conform"
	"github.com/deltamount/deltamount/internal/delta"
)

// Limits on an expression, far above real use.
const (
	maxLength     = 256 << 10
	maxDepth      = 200
	maxOperations = 10_000
	maxStrings    = 256 << 20 // bytes of new strings that are held at once, and of a batch's results
	maxFolded     = 4 << 10   // bytes of a new string that is kept as a constant
)

// chunkRows is how many rows are evaluated at a time, so that intermediate values stay in the
// processor's cache whatever the size of a batch.
const chunkRows = 2048

// Expr is a compiled expression. It is safe for concurrent use.
type Expr struct {
	root    *node
	columns []string
}

// Error is a fault at one place in an expression. It matches delta.ErrUnsupported if the expression
// may be valid Spark SQL that lies outside the subset.
type Error struct {
	place
	cause error
}

type place struct {
	sql    string
	offset int
}

func (e *Error) Error() string {
	if e.offset >= len(e.sql) {
		return fmt.Sprintf("%v, at the end of the expression", e.cause)
	}
	return fmt.Sprintf("%v, at character %d (%s)",
		e.cause, utf8.RuneCountInString(e.sql[:e.offset])+1, excerpt(e.sql[e.offset:]))
}

func (e *Error) Unwrap() error { return e.cause }

// fail abandons compilation. compile recovers the panic.
func (p place) fail(format string, args ...any) {
	panic(&Error{p, fmt.Errorf(format, args...)})
}

func (p place) refuse(format string, args ...any) {
	p.fail("%s is %w", fmt.Sprintf(format, args...), delta.ErrUnsupported)
}

func excerpt(text string) string {
	const longest = 40
	if utf8.RuneCountInString(text) > longest {
		return fmt.Sprintf("%.*q...", longest, text)
	}
	return fmt.Sprintf("%q", text)
}

// CompileCondition parses an expression that must be true, false or null, and checks its types. The
// current date and time are those of this call.
func CompileCondition(sql string, schema delta.Schema) (*Expr, error) {
	return compile(sql, schema, condition)
}

// CompileAs is CompileCondition for an expression of any type, whose result is cast to the given one.
func CompileAs(sql string, schema delta.Schema, result delta.Type) (*Expr, error) {
	return compile(sql, schema, func(root *node) *node {
		if !result.Kind.IsPrimitive() {
			root.refuse("a result of type %s", result)
		}
		return cast(root.place, root, result)
	})
}

func compile(sql string, schema delta.Schema, finish func(*node) *node) (compiled *Expr, err error) {
	defer func() {
		switch failure := recover().(type) {
		case nil:
		case *Error:
			err = failure
		default:
			panic(failure)
		}
	}()
	if len(sql) > maxLength {
		place{sql: sql}.fail("the expression is longer than %d bytes", maxLength)
	}
	p := parser{tokens: tokenize(sql), schema: schema, now: time.Now()}
	root := finish(p.whole())
	return &Expr{root, p.columns}, nil
}

// Quote spells a column's name so that an expression can hold it.
func Quote(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

// Columns lists the top-level columns that the expression reads, as the schema spells them.
func (e *Expr) Columns() []string { return slices.Clone(e.columns) }

// Select appends the positions of the rows for which a condition is true. The batch is as for Eval.
func (e *Expr) Select(ctx context.Context, batch arrow.RecordBatch, rows []int32) ([]int32, error) {
	err := e.eachChunk(ctx, batch, func(part chunk, result *vector) error {
		// Every row is written and only some are counted, since a branch here would often be mispredicted.
		count := len(rows)
		rows = slices.Grow(rows, part.count)[:count+part.count]
		for row := range part.count {
			rows[count] = int32(part.start + row)
			count += int(truth(result.is(row, true)))
		}
		rows = rows[:count]
		return nil
	})
	return rows, err
}

func (e *Expr) eachChunk(ctx context.Context, batch arrow.RecordBatch, use func(chunk, *vector) error) error {
	for start, total := 0, int(batch.NumRows()); start < total; start += chunkRows {
		if err := ctx.Err(); err != nil {
			return err
		}
		part := chunk{batch, start, min(chunkRows, total-start), new(maxStrings)}
		result, err := e.root.eval(part, everyRow)
		if err == nil {
			err = use(part, result)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Eval computes the expression for each row. The batch holds at least Columns, by logical name and
// in their canonical Arrow types.
func (e *Expr) Eval(ctx context.Context, batch arrow.RecordBatch) (arrow.Array, error) {
	resultType := conform.ArrowType(e.root.typ)
	builder := array.NewBuilder(memory.DefaultAllocator, resultType)
	defer builder.Release()
	builder.Reserve(int(batch.NumRows()))
	resultBytes := 0
	err := e.eachChunk(ctx, batch, func(part chunk, result *vector) error {
		for row := 0; row < part.count && isText(e.root.typ); row++ {
			if resultBytes += len(result.text(row)); resultBytes > maxStrings {
				return &Error{e.root.place, errTooLong}
			}
		}
		appendVector(builder, result, part.count)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return builder.NewArray(), nil
}
