package deltaread

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"

	"github.com/deltamount/deltamount/internal/delta"
)

// Header is a version without its files. It is shared: do not change it.
type Header struct {
	Version int64
	*delta.Definition
	Domains map[string]delta.DomainMetadata // the live ones, by name
	Txns    map[string]delta.Txn            // by application
}

// tableInfo is a version's reconciled actions other than files. It exists even for a version that
// cannot be served, since a later commit may mend that.
type tableInfo struct {
	header     Header
	definition *definition
	err        error // why the header has no Definition
}

// definition is shared by the versions between two changes of protocol or metadata, and parsed once.
type definition struct {
	protocol *delta.Protocol
	metadata *delta.Metadata

	once          sync.Once
	parsed        *delta.Definition
	storedColumns columnSet
	err           error
}

func (d *definition) parse() (*delta.Definition, error) {
	d.once.Do(func() {
		if missing := d.missingAction(); missing != "" {
			d.err = fmt.Errorf("the log has no %s action", missing)
		} else if d.parsed, d.err = delta.NewDefinition(*d.protocol, *d.metadata); d.err == nil {
			d.storedColumns = schemaColumns(d.parsed.StoredColumns(), d.parsed.Mapping, 0)
		}
	})
	return d.parsed, d.err
}

func (d *definition) missingAction() string {
	switch {
	case d.metadata == nil:
		return "metaData"
	case d.protocol == nil:
		return "protocol"
	default:
		return ""
	}
}

func (d *definition) Weight() int64 {
	const fixedWeight, parsedPerByte = 1000, 8
	if d.metadata == nil {
		return fixedWeight
	}
	return int64(fixedWeight + parsedPerByte*len(d.metadata.SchemaString))
}

func (t *tableInfo) Weight() int64 {
	return int64(100 * (1 + len(t.header.Txns) + len(t.header.Domains)))
}

func (t *tableInfo) sharedParts() []weighed { return []weighed{t.definition} }

func emptyInfo() *tableInfo { return &tableInfo{definition: &definition{}} }

// with returns a copy with actions applied. It copies only the maps that they change.
func (t *tableInfo) with(actions []delta.Action) *tableInfo {
	next := *t
	header := &next.header
	protocol, metadata := t.definition.protocol, t.definition.metadata
	var ownTxns, ownDomains bool
	for _, action := range actions {
		protocol, metadata = cmp.Or(action.Protocol, protocol), cmp.Or(action.Metadata, metadata)
		if txn := action.Txn; txn != nil {
			own(&header.Txns, &ownTxns)[txn.AppID] = *txn
		}
		if domain := action.DomainMetadata; domain != nil && domain.Removed {
			delete(own(&header.Domains, &ownDomains), domain.Domain)
		} else if domain != nil {
			own(&header.Domains, &ownDomains)[domain.Domain] = *domain
		}
	}
	if protocol != t.definition.protocol || metadata != t.definition.metadata {
		next.definition = &definition{protocol: protocol, metadata: metadata}
	}
	return &next
}

func own[T any](shared *map[string]T, owned *bool) map[string]T {
	if !*owned {
		private := make(map[string]T, len(*shared)+1)
		maps.Copy(private, *shared)
		*shared, *owned = private, true
	}
	return *shared
}

// Header fails, naming the cause, if the version cannot be read exactly. It decodes no file action of
// a checkpoint.
func (v *Versions) Header(ctx context.Context, version int64) (*Header, error) {
	info, err := v.servableInfo(ctx, version)
	if err != nil {
		return nil, v.describe(version, err)
	}
	return &info.header, nil
}

func (v *Versions) servableInfo(ctx context.Context, version int64) (*tableInfo, error) {
	info, err := v.info(ctx, version)
	if err != nil {
		return nil, err
	}
	return info, info.err
}

func (v *Versions) info(ctx context.Context, version int64) (*tableInfo, error) {
	if !v.Has(version) {
		return nil, v.explain(version)
	}
	return load(ctx, v.log.cache, v.key(headerKind, uint64(version)), func(ctx context.Context) (*tableInfo, error) {
		var info *tableInfo
		inMemory := newMemory(func(version int64) (*tableInfo, bool) {
			info, ok := lookUp[*tableInfo](v.log.cache, v.key(headerKind, uint64(version)))
			return info, ok && !errors.Is(info.err, delta.ErrUnsupported) // see errForeignCommits
		})
		skipped, err := v.replay(ctx, version, inMemory.has, func(p plan) error {
			if info = cmp.Or(inMemory.found[p.start], emptyInfo()); p.checkpoint != nil {
				contents, err := p.versions.openCheckpoint(ctx, p.checkpoint)
				if err != nil {
					return err
				}
				info = contents.info
			}
			return p.eachBatch(ctx, func(commits []*commit) {
				var actions []delta.Action
				for _, commit := range commits {
					actions = append(actions, commit.tableActions...)
				}
				info = info.with(actions)
			})
		})
		if err != nil {
			return nil, err
		}
		info = info.with(nil)
		info.header.Version = version
		info.header.Definition, err = info.definition.parse()
		info.err = afterSkipping(skipped, err)
		return info, nil
	})
}
