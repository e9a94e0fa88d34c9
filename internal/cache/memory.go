package cache

import (
	"math"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// entryOverhead is about what the map and the list spend on one entry.
const entryOverhead = 160

// Memory is a map bounded in bytes, from which the least recently used entries leave. The newest
// entry stays whatever its size. It is safe for concurrent use.
type Memory[K comparable, V any] struct {
	limit   int64
	evicted func(K, V)

	mu      sync.Mutex
	used    int64
	entries *simplelru.LRU[K, sized[V]]
}

type sized[V any] struct {
	value V
	bytes int64
}

// NewMemory calls evicted, if it is not nil, for each entry that leaves for lack of room.
func NewMemory[K comparable, V any](limitBytes int64, evicted func(K, V)) *Memory[K, V] {
	m := &Memory[K, V]{limit: limitBytes, evicted: evicted}
	// The only error is for a count below one.
	m.entries, _ = simplelru.NewLRU(math.MaxInt, func(_ K, entry sized[V]) { m.used -= entry.bytes })
	return m
}

// Get counts as a use.
func (m *Memory[K, V]) Get(key K) (V, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	entry, ok := m.entries.Get(key)
	return entry.value, ok
}

// Take removes an entry and returns it.
func (m *Memory[K, V]) Take(key K) (V, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	entry, ok := m.entries.Peek(key)
	m.entries.Remove(key)
	return entry.value, ok
}

// Put stores a value that refers to so many bytes.
func (m *Memory[K, V]) Put(key K, value V, bytes int64) {
	m.mu.Lock()
	m.entries.Remove(key)
	m.entries.Add(key, sized[V]{value, bytes + entryOverhead})
	m.used += bytes + entryOverhead
	for m.used > m.limit && m.entries.Len() > 1 {
		if key, entry, _ := m.entries.RemoveOldest(); m.evicted != nil {
			defer m.evicted(key, entry.value)
		}
	}
	m.mu.Unlock()
}
