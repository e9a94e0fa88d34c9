package parquetwrite

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"uuid"

	"github.com/deltamount/deltamount/internal/delta"
)

const maxColumnIDProperty = "delta.columnMapping.maxColumnId"

// evolution works out the schema of a new table, or the new columns of a table, from its inputs.
type evolution struct {
	schema      delta.Schema
	directories []string // the columns that directories name, in order of appearance
	creating    bool
	mapped      bool
	lastID      int32
	changed     bool
}

// evolution is nil if inputs cannot change the table's definition.
func (tx *Transaction) evolution() *evolution {
	if tx.shape == nil {
		return &evolution{creating: true}
	}
	if !tx.table.options.MergeSchema {
		return nil
	}
	return &evolution{schema: tx.shape.Schema, mapped: tx.shape.Mapping != delta.MappingNone, lastID: maxColumnID(tx.shape.Definition)}
}

func maxColumnID(definition *delta.Definition) int32 {
	recorded, _ := strconv.ParseInt(definition.Metadata.Configuration[maxColumnIDProperty], 10, 32) // the schema is the other witness
	highest := int32(recorded)
	definition.Schema.Walk(func(_ []string, field delta.Field) {
		id, _ := field.ID()
		highest = max(highest, id)
	})
	return highest
}

// include takes in one input. A column that only a directory supplies is a string, because no other
// type holds every spelling: the files that follow may bring 007 or n/a.
func (e *evolution) include(columns delta.Schema, directories []DirValue) {
	e.schema = e.mergeFields(e.schema, columns)
	for _, directory := range directories {
		if e.schema.Index(directory.Column) < 0 {
			e.schema = e.mergeFields(e.schema, delta.Schema{{Name: directory.Column, Type: delta.Type{Kind: delta.String}}})
		}
		if !containsFold(e.directories, directory.Column) {
			e.directories = append(e.directories, directory.Column)
		}
	}
}

func containsFold(list []string, name string) bool {
	return slices.ContainsFunc(list, func(listed string) bool { return strings.EqualFold(listed, name) })
}

func (e *evolution) mergeFields(have, incoming []delta.Field) []delta.Field {
	merged := slices.Clone(have)
	indexes := make(map[string]int, len(have))
	for i, field := range have {
		indexes[strings.ToLower(field.Name)] = i
	}
	for _, field := range incoming {
		if i, ok := indexes[strings.ToLower(field.Name)]; ok {
			merged[i].Type = e.mergeType(merged[i].Type, field.Type)
			continue
		}
		indexes[strings.ToLower(field.Name)] = len(merged)
		merged = append(merged, e.newField(field))
	}
	return merged
}

// mergeType keeps the type that a table has. Whether the incoming values fit it is decided later.
func (e *evolution) mergeType(have, incoming delta.Type) delta.Type {
	switch {
	case e.creating && (have.Kind == delta.Void || widens(have.Kind, incoming.Kind)):
		return e.newType(incoming)
	case have.Kind != incoming.Kind:
		return have
	case have.Kind == delta.Struct:
		have.Fields = e.mergeFields(have.Fields, incoming.Fields)
	case have.Kind == delta.Map:
		have.Key = new(e.mergeType(*have.Key, *incoming.Key))
		fallthrough
	case have.Kind == delta.Array:
		have.Element = new(e.mergeType(*have.Element, *incoming.Element))
	}
	return have
}

func widens(from, to delta.Kind) bool {
	return delta.Byte <= from && from < to && to <= delta.Long || from == delta.Float && to == delta.Double
}

func (e *evolution) newField(field delta.Field) delta.Field {
	e.changed = true
	added := delta.Field{Name: field.Name, Nullable: true}
	if e.mapped {
		e.lastID++
		added.Metadata = map[string]json.RawMessage{
			delta.FieldIDKey:      json.RawMessage(strconv.Itoa(int(e.lastID))),
			delta.PhysicalNameKey: quote("col-" + uuid.NewV4().String()),
		}
	}
	added.Type = e.newType(field.Type)
	return added
}

func (e *evolution) newType(t delta.Type) delta.Type {
	if t.Kind == delta.Struct {
		t.Fields = e.mergeFields(nil, t.Fields)
	}
	if t.Key != nil {
		t.Key = new(e.newType(*t.Key))
	}
	if t.Element != nil {
		t.Element, t.ContainsNull = new(e.newType(*t.Element)), true
	}
	return t
}

// evolve applies what the inputs have brought. e may be nil.
func (tx *Transaction) evolve(e *evolution, partitionBy []string) error {
	if tx.shape != nil && len(partitionBy) > 0 && !slices.EqualFunc(partitionBy, tx.shape.partitions.Names(), strings.EqualFold) {
		return refuse("leave the partitioning out", "the table is partitioned by %q, not by %q", tx.shape.partitions.Names(), partitionBy)
	}
	if e == nil || !e.changed {
		return nil
	}
	if err := tx.checkNewColumns(e.schema); err != nil {
		return err
	}
	protocol := delta.Protocol{MinReaderVersion: 1, MinWriterVersion: 2}
	metadata := delta.Metadata{ID: uuid.NewV4().String(), CreatedTime: time.Now().UnixMilli()}
	var err error
	if e.creating {
		if len(partitionBy) == 0 {
			partitionBy = e.directories
		}
		if metadata.PartitionColumns, err = partitionColumns(e.schema, partitionBy); err != nil {
			return err
		}
	} else {
		protocol, metadata = tx.shape.Protocol, tx.shape.Metadata
	}
	if e.mapped {
		metadata.Configuration = maps.Clone(metadata.Configuration)
		metadata.Configuration[maxColumnIDProperty] = strconv.Itoa(int(e.lastID))
	}
	definition, err := withSchema(protocol, metadata, e.schema)
	if err != nil {
		return err
	}
	return tx.define(definition)
}

