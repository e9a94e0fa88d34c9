package conform

import (
	"math/bits"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"
)

// idleBuffers has slices with room for at least 1 << index bytes. Fresh memory costs a page fault for
// every 4 KiB, which is a third of the time that a quick scan takes.
var idleBuffers [25]sync.Pool

// newBuffer is an empty slice with room for size bytes, whose content is undefined.
func newBuffer(size int) []byte {
	class := bits.Len(uint(max(size, 64) - 1))
	if class >= len(idleBuffers) {
		return make([]byte, 0, size)
	}
	if idle, ok := idleBuffers[class].Get().(*[]byte); ok {
		return (*idle)[:0]
	}
	return make([]byte, 0, 1<<class)
}

// Recycle lets Rows use the memory of a batch that it gave again. Nothing that shares it may be used afterwards.
func Recycle(batch arrow.RecordBatch) {
	for _, column := range batch.Columns() {
		recycle(column.Data())
	}
}

func recycle(data arrow.ArrayData) {
	for _, buffer := range data.Buffers() {
		// What the Arrow library allocated may be shared by an array's parts, and would be lent twice.
		if buffer == nil || buffer.Mutable() || buffer.Parent() != nil {
			continue
		}
		// Only what newBuffer made has such a size, as a rule, and only that is asked for again.
		if size := uint(cap(buffer.Buf())); bits.OnesCount(size) == 1 && size >= 64 && bits.Len(size) <= len(idleBuffers) {
			idleBuffers[bits.Len(size)-1].Put(new(buffer.Buf()))
		}
	}
	for _, child := range data.Children() {
		recycle(child)
	}
}
