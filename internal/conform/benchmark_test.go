package conform

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"testing"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"

	"github.com/deltamount/deltamount/internal/delta"
)

const benchmarkRows = 1 << 20

func benchmarkFile(b *testing.B) []byte {
	file := fileOf(b, generated(benchmarkRows,
		func(row int) any { return int64(row) },
		func(row int) any { return float64(scatter(row)>>11) / (1 << 53) },
		func(row int) any { return int32(scatter(row) % 1000) },
		func(row int) any { return fmt.Sprint("category-", scatter(row)%50) },
		func(row int) any { return fmt.Sprint("user-", scatter(row)%10_000_000) },
	), snappy)
	b.SetBytes(int64(len(file)))
	return file
}

type discardScratch struct{}

func (discardScratch) WriteAt(p []byte, _ int64) (int, error) { return len(p), nil }
func (discardScratch) Truncate(int64) error                   { return nil }

func BenchmarkDeletions(b *testing.B) {
	file := benchmarkFile(b)
	plan := planOf(b, file, Target{Schema: schemaOf(b, file), Deleted: deletedShare(benchmarkRows, 0.01)})
	for b.Loop() {
		layout, err := plan.Build(b.Context(), bytes.NewReader(file), discardScratch{}, 0)
		check(b, err)
		b.ReportMetric(float64(layout.Size)/float64(len(file)), "size/stored")
	}
}

func BenchmarkCheck(b *testing.B) {
	file := benchmarkFile(b)
	target := Target{Schema: schemaOf(b, file)}
	for b.Loop() {
		_, _, err := accept(b, file, target)
		check(b, err)
	}
}

func BenchmarkSpliceOfAThousandColumns(b *testing.B) {
	file := fileOf(b, generated(100, slices.Repeat([]func(int) any{func(row int) any { return int64(row) }}, 1000)...), parquet.WithMaxRowGroupLength(50))
	target := Target{Schema: append(schemaOf(b, file), fieldOf("p", typeOf(delta.Long))), Constants: map[string]delta.Value{"p": {Int: 1}}}
	b.ReportAllocs()
	for b.Loop() {
		_, err := planOf(b, file, target).Build(b.Context(), nil, nil, Reserve(target, int64(len(file)), 0))
		check(b, err)
	}
}

func BenchmarkRowsIntoWriter(b *testing.B) {
	file := benchmarkFile(b)
	for b.Loop() {
		writer, err := NewWriter(io.Discard, schemaOf(b, file), delta.MappingNone, compress.Codecs.Snappy)
		check(b, err)
		for batch, err := range batchesOf(b, file) {
			check(b, errors.Join(err, writer.Write(batch)))
		}
		check(b, writer.Close())
	}
}
