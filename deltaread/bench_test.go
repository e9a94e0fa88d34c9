package deltaread_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/testenv/logtest"
	"github.com/deltamount/deltamount/parquetwrite/checkpoint"
)

func sampleAdd(random *rand.Rand, partitions int) *delta.Add {
	part := fmt.Sprint(random.IntN(partitions))
	return &delta.Add{
		Path:            fmt.Sprintf("part=%s/part-00001-%016x%016x-c000.snappy.parquet", part, random.Uint64(), random.Uint64()),
		PartitionValues: delta.PartitionValues{"part": part}, Size: random.Int64N(1 << 27), ModificationTime: 1.7e12 + random.Int64N(1e9),
		Stats: fmt.Sprintf(`{"numRecords":%d,"minValues":{"id":0},"maxValues":{"id":%[1]d},"nullCount":{"id":0}}`, 1+random.IntN(1e6)),
	}
}

// writeAdds gives a table a checkpoint of so many files as its version 0.
func writeAdds(t testing.TB, table *logtest.Table, files int, next func() *delta.Add) {
	log := open(t, table.Dir)
	check(t, checkpoint.WriteActions(t.Context(), log.stores, log.Root(), 0, func(yield func(delta.Action, error) bool) {
		more := yield(delta.ParseAction([]byte(logtest.Protocol))) && yield(delta.ParseAction([]byte(logtest.Metadata(nil, "part"))))
		for i := 0; i < files && more; i++ {
			more = yield(delta.Action{Add: next()}, nil)
		}
	}))
}

func checkpointedTable(t testing.TB, files int) *logtest.Table {
	table, random := logtest.New(t).Create(), rand.New(rand.NewPCG(1, 2))
	writeAdds(t, table, files, func() *delta.Add { return sampleAdd(random, 1000) })
	return table
}

func BenchmarkMillionFiles(b *testing.B) {
	table := checkpointedTable(b, 1_000_000)
	b.Run("header", func(b *testing.B) {
		for b.Loop() {
			_, err := open(b, table.Dir).refresh().Header(b.Context(), 0)
			check(b, err)
		}
	})
	b.Run("state", func(b *testing.B) {
		for b.Loop() {
			open(b, table.Dir).latest()
		}
	})
	b.Run("state and statistics", func(b *testing.B) {
		for b.Loop() {
			state := open(b, table.Dir).latest()
			for f := range state.Files() {
				state.StatsNameEveryColumn(b.Context(), f)
			}
		}
	})
	b.Run("new commit", func(b *testing.B) {
		log := open(b, table.Dir)
		log.latest()
		for b.Loop() {
			table.Append(1)
			log.latest()
		}
	})
	b.Run("next checkpoint", func(b *testing.B) {
		for b.Loop() {
			writeCheckpoint(b, table.Append(1).Dir, table.Next-1)
		}
	})
}

func BenchmarkRandomVersions(b *testing.B) {
	table, random := checkpointedTable(b, 1), rand.New(rand.NewPCG(3, 4))
	for table.Next < 2000 {
		table.Commit(`{"commitInfo":{"timestamp":1,"operation":"WRITE","operationParameters":{"mode":"Append"}}}`,
			logtest.Line(delta.Action{Add: sampleAdd(random, 1)}))
		if table.Next%100 == 0 {
			writeCheckpoint(b, table.Dir, table.Next-1)
		}
	}
	for b.Loop() {
		versions := open(b, table.Dir).refresh()
		for range 100 {
			stateOf(b, versions, random.Int64N(2000))
		}
	}
}

func BenchmarkLongLogWithoutCheckpoint(b *testing.B) {
	table := logtest.New(b).Create().Append(100_000)
	b.Run("list", func(b *testing.B) {
		for b.Loop() {
			open(b, table.Dir).refresh()
		}
	})
	b.Run("state", func(b *testing.B) {
		for b.Loop() {
			open(b, table.Dir).latest()
		}
	})
}
