package mountcmd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/deltamount/deltamount/fusefs"
	"github.com/deltamount/deltamount/internal/parallel"
	"github.com/deltamount/deltamount/internal/storage"
)

func parseSources(byName map[string]string) ([]fusefs.Source, error) {
	var sources []fusefs.Source
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		if byName[name] == "" {
			return nil, errors.New("SOURCE is empty: give the path or URL of a table, or of a folder of tables")
		}
		location, err := storage.ParseLocation(byName[name])
		if err != nil {
			return nil, err
		}
		sources = append(sources, fusefs.Source{Name: name, Location: location})
	}
	return sources, nil
}

// checkSources fails unless every source can be listed, so that a mistake shows at once and not as EIO.
func (m *mount) checkSources(ctx context.Context) error {
	return parallel.Each(ctx, len(m.roots), m.roots, func(ctx context.Context, source fusefs.Source) error {
		return m.checkSource(ctx, source.Location)
	})
}

func (m *mount) checkSource(ctx context.Context, at storage.Location) error {
	if at.IsLocal() {
		dir, err := os.OpenFile(at.Key, os.O_RDONLY|unix.O_DIRECTORY, 0)
		if err != nil {
			return fmt.Errorf("cannot read the source %s (%w): give the folder of a table, or a folder of tables", at, errors.Unwrap(err))
		}
		return dir.Close()
	}
	for _, err := range m.stores.List(ctx, at, "") {
		if err != nil {
			return fmt.Errorf("cannot list the source (%w): check its URL and your credentials", err)
		}
		return nil
	}
	// A cloud cannot tell a misspelled folder from one that awaits its first table.
	m.logger.Info("the source is empty", "source", at.String())
	if m.daemon {
		fmt.Fprintf(os.Stderr, "deltamount: %s is empty: check its spelling, unless you mean to start a table there\n", at)
	}
	return nil
}
