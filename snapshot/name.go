package snapshot

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/zeebo/xxh3"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/storage"
)

const (
	extension = ".parquet"
	idDigits  = 16
	// maxName keeps a file copyable to any file system; maxKernelName is what FUSE itself takes.
	maxName       = 255
	maxKernelName = 1024
	maxStem       = maxName - len(".") - idDigits - len(extension)
)

// naming gives a version's files their names: STEM.ID.parquet. The ID is the log entry's
// fingerprint xor a hash of the schema. It changes whenever the served rows or columns would, and
// leads back to the entry with no index of names.
type naming struct {
	salt       uint64
	partitions []partitionColumn // those that start a name
}

type partitionColumn struct{ name, physicalName string }

func partitionColumns(definition *delta.Definition) []partitionColumn {
	columns := make([]partitionColumn, len(definition.Partitioning))
	for i, index := range definition.Partitioning {
		field := definition.Schema[index]
		columns[i] = partitionColumn{field.Name, field.PhysicalName(definition.Mapping)}
	}
	return columns
}

func newNaming(definition *delta.Definition, hive bool) naming {
	hive = hive && len(definition.Partitioning) > 0
	n := naming{salt: xxh3.HashString(fmt.Sprint(definition.Metadata.SchemaString, definition.Mapping, definition.Partitioning, hive))}
	if !hive {
		n.partitions = partitionColumns(definition)
	}
	return n
}

func (n *naming) id(file deltaread.File) uint64 { return file.Fingerprint() ^ n.salt }

func (n *naming) name(file deltaread.File) string {
	stem := make([]byte, 0, maxName)
	values := file.PartitionValues()
	for _, column := range n.partitions {
		if text, ok := values.Lookup(column.physicalName); ok {
			// With its dots escaped, the glob region=eu.* cannot match the value eu.west.
			stem = append(stem, strings.ReplaceAll(delta.HiveSegment(column.name, text), ".", "%2E")...)
			stem = append(stem, '.')
		}
	}
	return finishName(append(stem, baseName(file.Path())...), n.id(file))
}

// emptyName is the name of the zero-row file of a version that has no files. Its ID is the salt.
func (n *naming) emptyName() string { return finishName([]byte("empty"), n.salt) }

func baseName(logPath string) string {
	if strings.Contains(logPath, "://") {
		logPath, _, _ = strings.Cut(storage.Redact(logPath), "?") // a query may hold a signature
	}
	base := logPath[strings.LastIndexByte(logPath, '/')+1:]
	if strings.Contains(base, "%") { // far quicker than PathUnescape's own scan
		if decoded, err := url.PathUnescape(base); err == nil && utf8.ValidString(decoded) {
			base = decoded
		}
	}
	return delta.EscapeHive(strings.TrimSuffix(base, extension))
}

func finishName(stem []byte, id uint64) string {
	if len(stem) == 0 {
		stem = append(stem, "part"...)
	}
	if isHidden(stem[0]) {
		stem = []byte(unhide(string(stem)))
	}
	if len(stem) > maxStem {
		cut := maxStem
		for cut > maxStem-utf8.UTFMax && !utf8.RuneStart(stem[cut]) {
			cut--
		}
		stem = stem[:cut]
	}
	var raw [idDigits / 2]byte
	binary.BigEndian.PutUint64(raw[:], id)
	return string(append(hex.AppendEncode(append(stem, '.'), raw[:]), extension...))
}

// isHidden reports whether readers skip a name that starts with this byte.
func isHidden(first byte) bool { return first == '.' || first == '_' }

func unhide(name string) string {
	if !isHidden(name[0]) {
		return name
	}
	return fmt.Sprintf("%%%02X%s", name[0], name[1:])
}

func parseID(name string) (uint64, bool) {
	rest, ok := strings.CutSuffix(name, extension)
	dot := len(rest) - idDigits - 1
	if !ok || dot < 1 || rest[dot] != '.' || isHidden(name[0]) {
		return 0, false
	}
	id, err := strconv.ParseUint(rest[dot+1:], 16, 64)
	return id, err == nil
}
