package checkpoint

import (
	"bytes"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal128"

	"github.com/deltamount/deltamount/internal/delta"
)

// object is a JSON object of statistics.
type object map[string]json.RawMessage

func parseObject(text []byte) *object {
	var parsed object
	if json.Unmarshal(text, &parsed) != nil || parsed == nil {
		return nil
	}
	return &parsed
}

// parsedColumns holds statistics and partition values in their columns' own types.
func parsedColumns(d *delta.Definition) (columns []column[add]) {
	stats := []column[object]{statistic("numRecords", delta.Type{Kind: delta.Long})}
	for _, kind := range []string{"minValues", "maxValues", "nullCount"} {
		left := indexedColumns(d)
		stats = append(stats, mirror(kind, d.StoredColumns(), d.Mapping, kind == "nullCount", &left)...)
	}
	stats = append(stats, statistic("tightBounds", delta.Type{Kind: delta.Boolean}))
	columns = append(columns, group("stats_parsed", func(a *add) *object { return parseObject([]byte(a.Stats)) }, stats...))

	var partitions []column[add]
	for _, i := range d.Partitioning {
		name, t := d.Schema[i].PhysicalName(d.Mapping), d.Schema[i].Type
		partitions = append(partitions, newColumn(name, t, func(b array.Builder, a *add) {
			text, _ := a.PartitionValues.Lookup(name)
			value, err := delta.ParseValue(t, text)
			if err != nil {
				panic(err) // a null would make readers skip the file
			}
			appendValue(b, value)
		}))
	}
	if partitions != nil {
		columns = append(columns, group("partitionValues_parsed", func(a *add) *add { return a }, partitions...))
	}
	return columns
}

// indexedColumns is how many leaf columns, from the first, may have statistics. Negative is all.
func indexedColumns(d *delta.Definition) int {
	const byDefault = 32
	if _, listed := d.Metadata.Configuration["delta.dataSkippingStatsColumns"]; listed || d.Protocol.Supports("clustering") {
		return -1
	}
	if count, err := strconv.Atoi(strings.TrimSpace(d.Metadata.Configuration["delta.dataSkippingNumIndexedCols"])); err == nil {
		return count
	}
	return byDefault
}

var boundedKinds = []delta.Kind{
	delta.Boolean, delta.Byte, delta.Short, delta.Integer, delta.Long, delta.Float, delta.Double, delta.Decimal, delta.String,
	delta.Date, delta.Timestamp, delta.TimestampNTZ,
}

// mirror is a struct with a count or a bound for each of the fields. It is left out if none has one.
func mirror(name string, fields []delta.Field, mapping delta.Mapping, counts bool, left *int) []column[object] {
	var members []column[object]
	for _, field := range fields {
		physical := field.PhysicalName(mapping)
		switch {
		case field.Type.Kind == delta.Struct:
			members = append(members, mirror(physical, field.Type.Fields, mapping, counts, left)...)
			continue
		case *left == 0:
			continue
		case counts:
			members = append(members, statistic(physical, delta.Type{Kind: delta.Long}))
		case slices.Contains(boundedKinds, field.Type.Kind):
			members = append(members, statistic(physical, field.Type))
		}
		*left--
	}
	if members == nil {
		return nil
	}
	return []column[object]{group(name, func(o *object) *object { return parseObject((*o)[name]) }, members...)}
}

// statistic is null, which proves nothing to a reader, for any value that its type cannot hold exactly.
func statistic(name string, t delta.Type) column[object] {
	return newColumn(name, t, func(b array.Builder, o *object) {
		raw := (*o)[name]
		text := string(raw)
		quoted := bytes.HasPrefix(raw, []byte(`"`)) && json.Unmarshal(raw, &text) == nil
		value, err := delta.ParseValue(t, text)
		switch {
		case t.Kind == delta.String:
			value = delta.Value{Null: !quoted, Bytes: text}
		case err != nil:
			value.Null = true
		}
		appendValue(b, value)
	})
}

func appendValue(b array.Builder, value delta.Value) {
	if value.Null {
		b.AppendNull()
		return
	}
	switch b := b.(type) {
	case *array.BooleanBuilder:
		b.Append(value.Int != 0)
	case *array.Int8Builder:
		b.Append(int8(value.Int))
	case *array.Int16Builder:
		b.Append(int16(value.Int))
	case *array.Int32Builder:
		b.Append(int32(value.Int))
	case *array.Int64Builder:
		b.Append(value.Int)
	case *array.Float32Builder:
		b.Append(float32(value.Float))
	case *array.Float64Builder:
		b.Append(value.Float)
	case *array.Decimal128Builder:
		b.Append(decimal128.FromBigInt(value.Unscaled))
	case *array.Date32Builder:
		b.Append(arrow.Date32(value.Int))
	case *array.TimestampBuilder:
		b.Append(arrow.Timestamp(value.Int))
	case *array.StringBuilder:
		b.Append(value.Bytes)
	default:
		b.(*array.BinaryBuilder).AppendString(value.Bytes)
	}
}
