package delta

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Definition is a version's protocol and metadata, parsed and checked for reading. It is immutable.
type Definition struct {
	Protocol Protocol
	Metadata Metadata
	Schema   Schema
	Mapping  Mapping
	// Partitioning holds the partition columns' indexes in Schema, in partitioning order.
	Partitioning []int
}

// NewDefinition fails, naming the cause, if a version with these actions cannot be read exactly.
func NewDefinition(protocol Protocol, metadata Metadata) (*Definition, error) {
	if err := protocol.CheckReadable(); err != nil {
		return nil, err
	}
	if provider := metadata.Format.Provider; provider != "" && !strings.EqualFold(provider, "parquet") {
		return nil, fmt.Errorf("data files in the format %q are %w", provider, ErrUnsupported)
	}
	schema, err := ParseSchema(metadata.SchemaString)
	if err != nil {
		return nil, err
	}
	for _, column := range schema {
		if unknown, ok := column.Type.Find(func(t Type) bool { return t.Kind == Unknown }); ok {
			return nil, fmt.Errorf("column %q: the type %q is %w", column.Name, unknown.Name, ErrUnsupported)
		}
	}
	definition := &Definition{Protocol: protocol, Metadata: metadata, Schema: schema}
	if definition.Mapping, err = parseMapping(protocol, metadata); err != nil {
		return nil, err
	}
	if err := definition.checkFields(); err != nil {
		return nil, err
	}
	for _, name := range metadata.PartitionColumns {
		index := schema.Index(name)
		if index < 0 {
			return nil, fmt.Errorf("the partition column %q is not in the schema", name)
		}
		if slices.Contains(definition.Partitioning, index) {
			return nil, fmt.Errorf("the partition column %q is listed twice", name)
		}
		definition.Partitioning = append(definition.Partitioning, index)
	}
	return definition, nil
}

func (d *Definition) checkFields() error {
	err := d.checkSiblings(d.Schema)
	d.Schema.Walk(func(path []string, field Field) {
		if err != nil {
			return
		}
		if inner, ok := field.Type.Find(func(t Type) bool { return t.Kind == Struct }); ok {
			err = d.checkSiblings(inner.Fields)
		}
		if err = cmp.Or(err, checkTypeChanges(field)); err != nil {
			err = fmt.Errorf("column %q: %w", strings.Join(path, "."), err)
		}
	})
	return err
}

// checkSiblings refuses a mapping under which a field would be read as nulls or as another field.
func (d *Definition) checkSiblings(fields []Field) error {
	if d.Mapping == MappingNone {
		return nil
	}
	names, ids := map[string]bool{}, map[int32]bool{}
	for _, field := range fields {
		name := field.PhysicalName(d.Mapping)
		id, hasID := field.ID()
		switch {
		case names[name]:
			return fmt.Errorf("two fields have the physical name %q", name)
		case d.Mapping == MappingID && (!hasID || ids[id]):
			return fmt.Errorf("the field %q has no column mapping id of its own", field.Name)
		}
		names[name], ids[id] = true, true
	}
	return nil
}

// StoredColumns is the schema without its partition columns.
func (d *Definition) StoredColumns() Schema {
	var stored Schema
	for i, field := range d.Schema {
		if !slices.Contains(d.Partitioning, i) {
			stored = append(stored, field)
		}
	}
	return stored
}

func parseMapping(protocol Protocol, metadata Metadata) (Mapping, error) {
	if !protocol.Supports("columnMapping") {
		return MappingNone, nil
	}
	switch mode := metadata.Configuration["delta.columnMapping.mode"]; strings.ToLower(mode) {
	case "", "none":
		return MappingNone, nil
	case "name":
		return MappingName, nil
	case "id":
		return MappingID, nil
	default:
		return 0, fmt.Errorf("the column mapping mode %q is %w", mode, ErrUnsupported)
	}
}

// Enabled reports whether a boolean table property is true.
func (d *Definition) Enabled(property string) bool {
	return strings.EqualFold(d.Metadata.Property(property), "true")
}

// Property is a table property's value, under its own name or the one it had as a preview.
func (m *Metadata) Property(name string) string {
	return cmp.Or(m.Configuration[name], m.Configuration[name+"-preview"])
}

// WriterFeaturesInUse lists the features, of those that only writers need, that the protocol has and
// that a column or a property relies on. It leaves out those that describe the log itself.
func (d *Definition) WriterFeaturesInUse() []string {
	used := map[string]bool{
		"appendOnly":      d.Enabled("delta.appendOnly"),
		"changeDataFeed":  d.Enabled("delta.enableChangeDataFeed"),
		"icebergCompatV1": d.Enabled("delta.enableIcebergCompatV1"),
		"icebergCompatV2": d.Enabled("delta.enableIcebergCompatV2"),
	}
	for property := range d.Metadata.Configuration {
		if strings.HasPrefix(strings.ToLower(property), "delta.constraints.") {
			used["checkConstraints"] = true
		}
	}
	d.Schema.Walk(func(_ []string, field Field) {
		for key := range field.Metadata {
			if feature, ok := featureOfColumnKey[key]; ok {
				used[feature] = true
			}
		}
	})
	return slices.DeleteFunc(slices.Sorted(maps.Keys(used)), func(name string) bool { return !used[name] || !d.Protocol.Supports(name) })
}

var featureOfColumnKey = map[string]string{
	"delta.invariants": "invariants", "delta.generationExpression": "generatedColumns",
	"delta.identity.start": "identityColumns", "CURRENT_DEFAULT": "allowColumnDefaults",
}
