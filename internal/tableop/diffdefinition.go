package tableop

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/deltamount/deltamount/internal/delta"
)

// columnChanges pairs columns by their physical names, so that a rename shows as one.
func columnChanges(before, after *delta.Definition) []Changed {
	describe := func(field delta.Field) string {
		if field.Nullable {
			return field.Name + " " + field.Type.String()
		}
		return field.Name + " " + field.Type.String() + " not null"
	}
	unpaired := map[string]delta.Field{}
	for _, field := range before.Schema {
		unpaired[field.PhysicalName(before.Mapping)] = field
	}
	changes := []Changed{}
	for _, field := range after.Schema {
		change := Changed{Name: field.Name, After: describe(field)}
		if old, ok := unpaired[field.PhysicalName(after.Mapping)]; ok {
			change.Before = describe(old)
			delete(unpaired, field.PhysicalName(after.Mapping))
		}
		if change.Before != change.After {
			changes = append(changes, change)
		}
	}
	for _, field := range before.Schema {
		if _, dropped := unpaired[field.PhysicalName(before.Mapping)]; dropped {
			changes = append(changes, Changed{Name: field.Name, Before: describe(field)})
		}
	}
	return changes
}

func settings(definition *delta.Definition) map[string]string {
	protocol := definition.Protocol
	all := map[string]string{}
	maps.Copy(all, definition.Metadata.Configuration)
	maps.Copy(all, map[string]string{
		"table name":        definition.Metadata.Name,
		"table description": definition.Metadata.Description,
		"partition columns": strings.Join(definition.Metadata.PartitionColumns, ", "),
		"reader version":    strconv.Itoa(protocol.MinReaderVersion),
		"writer version":    strconv.Itoa(protocol.MinWriterVersion),
		"table features":    strings.Join(namedFeatures(protocol), ", "),
	})
	return all
}

func namedFeatures(protocol delta.Protocol) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(protocol.ReaderFeatures, protocol.WriterFeatures))))
}

func settingChanges(before, after map[string]string) []Changed {
	either := maps.Clone(before)
	maps.Copy(either, after)
	changes := []Changed{}
	for _, name := range slices.Sorted(maps.Keys(either)) {
		if before[name] != after[name] {
			changes = append(changes, Changed{name, before[name], after[name]})
		}
	}
	return changes
}
