package tests

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/testenv/emulator"
	"github.com/deltamount/deltamount/tests/harness"
)

// sharedTable is a table of ids, holding 0, that several programs write to. Its bucket is nil on local disk.
type sharedTable struct {
	t      *testing.T
	bucket *emulator.Bucket
	url    string
	inputs string // holds N.parquet, with the id N
}

func newSharedTable(t *testing.T, bucket *emulator.Bucket, inputs int) *sharedTable {
	table := &sharedTable{t, bucket, filepath.Join(t.TempDir(), "t"), t.TempDir()}
	harness.WriteDelta(t, harness.DeltaWrite{Path: table.url, SQL: "SELECT 0::BIGINT AS id"})
	harness.MustCall[struct{}](t, "writing.write_ids", peerArgs{"directory": table.inputs, "count": inputs})
	if bucket != nil {
		// At the top, since deltalake 1.5 leaves the table's folder out of its commits' keys in Azure.
		harness.Check(t, bucket.Upload(table.url, ""))
		table.url = bucket.URL("")
	}
	return table
}

func (s *sharedTable) mount() *harness.Daemon {
	if s.bucket == nil {
		return harness.Mount(s.t, s.url)
	}
	return mountWithEnv(s.t, s.bucket, s.url)
}

func (s *sharedTable) drop(daemon *harness.Daemon, id int) error {
	name := fmt.Sprint(id, ".parquet")
	return dropCopy(filepath.Join(s.inputs, name), daemon.Path("drop", name))
}

// wantCommits checks that the log has versions 0 to last and no other, and that each added its one id.
func (s *sharedTable) wantCommits(last int) {
	s.t.Helper()
	dir := s.url
	if s.bucket != nil {
		dir = s.t.TempDir()
		harness.Check(s.t, s.bucket.Download("", dir))
	}
	for version := range int64(last + 2) {
		if _, err := os.Stat(filepath.Join(dir, delta.LogDir, delta.CommitName(version))); (err == nil) != (version <= int64(last)) {
			s.t.Errorf("version %d, in a log that should end at %d: %v", version, last, err)
		}
	}
	harness.WantRows(s.t, dir, fmt.Sprintf("SELECT range AS id FROM range(%d)", last+1), harness.Deltalake)
}

// raceWriters has three mounts and deltalake share some commits. deltalake cannot reach the GCS
// emulator, so a fourth mount takes its place there.
func raceWriters(t *testing.T, bucket *emulator.Bucket, commits int) {
	table := newSharedTable(t, bucket, commits)
	var shares [4][]int
	for id := 1; id <= commits; id++ {
		shares[id%4] = append(shares[id%4], id)
	}
	var writers []func() error
	for i, ids := range shares {
		if i == 0 && (bucket == nil || bucket.PeerOptions() != nil) {
			args := peerArgs{"path": table.url, "ids": ids}
			if bucket != nil {
				args["storage"] = bucket.PeerOptions()
			}
			writers = append(writers, func() error {
				_, err := harness.Call[struct{}](t, "writing.append_each", args)
				return err
			})
			continue
		}
		daemon := table.mount()
		writers = append(writers, func() error {
			for _, id := range ids {
				if err := table.drop(daemon, id); err != nil {
					return err
				}
			}
			return nil
		})
	}
	var group errgroup.Group
	for _, writer := range writers {
		group.Go(writer)
	}
	harness.Check(t, group.Wait())
	table.wantCommits(commits)
}

func TestThreeMountsAndDeltalakeAppendAtOnce(t *testing.T) {
	t.Parallel()
	raceWriters(t, nil, 200)
	emulator.EachCloud(t, func(t *testing.T, bucket *emulator.Bucket) { raceWriters(t, bucket, 24) })
}

func TestFailureAtEachStepOfAWrite(t *testing.T) {
	t.Parallel()
	for label, commits := range map[string]int{"write.store": 0, "write.stored": 0, "commit.create": 0, "commit.created": 1} {
		table := newSharedTable(t, nil, 1)
		command := harness.Deltamount(t, "write", table.url, filepath.Join(table.inputs, "1.parquet"))
		command.Env = append(command.Env, "DELTAMOUNT_FAULT=fail "+label+" 1")
		if outcome := harness.Run(t, command); (outcome.Status == 0) != (commits == 1) {
			t.Errorf("%s: %+v", label, outcome)
		}
		table.wantCommits(commits)
		if files := strings.Join(harness.Names(t, table.url), " "); strings.Count(files, ".parquet") != 1+commits {
			t.Errorf("%s leaves %s", label, files)
		}
	}
}
