package cache

import (
	"io"
	"os"
	"slices"
	"sync"

	"github.com/zeebo/xxh3"
)

// sizesName is a file of records: a key, a size and their checksum. It is never evicted.
const (
	sizesName      = "sizes"
	sizeRecordSize = 32
	maxSizesSize   = 4 << 20
)

// Sizes holds the few sizes that must be known without I/O and that outlast their entries.
type Sizes struct {
	cache *Cache
	known sync.Map // Key to int64
}

// LoadSizes reads the sizes that earlier processes kept.
func (c *Cache) LoadSizes() *Sizes {
	s := &Sizes{cache: c}
	file, err := c.open(sizesName, 0)
	if err != nil {
		return s
	}
	defer file.Close()
	data, _ := io.ReadAll(io.LimitReader(file, maxSizesSize)) // a size that is lost is found again
	for record := range slices.Chunk(data, sizeRecordSize) {
		if len(record) == sizeRecordSize && order.Uint64(record[24:]) == xxh3.Hash(record[:24]) {
			s.known.Store(Key(record), int64(order.Uint64(record[16:])))
		}
	}
	return s
}

// Get returns the size last kept for a key.
func (s *Sizes) Get(key Key) (int64, bool) {
	size, ok := s.known.Load(key)
	if !ok {
		return 0, false
	}
	return size.(int64), true
}

// Keep records a size for this process, and for later ones if the disk allows.
func (s *Sizes) Keep(key Key, size int64) {
	if previous, _ := s.known.Swap(key, size); previous == size {
		return
	}
	record := order.AppendUint64(key[:], uint64(size))
	record = order.AppendUint64(record, xxh3.Hash(record))
	_ = s.cache.space.spend(blockSize, func() error { // a size that is lost is found again
		file, err := s.cache.open(sizesName, os.O_CREATE|os.O_APPEND)
		if err != nil {
			return err
		}
		defer file.Close()
		if now, err := stampOf(file); err == nil && (now.size >= maxSizesSize || now.size%sizeRecordSize != 0) {
			_ = file.Truncate(0) // full or torn; if this fails too, only the new record is lost
		}
		_, err = file.Write(record)
		return err
	})
}
