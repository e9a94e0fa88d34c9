package content

import (
	"bytes"
	"context"
	"io"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/deltamount/deltamount/internal/cache"
	"github.com/deltamount/deltamount/internal/conform"
)

// model is a remote file of equal chunks, and one handle on it.
type model struct {
	*readAhead
	t               *testing.T
	requests, bytes *atomic.Int64
	waits           int // reads that found their bytes not even asked for
}

func newModel(t *testing.T, groups, columns int, chunkSize int64) *model {
	c, err := cache.Open(t.TempDir(), 1<<30)
	check(t, err)
	t.Cleanup(c.Close)
	var chunks []conform.Chunk
	for i := range groups * columns {
		chunks = append(chunks, conform.Chunk{RowGroup: i / columns, Column: i % columns, Offset: 4 + int64(i)*chunkSize, Length: chunkSize})
	}
	m := &model{t: t, requests: new(atomic.Int64), bytes: new(atomic.Int64)}
	size := 4 + int64(len(chunks))*chunkSize + 1000
	object := c.Object(cache.Key{}, size, func(_ context.Context, _, length int64) (io.ReadCloser, error) {
		m.requests.Add(1)
		m.bytes.Add(length)
		return io.NopCloser(bytes.NewReader(make([]byte, length))), nil
	})
	t.Cleanup(func() { object.Close() })
	server := &Server{cache: c}
	m.readAhead = server.newReadAhead(&storedFile{size: size, remote: object}, place(chunks, wholeLayout(size)))
	return m
}

func (m *model) read(start, end int64) {
	end = min(end, m.size)
	if m.misses(start, end) {
		m.waits++
	}
	m.observe(start, end)
	_, err := m.object.ReadAt(m.t.Context(), make([]byte, end-start), start)
	check(m.t, err)
	for i, chunk := range m.chunks { // as if the reader were slow enough for all requests to finish
		if m.wanted[i] > 0 && !m.object.Has(chunk.Offset, m.wanted[i]) {
			check(m.t, m.object.Await(m.t.Context(), chunk.Offset, m.wanted[i]))
		}
	}
}

// readers are the ways in which one chunk's bytes get asked for.
var readers = map[string]func(*model, placedChunk){
	"whole chunks": func(m *model, c placedChunk) {
		for at := c.start; at < c.end(); at += 1 << 20 {
			m.read(at, min(at+1<<20, c.end()))
		}
	},
	"after a hint to the kernel": func(m *model, c placedChunk) {
		m.read(c.start/pageSize*pageSize, (c.end()/pageSize+1)*pageSize)
		m.read(c.start, c.end())
	},
	"page by page, through a buffer": func(m *model, c placedChunk) {
		for at := c.start; at+20 < c.end(); at += 100_000 {
			m.read(at, at+8192)
			m.read(at+20, min(at+100_000, c.end()))
		}
		m.read(c.end()-100, c.end()+8092)
	},
	"mapped, with the kernel's read-ahead": func(m *model, c placedChunk) {
		from := max(c.start-kernelSpillBefore+pageSize, 0) / pageSize * pageSize
		for at := from; at < c.end()+128<<10 && at+128<<10 < m.size; at += 128 << 10 {
			m.read(at, at+128<<10)
		}
	},
}

func (m *model) scan(read func(*model, placedChunk), columns ...int) (needed int64) {
	for _, chunk := range m.chunks {
		if columns == nil || slices.Contains(columns, chunk.Column) {
			read(m, chunk)
			needed += chunk.Length
		}
	}
	return needed
}

func TestSpillIntoNeighboursDoesNotFetchThem(t *testing.T) {
	for name, read := range readers {
		t.Run(name, func(t *testing.T) {
			m := newModel(t, 6, 5, 900_001)
			needed := m.scan(read, 2)
			if fetched := m.bytes.Load(); fetched > needed*3/2 || len(m.columns) != 1 {
				t.Errorf("fetched %d bytes for %d, as columns %v", fetched, needed, m.columns)
			}
		})
	}
}

func TestChunksAreFetchedWholeAndAhead(t *testing.T) {
	m := newModel(t, 8, 5, 500_001)
	m.scan(readers["after a hint to the kernel"], 2)
	if requests := m.requests.Load(); requests != 8 {
		t.Errorf("%d requests for 8 chunks", requests)
	}
	m = newModel(t, 8, 5, 500_001)
	if m.scan(readers["whole chunks"], 1, 3); m.waits > 2 {
		t.Errorf("the reader waited %d times, though the first row group showed its columns", m.waits)
	}
}

func TestFullScanCompletesTheFile(t *testing.T) {
	for name, read := range readers {
		t.Run(name, func(t *testing.T) {
			m := newModel(t, 4, 5, 400_001)
			m.scan(read)
			if m.object.Want(0, m.size) {
				t.Error("some bytes were never asked for, so the file cannot be served whole")
			}
		})
	}
}

func TestWideTableIsNotARoundTripForEachColumn(t *testing.T) {
	m := newModel(t, 1, 500, 10_001)
	if m.scan(readers["whole chunks"]); m.waits > 20 || m.requests.Load() > 40 {
		t.Errorf("%d waits and %d requests for 500 columns", m.waits, m.requests.Load())
	}
}

func TestHugeChunkIsFetchedInSteps(t *testing.T) {
	m := newModel(t, 1, 2, 200<<20)
	m.read(4, 1000)
	if fetched := m.bytes.Load(); fetched > m.window {
		t.Errorf("a look at the first rows fetched %d bytes", fetched)
	}
}

func TestCachedReadsStartNothing(t *testing.T) {
	m := newModel(t, 4, 5, 100_001)
	check(t, m.object.Await(t.Context(), m.chunks[0].Offset, m.chunks[0].Length))
	readers["whole chunks"](m, m.chunks[0])
	if requests := m.requests.Load(); requests != 1 {
		t.Errorf("%d requests, want only the one that filled the cache", requests)
	}
}

func TestChunksFollowASplice(t *testing.T) {
	chunks := []conform.Chunk{{Column: 0, Offset: 4, Length: 10}, {Column: 1, Offset: 14, Length: 10}, {Column: 2, Offset: 24, Length: 10}}
	placed := place(chunks, &conform.Layout{Extents: []conform.Extent{
		{From: conform.Inline, Length: 7},
		{From: conform.Stored, Start: 7, Length: 10, Offset: 24},
		{From: conform.Scratch, Start: 17, Length: 10, Offset: 14},
		{From: conform.Stored, Start: 27, Length: 10, Offset: 4},
	}})
	if want := []placedChunk{{chunks[2], 7}, {chunks[0], 27}}; !slices.Equal(placed, want) {
		t.Errorf("placed %v, want %v", placed, want)
	}
}
