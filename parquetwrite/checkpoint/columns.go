package checkpoint

import (
	"maps"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/deltamount/deltamount/internal/delta"
)

// column is a field of the checkpoint's schema, and how to fill it from a T.
type column[T any] struct {
	delta.Field
	fill func(array.Builder, *T)
}

func newColumn[T any](name string, t delta.Type, fill func(array.Builder, *T)) column[T] {
	return column[T]{delta.Field{Name: name, Type: t, Nullable: true}, fill}
}

func fieldsOf[T any](columns []column[T]) []delta.Field {
	fields := make([]delta.Field, len(columns))
	for i, column := range columns {
		fields[i] = column.Field
	}
	return fields
}

// group is a struct, which is null if get returns nil.
func group[T, Member any](name string, get func(*T) *Member, members ...column[Member]) column[T] {
	return newColumn(name, delta.Type{Kind: delta.Struct, Fields: fieldsOf(members)}, func(b array.Builder, row *T) {
		builder, value := b.(*array.StructBuilder), get(row)
		if builder.Append(value != nil); value != nil {
			for i, member := range members {
				member.fill(builder.FieldBuilder(i), value)
			}
		}
	})
}

// scalar is a primitive, which is null if get reports false.
func scalar[T, V any](name string, kind delta.Kind, get func(*T) (V, bool)) column[T] {
	return newColumn(name, delta.Type{Kind: kind}, func(b array.Builder, row *T) {
		if value, ok := get(row); ok {
			b.(interface{ Append(V) }).Append(value)
		} else {
			b.AppendNull()
		}
	})
}

func unlessZero[V comparable](value V) (V, bool) {
	var zero V
	return value, value != zero
}

func unlessNil[V any](pointer *V) (value V, ok bool) {
	if pointer == nil {
		return value, false
	}
	return *pointer, true
}

var textType = delta.Type{Kind: delta.String}

// textMap is a map whose empty values are null if emptyIsNull.
func textMap[T any](name string, emptyIsNull bool, get func(*T) (map[string]string, bool)) column[T] {
	mapType := delta.Type{Kind: delta.Map, Key: &textType, Element: &textType, ContainsNull: true}
	return newColumn(name, mapType, func(b array.Builder, row *T) {
		builder := b.(*array.MapBuilder)
		texts, ok := get(row)
		if builder.Append(ok); len(texts) == 0 || !ok {
			return
		}
		for _, key := range slices.Sorted(maps.Keys(texts)) {
			builder.KeyBuilder().(*array.StringBuilder).Append(key)
			if emptyIsNull && texts[key] == "" {
				builder.ItemBuilder().AppendNull()
			} else {
				builder.ItemBuilder().(*array.StringBuilder).Append(texts[key])
			}
		}
	})
}

func textList[T any](name string, get func(*T) ([]string, bool)) column[T] {
	return newColumn(name, delta.Type{Kind: delta.Array, Element: &textType, ContainsNull: true}, func(b array.Builder, row *T) {
		builder := b.(*array.ListBuilder)
		texts, ok := get(row)
		if builder.Append(ok); ok {
			builder.ValueBuilder().(*array.StringBuilder).AppendValues(texts, nil)
		}
	})
}

type (
	action = delta.Action
	add    = delta.Add
	remove = delta.Remove
	vector = delta.DeletionVector
)

var vectorColumns = []column[vector]{
	scalar("storageType", delta.String, func(v *vector) (string, bool) { return v.StorageType, true }),
	scalar("pathOrInlineDv", delta.String, func(v *vector) (string, bool) { return v.PathOrInlineDV, true }),
	scalar("offset", delta.Integer, func(v *vector) (int32, bool) { return unlessNil(v.Offset) }),
	scalar("sizeInBytes", delta.Integer, func(v *vector) (int32, bool) { return v.SizeInBytes, true }),
	scalar("cardinality", delta.Long, func(v *vector) (int64, bool) { return v.Cardinality, true }),
}

// No action of a checkpoint is a change of data.
var addColumns = []column[add]{
	scalar("path", delta.String, func(a *add) (string, bool) { return a.Path, true }),
	textMap("partitionValues", true, func(a *add) (map[string]string, bool) { return a.PartitionValues, true }),
	scalar("size", delta.Long, func(a *add) (int64, bool) { return a.Size, true }),
	scalar("modificationTime", delta.Long, func(a *add) (int64, bool) { return a.ModificationTime, true }),
	scalar("dataChange", delta.Boolean, func(*add) (bool, bool) { return false, true }),
	group("deletionVector", func(a *add) *vector { return a.DeletionVector }, vectorColumns...),
	textMap("tags", false, func(a *add) (map[string]string, bool) { return a.Tags, a.Tags != nil }),
	scalar("baseRowId", delta.Long, func(a *add) (int64, bool) { return unlessNil(a.BaseRowID) }),
	scalar("defaultRowCommitVersion", delta.Long, func(a *add) (int64, bool) { return unlessNil(a.DefaultRowCommitVersion) }),
	scalar("clusteringProvider", delta.String, func(a *add) (string, bool) { return unlessZero(a.ClusteringProvider) }),
}