func (tx *Transaction) checkNewColumns(schema delta.Schema) error {
	var reserved []string
	before := map[string]bool{}
	if tx.shape != nil {
		if tx.WantsChangeData() {
			reserved = []string{changeTypeColumn, "_commit_version", "_commit_timestamp"}
		}
		reserved = append(reserved, tx.shape.rowTrackingColumns().Names()...)
		tx.shape.Schema.Walk(func(path []string, _ delta.Field) { before[fmt.Sprintf("%q", path)] = true })
	}
	var err error
	schema.Walk(func(path []string, field delta.Field) {
		if err != nil || before[fmt.Sprintf("%q", path)] {
			return
		}
		if len(path) == 1 && containsFold(reserved, field.Name) {
			err = refuse("rename the column", "the table's features reserve the column name %q", field.Name)
		} else if holdsVoid(field.Type) {
			err = refuse("give the column a type, or leave it out", "the new column %q has only nulls and no type", strings.Join(path, "."))
		}
	})
	return err
}

// holdsVoid leaves the members of a struct to answer for themselves.
func holdsVoid(t delta.Type) bool {
	return t.Kind == delta.Void || t.Key != nil && holdsVoid(*t.Key) || t.Element != nil && holdsVoid(*t.Element)
}

func partitionColumns(schema delta.Schema, wanted []string) ([]string, error) {
	const remedy = "partition by other columns"
	var columns []string
	for _, name := range wanted {
		index := schema.Index(name)
		switch {
		case index < 0:
			return nil, refuse(remedy, "the input has no column %q to partition by", name)
		case schema[index].Type.Kind >= delta.Variant:
			return nil, refuse(remedy, "a table cannot be partitioned by %q, which is a %s", name, schema[index].Type)
		case containsFold(columns, name):
			return nil, refuse(remedy, "the partition column %q is given twice", name)
		}
		columns = append(columns, schema[index].Name)
	}
	if len(columns) == len(schema) {
		return nil, refuse(remedy, "a table cannot be partitioned by all of its columns")
	}
	return columns, nil
}

// typeFeatures lists the types that a protocol must provide for.
var typeFeatures = []struct {
	kind    delta.Kind
	feature string
}{{delta.TimestampNTZ, "timestampNtz"}, {delta.Variant, "variantType"}}

// withSchema gives the table a schema, and the features that its types need.
func withSchema(protocol delta.Protocol, metadata delta.Metadata, schema delta.Schema) (*delta.Definition, error) {
	if strings.Contains(metadata.SchemaString, `"type":"udt"`) {
		// A parsed schema holds only the type that such a column is stored as.
		return nil, refuse(useAnotherWriter, "changing a schema that has user-defined types is %w", delta.ErrUnsupported)
	}
	encoded, err := json.Marshal(schema)
	if err != nil {
		return nil, err
	}
	metadata.SchemaString = string(encoded)
	whole := delta.Type{Kind: delta.Struct, Fields: schema}
	for _, needs := range typeFeatures {
		if _, used := whole.Find(func(t delta.Type) bool { return t.Kind == needs.kind }); used {
			protocol = protocol.With(needs.feature)
		}
	}
	definition, err := delta.NewDefinition(protocol, metadata)
	if err != nil {
		return nil, &RefusedError{Cause: err}
	}
	return definition, nil
}

// historyProperties describe the log itself, so they do not go back with a table's metadata.
var historyProperties = []string{
	"delta.enableInCommitTimestamps", "delta.inCommitTimestampEnablementVersion", "delta.inCommitTimestampEnablementTimestamp",
	"delta.enableRowTracking", "delta.rowTrackingSuspended", rowIDProperty, rowVersionProperty,
	"delta.requireCheckpointProtectionBeforeVersion",
}

// SetMetadata brings back the metadata of an earlier version. The protocol, and whatever must never
// go backwards, stay as they are: column ids, identity values, row tracking and commit timestamps.
func (tx *Transaction) SetMetadata(metadata delta.Metadata) error {
	if tx.shape == nil {
		return errors.New("there is no table to set the metadata of")
	}
	current := tx.shape
	metadata = completed(metadata)
	metadata.Configuration = maps.Clone(metadata.Configuration)
	for _, property := range historyProperties {
		for _, name := range []string{property, property + "-preview"} {
			delete(metadata.Configuration, name)
			if value, ok := current.Metadata.Configuration[name]; ok {
				metadata.Configuration[name] = value
			}
		}
	}
	definition, err := delta.NewDefinition(current.Protocol, metadata)
	if err != nil {
		return &RefusedError{Cause: err, Remedy: useAnotherWriter}
	}
	if highest := maxColumnID(current.Definition); definition.Mapping != delta.MappingNone && highest > maxColumnID(definition) {
		definition.Metadata.Configuration[maxColumnIDProperty] = strconv.Itoa(int(highest))
	}
	if err := tx.define(definition); err != nil {
		return err
	}
	tx.shape.keepIdentityMarks(current)
	return nil
}
