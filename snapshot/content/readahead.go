package content

import (
	"cmp"
	"maps"
	"slices"
	"sort"
	"sync"

	"github.com/deltamount/deltamount/internal/cache"
	"github.com/deltamount/deltamount/internal/conform"
)

const (
	pageSize = 4096
	// Reads of whole pages come from the page cache, which adds this much around what the reader asked for.
	kernelSpillBefore = 64 << 10
	kernelSpillAfter  = 256 << 10
	// readerSpill is what a reader's own buffer, or its hint to the kernel, may take from a neighbour.
	readerSpill = 16 << 10
	// maxChunksAhead bounds the requests that one read can start.
	maxChunksAhead = 1024
	maxRuns        = 4096
)

// placedChunk is a stored chunk and where the reader finds it.
type placedChunk struct {
	conform.Chunk
	start int64
}

func (c placedChunk) end() int64 { return c.start + c.Length }

// place returns the chunks that a layout takes from the stored file, in served order.
func place(chunks []conform.Chunk, layout *conform.Layout) (placed []placedChunk) {
	chunks = slices.SortedFunc(slices.Values(chunks), func(a, b conform.Chunk) int { return cmp.Compare(a.Offset, b.Offset) })
	for _, extent := range layout.Extents {
		if extent.From != conform.Stored {
			continue
		}
		first := sort.Search(len(chunks), func(i int) bool { return chunks[i].Offset >= extent.Offset })
		for _, chunk := range chunks[first:] {
			if chunk.Offset+chunk.Length > extent.Offset+extent.Length {
				break
			}
			placed = append(placed, placedChunk{chunk, extent.Start + chunk.Offset - extent.Offset})
		}
	}
	return placed
}

type span struct{ start, end int64 }

// readAhead learns from one handle's reads which columns its reader uses, and fetches their chunks
// whole. It only watches until a read misses the cache, so a repeated scan makes no request.
type readAhead struct {
	object *cache.Object
	size   int64 // of the stored file
	chunks []placedChunk
	window int64 // the most to fetch ahead of the reader
	// expected reports, once, that chunks were fetched for this reader in advance. It may be nil.
	expected func() bool
	// learned hears of each growth of the columns in use. It may be nil.
	learned func(usage)

	mu      sync.Mutex
	active  bool
	runs    []span // what has been read, merged and in order
	columns map[int]bool
	all     bool         // whether columns has every one
	visited map[int]bool // chunks, by index
	wanted  []int64      // for each chunk, the bytes asked of the store
	reach   int64        // how far to fetch into one chunk
	trust   int64        // bytes to fetch beyond the row group being read; grows as the reader goes on
	unasked int64        // bytes of the stored file not yet asked for
}

func (s *Server) newReadAhead(stored *storedFile, chunks []placedChunk) *readAhead {
	return &readAhead{
		object: stored.remote, size: stored.size, chunks: chunks, unasked: stored.size,
		window:  min(max(s.cache.Room()/16, 4<<20), 32<<20),
		columns: map[int]bool{}, visited: map[int]bool{}, wanted: make([]int64, len(chunks)),
	}
}

// expectAll is for a reader that is known to read every chunk.
func (r *readAhead) expectAll() {
	r.active, r.trust = true, r.window
	for _, chunk := range r.chunks {
		r.columns[chunk.Column] = true
	}
	r.wantFromStart()
}

// wantFromStart fetches the first chunks of the columns in use, before any read. It returns the bytes
// that this covers, and whether any were missing.
func (r *readAhead) wantFromStart() (covered int64, started bool) {
	if len(r.chunks) == 0 {
		return 0, false
	}
	r.adjust()
	b := batch{r: r}
	covered = r.wantColumns(&b, 0)
	b.finish()
	return covered, b.started
}

// observe takes a read, in served offsets, before it is made.
func (r *readAhead) observe(start, end int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	first, last := r.between(start, end)
	wasActive := r.active
	r.active = r.expected != nil && r.expected() || r.active || r.misses(start, end)
	grew := r.learn(start, end) || r.active && !wasActive
	if !r.active || len(r.columns) == 0 {
		return
	}
	if grew {
		r.adjust()
	}
	entered := false
	for i := first; i < last; i++ {
		if chunk := r.chunks[i]; r.columns[chunk.Column] && !r.visited[i] {
			r.visited[i], entered = true, true
			r.trust += chunk.Length
		}
	}
	batch := batch{r: r, eager: grew && r.all}
	for i := first; i < last; i++ {
		// The reach moves in steps, so that small reads do not make small requests.
		if chunk := r.chunks[i]; r.columns[chunk.Column] && r.wanted[i] < end-chunk.start+r.reach/2 {
			r.wanted[i] = max(r.wanted[i], start-chunk.start)
			batch.add(i, end-chunk.start+r.reach)
		}
	}
	if (entered || grew) && first < last {
		r.wantNeighbours(&batch, last-1)
		r.wantColumns(&batch, first)
	}
	batch.finish()
	if grew && r.learned != nil {
		r.learned(usage{maps.Clone(r.columns), r.all})
	}
}

