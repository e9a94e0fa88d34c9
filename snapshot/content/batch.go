package content

import "slices"

// maxGap is the most that is fetched between two chunks to save a request.
const maxGap = 16 << 10

// batch joins the ranges of adjacent chunks into few requests.
type batch struct {
	r       *readAhead
	pending span
	started bool // whether anything was missing
	eager   bool // the reader has just turned out to use every column
}

// topUp asks for the starts of chunks, unless the nearer half have been asked for: a window that
// moved with every read would make a request for each chunk.
func (b *batch) topUp(indexes []int) {
	if b.eager || slices.ContainsFunc(indexes[:(len(indexes)+1)/2], func(i int) bool { return b.r.wanted[i] == 0 }) {
		for _, i := range indexes {
			b.add(i, b.r.reach)
		}
	}
}

// add asks for a chunk's first length bytes.
func (b *batch) add(index int, length int64) {
	r := b.r
	chunk := r.chunks[index]
	next := span{chunk.Offset + r.wanted[index], chunk.Offset + min(length, chunk.Length)}
	if next.start >= next.end {
		return
	}
	r.wanted[index] = next.end - chunk.Offset
	r.unasked -= next.end - next.start
	if gap := next.start - b.pending.end; gap < 0 || gap > min(maxGap, (next.end-next.start)/4) {
		b.flush()
		b.pending.start = next.start
	}
	b.pending.end = next.end
}

func (b *batch) flush() {
	wanted := b.pending
	if wanted.end-wanted.start >= 4*pageSize { // the kernel reads whole pages, and each edge would be a request
		wanted = span{max(wanted.start-pageSize, 0), wanted.end + pageSize}
	}
	b.started = b.r.object.Want(wanted.start, wanted.end-wanted.start) || b.started
}

func (b *batch) finish() {
	// What lies between and after the chunks completes the file, which can then be served as a local one.
	if r := b.r; r.unasked > 0 && r.unasked <= r.size/8 && r.size <= 8*r.window {
		b.pending, r.unasked = span{0, r.size}, 0
	}
	b.flush()
}
