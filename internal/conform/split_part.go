package conform

import (
	"context"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/parquet/compress"

	"github.com/deltamount/deltamount/internal/conform/column"
	"github.com/deltamount/deltamount/internal/conform/format"
	"github.com/deltamount/deltamount/internal/delta"
)

// Part is the rows of a split that have the same keys, in the order that they came.
type Part struct {
	Values []delta.Value // of the key columns
	Rows   int64
	Size   int64 // about what the rows take before they are compressed

	round   *round
	buckets []uint32
}

func compressionOf(codec compress.Compression) (column.Compression, error) {
	compression, ok := column.CompressionOf(format.Codec(codec))
	if !ok {
		return 0, fmt.Errorf("cannot compress with %s", codec)
	}
	return compression, nil
}

// Build makes the part's file, with no extent of the stored one, and returns its statistics too.
func (p *Part) Build(ctx context.Context, codec compress.Compression, scratch ScratchFile) (*Layout, []ColumnStats, error) {
	compression, err := compressionOf(codec)
	if err != nil {
		return nil, nil, err
	}
	plan := *p.round.checker.Plan
	plan.rows = p.Rows
	b, counts := &builder{Plan: &plan, scratch: scratch}, plan.NewChecker()
	groups := make([]outputGroup, len(p.buckets))
	var jobs []job
	for g, bucket := range p.buckets {
		groups[g] = outputGroup{rows: p.round.buckets[bucket], rewritten: make([]*piece, len(plan.leaves))}
		for i, l := range plan.leaves {
			if l.source == nil {
				continue
			}
			out := new(piece)
			groups[g].rewritten[i] = out
			jobs = append(jobs, job{p.round.groups[0].Chunks[l.source.First].UncompressedSize, func(ctx context.Context, w *worker) error {
				t, nulls := tally{leaf: l.node}, 0
				b.openChunk(w, l.node, compression, out)
				err := p.round.readBucket(ctx, w, i, bucket, func(batch *column.Batch) error {
					t.count(&w.stream, batch, counts.owners[i])
					if nulls += len(batch.Def) - column.Count(batch.Def, l.node.MaxDef); batch.Indexed {
						w.intern(batch, false)
					}
					return w.writer.Write(batch)
				})
				if err != nil {
					return err
				}
				counts.merge(chunkID{i, g}, t)
				return b.finishChunk(w, t.stats(int64(nulls), maxStatLength), out)
			}})
		}
	}
	if err := runJobs(ctx, jobs); err != nil {
		return nil, nil, err
	}
	return plan.assemble(groups).finish(0), describeColumns(counts.columns, counts.owners, counts.totals), nil
}

// readBucket calls visit with a bucket's entries of one leaf, in batches such as w.next gives.
func (r *round) readBucket(ctx context.Context, w *worker, leaf int, bucket uint32, visit func(*column.Batch) error) error {
	node, spilled := r.checker.leaves[leaf].node, &r.leaves[leaf]
	w.renumber, w.used = w.renumber[:0], 0
	// The format lets a chunk give up its dictionary, but not take it up again.
	plain := false
	for _, blocks := range spilled.sections {
		for _, block := range blocks {
			piece, err := r.readPiece(w, block, bucket)
			if err != nil {
				return err
			} else if len(piece) == 0 {
				continue
			}
			batch := &w.piece
			batch.ReadPiece(piece, node, block.Indexed)
			switch plain = plain || !block.Indexed && batch.Values.Len() > 0; {
			case !block.Indexed:
				err = visit(batch)
			case plain:
				for resolved := range batch.Resolved(&spilled.dictionary.Entries, node.MaxDef, &w.resolved) {
					if err = visit(resolved); err != nil {
						break
					}
				}
			default:
				w.gatherFresh(&spilled.dictionary.Entries, batch)
				err = visit(batch)
			}
			if err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

// readPiece returns nothing if the block has no entry of the bucket.
func (r *round) readPiece(w *worker, block spilledBlock, bucket uint32) ([]byte, error) {
	if bucket < block.First || bucket > block.Last {
		return nil, nil
	}
	entry := slices.Grow(w.data[:0], 8)[:8]
	if block.table != nil {
		entry = block.table[block.TableEntry(bucket):]
	} else if err := readFull(r.spill, entry, block.offset+block.TableEntry(bucket)); err != nil {
		return nil, err
	}
	start, end := int(le.Uint32(entry)), int(le.Uint32(entry[4:]))
	w.data = slices.Grow(w.data[:0], end-start)[:end-start]
	return w.data, readFull(r.spill, w.data, block.offset+int64(start))
}
