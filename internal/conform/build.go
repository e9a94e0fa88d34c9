package conform

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"

	"github.com/deltamount/deltamount/internal/conform/column"
	"github.com/deltamount/deltamount/internal/conform/format"
)

// ScratchFile takes rewritten chunks, from several goroutines at once.
type ScratchFile interface {
	io.WriterAt
	Truncate(size int64) error
}

// OverflowError says that a file cannot be built in the size asked for. It can in Need.
type OverflowError struct{ Need int64 }

func (e *OverflowError) Error() string { return fmt.Sprintf("the file needs %d bytes", e.Need) }

// effort is how hard a build tries to be small.
type effort int

const (
	quick    effort = iota // chunks that must be rewritten are compressed as they were
	thorough               // they are compressed with zstd
	utmost                 // every chunk is rewritten, as tightly as can be, and small row groups are merged
)

// Build makes the file, padded to size unless that is 0. A pure splice that fits touches neither
// stored nor scratch, and both may be nil. Whatever does not fit is rewritten more tightly if there
// is a scratch file, which may read any chunk; failing that the error is an *OverflowError.
// The same plan and size always give the same bytes.
func (p *Plan) Build(ctx context.Context, stored io.ReaderAt, scratch ScratchFile, size int64) (*Layout, error) {
	return p.build(ctx, stored, scratch, size, p.readChunk)
}

func (p *Plan) build(ctx context.Context, stored io.ReaderAt, scratch ScratchFile, size int64, read chunkReader) (*Layout, error) {
	overflow := &OverflowError{}
	for _, effort := range []effort{quick, thorough, utmost} {
		b := &builder{Plan: p, read: read, stored: stored, scratch: scratch, effort: effort}
		groups, jobs := b.outline()
		if len(jobs) > 0 && scratch == nil {
			return nil, errors.New("the file must be rewritten, but there is no scratch file")
		}
		if err := runJobs(ctx, jobs); err != nil {
			return nil, err
		}
		built := p.assemble(groups)
		if size == 0 || built.size() <= size {
			return built.finish(size), nil
		}
		if effort == quick {
			overflow.Need = built.size()
		}
		if scratch == nil {
			break
		}
		if err := scratch.Truncate(0); err != nil {
			return nil, err
		}
	}
	return nil, overflow
}

// builder is one attempt at a build.
type builder struct {
	*Plan
	read    chunkReader
	stored  io.ReaderAt
	scratch ScratchFile
	effort  effort
	written atomic.Int64
}

// piece is a rewritten chunk.
type piece struct {
	chunk   format.Chunk
	extents []Extent
}

// outline returns the result's row groups, and the jobs that fill in their rewritten pieces.
func (b *builder) outline() (groups []outputGroup, jobs []job) {
	merge := b.mustMerge || b.effort == utmost
	groups = b.outputGroups(merge)
	for g := range groups {
		group := &groups[g]
		group.rewritten = make([]*piece, len(b.leaves))
		for i := range b.leaves {
			if l := &b.leaves[i]; l.rewrites(group.sources[0]) || l.source != nil && merge {
				out := new(piece)
				group.rewritten[i] = out
				jobs = append(jobs, job{group.sources[0].Chunks[l.source.First].UncompressedSize, func(ctx context.Context, w *worker) error {
					return b.rewrite(ctx, w, i, group.sources, out)
				}})
			}
		}
	}
	return groups, jobs
}

const (
	// spillSize is how much of a chunk gathers in memory. Most chunks then lie in one extent.
	spillSize = 4 << 20
	// Longer values are not worth their place in a footer's statistics.
	maxStatLength, maxTightStatLength = 256, 40
)

func (b *builder) rewrite(ctx context.Context, w *worker, leaf int, sources []rowGroup, out *piece) error {
	l := &b.leaves[leaf]
	stored := &sources[0].Chunks[l.source.First]
	compression, statLength := column.CompressionLike(stored.Codec), maxStatLength
	isNoise := stored.Size > stored.UncompressedSize-stored.UncompressedSize/15
	switch {
	case b.effort == thorough:
		compression = column.Zstd
	case b.effort == utmost:
		compression, statLength = column.TightZstd, maxTightStatLength
	case isNoise && compression != column.Snappy && l.convert == nil && !b.target.Incoming:
		compression = column.NoCompression // the room that this takes would only be padding
	}
	b.openChunk(w, l.node, compression, out)
	seen, nulls := bounds{leaf: l.node}, 0
	// A conversion can make different values equal, as when nanoseconds are dropped.
	mayRepeat := len(sources) > 1 || l.convert != nil
	for _, source := range sources {
		err := b.read(ctx, &w.stream, b.stored, leaf, source, func(batch *column.Batch) error {
			seen.add(&batch.Values)
			nulls += len(batch.Def) - column.Count(batch.Def, l.node.MaxDef)
			if batch.Indexed {
				w.intern(batch, mayRepeat)
			} else {
				w.writer.Encoding = w.reader.Encoding
			}
			return w.writer.Write(batch)
		})
		if err != nil {
			return err
		}
	}
	return b.finishChunk(w, seen.stats(int64(nulls), statLength), out)
}

// openChunk starts the worker's writer on a piece.
func (b *builder) openChunk(w *worker, leaf *format.Node, compression column.Compression, out *piece) {
	w.pages, *out = w.pages[:0], piece{}
	w.writer.Open(leaf, compression, func(page []byte) (err error) {
		if len(w.pages) >= spillSize || len(page) >= spillSize {
			err = b.spill(&out.extents, w.pages)
			w.pages = w.pages[:0]
		}
		if len(page) >= spillSize {
			return errors.Join(err, b.spill(&out.extents, page))
		}
		w.pages = append(w.pages, page...)
		return err
	})
}

func (b *builder) finishChunk(w *worker, stats format.Stats, out *piece) (err error) {
	if out.chunk, err = w.writer.Finish(); err != nil {
		return err
	}
	out.chunk.Stats = stats

	// The dictionary came last, and belongs first.
	split, earlier := len(w.pages)-int(out.chunk.DictionarySize), out.extents
	if last := len(earlier) - 1; split < 0 { // it was large enough to be spilled at once
		out.extents = slices.Concat(earlier[last:], earlier[:last])
		return nil
	}
	out.extents = nil
	if err := b.spill(&out.extents, w.pages[split:]); err != nil {
		return err
	}
	out.extents = append(out.extents, earlier...)
	return b.spill(&out.extents, w.pages[:split])
}

// intern moves a batch from the stored dictionary to the one being written.
func (w *worker) intern(batch *column.Batch, mayRepeat bool) {
	w.writer.ExpectDictionary(len(w.reader.Dictionary.Data))
	for i, index := range w.fresh {
		w.renumber[index] = w.writer.Intern(batch.Values.At(i), mayRepeat)
	}
	w.applyRenumbering(batch)
}

func (b *builder) spill(extents *[]Extent, pages []byte) error {
	if len(pages) == 0 {
		return nil
	}
	length := int64(len(pages))
	offset := b.written.Add(length) - length
	*extents = append(*extents, Extent{From: Scratch, Offset: offset, Length: length})
	_, err := b.scratch.WriteAt(pages, offset)
	return err
}
