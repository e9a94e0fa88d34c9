package conform

import (
	"encoding/binary"
	"errors"
	"io"
	"sort"
)

// Source says where an extent's bytes are.
type Source uint8

// The sources of a built file's bytes.
const (
	Stored  Source = iota // the file that was conformed
	Scratch               // the scratch file given to Build
	Inline                // Extent.Data
	Zero                  // padding
)

// Extent is a run of a built file's bytes.
type Extent struct {
	From   Source
	Start  int64 // in the built file
	Length int64
	Offset int64  // in the stored or scratch file
	Data   []byte // Inline
}

// Layout is a built file: extents that cover it in order, with no gap.
type Layout struct {
	Size    int64
	Extents []Extent
}

// add appends an extent, joined to the last one if it continues it.
func (l *Layout) add(extent Extent) {
	if extent.From == Inline {
		extent.Length = int64(len(extent.Data))
	}
	if extent.Length == 0 {
		return
	}
	extent.Start = l.Size
	l.Size += extent.Length
	if n := len(l.Extents); n > 0 && l.Extents[n-1].From == extent.From {
		if last := &l.Extents[n-1]; extent.From == Inline || last.Offset+last.Length == extent.Offset {
			last.Length += extent.Length
			last.Data = append(last.Data, extent.Data...)
			return
		}
	}
	extent.Data = extent.Data[:len(extent.Data):len(extent.Data)] // so that joining copies it
	l.Extents = append(l.Extents, extent)
}

// Find returns the index of the extent that holds offset, or len(l.Extents) past the end.
func (l *Layout) Find(offset int64) int {
	return sort.Search(len(l.Extents), func(i int) bool { return l.Extents[i].Start+l.Extents[i].Length > offset })
}

// Reader reads the built file. A source that is too short gives io.ErrUnexpectedEOF.
func (l *Layout) Reader(stored, scratch io.ReaderAt) io.ReaderAt {
	return layoutReader{l, [...]io.ReaderAt{Stored: stored, Scratch: scratch}}
}

type layoutReader struct {
	*Layout
	files [2]io.ReaderAt
}

func (r layoutReader) ReadAt(p []byte, offset int64) (int, error) {
	if offset < 0 {
		return 0, errors.New("negative offset")
	}
	done := 0
	for _, extent := range r.Extents[r.Find(offset):] {
		if done == len(p) {
			break
		}
		within := offset + int64(done) - extent.Start
		part := p[done:][:min(int64(len(p)-done), extent.Length-within)]
		switch extent.From {
		case Inline:
			copy(part, extent.Data[within:])
		case Zero:
			clear(part)
		default:
			if err := readFull(r.files[extent.From], part, extent.Offset+within); err != nil {
				return done, err
			}
		}
		done += len(part)
	}
	if done < len(p) {
		return done, io.EOF
	}
	return done, nil
}

func readFull(r io.ReaderAt, p []byte, offset int64) error {
	n, err := r.ReadAt(p, offset)
	switch {
	case n == len(p):
		return nil
	case err == nil || errors.Is(err, io.EOF):
		return io.ErrUnexpectedEOF
	default:
		return err
	}
}

const extentHeaderSize = 1 + 8 + 8

// MarshalBinary encodes the layout, inline bytes included.
func (l *Layout) MarshalBinary() ([]byte, error) {
	data := binary.LittleEndian.AppendUint64(nil, uint64(l.Size))
	for _, extent := range l.Extents {
		data = append(data, byte(extent.From))
		data = binary.LittleEndian.AppendUint64(data, uint64(extent.Length))
		data = binary.LittleEndian.AppendUint64(data, uint64(extent.Offset))
		data = append(data, extent.Data...)
	}
	return data, nil
}

var errDamagedLayout = errors.New("damaged layout")

// UnmarshalBinary decodes what MarshalBinary wrote.
func (l *Layout) UnmarshalBinary(data []byte) error {
	if *l = (Layout{}); len(data) < 8 {
		return errDamagedLayout
	}
	size := int64(binary.LittleEndian.Uint64(data))
	for data = data[8:]; len(data) >= extentHeaderSize; {
		extent := Extent{
			From:   Source(data[0]),
			Length: int64(binary.LittleEndian.Uint64(data[1:])),
			Offset: int64(binary.LittleEndian.Uint64(data[9:])),
		}
		data = data[extentHeaderSize:]
		if extent.From > Zero || extent.Offset < 0 || extent.Length <= 0 || extent.Length > size-l.Size {
			return errDamagedLayout
		}
		if extent.From == Inline {
			if extent.Length > int64(len(data)) {
				return errDamagedLayout
			}
			extent.Data, data = append([]byte(nil), data[:extent.Length]...), data[extent.Length:]
		}
		l.add(extent)
	}
	if len(data) > 0 || l.Size != size {
		return errDamagedLayout
	}
	return nil
}