var removeColumn = group("remove", func(a *action) *remove { return a.Remove },
	scalar("path", delta.String, func(r *remove) (string, bool) { return r.Path, true }),
	scalar("deletionTimestamp", delta.Long, func(r *remove) (int64, bool) { return unlessZero(r.DeletionTimestamp) }),
	scalar("dataChange", delta.Boolean, func(*remove) (bool, bool) { return false, true }),
	scalar("extendedFileMetadata", delta.Boolean, func(r *remove) (bool, bool) { return r.ExtendedFileMetadata, true }),
	textMap("partitionValues", true, func(r *remove) (map[string]string, bool) {
		return r.PartitionValues, r.PartitionValues != nil || r.ExtendedFileMetadata
	}),
	scalar("size", delta.Long, func(r *remove) (int64, bool) { return r.Size, r.Size != 0 || r.ExtendedFileMetadata }),
	group("deletionVector", func(r *remove) *vector { return r.DeletionVector }, vectorColumns...),
	scalar("baseRowId", delta.Long, func(r *remove) (int64, bool) { return unlessNil(r.BaseRowID) }),
	scalar("defaultRowCommitVersion", delta.Long, func(r *remove) (int64, bool) { return unlessNil(r.DefaultRowCommitVersion) }),
)

var tableColumns = []column[action]{
	group("metaData", func(a *action) *delta.Metadata { return a.Metadata },
		scalar("id", delta.String, func(m *delta.Metadata) (string, bool) { return m.ID, true }),
		scalar("name", delta.String, func(m *delta.Metadata) (string, bool) { return unlessZero(m.Name) }),
		scalar("description", delta.String, func(m *delta.Metadata) (string, bool) { return unlessZero(m.Description) }),
		group("format", func(m *delta.Metadata) *delta.Format { return &m.Format },
			scalar("provider", delta.String, func(*delta.Format) (string, bool) { return "parquet", true }),
			textMap("options", false, func(f *delta.Format) (map[string]string, bool) { return f.Options, true }),
		),
		scalar("schemaString", delta.String, func(m *delta.Metadata) (string, bool) { return m.SchemaString, true }),
		textList("partitionColumns", func(m *delta.Metadata) ([]string, bool) { return m.PartitionColumns, true }),
		textMap("configuration", false, func(m *delta.Metadata) (map[string]string, bool) { return m.Configuration, true }),
		scalar("createdTime", delta.Long, func(m *delta.Metadata) (int64, bool) { return unlessZero(m.CreatedTime) }),
	),
	group("protocol", func(a *action) *delta.Protocol { return a.Protocol },
		scalar("minReaderVersion", delta.Integer, func(p *delta.Protocol) (int32, bool) { return int32(p.MinReaderVersion), true }),
		scalar("minWriterVersion", delta.Integer, func(p *delta.Protocol) (int32, bool) { return int32(p.MinWriterVersion), true }),
		textList("readerFeatures", func(p *delta.Protocol) ([]string, bool) {
			return p.ReaderFeatures, p.MinReaderVersion >= delta.FeaturesReaderVersion || len(p.ReaderFeatures) > 0
		}),
		textList("writerFeatures", func(p *delta.Protocol) ([]string, bool) {
			return p.WriterFeatures, p.MinWriterVersion >= delta.FeaturesWriterVersion || len(p.WriterFeatures) > 0
		}),
	),
	group("txn", func(a *action) *delta.Txn { return a.Txn },
		scalar("appId", delta.String, func(t *delta.Txn) (string, bool) { return t.AppID, true }),
		scalar("version", delta.Long, func(t *delta.Txn) (int64, bool) { return t.Version, true }),
		scalar("lastUpdated", delta.Long, func(t *delta.Txn) (int64, bool) { return unlessZero(t.LastUpdated) }),
	),
	group("domainMetadata", func(a *action) *delta.DomainMetadata { return a.DomainMetadata },
		scalar("domain", delta.String, func(d *delta.DomainMetadata) (string, bool) { return d.Domain, true }),
		scalar("configuration", delta.String, func(d *delta.DomainMetadata) (string, bool) { return d.Configuration, true }),
		scalar("removed", delta.Boolean, func(d *delta.DomainMetadata) (bool, bool) { return d.Removed, true }),
	),
}

var v2Columns = []column[action]{
	group("checkpointMetadata", func(a *action) *delta.CheckpointMetadata { return a.CheckpointMetadata },
		scalar("version", delta.Long, func(c *delta.CheckpointMetadata) (int64, bool) { return c.Version, true }),
	),
}

// actionColumns puts the small columns last, beside the footer, so that one request fetches a header.
func actionColumns(d *delta.Definition) []column[action] {
	adds := slices.Clone(addColumns)
	asStruct := d.Enabled("delta.checkpoint.writeStatsAsStruct")
	asJSON := !strings.EqualFold(d.Metadata.Configuration["delta.checkpoint.writeStatsAsJson"], "false")
	// These features cannot do without each file's row count.
	needsCounts := d.Protocol.Supports("deletionVectors") || d.Protocol.Supports("rowTracking")
	if asJSON || needsCounts && !asStruct {
		adds = append(adds, scalar("stats", delta.String, func(a *add) (string, bool) { return unlessZero(a.Stats) }))
	}
	if asStruct {
		adds = append(adds, parsedColumns(d)...)
	}
	return append([]column[action]{group("add", func(a *action) *add { return a.Add }, adds...), removeColumn}, tableColumns...)
}
