package delta

import (
	"bytes"
	"encoding/json/jsontext"
)

// Line is an action with the JSON that it was read from, which also has the fields and actions that
// are not modelled here. The text is valid until the next line is read.
type Line struct {
	Action
	Text []byte
}

// ReplaceText returns JSON in which the member that names lead to is another string. All else stays.
func ReplaceText(object []byte, text string, names ...string) ([]byte, error) {
	if len(names) == 0 {
		return jsontext.AppendQuote(nil, text)
	}
	decoder := jsontext.NewDecoder(bytes.NewBuffer(object), usualOptions)
	if start, err := decoder.ReadToken(); err != nil || start.Kind() != '{' {
		return object, err
	}
	var replaced []byte
	copied := 0
	for decoder.PeekKind() == '"' {
		name, err := decoder.ReadToken()
		if err != nil {
			return nil, err
		}
		wanted := name.String() == names[0]
		value, err := decoder.ReadValue()
		if end := int(decoder.InputOffset()); wanted && err == nil {
			replaced, copied = append(replaced, object[copied:end-len(value)]...), end
			value, err = ReplaceText(value, text, names[1:]...)
			replaced = append(replaced, value...)
		}
		if err != nil {
			return nil, err
		}
	}
	return append(replaced, object[copied:]...), nil
}
