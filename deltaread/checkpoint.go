package deltaread

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/deltamount/deltamount/deltaread/internal/columnar"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/storage"
)

// checkpointContents is a checkpoint without its file actions.
type checkpointContents struct {
	info     *tableInfo
	sidecars []*delta.Sidecar
}

func (c *checkpointContents) Weight() int64 { return c.info.Weight() + int64(150*len(c.sidecars)) }

func (c *checkpointContents) sharedParts() []weighed { return c.info.sharedParts() }

func (c checkpoint) isJSON() bool { return strings.HasSuffix(c[0].listedName, ".json") }

// describe names the checkpoint in an error, and lets replay do without it if it is at fault.
func (c checkpoint) describe(err error) error {
	if err == nil {
		return nil
	}
	return markUnreadable(c.id(), fmt.Errorf("the checkpoint of version %d: %w", c.version(), err))
}

func (v *Versions) openCheckpoint(ctx context.Context, c checkpoint) (*checkpointContents, error) {
	return load(ctx, v.log.cache, v.key(checkpointKind, c.id()), func(ctx context.Context) (*checkpointContents, error) {
		contents, err := v.readContents(ctx, c)
		return contents, c.describe(err)
	})
}

func (v *Versions) readContents(ctx context.Context, c checkpoint) (*checkpointContents, error) {
	actions, err := v.readTableActions(ctx, c)
	if err != nil {
		return nil, err
	}
	contents := &checkpointContents{info: emptyInfo().with(actions)}
	for _, action := range actions {
		if action.Sidecar != nil {
			contents.sidecars = append(contents.sidecars, action.Sidecar)
		}
		if marker := action.CheckpointMetadata; marker != nil && marker.Version != c.version() {
			return nil, fmt.Errorf("%w: it holds version %d", delta.ErrInvalidLog, marker.Version)
		}
	}
	if missing := contents.info.definition.missingAction(); missing != "" {
		return nil, fmt.Errorf("%w: the checkpoint has no %s action", delta.ErrInvalidLog, missing)
	}
	return contents, nil
}

func (v *Versions) readJSONCheckpoint(ctx context.Context, c checkpoint) (*commit, error) {
	commits, err := loadAll(ctx, v, commitKind, c, v.log.readCommit)
	if err != nil {
		return nil, err
	}
	return commits[0], nil
}

func (v *Versions) readTableActions(ctx context.Context, c checkpoint) ([]delta.Action, error) {
	if c.isJSON() {
		top, err := v.readJSONCheckpoint(ctx, c)
		if err != nil {
			return nil, err
		}
		return top.tableActions, nil
	}
	groups, err := v.rowGroups(ctx, c, nil)
	if err != nil {
		return nil, err
	}
	found := make([][]delta.Action, len(groups))
	err = v.log.inParallel(ctx, len(groups), func(ctx context.Context, i int) error {
		file := groups[i].file
		fields := []*columnar.Field{
			file.Field("protocol"), file.Field("metaData"), file.Field("txn"), file.Field("domainMetadata"),
			file.Field("sidecar").Select("path"), file.Field("checkpointMetadata").Select("version"),
		}
		return groups[i].read(ctx, fields, func(group *columnar.Group) error {
			for _, field := range fields {
				for _, record := range group.Records(nil, field) {
					action, err := delta.ParseAction(record)
					if err != nil {
						return fmt.Errorf("%w: %w", delta.ErrInvalidLog, err)
					}
					found[i] = append(found[i], action)
				}
			}
			return nil
		})
	})
	return slices.Concat(found...), err
}

// rowGroup is one row group of a checkpoint's part or sidecar.
type rowGroup struct {
	name  string
	file  *columnar.File
	index int
}

// read gives decode access to some fields, and names the file in any error.
func (g rowGroup) read(ctx context.Context, fields []*columnar.Field, decode func(*columnar.Group) error) error {
	group, err := g.file.Group(ctx, g.index, fields...)
	if err == nil {
		defer group.Close()
		err = guarded(func() error { return decode(group) })
	}
	if err != nil {
		return fmt.Errorf("%s: %w", g.name, err)
	}
	return nil
}

func guarded(decode func() error) (err error) {
	defer columnar.Recover(&err)
	return decode()
}

// rowGroups reads the footers of a checkpoint's Parquet files and of the given sidecars.
func (v *Versions) rowGroups(ctx context.Context, c checkpoint, sidecars []*delta.Sidecar) ([]rowGroup, error) {
	parts := c
	if c.isJSON() {
		parts = nil
	}
	groups := make([][]rowGroup, len(parts)+len(sidecars))
	err := v.log.inParallel(ctx, len(groups), func(ctx context.Context, i int) (err error) {
		var name string
		var file *columnar.File
		if i < len(parts) {
			name = parts[i].name()
			file, err = load(ctx, v.log.cache, v.key(parquetKind, parts[i].id()), func(ctx context.Context) (*columnar.File, error) {
				return v.log.source(parts[i]).parquet(ctx)
			})
		} else {
			name = storage.Redact(sidecars[i-len(parts)].Path)
			file, err = v.log.openSidecar(ctx, sidecars[i-len(parts)])
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		for index := range file.Groups() {
			groups[i] = append(groups[i], rowGroup{name, file, index})
		}
		return nil
	})
	return slices.Concat(groups...), err
}

// openSidecar takes only the name from the path, since the protocol fixes the folder. So a copied
// table reads its own sidecars, even if its log spells out where they used to be.
func (l *Log) openSidecar(ctx context.Context, sidecar *delta.Sidecar) (*columnar.File, error) {
	name := sidecar.Path[strings.LastIndexByte(sidecar.Path, '/')+1:]
	at, err := l.stores.Locate(l.root, delta.LogDir+"/"+delta.SidecarDir+"/"+name)
	if err != nil {
		return nil, err
	}
	object, err := l.stores.Stat(ctx, at)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: the sidecar is missing", delta.ErrInvalidLog)
	} else if err != nil {
		return nil, err
	}
	return source{l.stores, at, stampOf(object)}.parquet(ctx)
}

// fileGroups lists the row groups that may hold a checkpoint's file actions.
func (v *Versions) fileGroups(ctx context.Context, c checkpoint) ([]rowGroup, error) {
	contents, err := v.openCheckpoint(ctx, c)
	if err != nil {
		return nil, err
	}
	return v.rowGroups(ctx, c, contents.sidecars)
}
