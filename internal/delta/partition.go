package delta

import (
	"encoding/json"
	"fmt"
	"strings"
)

// PartitionValues maps a partition column's physical name to its value as text. The empty string
// is null.
type PartitionValues map[string]string

// UnmarshalJSON also takes numbers and booleans, which some writers leave unquoted.
func (p *PartitionValues) UnmarshalJSON(data []byte) error {
	var raw map[string]json.RawMessage
	if err := json.Unmarshal(data, &raw); err != nil {
		return err
	}
	*p = make(PartitionValues, len(raw))
	for name, value := range raw {
		var text string
		switch value[0] {
		case '"', 'n', '{', '[':
			if err := json.Unmarshal(value, &text); err != nil {
				return fmt.Errorf("partition value of %q: %w", name, err)
			}
		default:
			text = string(value)
		}
		(*p)[name] = text
	}
	return nil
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
