package delta

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
)

// Limits on a schema, far above real use.
const (
	MaxSchemaDepth  = 100
	MaxSchemaFields = 100_000
	MaxPrecision    = 38
)

type typeJSON struct {
	Type              string          `json:"type"`
	Fields            []fieldJSON     `json:"fields,omitzero"`
	ElementType       json.RawMessage `json:"elementType,omitempty"`
	ContainsNull      *bool           `json:"containsNull,omitempty"`
	KeyType           json.RawMessage `json:"keyType,omitempty"`
	ValueType         json.RawMessage `json:"valueType,omitempty"`
	ValueContainsNull *bool           `json:"valueContainsNull,omitempty"`
	SQLType           json.RawMessage `json:"sqlType,omitempty"`
}

type fieldJSON struct {
	Name     string                     `json:"name"`
	Type     json.RawMessage            `json:"type"`
	Nullable *bool                      `json:"nullable"`
	Metadata map[string]json.RawMessage `json:"metadata"`
}

// ParseSchema reads a metaData action's schemaString.
func ParseSchema(text string) (Schema, error) {
	if text == "" {
		return nil, errors.New("the metaData action has no schema")
	}
	var parser schemaParser
	root, err := parser.parse(json.RawMessage(text), 0)
	if err != nil {
		return nil, fmt.Errorf("invalid schema: %w", err)
	}
	if root.Kind != Struct {
		return nil, fmt.Errorf("invalid schema: it is a %s, not a struct", root)
	}
	return root.Fields, nil
}

type schemaParser struct{ fields int }

func (p *schemaParser) parse(raw json.RawMessage, depth int) (Type, error) {
	if depth > MaxSchemaDepth {
		return Type{}, fmt.Errorf("types are nested more than %d deep", MaxSchemaDepth)
	}
	if bytes.HasPrefix(bytes.TrimSpace(raw), []byte(`"`)) {
		var name string
		if err := json.Unmarshal(raw, &name); err != nil {
			return Type{}, err
		}
		return ParsePrimitive(name), nil
	}
	var node typeJSON
	if err := json.Unmarshal(raw, &node); err != nil {
		return Type{}, err
	}
	switch node.Type {
	case "struct":
		return p.parseStruct(node.Fields, depth)
	case "array":
		element, err := p.parse(node.ElementType, depth+1)
		return Type{Kind: Array, Element: &element, ContainsNull: trueUnlessSet(node.ContainsNull)}, err
	case "map":
		key, err := p.parse(node.KeyType, depth+1)
		if err != nil {
			return Type{}, err
		}
		value, err := p.parse(node.ValueType, depth+1)
		return Type{Kind: Map, Key: &key, Element: &value, ContainsNull: trueUnlessSet(node.ValueContainsNull)}, err
	case "udt":
		return p.parse(node.SQLType, depth+1)
	default:
		return Type{Name: node.Type}, nil
	}
}

func (p *schemaParser) parseStruct(members []fieldJSON, depth int) (Type, error) {
	if p.fields += len(members); p.fields > MaxSchemaFields {
		return Type{}, fmt.Errorf("more than %d fields", MaxSchemaFields)
	}
	fields := make([]Field, len(members))
	seen := make(map[string]bool, len(members))
	for i, member := range members {
		if seen[member.Name] {
			return Type{}, fmt.Errorf("two fields are named %q", member.Name)
		}
		seen[member.Name] = true
		memberType, err := p.parse(member.Type, depth+1)
		if err != nil {
			return Type{}, err
		}
		fields[i] = Field{member.Name, memberType, trueUnlessSet(member.Nullable), member.Metadata}
	}
	return Type{Kind: Struct, Fields: fields}, nil
}

func trueUnlessSet(flag *bool) bool { return flag == nil || *flag }

// ParsePrimitive reads a type name as the log spells it. Any other name gives an Unknown type.
func ParsePrimitive(name string) Type {
	for kind, known := range primitiveNames {
		if name == known {
			return Type{Kind: kind}
		}
	}
	decimal := Type{Kind: Decimal, Precision: 10}
	if name == "decimal" {
		return decimal
	}
	_, err := fmt.Sscanf(name, "decimal(%d,%d)", &decimal.Precision, &decimal.Scale)
	if err == nil && decimal.Precision >= 1 && decimal.Precision <= MaxPrecision &&
		decimal.Scale >= 0 && decimal.Scale <= decimal.Precision {
		return decimal
	}
	return Type{Name: name}
}

// MarshalJSON writes the schema as a schemaString holds it.
func (s Schema) MarshalJSON() ([]byte, error) {
	return Type{Kind: Struct, Fields: s}.MarshalJSON()
}

// MarshalJSON writes the type in the protocol's schema serialization format.
func (t Type) MarshalJSON() ([]byte, error) {
	var node typeJSON
	var keyErr, err error
	switch t.Kind {
	case Struct:
		node = typeJSON{Type: "struct", Fields: make([]fieldJSON, len(t.Fields))}
		for i, field := range t.Fields {
			member := fieldJSON{Name: field.Name, Nullable: &field.Nullable, Metadata: field.Metadata}
			if member.Metadata == nil {
				member.Metadata = map[string]json.RawMessage{}
			}
			if member.Type, err = field.Type.MarshalJSON(); err != nil {
				return nil, err
			}
			node.Fields[i] = member
		}
	case Array:
		node = typeJSON{Type: "array", ContainsNull: &t.ContainsNull}
		node.ElementType, err = t.Element.MarshalJSON()
	case Map:
		node = typeJSON{Type: "map", ValueContainsNull: &t.ContainsNull}
		node.KeyType, keyErr = t.Key.MarshalJSON()
		node.ValueType, err = t.Element.MarshalJSON()
	default:
		return json.Marshal(t.String())
	}
	if err := errors.Join(keyErr, err); err != nil {
		return nil, err
	}
	return json.Marshal(node)
}
