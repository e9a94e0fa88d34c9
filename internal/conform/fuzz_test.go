package conform

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/parquet"

	"github.com/deltamount/deltamount/internal/conform/format"
	"github.com/deltamount/deltamount/internal/delta"
)

func seedFiles(t testing.TB) (files [][]byte) {
	batch := batchOf(t, `[{"i":1,"s":"ab","l":[{"b":true},null]},{"i":-70000,"l":[]},{"i":1,"s":"abc","l":[{"b":false}]}]`,
		arrowField("i", int32Type), arrowField("s", stringType), arrowField("l", arrow.ListOf(arrow.StructOf(arrowField("b", arrow.FixedWidthTypes.Boolean)))))
	encodings := parquet.Encodings
	for _, options := range [][]parquet.WriterProperty{
		nil, {snappy, noIndices, parquet.WithMaxRowGroupLength(2)},
		{noIndices, parquet.WithDataPageVersion(parquet.DataPageV2), parquet.WithEncodingFor("i", encodings.DeltaBinaryPacked),
			parquet.WithEncodingFor("s", encodings.DeltaByteArray), parquet.WithEncodingFor("l.list.element.b", encodings.RLE)},
		{noIndices, parquet.WithEncodingFor("i", encodings.ByteStreamSplit), parquet.WithEncodingFor("s", encodings.DeltaLengthByteArray)},
	} {
		files = append(files, fileOf(t, batch, options...))
	}
	times := batchOf(t, `[{"t":-1,"d":"1.5","m":[{"key":"a","value":-719164},{"key":"b"}]},{"d":"-7"}]`,
		arrowField("t", arrow.FixedWidthTypes.Timestamp_ns), arrowField("d", &arrow.Decimal128Type{Precision: 20, Scale: 1}),
		arrowField("m", arrow.MapOf(stringType, arrow.FixedWidthTypes.Date32)))
	return append(files, withNotes(t, fileOf(t, times, zstd), sparkVersionKey, "2.4.8", sparkZoneKey, "UTC"))
}

func firstAndLast(batch arrow.RecordBatch, rows []int32) ([]int32, error) {
	return slices.Compact(append(rows, 0, int32(batch.NumRows()-1))), nil
}

// conformAnything must give an InputError that is not a recovered panic, or a valid file.
func conformAnything(t *testing.T, file []byte) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Second) // a few bytes can hold billions of nulls
	defer cancel()
	failed := func(err error) bool {
		if _, isInput := errors.AsType[*InputError](err); err != nil && ctx.Err() == nil && (!isInput || strings.Contains(err.Error(), "cannot decode the file")) {
			t.Fatalf("%v\nfile: %q", err, file)
		}
		return err != nil
	}
	footer, err := ReadFooter(bytes.NewReader(file), int64(len(file)))
	if failed(err) {
		return
	}
	own, err := SchemaOf(footer)
	failed(err)
	evolved := delta.Schema{
		fieldOf("l", arrayOf(structOf(fieldOf("new", arrayOf(typeOf(delta.Long))), fieldOf("b", typeOf(delta.Boolean))))),
		fieldOf("i", decimalOf(20, 2)), fieldOf("s", typeOf(delta.String)), fieldOf("p", typeOf(delta.Date)),
	}
	for _, target := range []Target{{Schema: own, Incoming: true}, {Schema: own, Deleted: roaring64.BitmapOf(1)}, {Schema: evolved}, {Schema: evolved, Deleted: roaring64.BitmapOf(0)}} {
		plan, err := NewPlan(footer, target)
		if failed(err) {
			continue
		}
		plan.FooterStats()
		plan.Size()
		for _, filter := range []*Filter{nil, {Select: firstAndLast}} {
			for batch, err := range plan.Rows(ctx, Opened(bytes.NewReader(file)), filter) {
				if !failed(err) && batch.NumRows() < 100 {
					_, _ = batch.MarshalJSON() // it panics on arrays that are inconsistent
				}
			}
		}
		if _, err = plan.Check(ctx, bytes.NewReader(file)); failed(err) {
			_, err = plan.Build(ctx, bytes.NewReader(file), &memoryScratch{}, 0)
			failed(err)
			continue
		}
		built := build(t, plan, file, 0)
		again := planOf(t, built, Target{Schema: target.Schema, Incoming: true})
		if _, err := again.Check(t.Context(), bytes.NewReader(built)); err != nil || again.NumRows() != plan.NumRows() {
			t.Fatalf("the result has %d rows, want %d: %v\nfile: %q", again.NumRows(), plan.NumRows(), err, file)
		}
	}
}

// Fuzz with -fuzzminimizetime 0. Otherwise each new input is shortened for a minute, in vain, since
// a file with bytes cut out has no valid offsets.
func FuzzConform(f *testing.F) {
	for _, file := range seedFiles(f) {
		f.Add(file)
	}
	f.Fuzz(conformAnything)
}

// FuzzEdits keeps every offset valid, which changes in length hardly ever do.
func FuzzEdits(f *testing.F) {
	files := seedFiles(f)
	for i := range files {
		f.Add(uint8(i), []byte{0, 20, 0xff})
	}
	f.Fuzz(func(t *testing.T, which uint8, edits []byte) {
		file := bytes.Clone(files[int(which)%len(files)])
		for ; len(edits) >= 3; edits = edits[3:] {
			file[int(binary.BigEndian.Uint16(edits))%len(file)] = edits[2]
		}
		conformAnything(t, file)
	})
}

func TestDamageToAnyByteIsHandled(t *testing.T) {
	for _, file := range seedFiles(t) {
		for at := range file {
			damaged := bytes.Clone(file)
			damaged[at] ^= byte(1 << (scatter(at) % 8))
			conformAnything(t, damaged)
		}
	}
}

func TestFootersPastLimitsAreRefusedCheaply(t *testing.T) {
	withFooter := func(footer []byte) []byte {
		return append(le.AppendUint32(append([]byte(format.Magic), footer...), uint32(len(footer))), format.Magic...)
	}
	deep := number("x", format.Optional)
	for range format.MaxDepth {
		deep = group("g", format.Optional, format.None, deep)
	}
	hugeList := func(id byte) []byte { // of empty structs
		return withFooter(append([]byte{id<<4 | 9, 0xfc, 0xff, 0xff, 0xff, 0xff, 0x07}, make([]byte, 1<<20)...))
	}
	for words, file := range map[string][]byte{
		"not a Parquet file": []byte("id,name\n1,PAR1\n"),
		"cut short":          seedFiles(t)[0][:200],
		"encrypted":          []byte("PARE....\x04\x00\x00\x00PARE"),
		"128 MiB":            []byte("PAR1....\xff\xff\xff\x7fPAR1"),
		"250 deep":           rawFile(deep, 0, func(*format.Node) (format.Chunk, []byte) { return format.Chunk{}, nil }),
		"outside its root":   hugeList(2),
		"field is missing":   hugeList(4),
		"no key":             hugeList(5),
		"malformed":          withFooter(bytes.Repeat([]byte{0xfc}, 1<<20)),
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := ReadFooter(bytes.NewReader(file), int64(len(file)))
		runtime.ReadMemStats(&after)
		if wantRefusal(t, err, words); after.TotalAlloc-before.TotalAlloc > 4<<20 {
			t.Errorf("%s: allocated %d bytes", words, after.TotalAlloc-before.TotalAlloc)
		}
	}
}
