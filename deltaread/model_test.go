package deltaread_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/internal/testenv/logtest"
)

// TestRandomHistories follows a growing log, with checkpoints, compactions and caches of all sizes,
// and compares versions with a map of the live files.
func TestRandomHistories(t *testing.T) {
	for seed := range uint64(18) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			if seed%2 == 1 {
				deltaread.PassOverCheckpoints(t)
			}
			table := logtest.New(t)
			table.Commit(logtest.Protocol, logtest.Metadata(nil, "part"))
			budget := []int64{0, 200 << 10, ampleCache}[seed%3]
			log := openWith(t, table.Dir, storage.Config{}, budget)
			history := []map[int]delta.Add{{}}
			for version := int64(1); version <= 40; version++ {
				live := maps.Clone(history[version-1])
				for _, file := range random.Perm(60)[:random.IntN(1<<random.IntN(6))] {
					if delete(live, file); random.IntN(3) > 0 {
						live[file] = randomAdd(random, file, version)
					}
				}
				history = append(history, live)
				table.Commit(difference(random, history[version-1], live)...)
				switch first := random.Int64N(version) + 1; {
				case random.IntN(12) == 0:
					writeCheckpoint(t, table.Dir, version)
				case random.IntN(6) == 0 && first < version:
					name := delta.VersionPrefix(first) + "." + delta.VersionPrefix(version) + ".compacted.json"
					table.Write(name, strings.Join(difference(random, history[first-1], live), "\n"))
				}
				for _, chosen := range []int64{version, random.Int64N(version)}[:random.IntN(3)] {
					state := stateOf(t, log.refresh(), chosen)
					var want []string
					for _, add := range history[chosen] {
						want = append(want, describeAdd(add))
					}
					if slices.Sort(want); !slices.Equal(describeFiles(state), want) {
						t.Fatalf("version %d has %q, want %q", chosen, describeFiles(state), want)
					}
					checkState(t, state)
				}
				if used := log.cache.Used(); used > max(budget, 200<<10) {
					t.Fatalf("the cache holds %d bytes, with a budget of %d", used, budget)
				}
			}
			if skipped := log.refresh().Skipped(); skipped != nil {
				t.Errorf("did without files: %q", skipped)
			}
		})
	}
}

func randomAdd(random *rand.Rand, file int, version int64) delta.Add {
	add := delta.Add{
		Path: fmt.Sprintf("a%%20b/%d", file), Size: random.Int64N(1000), ModificationTime: version,
		PartitionValues: delta.PartitionValues{"part": []string{"", "x", "y"}[file%3]},
	}
	if random.IntN(3) == 0 {
		add.DeletionVector = &delta.DeletionVector{StorageType: "p", PathOrInlineDV: "/vectors", Offset: new(int32(version))}
	}
	return add
}

// difference is a valid commit from one set of files to another, in any order and spelling.
func difference(random *rand.Rand, before, after map[int]delta.Add) []string {
	lines := []string{`{"commitInfo":{}}`}
	for _, file := range slices.Sorted(maps.Keys(before)) {
		old := before[file]
		if add, stays := after[file]; !stays || add.DeletionVector.ID() != old.DeletionVector.ID() {
			path := []string{old.Path, strings.Replace(old.Path, "%20", " ", 1)}[random.IntN(2)]
			lines = append(lines, logtest.Line(delta.Action{Remove: &delta.Remove{Path: path, DeletionVector: old.DeletionVector}}))
		}
	}
	for _, file := range slices.Sorted(maps.Keys(after)) {
		if add := after[file]; describeAdd(add) != describeAdd(before[file]) {
			lines = append(lines, logtest.Line(delta.Action{Add: &add}))
		}
	}
	random.Shuffle(len(lines), func(i, j int) { lines[i], lines[j] = lines[j], lines[i] })
	return lines
}
