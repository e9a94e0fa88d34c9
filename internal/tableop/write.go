package tableop

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"

	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/parquet/compress"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/conform"
	"github.com/deltamount/deltamount/internal/parallel"
	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/parquetwrite"
)

// Stream is an input that can be read only once, such as standard input or a pipe.
type Stream struct {
	Name string
	io.Reader
}

// Write commits the rows of Parquet and Arrow files and streams as one version.
func (t *Table) Write(ctx context.Context, from Sources, streams []Stream, mode parquetwrite.Mode) (Added, error) {
	if err := t.Options.Validate(); err != nil {
		return Added{}, err
	}
	write := parquetwrite.Write{Mode: mode, PartitionBy: from.PartitionBy, User: t.User}
	// These modes need no input to decide about a table that exists.
	versions, err := t.Log.Refresh(ctx)
	if err != nil && !errors.Is(err, deltaread.ErrNoTable) {
		return Added{}, err
	}
	if err != nil || mode != parquetwrite.Ignore && mode != parquetwrite.ErrorIfExists {
		s := &stager{Table: t, codec: t.Options.Codec(propertiesOf(ctx, versions))}
		defer s.close()
		if write.Inputs, err = s.stage(ctx, from, streams); err != nil {
			return Added{}, err
		}
	}
	// With no total the display keeps moving while one large file is being written.
	advance := t.Track("writing", -1, "files")
	write.Progress = func() { advance(1) }
	writer := parquetwrite.NewTable(t.Stores, t.Log, t.Options)
	defer writer.Wait()
	result, err := writer.Write(ctx, write)
	return Added{Change: committed(result), RowsAdded: result.Rows}, err
}

// propertiesOf gives nil if there is no table, or it cannot be read, which the write then reports.
func propertiesOf(ctx context.Context, versions *deltaread.Versions) map[string]string {
	if versions == nil {
		return nil
	}
	header, err := versions.Header(ctx, versions.Latest())
	if err != nil {
		return nil
	}
	return header.Metadata.Configuration
}

// stager makes a local Parquet file of every input that is not one already.
type stager struct {
	*Table
	codec   compress.Compression
	advance func(bytes int64)

	mu    sync.Mutex
	files []*os.File
}

func (s *stager) close() {
	for _, file := range s.files {
		file.Close()
	}
}

func (s *stager) stage(ctx context.Context, from Sources, streams []Stream) ([]parquetwrite.Input, error) {
	sources, err := s.findSources(ctx, from.Locations, from.Partitioning)
	if err != nil {
		return nil, err
	}
	s.advance = s.Track("reading", -1, "")
	limit := parallel.Cores
	if slices.ContainsFunc(sources, func(file source) bool { return !file.at.IsLocal() }) {
		limit = max(limit, 8)
	}
	inputs := make([][]parquetwrite.Input, len(sources)+len(streams))
	err = parallel.Range(ctx, limit, len(inputs), func(ctx context.Context, i int) (err error) {
		if i < len(sources) {
			inputs[i], err = s.stageFile(ctx, sources[i])
		} else {
			inputs[i], err = s.stageStream(ctx, streams[i-len(sources)], nil)
		}
		return err
	})
	return slices.Concat(inputs...), err
}

// How the formats start. An encrypted Parquet file ends its mark with E.
var (
	arrowStreamMagic = []byte{0xff, 0xff, 0xff, 0xff}
	parquetMagic     = []byte("PAR")
)

func (s *stager) stageFile(ctx context.Context, file source) ([]parquetwrite.Input, error) {
	input := parquetwrite.Input{Name: file.at.String(), Path: file.at.Key, Partition: file.partition}
	if file.at.IsLocal() {
		local, err := s.Stores.Open(ctx, file.at)
		if err != nil {
			return nil, err
		}
		defer local.Close()
		switch data := io.NewSectionReader(local, 0, file.object.Size); {
		case startsWith(data, ipc.Magic):
			return s.stageArrowFile(ctx, input, data)
		case startsWith(data, parquetMagic):
			return []parquetwrite.Input{input}, nil
		}
	}
	body, err := s.Stores.Read(ctx, file.at, 0, -1)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return s.stageStream(ctx, Stream{input.Name, body}, file.partition)
}

