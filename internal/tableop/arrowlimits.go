package tableop

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"

	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/arrow/memory"
	flatbuffers "github.com/google/flatbuffers/go"

	"github.com/deltamount/deltamount/internal/delta"
)

// The Arrow library allocates whatever its input declares, and running out of memory cannot be
// recovered from. So declared sizes are checked first.
const (
	maxArrowBatch  = 4 << 30
	maxArrowSchema = 64 << 20
)

var (
	arrowLimits = []ipc.Option{ipc.WithBodySizeLimit(maxArrowBatch), ipc.WithAllocator(boundedAllocator{memory.DefaultAllocator})}

	errSchemaSize = errors.New("its schema is damaged, or too large")
)

// boundedAllocator panics, for catch, on a buffer that would be too large once decompressed.
type boundedAllocator struct{ memory.Allocator }

func (a boundedAllocator) Allocate(size int) []byte {
	if size > maxArrowBatch {
		panic("a buffer is larger than 4 GiB")
	}
	return a.Allocator.Allocate(size)
}

// Slots in the tables of Arrow's Message.fbs, File.fbs and Schema.fbs.
const (
	messageHeader, footerSchema  = 2, 1
	schemaFields, schemaMetadata = 1, 2
	fieldChildren, fieldMetadata = 5, 6
)

// checkStreamSchema reads a stream's first message, and returns the whole stream.
func checkStreamSchema(in io.Reader) (io.Reader, error) {
	const prefix = 8 // a marker and a length
	message := make([]byte, prefix)
	if _, err := io.ReadFull(in, message); err != nil {
		return nil, err
	}
	length := binary.LittleEndian.Uint32(message[4:])
	if length > maxArrowSchema || !bytes.HasPrefix(message, arrowStreamMagic) {
		return nil, errSchemaSize
	}
	message = append(message, make([]byte, length)...)
	if _, err := io.ReadFull(in, message[prefix:]); err != nil {
		return nil, err
	}
	return io.MultiReader(bytes.NewReader(message), in), checkSchema(message[prefix:], messageHeader)
}

func checkFileSchema(in *io.SectionReader) error {
	tail := make([]byte, 4+len(ipc.Magic))
	end := in.Size() - int64(len(tail))
	if _, err := in.ReadAt(tail, end); err != nil || !bytes.HasSuffix(tail, ipc.Magic) {
		return errors.New("it has no footer")
	}
	length := int64(binary.LittleEndian.Uint32(tail))
	if length > maxArrowSchema {
		return errSchemaSize
	}
	footer := make([]byte, length)
	if _, err := in.ReadAt(footer, end-length); err != nil {
		return err
	}
	return checkSchema(footer, footerSchema)
}

// checkSchema counts the fields and metadata entries of the schema in a slot of a flatbuffer's root.
func checkSchema(buffer []byte, slot int) error {
	offset := func(t flatbuffers.Table, slot int) flatbuffers.UOffsetT {
		return flatbuffers.UOffsetT(t.Offset(flatbuffers.VOffsetT(4 + 2*slot)))
	}
	left := 10 * delta.MaxSchemaFields
	var fits func(t flatbuffers.Table, childSlot, metadataSlot, depth int) bool
	fits = func(t flatbuffers.Table, childSlot, metadataSlot, depth int) bool {
		if at := offset(t, metadataSlot); at != 0 {
			left -= t.VectorLen(at)
		}
		at, children := offset(t, childSlot), 0
		if at != 0 {
			children = t.VectorLen(at)
		}
		left -= children
		ok := left >= 0 && depth <= delta.MaxSchemaDepth
		for i := 0; ok && i < children; i++ {
			child := flatbuffers.Table{Bytes: buffer, Pos: t.Indirect(t.Vector(at) + 4*flatbuffers.UOffsetT(i))}
			ok = fits(child, fieldChildren, fieldMetadata, depth+1)
		}
		return ok
	}
	root := flatbuffers.Table{Bytes: buffer, Pos: flatbuffers.GetUOffsetT(buffer)}
	at := offset(root, slot)
	if at == 0 || !fits(flatbuffers.Table{Bytes: buffer, Pos: root.Indirect(root.Pos + at)}, schemaFields, schemaMetadata, 0) {
		return errSchemaSize
	}
	return nil
}
