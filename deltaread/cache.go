package deltaread

import (
	"context"
	"fmt"
	"math"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/sync/singleflight"

	"github.com/deltamount/deltamount/deltaread/internal/columnar"
)

// Cache bounds the memory that the parsed logs of all tables take. It is safe for concurrent use.
type Cache struct {
	budget int64
	builds singleflight.Group

	mutex   sync.Mutex
	entries *simplelru.LRU[cacheKey, weighed]
	holders map[weighed]int // of each part that entries share, so that it is counted once
	used    int64
}

type cacheKind uint8

const (
	commitKind cacheKind = iota
	timeKind
	parquetKind
	checkpointKind
	checkpointFilesKind
	headerKind
	filesKind
)

type cacheKey struct {
	epoch uint64
	kind  cacheKind
	id    uint64 // a version, or the identity of a file
}

// weighed is a value that knows about how many bytes it takes. The answer never changes.
type weighed interface{ Weight() int64 }

// sharing is a value with parts that its Weight leaves out, since other values hold them too.
type sharing interface{ sharedParts() []weighed }

const entryOverhead = 160

// NewCache keeps what was used last, up to about budgetBytes. The newest entry stays even if it
// alone is larger.
func NewCache(budgetBytes int64) *Cache {
	c := &Cache{budget: budgetBytes, holders: map[weighed]int{}}
	c.entries, _ = simplelru.NewLRU(math.MaxInt, func(_ cacheKey, value weighed) { c.account(value, -1) })
	return c
}

func (c *Cache) account(value weighed, change int) {
	c.used += int64(change) * (value.Weight() + entryOverhead)
	shared, ok := value.(sharing)
	if !ok {
		return
	}
	for _, part := range shared.sharedParts() {
		before := c.holders[part]
		if c.holders[part] = before + change; before+change == 0 {
			delete(c.holders, part)
			c.used -= part.Weight()
		} else if before == 0 {
			c.used += part.Weight()
		}
	}
}

func (c *Cache) put(key cacheKey, value weighed) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.entries.Remove(key)
	c.entries.Add(key, value)
	c.account(value, +1)
	for c.used > c.budget && c.entries.Len() > 1 {
		c.entries.RemoveOldest()
	}
}

func lookUp[T weighed](c *Cache, key cacheKey) (T, bool) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	value, _ := c.entries.Get(key)
	typed, ok := value.(T)
	return typed, ok
}

// load builds a missing value once for all concurrent callers. One of them giving up does not stop
// the build for the others.
func load[T weighed](ctx context.Context, c *Cache, key cacheKey, build func(context.Context) (T, error)) (T, error) {
	value, ok := lookUp[T](c, key)
	if ok {
		return value, nil
	}
	built := c.builds.DoChan(fmt.Sprint(key), func() (_ any, err error) {
		defer columnar.Recover(&err)
		value, err := build(context.WithoutCancel(ctx))
		if err == nil {
			c.put(key, value)
		}
		return value, err
	})
	select {
	case <-ctx.Done():
		return value, ctx.Err()
	case result := <-built:
		value, _ = result.Val.(T)
		return value, result.Err
	}
}
