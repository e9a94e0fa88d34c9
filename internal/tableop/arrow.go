package tableop

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/parquet/compress"

	"github.com/deltamount/deltamount/internal/conform"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/panics"
)

// Batches are converted in slices, so that a large one is not held twice.
const sliceRows = 32 << 10

var errCutShort = errors.New("the Arrow stream ends before its end marker, so its writer did not finish")

// endWatcher notices a read past the end, which a stream that ends with its marker never causes.
type endWatcher struct {
	io.Reader
	ended bool
}

func (w *endWatcher) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	w.ended = w.ended || n == 0 && errors.Is(err, io.EOF)
	return n, err
}

// convertArrowStream turns one stream into a Parquet file. Fitting it to the table is then the same
// work as for any other file.
func convertArrowStream(ctx context.Context, in io.Reader, out io.Writer, codec compress.Compression) (err error) {
	defer panics.Recover(&err, malformed)
	watcher := &endWatcher{Reader: in}
	var reader *ipc.Reader
	if in, err = checkStreamSchema(watcher); err == nil {
		reader, err = ipc.NewReader(in, arrowLimits...)
	}
	if err != nil {
		return fmt.Errorf("the Arrow stream is damaged or cut short: %w", err)
	}
	defer reader.Release()
	if err = writeParquet(ctx, reader.Schema(), array.IterFromReader(reader), out, codec); watcher.ended {
		return errCutShort
	}
	return err
}

func convertArrowFile(ctx context.Context, in *io.SectionReader, out io.Writer, codec compress.Compression) (err error) {
	defer panics.Recover(&err, malformed)
	var reader *ipc.FileReader
	if err = checkFileSchema(in); err == nil {
		reader, err = ipc.NewFileReader(in, arrowLimits...)
	}
	if err != nil {
		return fmt.Errorf("the Arrow file is damaged or cut short: %w", err)
	}
	defer reader.Close()
	return writeParquet(ctx, reader.Schema(), func(yield func(arrow.RecordBatch, error) bool) {
		for i := 0; i < reader.NumRecords() && yield(reader.RecordBatch(i)); i++ {
		}
	}, out, codec)
}

func writeParquet(ctx context.Context, given *arrow.Schema, rows batches, out io.Writer, codec compress.Compression) error {
	schema, err := tableFields(given.Fields())
	if err != nil {
		return err
	}
	canonical, buffered := conform.ArrowSchema(schema), bufio.NewWriterSize(out, 1<<20)
	writer, err := conform.NewWriter(buffered, schema, delta.MappingNone, codec)
	if err != nil {
		return err
	}
	pandas, _ := given.Metadata().GetValue(conform.PandasKey)
	writer.KeepPandasIndex([]byte(pandas))
	for batch, err := range rows {
		for start := int64(0); err == nil && start < batch.NumRows(); start += sliceRows {
			var part arrow.RecordBatch
			if part, err = canonicalBatch(batch.NewSlice(start, min(start+sliceRows, batch.NumRows())), canonical); err == nil {
				err = errors.Join(writer.Write(part), ctx.Err())
			}
		}
		if err != nil {
			return err
		}
	}
	return errors.Join(writer.Close(), buffered.Flush())
}
