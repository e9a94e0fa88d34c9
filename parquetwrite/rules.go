package parquetwrite

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/expr"
)

const (
	generationKey = "delta.generationExpression"
	defaultKey    = "CURRENT_DEFAULT"
)

// rule is something that every new row must satisfy.
type rule struct {
	columns []string
	check   func(context.Context, arrow.RecordBatch) error
}

func (s *shape) compileRules() ([]rule, error) {
	var rules []rule
	var failures []error
	keep := func(r rule, err error) { rules, failures = append(rules, r), append(failures, err) }
	for _, property := range slices.Sorted(maps.Keys(s.Metadata.Configuration)) {
		if name, ok := strings.CutPrefix(strings.ToLower(property), "delta.constraints."); ok {
			sql := s.Metadata.Configuration[property]
			keep(s.condition("checkConstraints", fmt.Sprintf("the CHECK constraint %s (%s)", name, sql), sql))
		}
	}
	s.Schema.Walk(func(path []string, field delta.Field) {
		if text, ok := field.Text("delta.invariants"); ok {
			var invariant struct{ Expression struct{ Expression string } }
			_ = json.Unmarshal([]byte(text), &invariant) // then the empty expression is refused
			sql := invariant.Expression.Expression
			keep(s.condition("invariants", fmt.Sprintf("the invariant of column %q (%s)", strings.Join(path, "."), sql), sql))
		}
	})
	for _, column := range s.Schema {
		if sql, ok := s.generation(column); ok {
			agrees := fmt.Sprintf("%s <=> CAST((%s\n) AS %s)", expr.Quote(column.Name), sql, column.Type)
			keep(s.condition("generatedColumns", fmt.Sprintf("the generated column %q (%s)", column.Name, sql), agrees))
		}
		if hasLengths(column) {
			keep(lengthRule(column))
		}
		if hasVariant(column.Type) {
			keep(variantRule(column), nil)
		}
	}
	if i := slices.IndexFunc(failures, func(err error) bool { return err != nil }); i >= 0 {
		return nil, failures[i]
	}
	return rules, nil
}

// generation ignores an expression in a table whose protocol lacks the feature: older writers copied
// such metadata between tables without meaning anything by it.
func (s *shape) generation(column delta.Field) (string, bool) {
	sql, ok := column.Text(generationKey)
	return sql, ok && s.Protocol.Supports("generatedColumns")
}

// uncompiled refuses the table for one of its expressions.
func uncompiled(feature, what string, err error) error {
	return refuse(useAnotherWriter, "%s, of the feature %s, is %w: %s", what, feature, delta.ErrUnsupported, err.Error())
}

// condition is a rule that an expression is true. Null is a violation, unlike in standard SQL.
func (s *shape) condition(feature, what, sql string) (rule, error) {
	compiled, err := expr.CompileCondition(sql, s.Schema)
	if err != nil {
		return rule{}, uncompiled(feature, what, err)
	}
	return rule{compiled.Columns(), func(ctx context.Context, batch arrow.RecordBatch) error {
		result, err := evaluate(ctx, what, compiled, batch)
		if err != nil {
			return err
		}
		truths := result.(*array.Boolean)
		for row := range truths.Len() {
			if truths.IsNull(row) || !truths.Value(row) {
				return refuse("correct or remove such rows", "a row%s violates %s", describeRow(batch, compiled.Columns(), row), what)
			}
		}
		return nil
	}}, nil
}

func evaluate(ctx context.Context, what string, compiled *expr.Expr, batch arrow.RecordBatch) (arrow.Array, error) {
	result, err := compiled.Eval(ctx, batch)
	if _, ok := errors.AsType[*expr.Error](err); ok {
		return nil, refuse("correct or remove such rows", "%s fails for a row: %w", what, err)
	}
	return result, err
}

func describeRow(batch arrow.RecordBatch, columns []string, row int) string {
	arrays, _ := columnsOf(batch, columns) // the expression has just read them
	var text strings.Builder
	for i, column := range arrays {
		separator, value := ",", "null"
		if i == 0 {
			separator = " with"
		}
		if column.IsValid(row) {
			value = column.ValueStr(row)
		}
		fmt.Fprintf(&text, "%s %s = %.100s", separator, columns[i], value)
	}
	return text.String()
}

// fill computes a column that an input leaves out.
type fill struct {
	column  string
	compute func(context.Context, arrow.RecordBatch) (arrow.Array, error)
}

// fills lists the identity, default and generated columns that are not supplied. Generated columns
// come last, since they may be computed from the others.
func (s *shape) fills(supplied func(column string) bool) ([]fill, error) {
	var fills, generated []fill
	for _, id := range s.identities {
		if !supplied(id.name) {
			fills = append(fills, fill{id.name, func(_ context.Context, batch arrow.RecordBatch) (arrow.Array, error) {
				return id.draw(batch.NumRows())
			}})
		} else if !id.explicit {
			return nil, refuse("leave the column out", "the table generates column %q (identityColumns) and takes no values for it", id.name)
		}
	}
	for _, column := range s.Schema {
		list, feature := &generated, "generatedColumns"
		sql, ok := s.generation(column)
		if !ok && s.Protocol.Supports("allowColumnDefaults") {
			list, feature = &fills, "allowColumnDefaults"
			sql, ok = column.Text(defaultKey)
			ok = ok && !strings.EqualFold(strings.TrimSpace(sql), "null")
		}
		if !ok || supplied(column.Name) {
			continue
		}
		what := fmt.Sprintf("the expression for column %q (%s)", column.Name, sql)
		compiled, err := expr.CompileAs(sql, s.Schema, column.Type)
		if err != nil {
			return nil, uncompiled(feature, what, err)
		}
		*list = append(*list, fill{column.Name, func(ctx context.Context, batch arrow.RecordBatch) (arrow.Array, error) {
			values, err := evaluate(ctx, what, compiled, batch)
			if err == nil && !column.Nullable && values.NullN() > 0 {
				err = refuse("correct or remove such rows", "%s is null for a row, and the column is NOT NULL", what)
			}
			return values, err
		}})
	}
	return append(fills, generated...), nil
}

func applyFills(ctx context.Context, fills []fill, batch arrow.RecordBatch) (arrow.RecordBatch, error) {
	for i := 0; i < len(fills) && batch.NumRows() > 0; i++ {
		values, err := fills[i].compute(ctx, batch)
		if err != nil {
			return nil, err
		}
		if batch, err = batch.SetColumn(batch.Schema().FieldIndices(fills[i].column)[0], values); err != nil {
			return nil, err
		}
	}
	return batch, nil
}
