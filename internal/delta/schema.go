// Package delta holds the Delta protocol's vocabulary: actions, schemas, table features, and the
// codecs for paths and partition values. It does no I/O.
package delta

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// Kind is a Delta data type without its parameters.
type Kind uint8

// The kinds of the protocol's schema serialization format.
const (
	Unknown Kind = iota // a type that this program cannot serve; Type.Name says which
	Void
	Boolean
	Byte
	Short
	Integer
	Long
	Float
	Double
	Decimal
	String
	Binary
	Date
	Timestamp
	TimestampNTZ
	Variant
	Struct
	Array
	Map
)

// IsPrimitive reports whether a value of this kind is one Parquet leaf.
func (k Kind) IsPrimitive() bool { return k >= Void && k <= TimestampNTZ }

// IsInteger is true from Byte to Long.
func (k Kind) IsInteger() bool { return k >= Byte && k <= Long }

// IsFloat is true of Float and Double.
func (k Kind) IsFloat() bool { return k == Float || k == Double }

// IsTimestamp is true with or without a time zone.
func (k Kind) IsTimestamp() bool { return k == Timestamp || k == TimestampNTZ }

// Type is a Delta data type. Only the fields that its Kind calls for are set.
type Type struct {
	Kind             Kind
	Name             string  // Unknown
	Precision, Scale int     // Decimal
	Fields           []Field // Struct
	Key              *Type   // Map
	Element          *Type   // an Array's element or a Map's value
	ContainsNull     bool    // whether Element may be null
}

// Field is a column, or a member of a struct.
type Field struct {
	Name     string
	Type     Type
	Nullable bool
	Metadata map[string]json.RawMessage
}

// Schema is a table's columns, in order.
type Schema []Field

// Keys of Field.Metadata.
const (
	PhysicalNameKey = "delta.columnMapping.physicalName"
	FieldIDKey      = "delta.columnMapping.id"
	TypeChangesKey  = "delta.typeChanges"
)

// Mapping says how a table's columns are found in its Parquet files.
type Mapping uint8

// The values of delta.columnMapping.mode.
const (
	MappingNone Mapping = iota
	MappingName
	MappingID
)

// PhysicalName is the field's name in data files, statistics and partition values.
func (f Field) PhysicalName(mapping Mapping) string {
	if mapping != MappingNone {
		if name, ok := f.Text(PhysicalNameKey); ok {
			return name
		}
	}
	return f.Name
}

// ID is the field's column mapping id.
func (f Field) ID() (int32, bool) {
	var id int32
	err := json.Unmarshal(f.Metadata[FieldIDKey], &id)
	return id, err == nil
}

// Text is the metadata string stored under key.
func (f Field) Text(key string) (string, bool) {
	var text string
	err := json.Unmarshal(f.Metadata[key], &text)
	return text, err == nil
}

// Index finds a column as Delta does, ignoring letter case unless two names differ only in it.
// It returns -1 if there is none.
func (s Schema) Index(name string) int {
	if i := slices.IndexFunc(s, func(f Field) bool { return f.Name == name }); i >= 0 {
		return i
	}
	return slices.IndexFunc(s, func(f Field) bool { return strings.EqualFold(f.Name, name) })
}

// Names lists the logical names of the top-level columns.
func (s Schema) Names() []string {
	names := make([]string, len(s))
	for i, field := range s {
		names[i] = field.Name
	}
	return names
}

// Walk calls visit for every field at any depth, parents first, with the names that lead to it.
// The path is only valid during the call.
func (s Schema) Walk(visit func(path []string, field Field)) {
	walkFields(s, nil, visit)
}

func walkFields(fields []Field, parents []string, visit func([]string, Field)) {
	for _, field := range fields {
		path := append(parents, field.Name)
		visit(path, field)
		walkType(field.Type, path, visit)
	}
}

func walkType(t Type, path []string, visit func([]string, Field)) {
	walkFields(t.Fields, path, visit)
	for _, inner := range []*Type{t.Key, t.Element} {
		if inner != nil {
			walkType(*inner, path, visit)
		}
	}
}

// Find returns the first type for which match is true: t itself, or one nested in it.
func (t Type) Find(match func(Type) bool) (Type, bool) {
	if match(t) {
		return t, true
	}
	for _, field := range t.Fields {
		if found, ok := field.Type.Find(match); ok {
			return found, true
		}
	}
	for _, inner := range []*Type{t.Key, t.Element} {
		if inner == nil {
			continue
		}
		if found, ok := inner.Find(match); ok {
			return found, true
		}
	}
	return Type{}, false
}

var primitiveNames = map[Kind]string{
	Void: "void", Boolean: "boolean", Byte: "byte", Short: "short", Integer: "integer", Long: "long",
	Float: "float", Double: "double", String: "string", Binary: "binary", Date: "date",
	Timestamp: "timestamp", TimestampNTZ: "timestamp_ntz", Variant: "variant",
}

// String spells the type for people. A primitive is spelled as in the log.
func (t Type) String() string {
	switch t.Kind {
	case Unknown:
		return t.Name
	case Decimal:
		return fmt.Sprintf("decimal(%d,%d)", t.Precision, t.Scale)
	case Array:
		return fmt.Sprintf("array<%s>", t.Element)
	case Map:
		return fmt.Sprintf("map<%s,%s>", t.Key, t.Element)
	case Struct:
		members := make([]string, len(t.Fields))
		for i, field := range t.Fields {
			members[i] = field.Name + ":" + field.Type.String()
		}
		return "struct<" + strings.Join(members, ",") + ">"
	default:
		return primitiveNames[t.Kind]
	}
}
