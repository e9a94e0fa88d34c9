//go:build slow

package tests

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/deltamount/deltamount/internal/testenv"
	"github.com/deltamount/deltamount/internal/testenv/emulator"
	"github.com/deltamount/deltamount/tests/harness"
)

func TestTwoHundredRacingCommitsInEachCloud(t *testing.T) {
	emulator.EachCloud(t, func(t *testing.T, bucket *emulator.Bucket) { raceWriters(t, bucket, 200) })
}

func TestLargeDropsNeedLittleMemoryAndFewFiles(t *testing.T) {
	const maxMemory, maxOpenFiles = 512_000_000, 256
	for _, drop := range []struct {
		name             string
		rows, partitions int
		partitionBy      []string
	}{
		{"5GB", 110_000_000, 100, nil},
		{"5GB split", 110_000_000, 100, []string{"p"}},
		{"10000 partitions", 10_000_000, 10_000, []string{"p"}},
	} {
		t.Run(drop.name, func(t *testing.T) {
			input, table := filepath.Join(t.TempDir(), "in.parquet"), filepath.Join(t.TempDir(), "t")
			harness.MustCall[struct{}](t, "writing.write_random", peerArgs{"path": input, "rows": drop.rows, "partitions": drop.partitions})
			harness.WriteDelta(t, harness.DeltaWrite{Path: table, SQL: fmt.Sprintf("FROM '%s' LIMIT 0", input), PartitionBy: drop.partitionBy})
			daemon := harness.NewDaemon(t, table)
			daemon.Program = harness.ReleaseBinary(t)
			daemon.Start()
			harness.Check(t, unix.Prlimit(daemon.PID(), unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: maxOpenFiles, Max: maxOpenFiles}, nil))
			testenv.Output(t, testenv.Command(t, "cp", input, daemon.Path("drop")))

			info, err := os.Stat(input)
			harness.Check(t, err)
			peak := daemon.PeakMemory()
			if t.Logf("%d MB dropped in %d MB of memory", info.Size()/1e6, peak/1e6); peak > maxMemory {
				t.Errorf("that is more than %d MB", maxMemory/1_000_000)
			}
			const sums = "SELECT count(*) AS n, count(DISTINCT p) AS parts, bit_xor(hash(id, p, text, a, b, c)) AS digest FROM '%s'"
			got, want := harness.Query(t, fmt.Sprintf(sums, daemon.Path("latest", "*.parquet"))), harness.Query(t, fmt.Sprintf(sums, input))
			if !slices.Equal(got, want) {
				t.Errorf("the table has %s, want %s", got, want)
			}
		})
	}
}
