package delta

import (
	"encoding/binary"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"uuid"
)

// The values of DeletionVector.StorageType.
const (
	VectorInline   = "i"
	VectorRelative = "u"
	VectorAbsolute = "p"
)

// DeletionVector says where the positions of a file's deleted rows are kept.
type DeletionVector struct {
	StorageType    string `json:"storageType"`
	PathOrInlineDV string `json:"pathOrInlineDv"`
	Offset         *int32 `json:"offset,omitempty"`
	SizeInBytes    int32  `json:"sizeInBytes"`
	Cardinality    int64  `json:"cardinality"`
}

// ID is the second half of a live file's identity, after its path. It is empty for nil.
func (v *DeletionVector) ID() string {
	switch {
	case v == nil:
		return ""
	case v.Offset == nil:
		return v.StorageType + v.PathOrInlineDV
	default:
		return v.StorageType + v.PathOrInlineDV + "@" + strconv.Itoa(int(*v.Offset))
	}
}

// Path names the file that holds the vector, encoded like an add's path. It fails for an inline one.
func (v *DeletionVector) Path() (string, error) {
	const encodedIDLength = 20
	switch v.StorageType {
	case VectorAbsolute:
		return v.PathOrInlineDV, nil
	case VectorRelative:
		split := max(len(v.PathOrInlineDV)-encodedIDLength, 0)
		id, err := decodeZ85(v.PathOrInlineDV[split:])
		if err != nil || len(id) != len(uuid.UUID{}) {
			return "", fmt.Errorf("%q does not end in an encoded UUID", v.PathOrInlineDV)
		}
		if split > 0 && v.PathOrInlineDV[0] == '/' {
			return "", fmt.Errorf("%q is relative to the table, but starts with a slash", v.PathOrInlineDV)
		}
		path := "deletion_vector_" + uuid.UUID(id).String() + ".bin"
		if split > 0 {
			path = v.PathOrInlineDV[:split] + "/" + path
		}
		return strings.ReplaceAll((&url.URL{Path: path}).EscapedPath(), ":", "%3A"), nil
	default:
		return "", fmt.Errorf("the storage type %q names no file", v.StorageType)
	}
}

// Inline returns the bytes of a vector that is kept in the log.
func (v *DeletionVector) Inline() ([]byte, error) {
	data, err := decodeZ85(v.PathOrInlineDV)
	if err != nil {
		return nil, err
	}
	if v.SizeInBytes < 0 || int(v.SizeInBytes) > len(data) {
		return nil, fmt.Errorf("it has %d bytes, but the log says %d", len(data), v.SizeInBytes)
	}
	return data[:v.SizeInBytes], nil
}

const z85Digits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"

// decodeZ85 pads nothing itself: Delta pads the bytes to a multiple of four before encoding.
func decodeZ85(text string) ([]byte, error) {
	if len(text)%5 != 0 {
		return nil, fmt.Errorf("Z85 text of %d characters is not whole groups of five", len(text))
	}
	data := make([]byte, 0, len(text)/5*4)
	for ; text != ""; text = text[5:] {
		group, width := text[:5], 4
		if len(text) == 5 {
			// Rust's encoder instead writes a # for each byte that the last group lacks.
			group = strings.TrimLeft(group, "#")
			width = len(group) - 1
		}
		var number uint64
		for i := range len(group) {
			digit := strings.IndexByte(z85Digits, group[i])
			if digit < 0 {
				return nil, fmt.Errorf("%q is not a Z85 digit", group[i])
			}
			number = number*85 + uint64(digit)
		}
		if width < 1 || number>>(8*width) != 0 {
			return nil, fmt.Errorf("the Z85 group %q is out of range", text[:5])
		}
		data = binary.BigEndian.AppendUint32(data, uint32(number<<(8*(4-width))))[:len(data)+width]
	}
	return data, nil
}
