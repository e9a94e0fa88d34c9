package inbox

import (
	"slices"
	"sort"
)

type span struct{ start, end int64 }

// spans are the parts of a file that have been written: in order, and not touching.
type spans []span

func (s spans) add(start, end int64) spans {
	if start >= end {
		return s
	}
	first := sort.Search(len(s), func(i int) bool { return s[i].end >= start })
	last := first
	for ; last < len(s) && s[last].start <= end; last++ {
		start, end = min(start, s[last].start), max(end, s[last].end)
	}
	return slices.Replace(s, first, last, span{start, end})
}

// cut forgets what lies at or after size.
func (s spans) cut(size int64) spans {
	s = s[:sort.Search(len(s), func(i int) bool { return s[i].start >= size })]
	if len(s) > 0 {
		s[len(s)-1].end = min(s[len(s)-1].end, size)
	}
	return s
}

// prefix is the length of the start of the file that has no gap.
func (s spans) prefix() int64 {
	if len(s) == 0 || s[0].start > 0 {
		return 0
	}
	return s[0].end
}
