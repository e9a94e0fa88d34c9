package conform

import (
	"bytes"
	"io"

	"github.com/deltamount/deltamount/internal/conform/format"
)

// slack counts the bytes before the footer that lie after everything that it refers to.
func (f *Footer) slack() int64 {
	end := max(magicSize, min(f.file.IndexesEnd, f.size-f.length))
	for _, chunk := range f.Chunks() {
		end = max(end, chunk.Offset+chunk.Length)
	}
	return f.size - f.length - end
}

// IsTight reports whether the footer comes right after what it refers to. It is then this file's own:
// that of a file inside this one counts its offsets from a later start, and so leaves room.
func (f *Footer) IsTight() bool { return f.slack() == 0 }

// CheckOwnStart fails if the footer is that of a file that starts later: the last of several joined
// end to end, or one that is a binary value in a file not yet finished. Its offsets would then lead to
// other pages, which may well decode.
func (f *Footer) CheckOwnStart(r io.ReaderAt) error {
	const maxUndeclared = 1 << 20
	// The room is the place of such a start, plus any padding or metadata that the footer leaves out.
	room := f.slack()
	if room == 0 {
		return nil
	}
	first := max(0, room-maxUndeclared)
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
		followsFile, followsLength := err == nil && 2*trailerSize < length && length < start, int64(le.Uint32(before[4:])) == f.size-start
		if start == room || followsFile || followsLength {
			return refuse("write each file whole, under a name of its own", "it ends with another Parquet file, which starts at byte %d", start)
		}
		window = window[:at]
	}
}
