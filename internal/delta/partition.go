package delta

import (
	"bytes"
	"encoding/json"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"strings"
)

// PartitionValues maps a partition column's physical name to its value as text. The empty string
// is null.
type PartitionValues map[string]string

// UnmarshalJSON is UnmarshalJSONFrom for encoding/json.
func (p *PartitionValues) UnmarshalJSON(data []byte) error {
	return p.UnmarshalJSONFrom(jsontext.NewDecoder(bytes.NewReader(data), usualOptions))
}

// UnmarshalJSONFrom also takes numbers and booleans, which some writers leave unquoted.
func (p *PartitionValues) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	start, err := decoder.ReadToken()
	if err != nil || start.Kind() == 'n' {
		return err
	}
	if start.Kind() != '{' {
		return errors.New("expected an object")
	}
	*p = PartitionValues{}
	for {
		key, err := decoder.ReadToken()
		if err != nil || key.Kind() == '}' {
			return err
		}
		name := key.String()
		value, err := decoder.ReadToken()
		if err != nil {
			return err
		}
		switch value.Kind() {
		case '{', '[':
			return fmt.Errorf("the value of %q is not text", name)
		case 'n':
			(*p)[name] = ""
		default:
			(*p)[name] = value.String()
		}
	}
}

// MarshalJSON writes the empty string as null.
func (p PartitionValues) MarshalJSON() ([]byte, error) {
	nullable := make(map[string]*string, len(p))
	for name, text := range p {
		nullable[name] = nil
		if text != "" {
			nullable[name] = &text
		}
	}
	return json.Marshal(nullable)
}

// Lookup finds a column's value, ignoring letter case if no key matches exactly.
func (p PartitionValues) Lookup(physicalName string) (text string, ok bool) {
	if text, ok = p[physicalName]; ok {
		return text, true
	}
	for name, text := range p {
		if strings.EqualFold(name, physicalName) {
			return text, true
		}
	}
	return "", false
}
