package deltaread

import (
	"cmp"
	"context"
	"iter"
	"weak"
)

// State is a version with its live files. It is immutable.
type State struct {
	*Header
	versions      *Versions
	files         *fileSet
	storedColumns columnSet
}

// State fails like Header. Its cost is that of the commits since a version that is in memory, if that
// is less than reading a checkpoint.
func (v *Versions) State(ctx context.Context, version int64) (*State, error) {
	info, err := v.servableInfo(ctx, version)
	if err != nil {
		return nil, v.describe(version, err)
	}
	files, err := load(ctx, v.log.cache, v.key(filesKind, uint64(version)), func(ctx context.Context) (*fileSet, error) {
		return v.replayFiles(ctx, version)
	})
	if err != nil {
		return nil, v.describe(version, err)
	}
	if version == v.latest && v.table.heldFiles() != files {
		held := weak.Make(files)
		v.table.newestFiles.Store(&held)
	}
	return &State{&info.header, v, files, info.definition.storedColumns}, nil
}

func (t *incarnation) heldFiles() *fileSet {
	if held := t.newestFiles.Load(); held != nil {
		return held.Value()
	}
	return nil
}

func (v *Versions) replayFiles(ctx context.Context, version int64) (*fileSet, error) {
	held := v.table.heldFiles()
	inMemory := newMemory(func(version int64) (*fileSet, bool) {
		if held != nil && held.version == version {
			return held, true
		}
		return lookUp[*fileSet](v.log.cache, v.key(filesKind, uint64(version)))
	})
	var files *fileSet
	_, err := v.replay(ctx, version, inMemory.has, func(p plan) (err error) {
		if files = cmp.Or(inMemory.found[p.start], &fileSet{}); p.checkpoint != nil {
			if files, err = p.versions.loadCheckpointFiles(ctx, p.checkpoint); err != nil {
				return err
			}
		}
		return p.eachBatch(ctx, func(commits []*commit) { files = files.with(commits) })
	})
	if err != nil {
		return nil, err
	}
	return &fileSet{version, files.layers}, nil
}

// Len counts the live files.
func (s *State) Len() (count int) {
	for _, l := range s.files.layers {
		count += l.live()
	}
	return count
}

// Files yields the live files in the order in which they were logged. That may differ between two
// States of one version, if only one of them came from a checkpoint.
func (s *State) Files() iter.Seq[File] { return s.files.from(place{}) }

// After yields the files that follow the one with f's path, or none if there is no such file.
func (s *State) After(f File) iter.Seq[File] {
	at, ok := s.files.find(f.pathKey())
	if !ok {
		return s.files.from(place{layer: len(s.files.layers)})
	}
	return s.files.from(place{at.layer, at.position + 1})
}

// Find yields the files for which uint32(Fingerprint()) is key, without a scan.
func (s *State) Find(key uint32) iter.Seq[File] {
	return func(yield func(File) bool) {
		for _, l := range s.files.layers {
			for position := range l.withFingerprint(key) {
				if !l.dead.Contains(position) && !yield(l.file(position)) {
					return
				}
			}
		}
	}
}
