package conform

import (
	"slices"
	"strings"

	"github.com/deltamount/deltamount/internal/conform/format"
	"github.com/deltamount/deltamount/internal/delta"
)

func foldCase(name string) string { return strings.ToLower(name) }

func errTwice(path string) error {
	return refuse(remedyRename, "the file has column %q twice, if letter case is ignored", path)
}

// find returns the stored node of each field, or nil: by id if the table says so and the node has
// one, else by exact name, else by name in another case.
func (m *matcher) find(fields []delta.Field, stored *format.Node, path string) ([]*format.Node, error) {
	found := make([]*format.Node, len(fields))
	if stored == nil {
		return found, nil
	}
	mapping := m.Mapping
	if m.Incoming {
		mapping = delta.MappingNone
	}
	byName, byID := make(map[string]int, len(fields)), map[int32]int{}
	for i, field := range fields {
		byName[field.PhysicalName(mapping)] = i
		if mapping == delta.MappingID {
			if id, ok := field.ID(); ok {
				byID[id] = i
			}
		}
	}
	var others []*format.Node
	for _, child := range stored.Children {
		i, ok := byName[child.Name]
		hasID := child.HasID && len(byID) > 0
		if hasID {
			i, ok = byID[child.ID]
		}
		switch {
		case ok && found[i] != nil:
			return nil, errTwice(join(path, child.Name))
		case ok:
			found[i] = child
		case !hasID:
			others = append(others, child)
		}
	}
	if len(others) == 0 {
		return found, nil
	}
	return found, m.findInOtherCase(byName, others, found, path)
}

func (m *matcher) findInOtherCase(byName map[string]int, others, found []*format.Node, path string) error {
	byFolded, exact := make(map[string]int, len(byName)), slices.Clone(found)
	for name, i := range byName {
		if earlier, ok := byFolded[foldCase(name)]; !ok || i < earlier {
			byFolded[foldCase(name)] = i
		}
	}
	for _, child := range others {
		switch i, ok := byFolded[foldCase(child.Name)]; {
		case ok && found[i] == nil:
			found[i] = child
		case ok && (exact[i] == nil || m.Incoming):
			return errTwice(join(path, child.Name))
		case m.Incoming && (path != "" || !m.omits(child.Name)):
			return refuse(remedyColumns, "the table has no column %q", join(path, child.Name))
		}
	}
	return nil
}

func (m *matcher) omits(name string) bool {
	return pandasIndex.MatchString(name) || slices.ContainsFunc(m.Omit, func(omit string) bool { return strings.EqualFold(omit, name) })
}
