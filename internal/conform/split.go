package conform

import (
	"context"
	"io"
	"sync"
	"sync/atomic"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/deltamount/deltamount/internal/conform/column"
)

// A split takes a file apart one column at a time, so that it decodes each page once and dictionary
// indices stay indices:
//
//  1. The key columns give each row a bucket, which is a row group of one part.
//  2. Every chunk is checked, and its entries are sorted by bucket, a block at a time, into a spill.
//  3. A part's chunks are encoded from their buckets' pieces of the blocks.

// Spill holds a split's rows between its steps. It is used from several goroutines at once.
type Spill interface {
	io.ReaderAt
	io.WriterAt
	Close()
}

// Splitter makes a file for each combination of values in some columns.
type Splitter struct {
	MaxParts int
	// RoundBytes bounds the spill. A larger file goes in rounds of whole row groups, each with its own parts.
	RoundBytes int64
	// GroupRows bounds the parts' row groups.
	GroupRows int64
	// BlockBytes is how much is sorted at once, if there are few parts.
	BlockBytes int
	// NewSpill makes room for about so many bytes.
	NewSpill func(size int64) Spill
}

const (
	splitGroupBytes = 128 << 20
	// With many parts, blocks grow to keep their pieces worth a read.
	leastPieceBytes, maxBlockBytes = 4 << 10, 4 << 20
	// sharedDictionaryBytes is divided among the leaves.
	sharedDictionaryBytes = 32 << 20
)

// keptTableBytes bounds the tables that stay in memory, to spare each piece a read. Tests change it.
var keptTableBytes int64 = 16 << 20

// Split checks a file as Plan.Check does, and calls use with the parts of the plan's result, which
// serve until it returns. The plan must delete no rows. Keys is a plan of the same file, with the
// columns to split by, which are all primitive.
func (s Splitter) Split(ctx context.Context, plan, keys *Plan, stored io.ReaderAt, use func([]*Part) error) (err error) {
	defer recovered(&err)
	checker, grouping := plan.NewChecker(), newGrouping(keys, s.MaxParts)
	for groups := plan.groups; len(groups) > 0; {
		r := &round{Splitter: s, checker: checker, stored: stored, leaves: make([]spilledLeaf, len(plan.leaves))}
		for len(groups) > 0 && r.size < s.RoundBytes {
			r.groups, r.size, groups = append(r.groups, groups[0]), r.size+spilledSize(groups[0]), groups[1:]
		}
		if err := r.run(ctx, grouping, use); err != nil {
			return err
		}
	}
	_, err = checker.Check(ctx, stored)
	return err
}

// spilledSize estimates what a row group takes once it is sorted. A footer may say anything.
func spilledSize(group rowGroup) (size int64) {
	const most = 1 << 40
	for _, chunk := range group.Chunks {
		size += min(max(chunk.UncompressedSize, 4*min(chunk.NumValues, most)), most)
	}
	return size + 4*group.NumRows
}

// round splits some row groups. Its spill starts with the bucket of every row.
type round struct {
	Splitter
	checker *Checker
	stored  io.ReaderAt
	groups  []rowGroup
	size    int64

	spill   Spill
	spilled atomic.Int64
	tables  atomic.Int64 // the bytes of the blocks' tables
	buckets []int64      // the rows of each
	leaves  []spilledLeaf
}

// spilledLeaf is a leaf's blocks, with the dictionary of those that are indexed.
type spilledLeaf struct {
	sections [][]spilledBlock

	lock       sync.Mutex
	dictionary column.Dictionary
}

type spilledBlock struct {
	column.Block
	offset int64
	table  []byte // nil if it is only in the spill
}

func (r *round) run(ctx context.Context, grouping *grouping, use func([]*Part) error) error {
	r.spill = r.NewSpill(r.size)
	defer r.spill.Close()
	parts, err := r.fillBuckets(ctx, grouping)
	if err != nil {
		return err
	}
	// Small row groups are sorted together.
	own := *r.checker.Plan
	own.groups = r.groups
	sections := own.outputGroups(true)
	var jobs []job
	for i, l := range own.leaves {
		r.leaves[i].sections = make([][]spilledBlock, len(sections))
		r.leaves[i].dictionary.Reset(l.node.Width())
	}
	for s, section := range sections {
		for i, l := range own.leaves {
			if l.source != nil {
				jobs = append(jobs, job{section.sources[0].Chunks[l.source.First].UncompressedSize, func(ctx context.Context, w *worker) error {
					sorter := leafSorter{round: r, worker: w, index: i, blocks: &r.leaves[i].sections[s]}
					return sorter.sort(ctx, section.sources)
				}})
			}
		}
	}
	if err := runJobs(ctx, jobs); err != nil {
		return err
	}
	return use(parts)
}

// fillBuckets gives every row a bucket, and returns the parts that have any.
func (r *round) fillBuckets(ctx context.Context, grouping *grouping) (parts []*Part, err error) {
	last := r.groups[len(r.groups)-1]
	rows := last.firstRow + last.NumRows - r.groups[0].firstRow
	capacity := max(min(r.GroupRows, splitGroupBytes/(r.size/rows+1)), 1)
	type filling struct {
		part   *Part
		bucket uint32
		room   int64
	}
	var open []filling // by number
	err = grouping.numberRows(ctx, r.stored, r.groups, func(numbers []uint32) error {
		open = append(open, make([]filling, grouping.limit()-len(open))...)
		for i, number := range numbers {
			f := &open[number]
			if f.room == 0 {
				if f.part == nil {
					f.part = &Part{Values: grouping.values(number), round: r}
					parts = append(parts, f.part)
				}
				f.bucket, f.room = uint32(len(r.buckets)), capacity
				f.part.buckets, r.buckets = append(f.part.buckets, f.bucket), append(r.buckets, capacity)
			}
			numbers[i] = f.bucket
			f.room--
		}
		_, err := r.append(arrow.GetBytes(numbers))
		return err
	})
	for _, f := range open {
		if f.part != nil {
			r.buckets[f.bucket] -= f.room
			f.part.Rows = int64(len(f.part.buckets))*capacity - f.room
			f.part.Size = (r.size/rows+1)*f.part.Rows + int64(128*len(r.leaves))
		}
	}
	return parts, err
}

func (r *round) append(data []byte) (offset int64, err error) {
	offset = r.spilled.Add(int64(len(data))) - int64(len(data))
	_, err = r.spill.WriteAt(data, offset)
	return offset, err
}
