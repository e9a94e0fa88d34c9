package storage_test

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	. "github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/internal/testenv/emulator"
)

func BenchmarkLocalCreate(b *testing.B) {
	router, dir, content, count := Must(NewRouter(Config{})), Must(ParseLocation(b.TempDir())), strings.NewReader(randomText(20_000)), 0
	for b.Loop() {
		count++
		Check(b, router.Create(b.Context(), dir.Join(fmt.Sprint(count)), content, content.Size()))
	}
}

func BenchmarkLocalList(b *testing.B) {
	router, dir := Must(NewRouter(Config{})), Must(ParseLocation(b.TempDir()))
	for i := range 100_000 {
		Check(b, os.WriteFile(fmt.Sprintf("%s/%020d.json", dir, i), nil, 0o600))
	}
	for b.Loop() {
		for _, err := range router.List(b.Context(), dir, "") {
			Check(b, err)
		}
	}
}

func BenchmarkCloudRead(b *testing.B) {
	for _, scheme := range emulator.Clouds {
		bucket, buffer := emulator.New(b, scheme), make([]byte, 8<<20)
		at := bucket.Location("file")
		Check(b, bucket.Direct.Replace(b.Context(), at, buffer))
		for _, length := range []int{4 << 10, len(buffer)} {
			b.Run(fmt.Sprint(scheme, "/", length), func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					body := Must(bucket.Direct.Read(b.Context(), at, 0, int64(length)))
					Must(io.ReadFull(body, buffer[:length]))
					body.Close()
				}
			})
		}
	}
}
