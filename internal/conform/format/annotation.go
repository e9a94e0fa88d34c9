package format

import (
	"fmt"
	"slices"
)

// Kind is a logical type without its parameters. The numbers are those of the format's union.
type Kind uint8

// The logical types.
const (
	None Kind = iota
	String
	Map
	List
	Enum
	Decimal
	Date
	Time
	Timestamp
	Interval
	Integer
	Null
	JSON
	BSON
	UUID
	Float16
	Variant
	Geometry
	Geography
	Unrecognized
)

// Unit is a timestamp's unit.
type Unit uint8

// The units.
const (
	Millis Unit = iota + 1
	Micros
	Nanos
)

// Annotation says what a node's values mean, whether the file gives it as a logical type or in the
// older form of a converted type.
type Annotation struct {
	Kind             Kind
	Precision, Scale int32 // Decimal
	Bits             int32 // Integer
	Signed           bool  // Integer
	Unit             Unit  // Timestamp
	UTC              bool  // Timestamp
	OldForm          bool  // Timestamp: only a converted type, whose zone readers disagree on
}

// SignedInt annotates an integer of the given width.
func SignedInt(bits int32) Annotation { return Annotation{Kind: Integer, Bits: bits, Signed: true} }

func (a Annotation) String() string {
	switch {
	case a.Kind == Decimal:
		return fmt.Sprintf("decimal(%d,%d)", a.Precision, a.Scale)
	case a.Kind == Integer && a.Signed:
		return fmt.Sprintf("int%d", a.Bits)
	case a.Kind == Integer:
		return fmt.Sprintf("uint%d", a.Bits)
	case a.Kind == Timestamp && !a.UTC:
		return "timestamp without a time zone"
	}
	return [...]string{"", "string", "map", "list", "enum", "", "date", "time of day", "timestamp with a time zone", "interval", "",
		"null", "JSON", "BSON", "UUID", "float16", "variant", "geometry", "geography", "an unknown logical type"}[a.Kind]
}

// convertedTypes is indexed by the format's ConvertedType.
var convertedTypes = []Annotation{
	{Kind: String}, {Kind: Map}, {Kind: Map}, {Kind: List}, {Kind: Enum}, {Kind: Decimal}, {Kind: Date}, {Kind: Time}, {Kind: Time},
	{Kind: Timestamp, Unit: Millis, UTC: true}, {Kind: Timestamp, Unit: Micros, UTC: true},
	{Kind: Integer, Bits: 8}, {Kind: Integer, Bits: 16}, {Kind: Integer, Bits: 32}, {Kind: Integer, Bits: 64},
	SignedInt(8), SignedInt(16), SignedInt(32), SignedInt(64),
	{Kind: JSON}, {Kind: BSON}, {Kind: Interval},
}

func fromConverted(code int32) Annotation {
	if code < 0 || int(code) >= len(convertedTypes) {
		return Annotation{Kind: Unrecognized}
	}
	annotation := convertedTypes[code]
	annotation.OldForm = annotation.Kind == Timestamp
	return annotation
}

func decodeLogical(union field) (a Annotation) {
	for choice := range union.members {
		if a = (Annotation{Kind: Unrecognized}); choice.id > 0 && choice.id < int64(Unrecognized) {
			a.Kind = Kind(choice.id)
		}
		for f := range choice.members {
			switch {
			case a.Kind == Decimal && f.id == 1:
				a.Scale = f.int32()
			case a.Kind == Decimal && f.id == 2:
				a.Precision = f.int32()
			case a.Kind == Integer && f.id == 1:
				a.Bits = f.int32()
			case a.Kind == Integer && f.id == 2:
				a.Signed = f.bool()
			case a.Kind == Timestamp && f.id == 1:
				a.UTC = f.bool()
			case a.Kind == Timestamp && f.id == 2:
				for unit := range f.members {
					a.Unit = Unit(unit.id)
					unit.skip()
				}
			default:
				f.skip()
			}
		}
	}
	if a.Kind == Timestamp && (a.Unit < Millis || a.Unit > Nanos) {
		return Annotation{Kind: Unrecognized}
	}
	return a
}

// converted writes the older form, where there is one, for readers that know no other.
func (e *encoder) converted(a Annotation) {
	bare := a
	bare.Precision, bare.Scale = 0, 0
	if code := slices.Index(convertedTypes, bare); code >= 0 {
		e.int32(6, int32(code))
	}
	if a.Kind == Decimal {
		e.int32(7, a.Scale)
		e.int32(8, a.Precision)
	}
}

func (e *encoder) logical(a Annotation) {
	e.structure(int(a.Kind), func() {
		switch a.Kind {
		case Decimal:
			e.int32(1, a.Scale)
			e.int32(2, a.Precision)
		case Integer:
			e.header(1, wireByte)
			e.data = append(e.data, byte(a.Bits))
			e.bool(2, a.Signed)
		case Timestamp:
			e.bool(1, a.UTC)
			e.structure(2, func() { e.empty(int(a.Unit)) })
		}
	})
}
