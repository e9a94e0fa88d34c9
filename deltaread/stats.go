package deltaread

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"math"
	"slices"
	"strconv"
	"sync"

	"github.com/zeebo/xxh3"

	"github.com/deltamount/deltamount/deltaread/internal/columnar"
	"github.com/deltamount/deltamount/internal/delta"
)

// columnSet is a hash of a set of leaf columns. It does not depend on any schema, so versions can
// share what was learnt of a file. Zero means unknown.
type columnSet uint64

// StatsNameEveryColumn reports whether the file's statistics show a value in every leaf column that
// is not a partition column, and name no other. The first call for a checkpoint reads its statistics.
// It reports false if they cannot be read.
func (s *State) StatsNameEveryColumn(ctx context.Context, f File) bool {
	if s.storedColumns == 0 {
		return false
	}
	if stats := f.block.stats; stats != nil {
		stats.once.Do(func() { stats.read(context.WithoutCancel(ctx)) })
	}
	return f.row < len(f.block.statedColumns) && f.block.statedColumns[f.row] == s.storedColumns
}

func schemaColumns(fields []delta.Field, mapping delta.Mapping, parent uint64) (set columnSet) {
	for _, field := range fields {
		name := xxh3.HashStringSeed(field.PhysicalName(mapping), parent)
		members := columnSet(name)
		if field.Type.Kind == delta.Struct {
			members = schemaColumns(field.Type.Fields, mapping, name)
		} else if _, hidden := field.Type.Find(hasMembers); hidden {
			members = 0 // statistics stop at a list or a map
		}
		if members == 0 {
			return 0
		}
		set += members
	}
	return set
}

func hasMembers(t delta.Type) bool { return t.Kind == delta.Struct || t.Kind == delta.Variant }

// statedColumns is the set of columns in a file's statistics, if each of them has a value.
func statedColumns(stats []byte) (set columnSet) {
	r := statsReaders.Get().(*statsReader)
	defer statsReaders.Put(r)
	r.input, r.mostNulls = *bytes.NewBuffer(stats), 0
	r.Reset(&r.input, jsontext.AllowDuplicateNames(true))
	var rows int64
	whole := r.members(func(name []byte) bool {
		switch string(name) {
		case "numRecords":
			rows = r.count()
		case "nullCount":
			set = r.columns(0)
		default:
			return r.SkipValue() == nil
		}
		return true
	})
	if !whole || r.mostNulls >= rows {
		return 0
	}
	return set
}

// statsReader walks statistics without allocating, since it runs for every file.
type statsReader struct {
	jsontext.Decoder
	input     bytes.Buffer
	name      []byte
	mostNulls int64
}

var statsReaders = sync.Pool{New: func() any { return new(statsReader) }}

// members calls read for each member of an object, and reports whether all of it was read.
func (r *statsReader) members(read func(name []byte) bool) bool {
	if start, err := r.ReadToken(); err != nil || start.Kind() != '{' {
		return false
	}
	for r.PeekKind() == '"' {
		quoted, err := r.ReadValue()
		if err == nil {
			r.name, err = jsontext.AppendUnquote(r.name[:0], quoted)
		}
		if err != nil || !read(r.name) {
			return false
		}
	}
	_, err := r.ReadToken()
	return err == nil
}

// count is negative if the next value is not a count.
func (r *statsReader) count() int64 {
	text, _ := r.ReadValue() // after an error it is empty
	count, err := strconv.ParseInt(string(text), 10, 64)
	if err != nil {
		return -1
	}
	return count
}

func (r *statsReader) columns(name uint64) (set columnSet) {
	if r.PeekKind() != '{' {
		nulls := r.count()
		if r.mostNulls = max(r.mostNulls, nulls); nulls < 0 {
			return 0
		}
		return columnSet(name)
	}
	if !r.members(func(member []byte) bool {
		inner := r.columns(xxh3.HashSeed(member, name))
		set += inner
		return inner != 0
	}) {
		r.mostNulls = math.MaxInt64
	}
	return set
}

// checkpointStats fills in the statedColumns of a checkpoint's blocks.
type checkpointStats struct {
	once       sync.Once
	versions   *Versions
	checkpoint checkpoint
	blocks     []*block // one for each row group
}

func (s *checkpointStats) read(ctx context.Context) {
	groups, err := s.versions.fileGroups(ctx, s.checkpoint)
	if err != nil || len(groups) != len(s.blocks) {
		return
	}
	sets := make([][]columnSet, len(groups))
	err = s.versions.log.inParallel(ctx, len(groups), func(ctx context.Context, i int) error {
		sets[i] = make([]columnSet, s.blocks[i].len())
		add := groups[i].file.Field("add")
		text, parsed := add.Child("stats"), add.Child("stats_parsed").Select("numRecords", "nullCount")
		return groups[i].read(ctx, []*columnar.Field{text, parsed}, func(group *columnar.Group) error {
			if text != nil {
				row := 0
				for stats := range group.Texts(add, text) {
					sets[i][row] = statedColumns(stats)
					row++
				}
			}
			if slices.Contains(sets[i], 0) {
				for row, record := range group.Records(add, parsed) {
					if sets[i][row] == 0 {
						sets[i][row] = statedColumns(record[len(`{"stats_parsed":`) : len(record)-1])
					}
				}
			}
			return nil
		})
	})
	if err == nil {
		for i, b := range s.blocks {
			b.statedColumns = sets[i]
		}
	}
}
