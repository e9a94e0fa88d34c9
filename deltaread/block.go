package deltaread

import (
	"encoding/binary"
	"maps"
	"math"
	"strings"
	"sync"

	"github.com/zeebo/xxh3"

	"github.com/deltamount/deltamount/internal/delta"
)

// block holds the added files of one commit, or of one row group of a checkpoint, column by column.
// The long columns have no pointers, so the garbage collector never scans them. It is immutable.
type block struct {
	paths        string
	pathEnds     []uint32
	sizes        []int64
	modTimes     []int64
	fingerprints []uint64
	pathHashes   []uint32
	partitionOf  []uint32
	partitions   []*partition
	vectorOf     []uint32 // from 1; shorter than the block if its last files have none
	vectors      []delta.DeletionVector
	weight       int64

	// The columns that each file's statistics vouch for. A checkpoint's are read on first use.
	statedColumns []columnSet
	stats         *checkpointStats
}

type partition struct {
	values delta.PartitionValues
	hash   uint64
}

var noPartition = &partition{values: delta.PartitionValues{}}

// newPartition hashes a null like an absent key, since checkpoints and commits may differ in that.
func newPartition(values delta.PartitionValues) *partition {
	if len(values) == 0 {
		return noPartition
	}
	p := &partition{values: values}
	for name, text := range values {
		if text != "" {
			p.hash += xxh3.HashStringSeed(text, xxh3.HashString(name))
		}
	}
	return p
}

func (b *block) len() int { return len(b.pathEnds) }

func (b *block) appendPath(paths *strings.Builder) {
	if paths.Len() > math.MaxUint32 {
		panic("its paths take more than the limit of 4 GiB")
	}
	b.pathEnds = append(b.pathEnds, uint32(paths.Len()))
}

func (b *block) setVector(row int, vector delta.DeletionVector) {
	b.vectors = append(b.vectors, vector)
	b.vectorOf = append(append(b.vectorOf, make([]uint32, row-len(b.vectorOf))...), uint32(len(b.vectors)))
}

// seal checks that the columns agree, and computes the rest.
func (b *block) seal() {
	count := b.len()
	if len(b.sizes) != count || len(b.modTimes) != count || len(b.partitionOf) != count || len(b.vectorOf) > count {
		panic("the columns of its add actions have different lengths")
	}
	for row := range count {
		if f := (File{b, row}); f.Path() == "" || f.Size() < 0 {
			panic("an add action has no path or a negative size")
		}
	}
	b.fingerprints, b.pathHashes = make([]uint64, count), make([]uint32, count)
	const rowsPerTask = 1 << 16
	var tasks sync.WaitGroup
	for first := rowsPerTask; first < count; first += rowsPerTask {
		tasks.Go(func() { b.hashRows(first, min(first+rowsPerTask, count)) })
	}
	b.hashRows(0, min(rowsPerTask, count))
	tasks.Wait()
	const fixedWeight, rowWeight, partitionWeight, vectorWeight = 400, 48, 400, 110
	b.weight = int64(fixedWeight + len(b.paths) + rowWeight*count + partitionWeight*len(b.partitions))
	for _, vector := range b.vectors {
		b.weight += int64(vectorWeight + len(vector.PathOrInlineDV))
	}
}

func (b *block) hashRows(first, end int) {
	facts := make([]byte, 0, 256)
	for row := first; row < end; row++ {
		f := File{b, row}
		facts = binary.LittleEndian.AppendUint64(facts[:0], uint64(f.Size()))
		facts = binary.LittleEndian.AppendUint64(facts, uint64(f.ModificationTime()))
		facts = binary.LittleEndian.AppendUint64(facts, b.partitions[b.partitionOf[row]].hash)
		key := f.key()
		facts = append(append(append(facts, key.path...), 0), key.vector...)
		b.fingerprints[row], b.pathHashes[row] = xxh3.Hash(facts), hashPath(key.path).hash
	}
}

// blockBuilder makes a block from JSON actions.
type blockBuilder struct {
	block
	text   strings.Builder
	byHash map[uint64]uint32
}

func (b *blockBuilder) add(add *delta.Add) {
	if add.DeletionVector != nil {
		b.setVector(b.len(), *add.DeletionVector)
	}
	b.text.WriteString(add.Path)
	b.appendPath(&b.text)
	b.sizes, b.modTimes = append(b.sizes, add.Size), append(b.modTimes, add.ModificationTime)
	b.partitionOf = append(b.partitionOf, b.intern(newPartition(add.PartitionValues)))
	b.statedColumns = append(b.statedColumns, statedColumns([]byte(add.Stats)))
}

func (b *blockBuilder) intern(p *partition) uint32 {
	if i, ok := b.byHash[p.hash]; ok && maps.Equal(b.partitions[i].values, p.values) {
		return i
	}
	if b.byHash == nil {
		b.byHash = map[uint64]uint32{}
	}
	b.byHash[p.hash] = uint32(len(b.partitions))
	b.partitions = append(b.partitions, p)
	return b.byHash[p.hash]
}

func (b *blockBuilder) finish() *block {
	finished := b.block
	finished.paths = b.text.String()
	finished.seal()
	return &finished
}

// File is a handle on a live file. It is small, and keeps the files logged with it in memory.
type File struct {
	block *block
	row   int
}

// Path is spelled as in the log.
func (f File) Path() string {
	var start uint32
	if f.row > 0 {
		start = f.block.pathEnds[f.row-1]
	}
	return f.block.paths[start:f.block.pathEnds[f.row]]
}

// Size is in bytes.
func (f File) Size() int64 { return f.block.sizes[f.row] }

// ModificationTime is in milliseconds since the epoch.
func (f File) ModificationTime() int64 { return f.block.modTimes[f.row] }

// PartitionValues is shared: do not change it.
func (f File) PartitionValues() delta.PartitionValues {
	return f.block.partitions[f.block.partitionOf[f.row]].values
}

// DeletionVector is nil if the file has none. It is shared: do not change it.
func (f File) DeletionVector() *delta.DeletionVector {
	if f.row >= len(f.block.vectorOf) || f.block.vectorOf[f.row] == 0 {
		return nil
	}
	return &f.block.vectors[f.block.vectorOf[f.row]-1]
}

// Fingerprint is a hash of all the above. It is the same on every host, and whether the file was
// read from a commit or from a checkpoint.
func (f File) Fingerprint() uint64 { return f.block.fingerprints[f.row] }

func (f File) key() fileKey { return keyOf(f.Path(), f.DeletionVector()) }