func startsWith(data io.ReaderAt, magic []byte) bool {
	head := make([]byte, len(magic))
	_, err := data.ReadAt(head, 0)
	return err == nil && bytes.Equal(head, magic)
}

func (s *stager) stageArrowFile(ctx context.Context, input parquetwrite.Input, data *io.SectionReader) ([]parquetwrite.Input, error) {
	input, err := s.spool(input, func(out io.Writer) error { return convertArrowFile(ctx, data, out, s.codec) })
	input.FromWriter = true
	return []parquetwrite.Input{input}, err
}

// stageStream takes a file of either format, or any number of Arrow streams one after another.
func (s *stager) stageStream(ctx context.Context, stream Stream, partition []parquetwrite.DirValue) (inputs []parquetwrite.Input, err error) {
	// A read of a pipe cannot be interrupted, so it is left to a goroutine that need not be waited for.
	pipe, feed := io.Pipe()
	defer pipe.Close()
	defer context.AfterFunc(ctx, func() { feed.CloseWithError(ctx.Err()) })()
	go func() {
		_, err := bufio.NewReaderSize(struct{ io.Reader }{stream}, 1<<20).WriteTo(feed)
		feed.CloseWithError(err)
	}()
	in := bufio.NewReaderSize(pipe, 64<<10)
	input := parquetwrite.Input{Name: stream.Name, Partition: partition}
	for {
		head, err := in.Peek(len(ipc.Magic))
		switch {
		case err != nil && !errors.Is(err, io.EOF):
			return nil, fmt.Errorf("%s: %w", stream.Name, err)
		case len(head) == 0 && len(inputs) == 0:
			return nil, fmt.Errorf("%s is empty", stream.Name)
		case len(head) == 0:
			return inputs, nil
		case bytes.HasPrefix(head, arrowStreamMagic):
			converted, err := s.spool(input, func(out io.Writer) error { return convertArrowStream(ctx, in, out, s.codec) })
			if err != nil {
				return nil, err
			}
			converted.FromWriter = true
			inputs = append(inputs, converted)
		case len(inputs) > 0:
			return nil, fmt.Errorf("%s has other data after its Arrow stream", stream.Name)
		case bytes.HasPrefix(head, parquetMagic), bytes.HasPrefix(head, ipc.Magic):
			return s.stageCopy(ctx, input, in)
		default:
			return nil, fmt.Errorf("%s is neither Parquet nor Arrow IPC; convert CSV, JSON and Feather version 1 first", stream.Name)
		}
	}
}

func (s *stager) stageCopy(ctx context.Context, input parquetwrite.Input, in io.Reader) ([]parquetwrite.Input, error) {
	input, err := s.spool(input, func(out io.Writer) error {
		_, err := io.Copy(out, in)
		return err
	})
	if err == nil && startsWith(input.Data, ipc.Magic) {
		return s.stageArrowFile(ctx, input, io.NewSectionReader(input.Data, 0, input.Size))
	}
	return []parquetwrite.Input{input}, err
}

// spool gives an input new content, in a temporary file.
func (s *stager) spool(input parquetwrite.Input, fill func(io.Writer) error) (parquetwrite.Input, error) {
	file, err := storage.TempFile(s.Options.TempDir)
	if err != nil {
		return input, err
	}
	s.mu.Lock()
	s.files = append(s.files, file)
	s.mu.Unlock()
	out := &countingWriter{Writer: file, advance: s.advance}
	err = fill(out)
	if bad, ok := errors.AsType[*conform.InputError](err); ok {
		return input, &parquetwrite.RefusedError{Input: input.Name, Cause: bad.Cause, Remedy: bad.Remedy}
	} else if err != nil {
		return input, fmt.Errorf("%s: %w", input.Name, err)
	}
	input.Data, input.Size = file, out.written
	return input, nil
}

type countingWriter struct {
	io.Writer
	advance func(int64)
	written int64
}

func (w *countingWriter) Write(p []byte) (int, error) {
	n, err := w.Writer.Write(p)
	w.written += int64(n)
	w.advance(int64(n))
	return n, err
}
