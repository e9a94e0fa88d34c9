package mountcmd

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/pflag"
)

// setFlag sets a flag from a config file or a mount option, where a switch is spelled with a value.
func setFlag(flag *pflag.Flag, text string) error {
	err := flag.Value.Set(text)
	if err != nil && flag.Value.Type() == "bool" {
		return errors.New("want true or false")
	}
	return err
}

// The types of settings that pflag lacks.

type localPath string

func (localPath) Type() string     { return "path" }
func (p localPath) String() string { return string(p) }

func (p *localPath) Set(text string) error {
	*p = localPath(text)
	return nil
}

// locations are paths or URLs, as the user gave them.
type locations []string

func (locations) Type() string     { return "locations" }
func (l locations) String() string { return strings.Join(l, " ") }

func (l *locations) Set(text string) error {
	if text == "" {
		return errors.New("want a path or a URL")
	}
	*l = append(*l, text)
	return nil
}

// relativeTo anchors a relative path in a folder, and "~/" in the home directory. URLs stay as they are.
func relativeTo(folder, text string) string {
	if rest, ok := strings.CutPrefix(text, "~/"); ok {
		return filepath.Join(os.Getenv("HOME"), rest)
	}
	if text == "" || filepath.IsAbs(text) || strings.Contains(text, ":/") {
		return text
	}
	return filepath.Join(folder, text)
}

type byteSize int64

func (byteSize) Type() string     { return "size" }
func (b byteSize) String() string { return humanize.IBytes(uint64(b)) }

func (b *byteSize) Set(text string) error {
	size, err := humanize.ParseBytes(text)
	// The parser drops commas, and would take 1,5GB for 15GB.
	if err != nil || size == 0 || size > math.MaxInt64 || strings.Contains(text, ",") {
		return errors.New("want a size such as 500MB or 1.5GiB")
	}
	*b = byteSize(size)
	return nil
}

type duration time.Duration

func (duration) Type() string     { return "duration" }
func (d duration) String() string { return time.Duration(d).String() }

func (d *duration) Set(text string) error {
	parsed, err := time.ParseDuration(text)
	if err != nil || parsed < 0 {
		return errors.New("want a duration in ms, s, m or h, such as 30s or 5m")
	}
	*d = duration(parsed)
	return nil
}

type accountID uint32

func (accountID) Type() string      { return "id" }
func (id accountID) String() string { return strconv.FormatUint(uint64(id), 10) }

func (id *accountID) Set(text string) error {
	number, err := strconv.ParseUint(text, 10, 32)
	if err != nil {
		return errors.New("want the number of a user or a group, as 'id' prints it")
	}
	*id = accountID(number)
	return nil
}

type fileMode os.FileMode

func (fileMode) Type() string     { return "mode" }
func (m fileMode) String() string { return fmt.Sprintf("%04o", uint32(m)) }

func (m *fileMode) Set(text string) error {
	bits, err := strconv.ParseUint(text, 8, 9)
	if err != nil {
		return errors.New("want an octal mode such as 0750")
	}
	*m = fileMode(bits)
	return nil
}

type logLevel slog.Level

func (logLevel) Type() string     { return "level" }
func (l logLevel) String() string { return slog.Level(l).String() }

func (l *logLevel) Set(text string) error {
	if (*slog.Level)(l).UnmarshalText([]byte(text)) != nil {
		return errors.New("want debug, info, warn or error")
	}
	return nil
}

type logFormat string

func (logFormat) Type() string     { return "format" }
func (f logFormat) String() string { return string(f) }

func (f *logFormat) Set(text string) error {
	if text != "text" && text != "json" {
		return errors.New("want text or json")
	}
	*f = logFormat(text)
	return nil
}
