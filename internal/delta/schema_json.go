package delta

import (
	"encoding/json"
	"encoding/json/jsontext"
	jsonv2 "encoding/json/v2"
	"errors"
	"fmt"
)

// Limits on a schema, far above real use.
const (
	MaxSchemaDepth  = 100
	MaxSchemaFields = 100_000
	MaxPrecision    = 38
)

// typeJSON is a type's name, or else an object with these members.
type typeJSON struct {
	primitive         string
	Type              string      `json:"type"`
	Fields            []fieldJSON `json:"fields,omitzero"`
	ElementType       *typeJSON   `json:"elementType,omitempty"`
	ContainsNull      *bool       `json:"containsNull,omitempty"`
	KeyType           *typeJSON   `json:"keyType,omitempty"`
	ValueType         *typeJSON   `json:"valueType,omitempty"`
	ValueContainsNull *bool       `json:"valueContainsNull,omitempty"`
	SQLType           *typeJSON   `json:"sqlType,omitempty"`
}

type typeMembers typeJSON

type fieldJSON struct {
	Name     string                     `json:"name"`
	Type     *typeJSON                  `json:"type"`
	Nullable *bool                      `json:"nullable"`
	Metadata map[string]json.RawMessage `json:"metadata"`
}

var errTooDeep = fmt.Errorf("types are nested more than %d deep", MaxSchemaDepth)

func (t *typeJSON) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	const levelsPerStruct = 3
	switch {
	case decoder.StackDepth() > levelsPerStruct*MaxSchemaDepth:
		return errTooDeep
	case decoder.PeekKind() == '"':
		return jsonv2.UnmarshalDecode(decoder, &t.primitive)
	default:
		return jsonv2.UnmarshalDecode(decoder, (*typeMembers)(t))
	}
}

func (t *typeJSON) MarshalJSON() ([]byte, error) {
	if t.Type == "" {
		return json.Marshal(t.primitive)
	}
	return json.Marshal((*typeMembers)(t))
}

// ParseSchema reads a metaData action's schemaString.
func ParseSchema(text string) (Schema, error) {
	if text == "" {
		return nil, errors.New("the metaData action has no schema")
	}
	var node typeJSON
	if err := jsonv2.Unmarshal([]byte(text), &node, usualOptions); errors.Is(err, errTooDeep) {
		return nil, fmt.Errorf("invalid schema: %w", errTooDeep) // without the long way there
	} else if err != nil {
		return nil, fmt.Errorf("invalid schema: %w", err)
	}
	var parser schemaParser
	root, err := parser.parse(&node, 0)
	if err != nil {
		return nil, fmt.Errorf("invalid schema: %w", err)
	}
	if root.Kind != Struct {
		return nil, fmt.Errorf("invalid schema: it is a %s, not a struct", root)
	}
	return root.Fields, nil
}

type schemaParser struct{ fields int }

func (p *schemaParser) parse(node *typeJSON, depth int) (Type, error) {
	switch {
	case depth > MaxSchemaDepth:
		return Type{}, errTooDeep
	case node == nil:
		return Type{}, errors.New("a type is missing")
	case node.primitive != "":
		return ParsePrimitive(node.primitive), nil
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
func (t Type) MarshalJSON() ([]byte, error) { return t.node().MarshalJSON() }

func (t Type) node() *typeJSON {
	switch t.Kind {
	case Struct:
		node := &typeJSON{Type: "struct", Fields: make([]fieldJSON, len(t.Fields))}
		for i, field := range t.Fields {
			if field.Metadata == nil {
				field.Metadata = map[string]json.RawMessage{}
			}
			node.Fields[i] = fieldJSON{field.Name, field.Type.node(), &field.Nullable, field.Metadata}
		}
		return node
	case Array:
		return &typeJSON{Type: "array", ElementType: t.Element.node(), ContainsNull: &t.ContainsNull}
	case Map:
		return &typeJSON{Type: "map", KeyType: t.Key.node(), ValueType: t.Element.node(), ValueContainsNull: &t.ContainsNull}
	default:
		return &typeJSON{primitive: t.String()}
	}
}
