package delta

import (
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// Value is one value of a primitive type. The type decides which field holds it.
type Value struct {
	Null     bool
	Int      int64    // Boolean (0 or 1), integers, Date (days) and timestamps (microseconds)
	Float    float64  // Float and Double
	Unscaled *big.Int // Decimal
	Bytes    string   // String and Binary
}

const secondsPerDay = 24 * 60 * 60

var integerBits = map[Kind]int{Byte: 8, Short: 16, Integer: 32, Long: 64}

// ParseValue reads a partition value. The empty string is null, and a time without a zone is UTC.
func ParseValue(t Type, text string) (Value, error) {
	if text == "" {
		return Value{Null: true}, nil
	}
	var value Value
	var err error
	switch t.Kind {
	case String:
		if value.Bytes = text; !utf8.ValidString(text) {
			err = errors.ErrUnsupported
		}
	case Binary:
		value.Bytes, err = parseBinary(text)
	case Boolean:
		var truth bool
		if truth, err = strconv.ParseBool(strings.ToLower(text)); truth {
			value.Int = 1
		}
	case Byte, Short, Integer, Long:
		value.Int, err = strconv.ParseInt(text, 10, integerBits[t.Kind])
	case Float:
		value.Float, err = strconv.ParseFloat(text, 32)
	case Double:
		value.Float, err = strconv.ParseFloat(text, 64)
	case Decimal:
		value.Unscaled, err = parseDecimal(t, text)
	case Date:
		var day time.Time
		day, err = time.Parse(time.DateOnly, text)
		value.Int = day.Unix() / secondsPerDay
	case Timestamp, TimestampNTZ:
		var moment time.Time
		if moment, err = ParseTime(text); moment.Nanosecond()%1000 != 0 {
			err = strconv.ErrRange
		}
		value.Int = moment.UnixMicro()
	default:
		err = errors.ErrUnsupported
	}
	if err != nil {
		return Value{}, fmt.Errorf("%q is not a value of type %s", text, t)
	}
	return value, nil
}

// delta-rs spells every byte out as the six characters \u00XX; Spark stores the bytes as text.
var spelledOutBytes = regexp.MustCompile(`^(\\u00[0-9A-Fa-f]{2})+$`)

func parseBinary(text string) (string, error) {
	if !spelledOutBytes.MatchString(text) {
		return text, nil
	}
	decoded, err := hex.DecodeString(strings.ReplaceAll(text, `\u00`, ""))
	return string(decoded), err
}

// The short exponent keeps big.Rat from building a huge number.
var decimalSyntax = regexp.MustCompile(`^[+-]?(\d{1,100}\.?\d{0,100}|\.\d{1,100})([eE][+-]?\d{1,3})?$`)

func parseDecimal(t Type, text string) (*big.Int, error) {
	if !decimalSyntax.MatchString(text) {
		return nil, strconv.ErrSyntax
	}
	number, ok := new(big.Rat).SetString(text)
	if !ok {
		return nil, strconv.ErrSyntax
	}
	number.Mul(number, new(big.Rat).SetInt(powerOfTen(t.Scale)))
	if !number.IsInt() || number.Num().CmpAbs(powerOfTen(t.Precision)) >= 0 {
		return nil, strconv.ErrRange
	}
	return number.Num(), nil
}

func powerOfTen(n int) *big.Int { return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(n)), nil) }

var timeLayouts = func() (layouts []string) {
	for _, date := range []string{time.DateOnly, "20060102"} {
		layouts = append(layouts, date)
		for _, clock := range []string{"15:04:05", "15:04", "150405", "1504", "15"} {
			for _, zone := range []string{"", "Z07:00", "Z0700", "Z07"} {
				layouts = append(layouts, date+"T"+clock+zone)
			}
		}
	}
	return layouts
}()

// ParseTime reads an ISO 8601 calendar date or time, with or without its separators, in either letter
// case. A space may stand for the T and before the zone, and UTC for the Z. Without a zone it is
// UTC, and a bare date is its midnight.
func ParseTime(text string) (time.Time, error) {
	iso := strings.Replace(strings.ToUpper(text), "UTC", "Z", 1)
	if at := strings.LastIndexByte(iso, ' '); 0 <= at && at+1 < len(iso) && strings.IndexByte("Z+-", iso[at+1]) >= 0 {
		iso = iso[:at] + iso[at+1:]
	}
	iso = strings.Replace(iso, " ", "T", 1)
	for _, layout := range timeLayouts {
		if moment, err := time.Parse(layout, iso); err == nil && moment.UTC().Year() >= 0 && moment.UTC().Year() <= 9999 {
			return moment.UTC(), nil
		}
	}
	return time.Time{}, fmt.Errorf("%q is not a date or time such as 2026-12-01 or 2026-12-01T09:00Z", text)
}

// FormatValue writes a partition value as the log holds it. Null and empty values give "".
func FormatValue(t Type, value Value) string {
	if value.Null {
		return ""
	}
	switch t.Kind {
	case String, Binary:
		return value.Bytes
	case Boolean:
		return strconv.FormatBool(value.Int != 0)
	case Float:
		return formatFloat(value.Float, 32)
	case Double:
		return formatFloat(value.Float, 64)
	case Decimal:
		return new(big.Rat).SetFrac(value.Unscaled, powerOfTen(t.Scale)).FloatString(t.Scale)
	case Date:
		return time.Unix(value.Int*secondsPerDay, 0).UTC().Format(time.DateOnly)
	case Timestamp:
		// With its zone, so that Spark does not read it in the session's.
		return time.UnixMicro(value.Int).UTC().Format("2006-01-02T15:04:05.000000Z")
	case TimestampNTZ:
		return time.UnixMicro(value.Int).UTC().Format("2006-01-02 15:04:05.000000")
	default:
		return strconv.FormatInt(value.Int, 10)
	}
}

func formatFloat(number float64, bits int) string {
	switch {
	case math.IsInf(number, 1):
		return "Infinity"
	case math.IsInf(number, -1):
		return "-Infinity"
	default:
		return strconv.FormatFloat(number, 'g', -1, bits)
	}
}
