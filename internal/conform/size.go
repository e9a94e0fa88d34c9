package conform

import (
	"github.com/deltamount/deltamount/internal/conform/format"
	"github.com/deltamount/deltamount/internal/delta"
)

// MustChange reports whether the log alone shows that a file cannot be served as it is.
func MustChange(t Target, deletedRows int64) bool {
	return deletedRows > 0 || len(t.Constants) > 0 || t.Mapping == delta.MappingID ||
		t.Mapping == delta.MappingName && anyField(t.Schema, isRenamed)
}

// isRenamed compares the JSON text, since this runs for every file. An escape only makes it cautious.
func isRenamed(field *delta.Field) bool {
	quoted := field.Metadata[delta.PhysicalNameKey]
	return len(quoted) >= 2 && string(quoted[1:len(quoted)-1]) != field.Name
}

// anyField searches at any depth. Arrays' and maps' parts are shown as fields with no name.
func anyField(fields []delta.Field, match func(*delta.Field) bool) bool {
	for i := range fields {
		t := &fields[i].Type
		if match(&fields[i]) || anyField(t.Fields, match) {
			return true
		}
		for _, inner := range [...]*delta.Type{t.Key, t.Element} {
			if inner != nil && anyField([]delta.Field{{Type: *inner}}, match) {
				return true
			}
		}
	}
	return false
}

// OneStorage reports whether every writer stores these types alike, so that a file which has all
// the columns can be served in its stored size. Lists and maps differ in their levels, and
// timestamps in their units.
func OneStorage(schema delta.Schema) bool {
	return !anyField(schema, func(field *delta.Field) bool {
		kind := field.Type.Kind
		return kind == delta.Struct && anyField(field.Type.Fields, func(member *delta.Field) bool { return !member.Nullable }) ||
			kind != delta.Struct && (!kind.IsPrimitive() || kind == delta.Void || kind.IsTimestamp()) || isWidened(field)
	})
}

func isWidened(field *delta.Field) bool { return field.Metadata[delta.TypeChangesKey] != nil }

// Bytes that an added or rewritten part of a file can take, names and values aside.
const (
	footerOverhead = 512
	nodeOverhead   = 32
	chunkOverhead  = 128 // a constant's pages and its place in the footer
)

// census is what a schema's size depends on.
type census struct {
	schemaBytes, rowGroupBytes int64
	leaves                     int64
	widened, rescaled          int64 // leaves whose type has changed; those of them whose digits may have too
	irregular                  bool  // some type has several ways of being stored
}

func (c *census) addFields(fields []delta.Field, pathBytes int64, widened bool) {
	for i := range fields {
		c.add(&fields[i].Type, int64(len(fields[i].Name)), pathBytes, widened || isWidened(&fields[i]))
	}
}

func (c *census) add(t *delta.Type, nameBytes, pathBytes int64, widened bool) {
	c.schemaBytes += nodeOverhead + nameBytes
	pathBytes += nameBytes + 2
	switch t.Kind {
	case delta.Struct:
		c.addFields(t.Fields, pathBytes, widened)
	case delta.Variant:
		c.addFields(variantFields, pathBytes, false)
	case delta.Array, delta.Map:
		c.irregular = true
		for _, inner := range [...]*delta.Type{t.Key, t.Element} {
			if inner != nil {
				c.add(inner, int64(len("key_value.element")), pathBytes, widened)
			}
		}
	default:
		c.leaves++
		c.rowGroupBytes += chunkOverhead + pathBytes
		c.irregular = c.irregular || t.Kind.IsTimestamp()
		if widened {
			if c.widened++; t.Kind == delta.Decimal || t.Kind == delta.TimestampNTZ {
				c.rescaled++
			}
		}
	}
}

// Reserve is the served size of a changed file, from its log entry alone. It covers the usual cases
// at the first attempt, and nearly all others once Build has tried harder.
func Reserve(t Target, storedSize, deletedRows int64) int64 {
	var c census
	c.addFields(t.Schema, 0, false)
	for _, value := range t.Constants {
		c.rowGroupBytes += 3 * int64(max(len(value.Bytes), maxDecimalBytes)) // itself, and as both bounds
	}
	// Any column may be missing from the file, and Build can merge row groups that are smaller than this.
	rowGroups := 1 + storedSize/mergedSize
	size := storedSize + footerOverhead + c.schemaBytes + rowGroups*c.rowGroupBytes + storedSize/32
	if c.widened > 0 { // such columns may be several times the average
		share := func(leaves int64) int64 { return storedSize / c.leaves * min(4*leaves, c.leaves) }
		size += share(c.widened)/2 + 2*share(c.rescaled)
	}
	if c.irregular || deletedRows > 0 {
		size += max(storedSize/8, c.leaves*brokenRunBytes(deletedRows))
	}
	return size
}

// brokenRunBytes is what deletions can add to a column that compressed to almost nothing, by
// breaking up its runs. The denser they are, the less each one costs.
func brokenRunBytes(deletedRows int64) int64 {
	const rare, sparse = 128, 16 << 10
	deletedRows = min(max(deletedRows, 0), 1<<40)
	return 64*min(deletedRows, rare) + 6*min(deletedRows, sparse) + 2*deletedRows
}

// Size is a size to Build with that uses what the footer tells: the stored size if the file is
// unchanged or is a splice that fits in it, the exact size of another splice, else an upper estimate.
func (p *Plan) Size() int64 {
	if p.unchanged {
		return p.footer.size
	}
	groups, _ := (&builder{Plan: p}).outline()
	var slack int64
	for _, group := range groups {
		for i, rewritten := range group.rewritten {
			for s := 0; s < len(group.sources) && rewritten != nil; s++ {
				l, source := &p.leaves[i], group.sources[s]
				slack += l.rewrittenSize(&source.Chunks[l.source.First]) + brokenRunBytes(source.NumRows-source.kept)
			}
		}
	}
	return max(p.assemble(groups).size()+slack, p.footer.size)
}

func (l *leaf) rewrittenSize(stored *format.Chunk) int64 {
	size := stored.Size + stored.Size/8 + chunkOverhead + stored.NumValues/1024 // the last for page headers
	if l.node.Physical == format.ByteArray && !l.borrowed {
		size += 2 * maxStatLength
	}
	if l.convert != nil && l.source.Physical != format.Int96 && l.source.Annotation.Unit != format.Nanos {
		size += stored.Size * int64(max(l.node.Width()/max(l.source.Width(), 1)-1, 1))
	}
	return size
}
