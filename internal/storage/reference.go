package storage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"slices"
	"strings"
)

// ErrNotAllowed marks a reference that leads somewhere the user has not allowed.
var ErrNotAllowed = errors.New("the reference is not allowed")

// ReferenceError is a path in a table's log that cannot be followed. Its text names both.
type ReferenceError struct {
	table   Location
	logPath string
	cause   error
}

func (e *ReferenceError) Error() string {
	return fmt.Sprintf("path %q in the log of %s: %v", Redact(e.logPath), e.table, e.cause)
}

func (e *ReferenceError) Unwrap() error { return e.cause }

// Resolve turns a path from the log of table into the location that it names, or fails if the
// reference may not be followed. It makes a request only if the path has two readings: some writers
// do not encode paths, so one with a percent escape names its decoded key or else its literal one.
func (r *Router) Resolve(ctx context.Context, table Location, logPath string) (Location, error) {
	at, err := r.Locate(table, logPath)
	if err != nil || at.otherKey == "" {
		return at, err
	}
	found, err := inEitherReading(at, func(reading Location) (Location, error) {
		_, err := r.Stat(ctx, reading)
		return reading, err
	})
	if errors.Is(err, fs.ErrNotExist) {
		return found, nil
	}
	return found, err
}

// Locate is Resolve with no request, for a file that is only to be read. The result shows the decoded
// key, and Stat, Read and Open turn to the literal one if that is absent.
func (r *Router) Locate(table Location, logPath string) (Location, error) {
	at, err := r.locate(table, logPath)
	if err != nil {
		return Location{}, &ReferenceError{table: table, logPath: logPath, cause: err}
	}
	return at, nil
}

func (r *Router) locate(table Location, logPath string) (Location, error) {
	base, spelled := table, logPath
	switch {
	case logPath == "":
		return Location{}, errors.New("it is empty")
	case logPath[0] == '/':
		base = Location{Scheme: Local, Key: "/"}
	case schemePattern.MatchString(logPath):
		var err error
		if base, err = splitURL(logPath); err != nil {
			return Location{}, err
		}
		spelled, base.Key = base.Key, ""
		if base.Scheme == Azure && base.Account == "" && table.Scheme == Azure {
			base.Account = table.Account
		}
	}
	literal, literalErr := r.follow(table, base.Join(spelled))
	decoded, err := url.PathUnescape(spelled)
	if err != nil || decoded == spelled {
		return literal, literalErr
	}
	at, err := r.follow(table, base.Join(decoded))
	if err == nil && literalErr == nil && literal.Key != at.Key {
		at.otherKey = literal.Key
	}
	return at, err
}

// follow applies the rules for references to one reading of a path.
func (r *Router) follow(table, at Location) (Location, error) {
	at, err := at.withoutDots()
	if err != nil {
		return Location{}, err
	}
	const remoteToLocal = "a remote table names a local file"
	switch {
	case at.IsLocal() && !table.IsLocal():
		if !r.within(r.config.AllowRefs, at) {
			return Location{}, errNeedsAllowRef(remoteToLocal, at)
		}
		if real := realPath(at.Key); !r.allowedDirs.holdReal(real) {
			return Location{}, errNeedsAllowRef(remoteToLocal+" through a symlink", Location{Scheme: Local, Key: real})
		}
	case r.config.AllowOther && !r.within(r.config.Sources, at) && !r.within(r.config.AllowRefs, at):
		return Location{}, errNeedsAllowRef("it is "+outsideSources, at)
	}
	return at, nil
}

const outsideSources = "outside what is mounted with --allow-other"

var errLeadsOutside = fmt.Errorf("%w: it leads %s; to follow it, give its target's folder to --allow-ref", ErrNotAllowed, outsideSources)

func errNeedsAllowRef(reason string, file Location) error {
	folder, _ := file.Split()
	return fmt.Errorf("%w: %s; to follow it, give --allow-ref %s", ErrNotAllowed, reason, folder)
}

func (r *Router) within(prefixes []Location, at Location) bool {
	at = r.Canonical(at)
	return slices.ContainsFunc(prefixes, func(prefix Location) bool { return r.Canonical(prefix).Contains(at) })
}

// inEitherReading tries the literal reading of a location if the decoded one is absent. If both are,
// the answer is that of the decoded one.
func inEitherReading[T any](at Location, try func(Location) (T, error)) (T, error) {
	other := at
	other.Key, other.otherKey, at.otherKey = at.otherKey, "", ""
	result, err := try(at)
	if other.Key == "" || !errors.Is(err, fs.ErrNotExist) {
		return result, err
	}
	if otherResult, otherErr := try(other); !errors.Is(otherErr, fs.ErrNotExist) {
		return otherResult, otherErr
	}
	return result, err
}

// LogPath spells a location as a path in the log of table: relative if it is inside, and encoded.
func LogPath(table, at Location) string {
	relative := strings.TrimPrefix(at.Key, folderPrefix(table.Key))
	switch {
	case table.Contains(at) && at.Key != table.Key && relative != "" && relative[0] != '/':
		// A colon could be taken for the end of a scheme.
		return strings.ReplaceAll(escapePath(relative), ":", "%3A")
	case at.IsLocal():
		return "file://" + escapePath(at.Key)
	}
	return at.bucketURL() + "/" + escapePath(at.Key)
}

func escapePath(key string) string { return (&url.URL{Path: key}).EscapedPath() }
