package conform

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"

	"github.com/deltamount/deltamount/internal/conform/column"
	"github.com/deltamount/deltamount/internal/conform/format"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/parallel"
)

// Rows and pages here span many batches.
func TestLongChunksLoseExactlyTheDeletedRows(t *testing.T) {
	const rows = 10_000
	var text strings.Builder
	for row := range rows {
		length := int(scatter(row) % 4)
		if row == 1 || row == 400 {
			length = 9000
		}
		list := strings.TrimSuffix(strings.Repeat(fmt.Sprint(row, ","), length), ",")
		if row%5 == 0 {
			fmt.Fprintf(&text, `,{"l":[%s]}`, list)
		} else {
			fmt.Fprintf(&text, `,{"l":[%s],"s":"%x","b":%v}`, list, scatter(row%400), scatter(row)%3 == 0)
		}
	}
	batch := batchOf(t, "["+text.String()[1:]+"]",
		arrowField("l", arrow.ListOf(int64Type)), arrowField("s", stringType), arrowField("b", arrow.FixedWidthTypes.Boolean))
	deleted := deletedShare(rows, 0.2)
	deleted.AddRange(3000, 8500)
	deleted.Remove(1)
	var kept []json.RawMessage
	for row, text := range jsonRows(t, batch) {
		if !deleted.Contains(uint64(row)) {
			kept = append(kept, text)
		}
	}
	want, err := json.Marshal(kept)
	check(t, err)
	for name, options := range map[string][]parquet.WriterProperty{
		"indices":  {snappy},
		"fallback": {zstd, parquet.WithDictionaryPageSizeLimit(10_000), parquet.WithMaxRowGroupLength(2600)},
		"deltas": {noIndices, parquet.WithDataPageVersion(parquet.DataPageV2),
			parquet.WithEncodingFor("l.list.element", parquet.Encodings.DeltaBinaryPacked), parquet.WithEncodingFor("s", parquet.Encodings.DeltaByteArray)},
	} {
		t.Run(name, func(t *testing.T) {
			file := fileOf(t, batch, options...)
			plan := planOf(t, file, Target{Schema: schemaOf(t, file), Deleted: deleted})
			built := build(t, plan, file, 0)
			wantRows(t, built, string(want))
			if !bytes.Equal(built, build(t, plan, file, 0)) {
				t.Error("two builds differ")
			}
			wantRows(t, build(t, plan, file, int64(len(built))*9/10), string(want))
		})
	}
}

func TestOnlyWhatMustChangeIsDecoded(t *testing.T) {
	file := fileOf(t, generated(30, func(row int) any { return int32(row) }, func(row int) any { return fmt.Sprint(row) }), parquet.WithMaxRowGroupLength(10))
	schema := schemaOf(t, file)
	widened := delta.Schema{fieldOf("c0", typeOf(delta.Long)), schema[1]}
	partly := roaring64.BitmapOf(25)
	partly.AddRange(0, 10)
	for want, target := range map[string]Target{
		"":            {Schema: delta.Schema{schema[1], fieldOf("p", typeOf(delta.Long)), fieldOf("C0", typeOf(delta.Integer))}},
		"0.0 1.0 2.0": {Schema: widened},
		"2.0 2.1":     {Schema: schema, Deleted: partly},
	} {
		var needs []string
		for _, chunk := range planOf(t, file, target).Needs() {
			needs = append(needs, fmt.Sprint(chunk.RowGroup, ".", chunk.Column))
		}
		if got := strings.Join(needs, " "); got != want {
			t.Errorf("needs %q, want %q", got, want)
		}
	}
	_, err := NewPlan(footerOf(t, file), Target{Schema: schema, Deleted: roaring64.BitmapOf(30)})
	wantRefusal(t, err, "row 30")
}

func TestArrowSchemaCopyForcesAChangeOnlyIfItDisagrees(t *testing.T) {
	for want, types := range map[bool][]arrow.DataType{
		true: {
			stringType, arrow.PrimitiveTypes.Int16, arrow.PrimitiveTypes.Float32, arrow.FixedWidthTypes.Date32, arrow.FixedWidthTypes.Timestamp_us,
			&arrow.Decimal128Type{Precision: 9, Scale: 2}, arrow.ListOf(arrow.StructOf(arrowField("x", int32Type))), arrow.MapOf(stringType, int64Type),
		},
		false: {
			arrow.BinaryTypes.LargeString, arrow.ListOf(arrow.BinaryTypes.LargeBinary), arrow.FixedSizeListOf(2, int32Type), arrow.Null,
			&arrow.DictionaryType{IndexType: int32Type, ValueType: stringType}, &arrow.TimestampType{Unit: arrow.Microsecond, TimeZone: "Asia/Tokyo"},
		},
	} {
		for _, stored := range types {
			var file bytes.Buffer
			schema := arrow.NewSchema([]arrow.Field{arrowField("a", stored)}, nil)
			writer, err := pqarrow.NewFileWriter(schema, &file, nil, pqarrow.NewArrowWriterProperties(pqarrow.WithStoreSchema()))
			check(t, err)
			check(t, writer.Close())
			plan := planOf(t, file.Bytes(), Target{Schema: schemaOf(t, file.Bytes())})
			if plan.Unchanged() != want || plan.Size() != int64(file.Len()) {
				t.Errorf("%s: unchanged is %v, and the size %d for %d", stored, plan.Unchanged(), plan.Size(), file.Len())
			}
		}
	}
}

