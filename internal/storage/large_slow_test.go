//go:build slow

package storage_test

import (
	"encoding/binary"
	"io"
	"runtime"
	"testing"

	. "github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/internal/testenv/emulator"
)

// ruler is an endless source in which each aligned word holds its own offset.
type ruler struct{}

func (ruler) ReadAt(p []byte, offset int64) (int, error) {
	for i := 0; i < len(p); i += 8 {
		binary.LittleEndian.PutUint64(p[i:], uint64(offset)+uint64(i))
	}
	return len(p), nil
}

// The other emulators keep their objects in memory.
func TestUploadPastTheLimitOfOneRequestIsNotBuffered(t *testing.T) {
	const size = 5<<30 + 4096
	bucket := emulator.New(t, S3)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	Check(t, bucket.Direct.Create(t.Context(), bucket.Location("large"), ruler{}, size))
	runtime.ReadMemStats(&after)
	allocated := after.TotalAlloc - before.TotalAlloc
	if t.Logf("allocated %d MB in all", allocated/1e6); allocated > 128<<20 {
		t.Error("that is too much")
	}
	for offset := int64(size - 8); offset > 0; offset -= 7 * PartSize {
		body := Must(bucket.Direct.Read(t.Context(), bucket.Location("large"), offset, 8))
		if got := binary.LittleEndian.Uint64(Must(io.ReadAll(body))); int64(got) != offset || body.Object.Size != size {
			t.Errorf("offset %d of %d holds %d", offset, body.Object.Size, got)
		}
		body.Close()
	}
}
