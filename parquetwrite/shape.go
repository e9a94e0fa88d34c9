package parquetwrite

import (
	"sync"

	"github.com/apache/arrow-go/v18/parquet/compress"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/delta"
)

// shape is what a definition asks of the files that are written under it.
type shape struct {
	*delta.Definition
	partitions delta.Schema // in partitioning order
	stored     delta.Schema // the columns of a data file
	codec      compress.Compression
	statistics statsPolicy
	identities []*identity
	// rules is compiled on first use, so that an expression we lack does not stop a delete.
	rules func() ([]rule, error)
}

// define makes definition the one that the transaction writes under.
func (tx *Transaction) define(definition *delta.Definition) (err error) {
	tx.shape, err = newShape(definition, tx.header, tx.table.options)
	return err
}

func newShape(definition *delta.Definition, header *deltaread.Header, options Options) (*shape, error) {
	if err := options.Validate(); err != nil {
		return nil, err
	}
	if err := definition.Protocol.CheckWritable(); err != nil {
		return nil, &RefusedError{Cause: err, Remedy: useAnotherWriter}
	}
	s := &shape{Definition: definition, stored: definition.StoredColumns(), codec: options.Codec(definition.Metadata.Configuration)}
	for _, index := range s.Partitioning {
		s.partitions = append(s.partitions, s.Schema[index])
	}
	var err error
	if s.statistics, err = newStatsPolicy(definition, s.stored, header); err != nil {
		return nil, err
	}
	if s.storesPartitions() || len(s.stored) == 0 {
		s.stored = append(s.stored, s.partitions...)
	}
	if err := s.checkIceberg(); err != nil {
		return nil, err
	}
	if s.identities, err = findIdentities(definition); err != nil {
		return nil, err
	}
	s.rules = sync.OnceValues(s.compileRules)
	return s, nil
}

// active reports whether the protocol has a feature and a property turns it on.
func (s *shape) active(feature, property string) bool {
	return s.Protocol.Supports(feature) && s.Enabled(property)
}

// icebergFeature names the kind of Iceberg compatibility that is active, if any.
func (s *shape) icebergFeature() string {
	for _, version := range []string{"V1", "V2"} {
		if s.active("icebergCompat"+version, "delta.enableIcebergCompat"+version) {
			return "icebergCompat" + version
		}
	}
	return ""
}

func (s *shape) storesPartitions() bool {
	return s.icebergFeature() != "" || s.Protocol.Supports("materializePartitionColumns") ||
		s.Enabled("delta.writePartitionColumnsToParquet")
}

// checkIceberg refuses the types that V1 forbids. V2 allows arrays and maps, but only with field
// ids on their elements, which data files written here do not carry.
func (s *shape) checkIceberg() error {
	feature := s.icebergFeature()
	if feature == "" {
		return nil
	}
	for _, column := range s.Schema {
		found, ok := column.Type.Find(func(t delta.Type) bool {
			return t.Kind == delta.Array || t.Kind == delta.Map || t.Kind == delta.Void || t.Kind == delta.Variant
		})
		if ok {
			return refuse(useAnotherWriter, "writing %s (column %q) under the feature %s is %w", found, column.Name, feature, delta.ErrUnsupported)
		}
	}
	return nil
}