type failingReader struct{ error }

func (r failingReader) ReadAt([]byte, int64) (int, error) { return 0, r.error }

func TestFailedReadsAreNotBlamedOnTheFile(t *testing.T) {
	file := fileOf(t, generated(3, func(row int) any { return int64(row) }))
	plan := planOf(t, file, Target{Schema: schemaOf(t, file), Deleted: roaring64.BitmapOf(1)})
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	_, failed := plan.Build(t.Context(), failingReader{io.ErrClosedPipe}, &memoryScratch{}, 0)
	_, stopped := plan.Check(cancelled, bytes.NewReader(file))
	for want, err := range map[error]error{io.ErrClosedPipe: failed, context.Canceled: stopped} {
		if _, blamed := errors.AsType[*InputError](err); blamed || !errors.Is(err, want) {
			t.Errorf("got %#v, want %v", err, want)
		}
	}
}

func TestLayoutSurvivesMarshalling(t *testing.T) {
	file := fileOf(t, generated(3, func(row int) any { return int64(row) }))
	layout, err := planOf(t, file, Target{Schema: append(schemaOf(t, file), fieldOf("p", typeOf(delta.Long)))}).Build(t.Context(), nil, nil, 1000)
	check(t, err)
	data, err := layout.MarshalBinary()
	check(t, err)
	var restored Layout
	if check(t, restored.UnmarshalBinary(data)); !reflect.DeepEqual(&restored, layout) {
		t.Errorf("got %+v, want %+v", restored, layout)
	}
	for length := range data {
		if restored.UnmarshalBinary(data[:length]) == nil {
			t.Fatalf("the first %d bytes pass for a layout", length)
		}
	}
	if _, err := layout.Reader(bytes.NewReader(file[:10]), nil).ReadAt(make([]byte, 100), 0); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a stored file that is too short gives %v", err)
	}
}

func TestRowsSelectsColumns(t *testing.T) {
	file := fileOf(t, batchOf(t, `[{"a":1,"b":{"x":2,"y":3},"c":"z"}]`,
		arrowField("a", int32Type), arrowField("b", arrow.StructOf(arrowField("x", int32Type), arrowField("y", int32Type))), arrowField("c", stringType)))
	if got, want := rowsOf(t, file, "c", "b"), `[{"b":{"x":2,"y":3},"c":"z"}]`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	empty, err := Empty(schemaOf(t, file))
	check(t, err)
	if wantRows(t, empty, `[]`); !reflect.DeepEqual(schemaOf(t, empty), schemaOf(t, file)) {
		t.Errorf("the empty file's schema is %v", schemaOf(t, empty))
	}
}

// Images and documents make pages of tens of megabytes, since writers check a page's size only now and then.
func TestLargePagesAreNotCopiedOverAndOver(t *testing.T) {
	const values, valueSize = 64, 256 << 10
	batch := generated(values, func(row int) any { return fmt.Sprint(row, strings.Repeat("x", valueSize)) })
	for _, dictionary := range []bool{false, true} {
		file := fileOf(t, batch, zstd, parquet.WithStats(false), parquet.WithDictionaryDefault(dictionary),
			parquet.WithDataPageSize(1<<30), parquet.WithDictionaryPageSizeLimit(1<<30))
		plan := planOf(t, file, Target{Schema: schemaOf(t, file), Deleted: roaring64.BitmapOf(0)})
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		built := build(t, plan, file, 0)
		runtime.ReadMemStats(&after)
		if copies := float64(after.TotalAlloc-before.TotalAlloc) / (values * valueSize); copies > 6 {
			t.Errorf("with dictionary %v, a rewrite allocates %.1f times the page", dictionary, copies)
		}
		if rowsOf(t, built) != rowsOf(t, fileOf(t, batch.NewSlice(1, values), zstd)) {
			t.Errorf("with dictionary %v, the rows differ", dictionary)
		}
	}
}

