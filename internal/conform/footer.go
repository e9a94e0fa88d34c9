package conform

import (
	"encoding/binary"
	"errors"
	"io"
	"math"
	"sync"

	"github.com/apache/arrow-go/v18/parquet/compress"

	"github.com/deltamount/deltamount/internal/conform/format"
)

// Causes for which a footer cannot be read; test with errors.Is.
var (
	ErrNotParquet = errors.New("not a Parquet file, or one that is cut short")
	ErrEncrypted  = format.ErrEncrypted
)

const (
	maxFooterSize   = 128 << 20
	maxRowGroupRows = math.MaxInt32

	magicSize   = int64(len(format.Magic))
	trailerSize = 4 + magicSize
)

// Footer is a file's parsed metadata. It is immutable, and keeps the bytes it was parsed from.
type Footer struct {
	file   *format.File
	size   int64
	length int64 // of the footer itself
	rows   int64
	index  *rangeIndex // the values of the last leaf, if its chunks have no bytes
}

// Chunk is where one column of one row group is stored.
type Chunk struct {
	RowGroup, Column int
	Offset, Length   int64
}

func unreadable(cause error) error { return &InputError{cause, remedyRewrite} }

// ReadFooter reads and checks a file's metadata.
func ReadFooter(r io.ReaderAt, size int64) (*Footer, error) {
	if size < magicSize+trailerSize {
		return nil, unreadable(ErrNotParquet)
	}
	// Each read may be a request, so the first is large enough for most footers.
	buffer := tailBuffers.Get().(*[guessedTail]byte)
	defer tailBuffers.Put(buffer)
	guess := buffer[:min(size, guessedTail)]
	var head [magicSize]byte
	if err := errors.Join(readFull(r, head[:], 0), readFull(r, guess, size-int64(len(guess)))); err != nil {
		return nil, err
	}
	length, err := FooterLength(guess[int64(len(guess))-trailerSize:])
	if err != nil {
		return nil, err
	}
	if length > size || string(head[:]) != format.Magic {
		return nil, unreadable(ErrNotParquet)
	}
	tail, missing := make([]byte, length), max(length-int64(len(guess)), 0)
	if copy(tail[missing:], guess[int64(len(guess))-(length-missing):]); missing > 0 {
		if err := readFull(r, tail[:missing], size-length); err != nil {
			return nil, err
		}
	}
	return ParseFooter(tail, size)
}

const guessedTail = 16 << 10

var tailBuffers = sync.Pool{New: func() any { return new([guessedTail]byte) }}

// Length is that of the footer itself.
func (f *Footer) Length() int64 { return f.length }

// FooterLength is the length of the tail that ParseFooter needs, these eight bytes included.
func FooterLength(last8 []byte) (int64, error) {
	switch {
	case int64(len(last8)) == trailerSize && string(last8[4:]) == "PARE":
		return 0, unreadable(ErrEncrypted)
	case int64(len(last8)) != trailerSize || string(last8[4:]) != format.Magic:
		return 0, unreadable(ErrNotParquet)
	}
	length := int64(binary.LittleEndian.Uint32(last8))
	if length > maxFooterSize {
		return 0, refuse(remedyGroups, "the Parquet footer is larger than the limit of %d MiB", maxFooterSize>>20)
	}
	return length + trailerSize, nil
}

// ParseFooter is ReadFooter given the file's last FooterLength bytes, or more.
func ParseFooter(tail []byte, size int64) (*Footer, error) {
	end := int64(len(tail))
	length, err := FooterLength(tail[max(end-trailerSize, 0):])
	if err != nil {
		return nil, err
	}
	if length > min(end, size-magicSize) {
		return nil, unreadable(ErrNotParquet)
	}
	footer := &Footer{size: size, length: length}
	if footer.file, err = format.DecodeFile(tail[end-length : end-trailerSize]); err == nil {
		err = footer.checkRowGroups(size - length)
	}
	switch {
	case errors.Is(err, ErrEncrypted):
		return nil, unreadable(err)
	case err != nil:
		return nil, refuse(remedyRewrite, "invalid Parquet footer: %v", err) // not wrapped: it may be an EOF, but not one of I/O
	}
	return footer, nil
}

func (f *Footer) checkRowGroups(dataEnd int64) error {
	room := dataEnd // chunks that overlap could make a small file into a huge one
	for _, group := range f.file.RowGroups {
		if group.NumRows < 0 || group.NumRows > maxRowGroupRows {
			return errors.New("a row group has a negative number of rows, or more than 2,147,483,647")
		}
		if f.rows += group.NumRows; group.NumRows == 0 {
			continue // writers give these all sorts of offsets
		}
		for i := range group.Chunks {
			chunk := &group.Chunks[i]
			if room -= chunk.Size; chunk.Offset < magicSize || chunk.Size <= 0 || chunk.Size > dataEnd-chunk.Offset ||
				chunk.DictionarySize >= chunk.Size || chunk.UncompressedSize < 0 || room < 0 {
				return errors.New("a column lies outside the file's data")
			}
			if chunk.NumValues < group.NumRows || chunk.NumValues > group.NumRows && f.file.Leaves[i].MaxRep == 0 {
				return errors.New("a column does not have its row group's number of rows")
			}
		}
	}
	return nil
}

// NumRows counts the stored rows.
func (f *Footer) NumRows() int64 { return f.rows }

// CreatedBy names the program that wrote the file.
func (f *Footer) CreatedBy() string { return f.file.CreatedBy }

// Chunks lists the column chunks that hold rows, by row group, then column.
func (f *Footer) Chunks() []Chunk {
	chunks := make([]Chunk, 0, len(f.file.RowGroups)*len(f.file.Leaves))
	for index, group := range f.file.RowGroups {
		for i := 0; i < len(group.Chunks) && group.NumRows > 0; i++ {
			chunks = append(chunks, Chunk{index, i, group.Chunks[i].Offset, group.Chunks[i].Size})
		}
	}
	return chunks
}

// Columns names the top-level columns.
func (f *Footer) Columns() []string {
	names := make([]string, len(f.file.Root.Children))
	for i, node := range f.file.Root.Children {
		names[i] = node.Name
	}
	return names
}

// chunksOf yields a leaf's chunks in the row groups that hold rows.
func (f *Footer) chunksOf(leaf *format.Node) func(yield func(*format.Chunk) bool) {
	return func(yield func(*format.Chunk) bool) {
		for _, group := range f.file.RowGroups {
			if group.NumRows > 0 && !yield(&group.Chunks[leaf.First]) {
				return
			}
		}
	}
}

// CompressedWith reports whether every stored chunk has a codec.
func (f *Footer) CompressedWith(codec compress.Compression) bool {
	for _, leaf := range f.file.Leaves {
		for chunk := range f.chunksOf(leaf) {
			if chunk.Codec != format.Codec(codec) {
				return false
			}
		}
	}
	return true
}
