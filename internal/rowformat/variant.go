package rowformat

import (
	"encoding/base64"
	"errors"
	"fmt"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/arrow-go/v18/parquet/variant"
	"github.com/google/uuid"
)

const maxVariantDepth = 1000

// variantJSON encodes the struct of metadata and value in which a variant is served.
func variantJSON(column *array.Struct) encoder {
	metadata, values := column.Field(0).(*array.Binary), column.Field(1).(*array.Binary)
	return func(out []byte, i int) []byte {
		value, err := variant.New(metadata.Value(i), values.Value(i))
		if err != nil {
			panic(err)
		}
		return appendVariant(out, value, 0)
	}
}

func appendVariant(out []byte, value variant.Value, depth int) []byte {
	if depth > maxVariantDepth {
		panic(errors.New("a variant is nested too deep"))
	}
	start := len(out)
	switch v := value.Value().(type) {
	case nil:
		return append(out, "null"...)
	case bool, int8, int16, int32, int64:
		return fmt.Append(out, v)
	case float32:
		return quoteIfNotFinite(appendFloat(out, float64(v), 32), start)
	case float64:
		return quoteIfNotFinite(appendFloat(out, v, 64), start)
	case variant.DecimalValue[decimal.Decimal32]:
		return appendDecimal(out, decimal128.FromI64(int64(v.Value.(decimal.Decimal32))), int(v.Scale))
	case variant.DecimalValue[decimal.Decimal64]:
		return appendDecimal(out, decimal128.FromI64(int64(v.Value.(decimal.Decimal64))), int(v.Scale))
	case variant.DecimalValue[decimal.Decimal128]:
		return appendDecimal(out, v.Value.(decimal.Decimal128), int(v.Scale))
	case variant.ArrayValue:
		out = append(out, '[')
		for element := range v.Values() {
			out = appendVariant(separate(out, start), element, depth+1)
		}
		return append(out, ']')
	case variant.ObjectValue:
		out = append(out, '{')
		for key, member := range v.Values() {
			out = appendVariant(append(appendJSONString(separate(out, start), key), ':'), member, depth+1)
		}
		return append(out, '}')
	default:
		return appendJSONString(out, variantText(value))
	}
}

// separate adds a comma if something follows the bracket at start.
func separate(out []byte, start int) []byte {
	if len(out) > start+1 {
		return append(out, ',')
	}
	return out
}

func variantText(value variant.Value) string {
	switch v := value.Value().(type) {
	case string:
		return v
	case []byte:
		return base64.StdEncoding.EncodeToString(v)
	case uuid.UUID:
		return v.String()
	case arrow.Date32:
		return string(appendDate(nil, v))
	case arrow.Time64:
		return time.UnixMicro(int64(v)).UTC().Format("15:04:05.999999")
	case arrow.Timestamp:
		kind, moment := value.Type(), time.UnixMicro(int64(v))
		if kind == variant.TimestampNanos || kind == variant.TimestampNanosNTZ {
			moment = time.Unix(0, int64(v))
		}
		return string(appendTime(nil, moment, kind == variant.TimestampMicros || kind == variant.TimestampNanos))
	default:
		panic(fmt.Errorf("a variant holds a %T", v))
	}
}

// appendTime is for a variant's times, which may have nanoseconds.
func appendTime(out []byte, t time.Time, zoned bool) []byte {
	out = t.UTC().AppendFormat(out, time.RFC3339Nano)
	if zoned {
		return out
	}
	return out[:len(out)-len("Z")]
}
