package conform

import "github.com/deltamount/deltamount/internal/conform/format"

// Unportable names a type within a top-level column that this package converts but that Spark does
// not read as any Delta type. It is empty if there is none.
func (f *Footer) Unportable(column string) string {
	for _, child := range f.file.Root.Children {
		if child.Name == column {
			return unportable(child)
		}
	}
	return ""
}

func unportable(node *format.Node) string {
	switch a := node.Annotation; {
	case a.Kind == format.Timestamp && a.Unit == format.Nanos:
		return "timestamps in nanoseconds"
	case a.Kind == format.Float16, a.Kind == format.UUID, a.Kind == format.Integer && a.Bits == 64 && !a.Signed:
		return a.String()
	}
	for _, child := range node.Children {
		if found := unportable(child); found != "" {
			return found
		}
	}
	return ""
}
