package inbox

import (
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/parquetwrite"
)

// Path names something in an inbox, such as "drop/day=17/a.parquet".
type Path string

// The directories that every inbox has.
const (
	Drop      Path = "drop"
	Stage     Path = "stage"
	Overwrite Path = "overwrite"
	Rejected  Path = "rejected"
)

const (
	successName   = "_SUCCESS"
	temporaryName = "_temporary"
	backupSuffix  = "~"
	reasonSuffix  = ".reason.txt"
)

// Join appends one name.
func (p Path) Join(name string) Path { return p + "/" + Path(name) }

// Area is the first name in the path.
func (p Path) Area() Path {
	area, _, _ := strings.Cut(string(p), "/")
	return Path(area)
}

// MarshalText escapes the path, because JSON would damage a name that is not UTF-8.
func (p Path) MarshalText() ([]byte, error) {
	return []byte(strings.ReplaceAll(url.PathEscape(string(p)), "%2F", "/")), nil
}

// UnmarshalText reverses MarshalText.
func (p *Path) UnmarshalText(text []byte) error {
	plain, err := url.PathUnescape(string(text))
	*p = Path(plain)
	return err
}

func (p Path) parent() Path { return Path(path.Dir(string(p))) }
func (p Path) name() string { return path.Base(string(p)) }

// within reports whether p is dir or lies under it.
func (p Path) within(dir Path) bool {
	return strings.HasPrefix(string(p), string(dir)) && (len(p) == len(dir) || p[len(dir)] == '/')
}

func (p Path) overlaps(others ...Path) bool {
	return slices.ContainsFunc(others, func(other Path) bool { return p.within(other) || other.within(p) })
}

// moved is where p is once from, which holds it, has become to.
func (p Path) moved(from, to Path) Path { return to + p[len(from):] }

// isMarker reports whether a file is one that writers leave beside their data.
func (p Path) isMarker() bool {
	name := p.name()
	return name == successName || name == "_metadata" || name == "_common_metadata" || strings.HasSuffix(name, ".crc")
}

// waits reports whether a file's name, or a directory's above it, says that its writer is not done.
// The name of a staged job says nothing.
func (p Path) waits() bool {
	names := strings.Split(string(p), "/")[1:]
	if p.Area() == Stage && len(names) > 1 {
		names = names[1:]
	}
	for i, name := range names {
		_, _, isPartition := delta.ParseHiveSegment(name)
		if (name[0] == '.' || name[0] == '_') && (!isPartition || i == len(names)-1) {
			return true
		}
	}
	return slices.Contains([]string{".partial", ".part", ".tmp", ".crdownload"}, path.Ext(string(p)))
}

// visible reports whether a finished file of this name is committed.
func (p Path) visible() bool { return p.Area() == Drop && !p.isMarker() && !p.waits() }

func (p Path) isReason() bool {
	return p.Area() == Rejected && strings.HasSuffix(string(p), reasonSuffix)
}

// partition reads the col=value directories above a file.
func (p Path) partition() []parquetwrite.DirValue { return parquetwrite.DirValues(string(p.parent())) }

// jobDir is the directory of the first _temporary in the path.
func (p Path) jobDir() (Path, bool) {
	dir, _, found := strings.Cut(string(p)+"/", "/"+temporaryName+"/")
	return Path(dir), found
}

// inputName is how a file is known to the table's writer, which names it in errors.
func (p Path) inputName() string {
	_, name, _ := strings.Cut(string(p), "/")
	return name
}