// A page of 100 KB stands for 40 MB here.
func TestLongSharedPrefixesAreReadInSmallBatches(t *testing.T) {
	long := strings.Repeat("x", 100_000)
	var pages []byte
	var writer column.Writer
	leaf := &format.Node{Physical: format.ByteArray}
	writer.Open(leaf, column.NoCompression, func(page []byte) error { pages = append(pages, page...); return nil })
	writer.Encoding = format.DeltaByteArray
	batch := &column.Batch{Def: make([]uint8, 3000), Values: column.Values{Data: make([]byte, 0, 3000*(len(long)+4))}}
	for range batch.Def {
		batch.Values.Append([]byte(long))
	}
	written := writer.Write(batch)
	chunk, err := writer.Finish()
	if err = errors.Join(written, err); err != nil {
		t.Fatal(err)
	}

	var reader column.Reader
	reader.Open(bytes.NewReader(pages), leaf, &chunk, chunk.NumValues)
	for left := len(batch.Def); left > 0; left -= len(batch.Def) {
		if batch, err = reader.Next(t.Context()); err != nil || len(batch.Values.Data) > 2<<20 || string(batch.Values.At(0)) != long {
			t.Fatalf("with %d values left: %v", left, err)
		}
	}
}

// The last value needs all the memory for decoding, of which the test holds some for a while.
func TestChunkThatOutgrowsItsMemoryStartsOver(t *testing.T) {
	const rows = 100
	batch := generated(rows, func(row int) any {
		return fmt.Sprint(row, strings.Repeat("x", 100_000+row/(rows-1)*column.HugePage))
	})
	file := fileOf(t, batch, parquet.WithStats(false), parquet.WithDictionaryDefault(false), parquet.WithBatchSize(1))
	plan := planOf(t, file, Target{Schema: schemaOf(t, file), Deleted: roaring64.BitmapOf(0)})
	var other column.Allowance
	if err := other.Acquire(t.Context()); err != nil {
		t.Fatal(err)
	}
	time.AfterFunc(200*time.Millisecond, other.Release)
	built := build(t, plan, file, 0)
	if !bytes.Equal(built, build(t, plan, file, 0)) || rowsOf(t, built) != rowsOf(t, fileOf(t, batch.NewSlice(1, rows), parquet.WithStats(false))) {
		t.Error("the bytes or the rows differ")
	}
	stats, err := plan.Check(t.Context(), bytes.NewReader(file))
	if last := batch.Column(0).ValueStr(rows - 1); err != nil || len(stats[0].Max.Bytes) > 2<<20 || stats[0].Max.Bytes < last {
		t.Errorf("the upper bound is too long or too low: %v", err)
	}
}

// stalledReader reports each read, and fails it when ctx ends.
type stalledReader struct {
	ctx   context.Context
	reads chan struct{}
}

func (r stalledReader) ReadAt([]byte, int64) (int, error) {
	r.reads <- struct{}{}
	<-r.ctx.Done()
	return 0, r.ctx.Err()
}

func TestFileOnAStalledStoreLeavesMemoryForOthers(t *testing.T) {
	const chunks = 64
	file := fileOf(t, generated(chunks, func(row int) any { return int64(row) }), parquet.WithMaxRowGroupLength(1))
	plan := planOf(t, file, Target{Schema: schemaOf(t, file)})
	defer func(cores int) { parallel.Cores = cores }(parallel.Cores)
	for _, parallel.Cores = range []int{1, 2, 8, 12, 64} {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		stalled := stalledReader{ctx, make(chan struct{}, chunks)}
		var waiting sync.WaitGroup
		waiting.Go(func() { _, _ = plan.Check(ctx, stalled) })
		for range min(parallel.Cores, column.MaxWorkers) {
			<-stalled.reads
		}
		if _, err := plan.Check(ctx, bytes.NewReader(file)); err != nil {
			t.Errorf("on %d cores: %v", parallel.Cores, err)
		}
		cancel()
		waiting.Wait()
	}
}

func TestManyStalledFilesHoldUpNoLocalOne(t *testing.T) {
	const files = 64
	file := fileOf(t, generated(1, func(row int) any { return int64(row) }))
	plan := planOf(t, file, Target{Schema: schemaOf(t, file)})
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	stalled := stalledReader{ctx, make(chan struct{}, files)}
	var waiting sync.WaitGroup
	defer waiting.Wait()
	defer cancel()
	for range files {
		waiting.Go(func() { _, _ = plan.Check(Remote(ctx), stalled) })
	}
	for range min(4*parallel.Cores, column.MaxWorkers+1) { // every share
		<-stalled.reads
	}
	if _, err := plan.Check(ctx, bytes.NewReader(file)); err != nil {
		t.Error(err)
	}
}
