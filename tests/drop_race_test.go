package tests

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path"
	"sync"
	"testing"

	"github.com/deltamount/deltamount/tests/harness"
)

// jostler drops ids that nobody else has, under a few names that everybody uses.
type jostler struct {
	dropTable
	random *rand.Rand
	name   string // for what only it writes
}

func (j jostler) sharedName() string {
	return fmt.Sprintf("drop/d%d/f%d", j.random.IntN(2), j.random.IntN(2))
}

// drop returns nil if the id was acknowledged.
func (j jostler) drop(id int64) error {
	content, target := idFile(j.t, id), j.sharedName()
	_ = os.Mkdir(j.path(path.Dir(target)), 0o755) // usually it is there
	switch j.random.IntN(4) {
	case 0:
		waiting := "drop/." + j.name
		if err := j.try(waiting, content); err != nil {
			return err
		}
		return j.move(waiting, target)
	case 1:
		job := "stage/" + j.name
		if err := errors.Join(os.MkdirAll(j.path(job), 0o755), j.try(job+"/a", content)); err != nil {
			return err
		}
		return j.move(job, path.Dir(target))
	}
	file, err := os.Create(j.path(target))
	if err != nil {
		return err
	}
	_, first := file.Write(content[:len(content)/2])
	_, second := file.Write(content[len(content)/2:])
	return errors.Join(first, second, file.Close())
}

// meddle does what may fail a drop, and must never add or lose one.
func (j jostler) meddle() {
	switch j.random.IntN(8) {
	case 0:
		_ = os.Remove(j.path(j.sharedName()))
	case 1:
		_ = j.move(j.sharedName(), j.sharedName())
	case 2:
		_ = os.RemoveAll(j.path(path.Dir(j.sharedName())))
	case 3:
		_ = j.move(path.Dir(j.sharedName()), path.Dir(j.sharedName()))
	case 4:
		_, _ = os.ReadDir(j.path("rejected"))
	}
}

func TestWritersJostlingForNames(t *testing.T) {
	t.Parallel()
	jostle(t, 1, 40)
}

func jostle(t *testing.T, seed uint64, dropsEach int) {
	first := newDropTable(t)
	mounts := []dropTable{first, first.anotherMount()}
	outcomes := make([]error, 6*dropsEach+1)
	var all sync.WaitGroup
	for i := range 6 {
		j := jostler{mounts[i%2], rand.New(rand.NewPCG(seed, uint64(i))), fmt.Sprint("w", i)}
		all.Go(func() {
			for n := range dropsEach {
				id := 1 + i*dropsEach + n
				outcomes[id] = j.drop(int64(id))
				j.meddle()
			}
		})
	}
	for i := range 3 {
		newColumn := harness.DeltaWrite{Path: first.source(), SQL: fmt.Sprintf("SELECT 1 AS new%d, 0::BIGINT AS id LIMIT 0", i), SchemaMode: "merge"}
		pollUntil(t, "deltalake wins a version", func() bool {
			_, err := harness.Call[struct{}](t, "tables.write_delta", newColumn)
			return err == nil
		})
	}
	all.Wait()
	counts, acknowledged := make([]int, len(outcomes)), 0
	for _, id := range deltalakeIDs(t, first.source()) {
		counts[id]++
	}
	for id, err := range outcomes {
		if counts[id] > 1 || err == nil && counts[id] == 0 {
			t.Errorf("the id %d, which ended with %v, is in the table %d times", id, err, counts[id])
		} else if err == nil {
			acknowledged++
		}
	}
	t.Logf("%d of %d drops were acknowledged", acknowledged-1, len(outcomes)-1)
	if acknowledged < len(outcomes)/4 {
		t.Error("too few drops succeeded to show anything")
	}
}
