package conform

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"testing"

	"github.com/apache/arrow-go/v18/parquet"

	"github.com/deltamount/deltamount/internal/delta"
)

func TestReservedSizeIsEnough(t *testing.T) {
	const rows = 30_000
	sequence := func(row int) any { return int64(row) * 1_000_000 }
	cycle := func(row int) any { return int32(row % 1000) }
	random := func(row int) any { return int32(scatter(row)) }
	deltas := []parquet.WriterProperty{snappy, noIndices, parquet.WithEncoding(parquet.Encodings.DeltaBinaryPacked)}
	deleting := func(share float64) func(*Target) { return func(t *Target) { t.Deleted = deletedShare(rows, share) } }
	widening := func(to delta.Type) func(*Target) {
		return func(t *Target) {
			t.Schema[0].Type, t.Schema[0].Metadata = to, map[string]json.RawMessage{delta.TypeChangesKey: []byte("[]")}
		}
	}
	adding := func(columns int, value delta.Value) func(*Target) {
		return func(t *Target) {
			t.Constants = map[string]delta.Value{}
			for i := range columns {
				t.Schema = append(t.Schema, fieldOf(fmt.Sprint("added_", i), typeOf(delta.String)))
				t.Constants[fmt.Sprint("added_", i)] = value
			}
		}
	}
	groupsOf := func(rows int64) []parquet.WriterProperty {
		return []parquet.WriterProperty{zstd, parquet.WithMaxRowGroupLength(rows)}
	}
	for name, c := range map[string]struct {
		column  func(int) any
		options []parquet.WriterProperty
		change  func(*Target)
	}{
		"sparse deletions in deltas":  {sequence, deltas, deleting(0.01)},
		"dense deletions in deltas":   {sequence, deltas, deleting(0.5)},
		"one deletion in deltas":      {sequence, deltas, deleting(0.00003)},
		"sparse deletions in a cycle": {cycle, []parquet.WriterProperty{zstd}, deleting(0.01)},
		"rare deletions in a cycle":   {cycle, []parquet.WriterProperty{snappy}, deleting(0.0002)},
		"dense deletions in a cycle":  {cycle, []parquet.WriterProperty{zstd}, deleting(0.3)},
		"integer to long":             {random, []parquet.WriterProperty{zstd, noIndices}, widening(typeOf(delta.Long))},
		"integer to double":           {random, []parquet.WriterProperty{noIndices}, widening(typeOf(delta.Double))},
		"integer to decimal":          {random, []parquet.WriterProperty{zstd, noIndices}, widening(decimalOf(38, 10))},
		"partitions, tiny row groups": {cycle, groupsOf(100), adding(3, delta.Value{Bytes: "a value of some length"})},
		"a thousand added columns":    {cycle, groupsOf(2000), adding(1000, delta.Value{Null: true})},
	} {
		t.Run(name, func(t *testing.T) {
			file := fileOf(t, generated(rows, c.column), c.options...)
			target := Target{Schema: schemaOf(t, file)}
			c.change(&target)
			plan := planOf(t, file, target)
			for _, size := range []int64{Reserve(target, int64(len(file)), rows-plan.NumRows()), plan.Size()} {
				built := build(t, plan, file, size)
				_, err := planOf(t, built, Target{Schema: target.Schema}).Check(t.Context(), bytes.NewReader(built))
				if check(t, err); int64(len(built)) != size || footerOf(t, built).NumRows() != plan.NumRows() {
					t.Errorf("built %d rows in %d bytes", footerOf(t, built).NumRows(), len(built))
				}
			}
		})
	}
}

func TestPaddingIsModest(t *testing.T) {
	var schema delta.Schema
	for i := range 20 {
		schema = append(schema, fieldOf(fmt.Sprint("column_", i), typeOf(delta.Long)))
	}
	const stored = 100 << 20
	target := Target{Schema: schema, Constants: map[string]delta.Value{"column_0": {}}}
	if size := Reserve(target, stored, 0); size > stored*104/100 {
		t.Errorf("a splice takes %d", size)
	}
	if size := Reserve(target, stored, 10_000); size > stored*116/100 {
		t.Errorf("a rewrite takes %d", size)
	}
}

func TestOverflowTellsASizeThatFits(t *testing.T) {
	file := fileOf(t, generated(1000, func(row int) any { return int64(scatter(row)) }))
	plan := planOf(t, file, Target{Schema: schemaOf(t, file), Deleted: deletedShare(1000, 0.1)})
	_, err := plan.Build(t.Context(), bytes.NewReader(file), &memoryScratch{}, 100)
	overflow, ok := errors.AsType[*OverflowError](err)
	if !ok {
		t.Fatalf("got %v", err)
	}
	if built := build(t, plan, file, overflow.Need); int64(len(built)) != overflow.Need {
		t.Errorf("built %d bytes, want %d", len(built), overflow.Need)
	}
}

func TestAddedColumnsCannotSwellAFooterWithoutBound(t *testing.T) {
	file := fileOf(t, generated(500, func(row int) any { return int64(row) }), parquet.WithMaxRowGroupLength(1))
	schema := append(schemaOf(t, file), fieldOf("p", typeOf(delta.Binary)))
	withValueOf := func(size int) Target {
		return Target{Schema: schema, Constants: map[string]delta.Value{"p": {Bytes: string(make([]byte, size))}}}
	}
	plan := planOf(t, file, withValueOf(100<<10))
	if built := build(t, plan, file, plan.Size()); len(built) > 1<<20 || len(plan.Needs()) != 500 || rowsOf(t, built, "c0") != rowsOf(t, file) {
		t.Errorf("built %d bytes from %d chunks, or other rows", len(built), len(plan.Needs()))
	}
	_, err := NewPlan(footerOf(t, file), withValueOf(4<<20))
	wantRefusal(t, err, "500 row groups", "limit")
}
