package mountcmd

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/deltamount/deltamount/internal/storage"
)

const maxConfigSize = 1 << 20

// configFile holds the keys of the config file that are not flags.
type configFile struct {
	MountPoint string            `toml:"mount-point"`
	Source     string            `toml:"source"`
	Sources    map[string]string `toml:"sources"`
	storage.Config
}

// readConfig takes from the config file, if there is one, whatever no flag or option has set.
// Its errors name keys and lines but quote no line, since the file holds secrets.
func (s *settings) readConfig() error {
	if s.config == "" {
		return nil
	}
	path, err := filepath.Abs(string(s.config))
	if err != nil {
		return err
	}
	s.config = localPath(path)
	text, err := readText(path)
	if err != nil {
		return fmt.Errorf("cannot read the config file: %w", err)
	}

	file, err := s.decodeConfig(text)
	if err == nil {
		err = s.takeSources(file)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	s.storage.Stores = file.Stores
	for i, store := range file.Stores {
		s.storage.Stores[i].CredentialsFile = relativeTo(filepath.Dir(path), store.CredentialsFile)
	}
	return nil
}

// decodeConfig reads the text twice, to tell bad syntax from a value of the wrong kind.
func (s *settings) decodeConfig(text string) (file configFile, err error) {
	var values map[string]any
	if err := toml.Unmarshal([]byte(text), &values); err != nil {
		if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, _ := syntax.Position()
			err = fmt.Errorf("line %d: %s", line, strings.TrimPrefix(syntax.Error(), "toml: "))
		}
		return file, err
	}
	err = toml.NewDecoder(strings.NewReader(text)).DisallowUnknownFields().Decode(&file)
	if others, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		err = s.setFromKeys(values, others.Errors)
	} else if misfit, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := misfit.Position()
		err = fmt.Errorf("line %d: %s: this is the wrong kind of value; text goes in quotes, true and false do not, and sources go one to a line under [sources]",
			line, strings.Join(misfit.Key(), "."))
	}
	return file, err
}

// readText reads a small file in UTF-8, or in the encoding that its byte-order mark names.
func readText(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxConfigSize+1))
	if len(text) > maxConfigSize {
		return "", fmt.Errorf("%s is larger than %s", path, byteSize(maxConfigSize))
	}
	return string(text), err
}

// setFromKeys sets a flag from each key that configFile has no field for.
func (s *settings) setFromKeys(values map[string]any, keys []toml.DecodeError) error {
	for _, key := range keys {
		name := strings.Join(key.Key(), ".")
		line, _ := key.Position()
		flag := s.lookup(name)
		if last := key.Key()[len(key.Key())-1]; flag == nil && s.lookup(last) != nil {
			return fmt.Errorf("line %d: unknown key %q; move %s above the first [section]", line, name, last)
		}
		if flag == nil || name == "config" {
			return fmt.Errorf("line %d: unknown key %q", line, name)
		}
		if flag.Changed {
			continue
		}
		if err := setFromValue(flag, values[name], filepath.Dir(string(s.config))); err != nil {
			return fmt.Errorf("line %d: %s: %w", line, name, err)
		}
	}
	return nil
}

func setFromValue(flag *pflag.Flag, value any, folder string) error {
	switch value := value.(type) {
	case string:
		switch flag.Value.(type) {
		case *localPath, *locations:
			value = relativeTo(folder, value)
		}
		return setFlag(flag, value)
	case []any:
		if _, repeatable := flag.Value.(*locations); repeatable {
			for _, item := range value {
				if err := setFromValue(flag, item, folder); err != nil {
					return err
				}
			}
			return nil
		}
	case bool, int64:
		switch flag.Value.(type) {
		case *localPath, *locations, *fileMode: // as a number, a mode could be decimal or octal
		default:
			return setFlag(flag, fmt.Sprint(value))
		}
	}
	return errors.New("want one value, in quotes")
}

func (s *settings) takeSources(file configFile) error {
	folder := filepath.Dir(string(s.config))
	s.mountPoint = relativeTo(folder, file.MountPoint)
	s.sources = map[string]string{}
	if file.Source != "" {
		if len(file.Sources) > 0 {
			return errors.New("give either source or [sources], not both")
		}
		s.sources[""] = relativeTo(folder, file.Source)
	}
	for name, source := range file.Sources {
		if s.lookup(name) != nil || name == "mount-point" {
			return fmt.Errorf("%s is a setting, not a source: move it above [sources]", name)
		}
		if name == "" || name[0] == '.' || len(name) > 255 || strings.ContainsAny(name, "/\x00") {
			return fmt.Errorf("the source name %q must be a folder's name, with no slash or leading dot", name)
		}
		if source == "" {
			return fmt.Errorf("the source %q needs a path or a URL", name)
		}
		s.sources[name] = relativeTo(folder, source)
	}
	return nil
}
