package content

import (
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/deltamount/deltamount/internal/cache"
	"github.com/deltamount/deltamount/internal/conform"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/storage"
)

// shape is what the files of one view have in common.
type shape struct {
	schema     delta.Schema
	digest     string // of all that decides the served bytes, apart from the file
	oneStorage bool
	unpadded   bool         // no one asks for its sizes
	lastFooter atomic.Int64 // the length of the last footer read: the next is likely to be close
}

type shapeKey struct {
	definition *delta.Definition
	hive       bool
}

// shapeOf describes a mounted view, or with columns, a selection that is read directly.
func (s *Server) shapeOf(definition *delta.Definition, hive bool, columns []int) *shape {
	hive = hive && len(definition.Partitioning) > 0
	key := shapeKey{definition, hive}
	if known, ok := s.shapes.Get(key); ok && columns == nil {
		return known
	}
	result := &shape{unpadded: columns != nil}
	var stored delta.Schema
	for i, column := range definition.Schema {
		partition := slices.Contains(definition.Partitioning, i)
		if slices.Contains(columns, i) || columns == nil && (!hive || !partition) {
			result.schema = append(result.schema, column)
		}
		if !partition {
			stored = append(stored, column)
		}
	}
	result.oneStorage = conform.OneStorage(stored)
	schema := definition.Metadata.SchemaString
	result.digest = cache.KeyOf(schema, fmt.Sprint(definition.Mapping, definition.Partitioning, hive, columns)).String()
	if columns == nil {
		s.shapes.Put(key, result, 4*int64(len(schema))) // the key keeps the parsed definition alive
	}
	return result
}

// liveFile is a Spec with its identity.
type liveFile struct {
	Spec
	shape *shape
	key   cache.Key // the same in every version that serves the same bytes
}

func (s *Server) describe(spec Spec, columns []int) liveFile {
	shape := s.shapeOf(spec.State.Definition, spec.Hive, columns)
	fingerprint := strconv.FormatUint(spec.File.Fingerprint(), 16)
	table := spec.Table
	key := cache.KeyOf(string(table.Scheme), table.Account, table.Bucket, table.Key, spec.File.Path(), fingerprint, shape.digest)
	return liveFile{spec, shape, key}
}

func (f liveFile) deletedRows() int64 {
	if vector := f.File.DeletionVector(); vector != nil {
		return vector.Cardinality
	}
	return 0
}

// target leaves the deleted rows to the caller.
func (f liveFile) target() (conform.Target, error) {
	definition := f.State.Definition
	target := conform.Target{Schema: f.shape.schema, Mapping: definition.Mapping}
	for _, index := range definition.Partitioning {
		column := definition.Schema[index]
		text, logged := f.File.PartitionValues().Lookup(column.PhysicalName(definition.Mapping))
		if !logged || !f.shape.has(column.Name, definition) {
			continue
		}
		value, err := delta.ParseValue(column.Type, text)
		if err != nil {
			return conform.Target{}, fmt.Errorf("partition column %q: %w", column.Name, err)
		}
		if target.Constants == nil {
			target.Constants = make(map[string]delta.Value, len(definition.Partitioning))
		}
		target.Constants[column.Name] = value
	}
	return target, nil
}

func (s *shape) has(partitionColumn string, definition *delta.Definition) bool {
	if !s.unpadded {
		return len(s.schema) == len(definition.Schema) // a mounted view has all of them or none
	}
	return slices.ContainsFunc(s.schema, func(column delta.Field) bool { return column.Name == partitionColumn })
}

// unloggedPartitions returns the physical names of the partition columns for which the log gives
// this file no value. Some writers leave such a column in the file.
func (f liveFile) unloggedPartitions() (names []string) {
	definition := f.State.Definition
	for _, index := range definition.Partitioning {
		name := definition.Schema[index].PhysicalName(definition.Mapping)
		if _, logged := f.File.PartitionValues().Lookup(name); !logged {
			names = append(names, name)
		}
	}
	return names
}

// fault names the file in an error.
func (f liveFile) fault(err error) error {
	return fmt.Errorf("data file %s: %w", storage.Redact(f.File.Path()), err)
}
