package deltaread

import (
	"bytes"
	"context"
	"slices"
	"sync"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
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
func statedColumns(stats []byte) columnSet {
	var counts struct {
		Rows  int64          `json:"numRecords"`
		Nulls jsontext.Value `json:"nullCount"`
	}
	if len(stats) == 0 || jsonv2.Unmarshal(stats, &counts, jsontext.AllowDuplicateNames(true)) != nil {
		return 0
	}
	decoder := decoders.Get().(*jsontext.Decoder)
	defer decoders.Put(decoder)
	decoder.Reset(bytes.NewBuffer(counts.Nulls))
	return countedColumns(decoder, counts.Rows, 0)
}

var decoders = sync.Pool{New: func() any { return new(jsontext.Decoder) }}

func countedColumns(decoder *jsontext.Decoder, rows int64, name uint64) (set columnSet) {
	token, err := decoder.ReadToken()
	if err != nil {
		return 0
	}
	if token.Kind() == '0' {
		if nulls, err := token.Int(); err == nil && 0 <= nulls && nulls < rows {
			return columnSet(name)
		}
	}
	if token.Kind() != '{' {
		return 0
	}
	for {
		if token, err = decoder.ReadToken(); err != nil {
			return 0
		} else if token.Kind() == '}' {
			return set
		}
		members := countedColumns(decoder, rows, xxh3.HashStringSeed(token.String(), name))
		if members == 0 {
			return 0
		}
		set += members
	}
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
