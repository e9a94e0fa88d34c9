package content

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/deltamount/deltamount/deltaread"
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
	lastFooter atomic.Int64 // the length of the last footer read: the next is likely to be close
}

type shapeKey struct {
	definition *delta.Definition
	hive       bool
}

func (s *Server) shapeOf(definition *delta.Definition, hive bool) *shape {
	hive = hive && len(definition.Partitioning) > 0
	key := shapeKey{definition, hive}
	if known, ok := s.shapes.Get(key); ok {
		return known
	}
	var stored delta.Schema
	for i, column := range definition.Schema {
		if !slices.Contains(definition.Partitioning, i) {
			stored = append(stored, column)
		}
	}
	result := &shape{schema: definition.Schema, oneStorage: conform.OneStorage(stored)}
	if hive {
		result.schema = stored
	}
	schema := definition.Metadata.SchemaString
	result.digest = cache.KeyOf(schema, fmt.Sprint(definition.Mapping, definition.Partitioning, hive)).String()
	s.shapes.Put(key, result, 4*int64(len(schema))) // the key keeps the parsed definition alive
	return result
}

// liveFile is a Spec with its identity.
type liveFile struct {
	Spec
	shape    *shape
	key      cache.Key // the same in every version that serves the same bytes
	unpadded bool      // no one asks for its size
}

func (s *Server) describe(spec Spec) liveFile {
	shape := s.shapeOf(spec.State.Definition, spec.Hive)
	fingerprint := strconv.FormatUint(spec.File.Fingerprint(), 16)
	table := spec.Table
	key := cache.KeyOf(string(table.Scheme), table.Account, table.Bucket, table.Key, spec.File.Path(), fingerprint, shape.digest)
	return liveFile{Spec: spec, shape: shape, key: key}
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
		if !logged || f.Hive {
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

// plan reads the footer and the deletion vector, and conforms the file to some of the table's columns.
func (s *Server) plan(ctx context.Context, f liveFile, stored *storedFile, schema delta.Schema) (*conform.Plan, *conform.Footer, error) {
	footer, err := stored.readFooter(f.shape)
	if err != nil {
		stored.forgetIfBad(err)
		return nil, nil, err
	}
	target, err := f.target()
	if target.Schema = schema; err == nil && f.deletedRows() != 0 {
		target.Deleted, err = deltaread.ReadDeletionVector(ctx, s.stores, f.Table, f.File.DeletionVector())
	}
	if err != nil {
		return nil, nil, err
	}
	plan, err := conform.NewPlan(footer, target)
	return plan, footer, err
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
