package snapshot

import (
	"maps"
	"sync"
	"time"

	"github.com/deltamount/deltamount/deltaread"
)

// reachMemory is how long a visit says anything about the next.
const reachMemory = 5 * time.Second

// reach notices whether readers go from one partition of a version to another. Until they do, work
// ahead of them stays in their partition, so a query for one fetches nothing of the others.
type reach struct {
	mu               sync.Mutex
	last             deltaread.File
	visited, crossed time.Time
}

func (r *reach) visit(file deltaread.File) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	if now.Sub(r.visited) < reachMemory && !samePartition(r.last, file) {
		r.crossed = now
	}
	r.last, r.visited = file, now
}

func (r *reach) crossesPartitions() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return time.Since(r.crossed) < reachMemory
}

func samePartition(a, b deltaread.File) bool {
	return maps.Equal(a.PartitionValues(), b.PartitionValues())
}
