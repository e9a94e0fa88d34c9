package conform

import (
	"bytes"
	"encoding/json"
	"io"

	"github.com/deltamount/deltamount/internal/conform/format"
)

// These find data that a file's writer meant it to hold, and that its footer does not lead to.

// CheckOwnStart fails if the footer is that of a file that starts later: the last of several joined
// end to end, or one that is a binary value in a file not yet finished. Its offsets would then lead to
// other pages, which may well decode.
func (f *Footer) CheckOwnStart(r io.ReaderAt) error {
	const maxIndexes = 1 << 20 // of page indexes and bloom filters
	dataEnd := magicSize
	for _, chunk := range f.Chunks() {
		dataEnd = max(dataEnd, chunk.Offset+chunk.Length)
	}
	// The room between the data and the footer is the size of the indexes, plus the place of such a start.
	room := f.size - f.length - dataEnd
	first := max(0, room-maxIndexes)
	window := make([]byte, room+magicSize-first)
	if err := readFull(r, window, first); err != nil {
		return err
	}
	for {
		at := int64(bytes.LastIndex(window, []byte(format.Magic)))
		if at < trailerSize {
			return nil
		}
		start, before := first+at, window[at-trailerSize:at]
		length, err := FooterLength(before)
		if err == nil && 2*trailerSize < length && length < start || int64(le.Uint32(before[4:])) == f.size-start {
			return refuse("write each file whole, under a name of its own", "it ends with another Parquet file, which starts at byte %d", start)
		}
		window = window[:at]
	}
}

// PandasMetadata is what pandas has recorded in the footer, if anything.
func (f *Footer) PandasMetadata() []byte {
	for _, entry := range f.file.KeyValues {
		if entry.Key == "pandas" {
			return entry.Value
		}
	}
	return nil
}

// CheckPandasIndex fails if a frame's index has a name but no column. pandas stores none for evenly
// spaced integers, which would then be lost.
func CheckPandasIndex(metadata []byte, hasColumn func(name string) bool) error {
	var pandas struct {
		Indexes []struct{ Kind, Name string } `json:"index_columns"`
	}
	_ = json.Unmarshal(metadata, &pandas) // a stored index is a string there, and is passed over
	for _, index := range pandas.Indexes {
		if index.Kind == "range" && index.Name != "" && !hasColumn(index.Name) {
			return refuse("call reset_index() before writing", "pandas kept the index %q only as a range in its metadata, not as a column", index.Name)
		}
	}
	return nil
}
