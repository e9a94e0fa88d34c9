package deltaread_test

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/testenv"
)

func TestCorpus(t *testing.T) {
	dir, tables := testenv.Corpus(t)
	vectors := 0
	for name, want := range tables {
		t.Run(name, func(t *testing.T) {
			log := open(t, filepath.Join(dir, name))
			versions, err := log.Refresh(t.Context())
			if cause, refused := testenv.LogRefusals[name]; refused {
				if err == nil {
					_, err = versions.State(t.Context(), versions.Latest())
				}
				wantError(t, err, cause)
				return
			}
			check(t, err)
			if want.Refuse != "" {
				return // for what its data files hold, which the log does not show
			}
			if versions.Latest() != want.Latest || !slices.Equal(versions.All(), want.Versions) {
				t.Fatalf("versions %v up to %d, want %v", versions.All(), versions.Latest(), want.Versions)
			}
			for _, version := range versions.All() {
				state := stateOf(t, versions, version)
				if snapshot, ok := want.Snapshots[version]; ok && state.Len() != snapshot.LiveFiles {
					t.Errorf("version %d has %d files, want %d", version, state.Len(), snapshot.LiveFiles)
				}
				_, err := versions.Summary(t.Context(), version)
				check(t, err)
				checkState(t, state)
				vectors += readVectors(t, log, state)
			}
			checkNothingSkipped(t, versions)
			for _, version := range versions.Checkpoints() {
				checkAgainstCommits(t, log.Root().Key, version)
			}
		})
	}
	if vectors == 0 {
		t.Error("read no deletion vector")
	}
}

func checkNothingSkipped(t *testing.T, versions *deltaread.Versions) {
	for _, cause := range versions.Skipped() {
		if !strings.Contains(cause, "not reconciled") {
			t.Errorf("did without a file: %s", cause)
		}
	}
}

func readVectors(t *testing.T, log *reader, state *deltaread.State) (count int) {
	for f := range state.Files() {
		vector := f.DeletionVector()
		if vector == nil {
			continue
		}
		if path, err := vector.Path(); err == nil {
			if _, err := os.Stat(filepath.Join(log.Root().Key, path)); err != nil {
				continue // a table with only its log
			}
		}
		_, err := deltaread.ReadDeletionVector(t.Context(), log.stores, log.Root(), vector)
		check(t, err)
		count++
	}
	return count
}

// checkAgainstCommits reads a version from its checkpoint alone, and from commits alone.
func checkAgainstCommits(t *testing.T, dir string, version int64) {
	fresh := open(t, dir).refresh()
	checkpointed := stateOf(t, fresh, version)
	checkNothingSkipped(t, fresh)
	commitsOnly := fresh.CommitsOnly()
	if !commitsOnly.Has(version) {
		return
	}
	replayed := stateOf(t, commitsOnly, version)
	sameWriter := checkpointed.Metadata.ID == replayed.Metadata.ID // one log was pieced together from two
	if !slices.Equal(fingerprints(checkpointed), fingerprints(replayed)) ||
		!maps.Equal(checkpointed.Domains, replayed.Domains) ||
		sameWriter && !maps.Equal(checkpointed.Metadata.Configuration, replayed.Metadata.Configuration) ||
		!slices.Equal(checkpointed.Partitioning, replayed.Partitioning) ||
		!slices.Equal(checkpointed.Protocol.WriterFeatures, replayed.Protocol.WriterFeatures) {
		t.Errorf("version %d differs between its checkpoint and its commits", version)
	}
	for f := range checkpointed.Files() {
		for same := range replayed.Find(uint32(f.Fingerprint())) {
			if checkpointed.StatsNameEveryColumn(t.Context(), f) && !replayed.StatsNameEveryColumn(t.Context(), same) {
				t.Errorf("only the checkpoint's statistics vouch for %s", f.Path())
			}
		}
	}
}

func fingerprints(state *deltaread.State) (all []uint64) {
	for f := range state.Files() {
		all = append(all, f.Fingerprint())
	}
	slices.Sort(all)
	return all
}