// between returns the indexes of the chunks that overlap a range.
func (r *readAhead) between(start, end int64) (first, last int) {
	first = sort.Search(len(r.chunks), func(i int) bool { return r.chunks[i].end() > start })
	return first, max(first, sort.Search(len(r.chunks), func(i int) bool { return r.chunks[i].start >= end }))
}

func (r *readAhead) misses(start, end int64) bool {
	first, last := r.between(start, end)
	return slices.ContainsFunc(r.chunks[first:last], func(chunk placedChunk) bool {
		from := max(start, chunk.start)
		return !r.object.Has(chunk.Offset+from-chunk.start, min(end, chunk.end())-from)
	})
}

// learn marks the columns that a read shows to be in use, as against those it may only spill into.
func (r *readAhead) learn(start, end int64) (grew bool) {
	run := r.addRun(span{start, end})
	paged := start%pageSize == 0 && end%pageSize == 0
	core := span{run.start + readerSpill, run.end - readerSpill}
	if paged {
		core = span{run.start + kernelSpillBefore, run.end - kernelSpillAfter}
	}
	known := len(r.columns)
	first, last := r.between(start-kernelSpillAfter, end)
	for _, chunk := range r.chunks[first:last] {
		aimed := chunk.start == start || !paged && chunk.start > start && chunk.end() <= end ||
			paged && run.start == start && chunk.start > start && chunk.start < start+pageSize
		if aimed || max(chunk.start, core.start) < min(chunk.end(), core.end) {
			r.columns[chunk.Column] = true
		}
	}
	return len(r.columns) > known
}

// addRun merges a read with those that it touches, and returns the result.
func (r *readAhead) addRun(read span) span {
	if len(r.runs) >= maxRuns {
		r.runs = r.runs[:0]
	}
	first := sort.Search(len(r.runs), func(i int) bool { return r.runs[i].end >= read.start })
	last := first
	for ; last < len(r.runs) && r.runs[last].start <= read.end; last++ {
		read = span{min(read.start, r.runs[last].start), max(read.end, r.runs[last].end)}
	}
	r.runs = slices.Replace(r.runs, first, last, read)
	return read
}

// adjust follows a change in the columns in use. It takes a reader of three fifths of the bytes for a
// reader of all, so that the file ends up wholly cached.
func (r *readAhead) adjust() {
	var used, total int64
	var groups int
	for _, chunk := range r.chunks {
		if total, groups = total+chunk.Length, max(groups, chunk.RowGroup+1); r.columns[chunk.Column] {
			used += chunk.Length
		}
	}
	if r.all = 5*used >= 3*total; r.all {
		used = total
		for _, chunk := range r.chunks {
			r.columns[chunk.Column] = true
		}
	}
	// Some readers take a row group's columns side by side, so in a large one each gets a share.
	if r.reach = r.window; used > r.window*int64(groups) {
		r.reach = max(r.window/int64(max(len(r.columns), 2)), 1<<20)
	}
}

// wantNeighbours bets that a reader who took several adjacent columns goes on, with half as many bytes.
// A wide table would otherwise cost a round trip for each column.
func (r *readAhead) wantNeighbours(b *batch, at int) {
	group := r.chunks[at].RowGroup
	var taken, bytes int64
	for i := at; i >= 0 && r.chunks[i].RowGroup == group && r.visited[i]; i-- {
		taken, bytes = taken+1, bytes+r.chunks[i].Length
	}
	budget := min(bytes/2, r.window)
	var next []int
	for i := at + 1; taken >= 3 && i < len(r.chunks) && r.chunks[i].RowGroup == group; i++ {
		if budget -= min(r.chunks[i].Length, r.reach); budget < 0 {
			break
		}
		next = append(next, i)
	}
	b.topUp(next)
}

// wantColumns fetches the columns in use, from the row group of a chunk on, and returns the bytes that covers.
func (r *readAhead) wantColumns(b *batch, at int) (covered int64) {
	group := r.chunks[at].RowGroup
	var later int64
	var next []int
	for i := at; i < len(r.chunks) && covered < r.window && len(next) < maxChunksAhead; i++ {
		chunk := r.chunks[i]
		if !r.columns[chunk.Column] {
			continue
		}
		length := min(chunk.Length, r.reach)
		if chunk.RowGroup != group {
			if later += length; later > r.trust {
				break
			}
		}
		covered, next = covered+length, append(next, i)
	}
	b.topUp(next)
	return covered
}
