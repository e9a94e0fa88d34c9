package rowformat

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"
)

func TestTimesAreWrittenAsTheLibraryWritesThem(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	moments := []int64{0, -1, 1, 10_000_000, math.MinInt64, math.MaxInt64}
	for range 20_000 {
		unit := int64(math.Pow10(random.IntN(9)))
		moments = append(moments, int64(random.Uint64())>>random.IntN(64)/unit*unit)
	}
	for _, zoned := range []bool{false, true} {
		writer := timeWriter{zoned: zoned}
		for _, micros := range moments {
			if got, want := writer.append(nil, micros), appendTime(nil, time.UnixMicro(micros), zoned); string(got) != string(want) {
				t.Fatalf("%d gives %s, want %s", micros, got, want)
			}
		}
	}
}
