package conform

import (
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/apache/arrow-go/v18/arrow/memory"
)

// KeepRows copies some rows of a batch.
func KeepRows(batch arrow.RecordBatch, rows []int32) arrow.RecordBatch {
	columns := make([]arrow.Array, batch.NumCols())
	for i, column := range batch.Columns() {
		columns[i] = array.MakeFromData(Gather(column.Data(), rows))
	}
	return array.NewRecordBatch(batch.Schema(), columns, int64(len(rows)))
}

// Gather copies some rows, in the order given, of an array that has one of ArrowSchema's types.
// compute.Take would do, but it runs in a goroutine of its own, where a panic ends the process, and
// its package takes 2 ms to initialise.
func Gather(from arrow.ArrayData, rows []int32) arrow.ArrayData {
	kind, source, start := from.DataType(), from.Buffers(), from.Offset()
	if kind.ID() == arrow.NULL || len(rows) == 0 {
		return array.MakeArrayOfNull(memory.DefaultAllocator, kind, len(rows)).Data()
	}
	buffers, nulls := make([]*memory.Buffer, 1, 3), 0
	if from.NullN() != 0 && source[0] != nil {
		buffers[0] = gatherBits(source[0].Bytes(), start, rows)
		nulls = len(rows) - bitutil.CountSetBits(buffers[0].Bytes(), 0, len(rows))
	}
	var children []arrow.ArrayData
	switch kind.ID() {
	case arrow.BOOL:
		buffers = append(buffers, gatherBits(source[1].Bytes(), start, rows))
	case arrow.STRUCT:
		for _, member := range from.Children() {
			children = append(children, Gather(array.NewSliceData(member, int64(start), int64(start+from.Len())), rows))
		}
	case arrow.LIST, arrow.MAP:
		offsets, moved := gatherOffsets(from, rows)
		elements := make([]int32, 0, moved[len(rows)])
		for _, row := range rows {
			for element := offsets[row]; element < offsets[row+1]; element++ {
				elements = append(elements, element)
			}
		}
		buffers, children = append(buffers, bufferOf(moved)), append(children, Gather(from.Children()[0], elements))
	case arrow.STRING, arrow.BINARY:
		offsets, moved := gatherOffsets(from, rows)
		text := make([]byte, moved[len(rows)])
		for i := 0; i < len(rows) && len(text) > 0; i++ {
			copy(text[moved[i]:moved[i+1]], source[2].Bytes()[offsets[rows[i]]:])
		}
		buffers = append(buffers, bufferOf(moved), memory.NewBufferBytes(text))
	default:
		width := kind.(arrow.FixedWidthDataType).Bytes()
		buffers = append(buffers, gatherFixed(source[1].Bytes()[start*width:], width, rows))
	}
	return array.NewData(kind, len(rows), buffers, children, nulls, 0)
}

func gatherBits(bits []byte, start int, rows []int32) *memory.Buffer {
	gathered := make([]byte, bitutil.BytesForBits(int64(len(rows))))
	for i, row := range rows {
		bitutil.SetBitTo(gathered, i, bitutil.BitIsSet(bits, start+int(row)))
	}
	return memory.NewBufferBytes(gathered)
}

// gatherOffsets returns an array's offsets, and those that the rows will have.
func gatherOffsets(from arrow.ArrayData, rows []int32) (offsets, moved []int32) {
	offsets, moved = arrow.GetData[int32](from.Buffers()[1].Bytes())[from.Offset():], make([]int32, len(rows)+1)
	for i, row := range rows {
		if moved[i+1] = moved[i] + offsets[row+1] - offsets[row]; moved[i+1] < moved[i] {
			panic("a few rows of a column take more than 2 GiB")
		}
	}
	return offsets, moved
}

func gatherFixed(values []byte, width int, rows []int32) *memory.Buffer {
	switch width {
	case 4:
		return gatherWords(arrow.GetData[int32](values), rows)
	case 8:
		return gatherWords(arrow.GetData[int64](values), rows)
	}
	gathered := make([]byte, width*len(rows))
	for i, row := range rows {
		copy(gathered[i*width:(i+1)*width], values[int(row)*width:])
	}
	return memory.NewBufferBytes(gathered)
}

func gatherWords[T int32 | int64](values []T, rows []int32) *memory.Buffer {
	gathered := make([]T, len(rows))
	for i, row := range rows {
		gathered[i] = values[row]
	}
	return bufferOf(gathered)
}
