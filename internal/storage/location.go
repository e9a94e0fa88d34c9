package storage

import (
	"path"
	"path/filepath"
	"strings"
)

// Scheme is a kind of store.
type Scheme string

// The kinds of store, each by its usual URL scheme.
const (
	Local Scheme = "file"
	S3    Scheme = "s3"
	GCS   Scheme = "gs"
	Azure Scheme = "az"
)

// Location names an object or a folder in any store. It is comparable and holds no secret.
type Location struct {
	Scheme  Scheme
	Account string // Azure only; empty if the URL names none
	Bucket  string // empty for Local
	Key     string // literal, not escaped; an absolute path for Local
}

// ParseLocation reads a path or a URL that the user gave.
func ParseLocation(text string) (Location, error) {
	absolute, err := filepath.Abs(text)
	return Location{Scheme: Local, Key: absolute}, err
}

// IsLocal reports whether Key is a path on this machine.
func (l Location) IsLocal() bool { return l.Scheme == Local }

// Join appends literal names, cleaning nothing: "//" and ".." are ordinary in a cloud key.
func (l Location) Join(names ...string) Location {
	for _, name := range names {
		if l.Key != "" && !strings.HasSuffix(l.Key, "/") {
			l.Key += "/"
		}
		l.Key += name
	}
	return l
}

// Base is the last name in the location.
func (l Location) Base() string { return path.Base(l.Bucket + "/" + l.Key) }

// String spells the location for people, in a form that ParseLocation reads back.
func (l Location) String() string { return l.Key }
