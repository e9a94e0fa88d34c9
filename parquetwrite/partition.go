package parquetwrite

import (
	"fmt"
	"math"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/deltamount/deltamount/internal/delta"
)

// DirValue is a column's value as a col=value directory gives it.
type DirValue struct {
	Column string
	Text   string // "" is null, unless Empty
	Empty  bool   // the directory is "col=", which holds the empty string
}

// DirValues reads the col=value names in a path of directories, and ignores the other names.
func DirValues(dir string) []DirValue {
	var values []DirValue
	for name := range strings.SplitSeq(dir, "/") {
		if column, text, ok := delta.ParseHiveSegment(name); ok {
			values = append(values, DirValue{column, text, text == "" && strings.HasSuffix(name, "=")})
		}
	}
	return values
}

var zoneSuffix = regexp.MustCompile(`:\d\d(\.\d+)?(Z|[+-][\d:]+)$`)

// parse reads the directory's value as one of a column.
func (d DirValue) parse(column delta.Field) (delta.Value, error) {
	kind := column.Type.Kind
	if d.Empty && (kind == delta.String || kind == delta.Binary) {
		return delta.Value{}, nil
	}
	value, err := delta.ParseValue(column.Type, d.Text)
	if err != nil {
		return value, refuse("rename the directory", "the directory for column %q: %w", column.Name, err)
	}
	if zoned := zoneSuffix.MatchString(d.Text); !value.Null && kind == delta.Timestamp && !zoned {
		return value, refuse("end the directory's name with Z or an offset", "the directory's %q for column %q has no time zone", d.Text, column.Name)
	} else if kind == delta.TimestampNTZ && zoned {
		return value, refuse("leave the zone out", "the directory's %q has a time zone, and column %q has none", d.Text, column.Name)
	}
	return value, nil
}

// partitionValues spells values for the log, and fails if one would not be read back the same.
func (s *shape) partitionValues(values []delta.Value) (delta.PartitionValues, error) {
	texts := make(delta.PartitionValues, len(values))
	for i, column := range s.partitions {
		text := delta.FormatValue(column.Type, values[i])
		back, err := delta.ParseValue(column.Type, text)
		switch {
		case values[i].Null && !column.Nullable:
			return nil, refuse("give every row a value", "the partition column %q is NOT NULL, and has a null", column.Name)
		case back.Null && !values[i].Null:
			return nil, refuse("use null or another value", `the partition column %q has an empty value (""), which Delta reads back as null`, column.Name)
		case err != nil || !utf8.ValidString(text) || !equalValues(back, values[i]):
			return nil, refuse("use another value", "the partition column %q has the value %q, which the log cannot hold", column.Name, text)
		}
		texts[column.PhysicalName(s.Mapping)] = text
	}
	return texts, nil
}

func equalValues(a, b delta.Value) bool {
	if a.Null || b.Null {
		return a.Null == b.Null
	}
	return a.Int == b.Int && a.Bytes == b.Bytes && (math.Float64bits(a.Float) == math.Float64bits(b.Float) || math.IsNaN(a.Float) && math.IsNaN(b.Float)) &&
		(a.Unscaled == nil || a.Unscaled.Cmp(b.Unscaled) == 0)
}

func describeValue(t delta.Type, value delta.Value) string {
	if value.Null {
		return "null"
	}
	return fmt.Sprintf("%q", delta.FormatValue(t, value))
}

// Limits that keep a data file's path well inside those of file systems and object stores.
const (
	maxSegmentBytes   = 200
	maxDirectoryBytes = 500
)

// directory is where a partition's files go. Readers take the values from the log, so values that
// would make an awkward path get no directory at all.
func (s *shape) directory(values delta.PartitionValues) []string {
	var segments []string
	total := 0
	for _, column := range s.partitions {
		name := column.PhysicalName(s.Mapping)
		segment := delta.HiveSegment(name, values[name])
		total += len(segment)
		hidden := strings.HasPrefix(segment, "_") || strings.HasPrefix(segment, ".")
		if hidden || strings.HasSuffix(segment, ".") || len(segment) > maxSegmentBytes || total > maxDirectoryBytes {
			return nil
		}
		segments = append(segments, segment)
	}
	return segments
}

// valueAt reads one element of an array of a primitive type.
func valueAt(column arrow.Array, row int) delta.Value {
	if column.IsNull(row) {
		return delta.Value{Null: true}
	}
	switch column := column.(type) {
	case *array.Boolean:
		if column.Value(row) {
			return delta.Value{Int: 1}
		}
		return delta.Value{}
	case *array.Int8:
		return delta.Value{Int: int64(column.Value(row))}
	case *array.Int16:
		return delta.Value{Int: int64(column.Value(row))}
	case *array.Int32:
		return delta.Value{Int: int64(column.Value(row))}
	case *array.Int64:
		return delta.Value{Int: column.Value(row)}
	case *array.Date32:
		return delta.Value{Int: int64(column.Value(row))}
	case *array.Timestamp:
		return delta.Value{Int: int64(column.Value(row))}
	case *array.Float32:
		return delta.Value{Float: float64(column.Value(row))}
	case *array.Float64:
		return delta.Value{Float: column.Value(row)}
	case *array.Decimal128:
		return delta.Value{Unscaled: column.Value(row).BigInt()}
	case *array.String:
		return delta.Value{Bytes: column.Value(row)}
	case *array.Binary:
		return delta.Value{Bytes: column.ValueString(row)}
	default:
		return delta.Value{Null: true}
	}
}

// columnsOf picks a batch's columns by name.
func columnsOf(batch arrow.RecordBatch, wanted []string) ([]arrow.Array, error) {
	columns := make([]arrow.Array, len(wanted))
	for i, name := range wanted {
		indexes := batch.Schema().FieldIndices(name)
		if len(indexes) == 0 {
			return nil, fmt.Errorf("the rows lack the column %q", name)
		}
		columns[i] = batch.Column(indexes[0])
	}
	return columns, nil
}
