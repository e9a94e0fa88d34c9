package deltaread

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"

	"github.com/deltamount/deltamount/deltaread/internal/columnar"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/storage"
)

// errChanged marks a log that no longer has a file as it was listed.
var errChanged = errors.New("the log was cleaned up or replaced while it was being read")

// source is a file as it was listed. Every read checks that it is still that file, and not one of a
// table created since in the same place.
type source struct {
	stores *storage.Router
	at     storage.Location
	stamp
}

func (l *Log) source(file logFile) source {
	return source{l.stores, l.dir.Join(file.name()), file.stamp}
}

func (s source) verify(object storage.Object, err error) error {
	if errors.Is(err, fs.ErrNotExist) || err == nil && stampOf(object).revision != s.revision {
		return errChanged
	}
	return err
}

func (s source) confirm(ctx context.Context) error { return s.verify(s.stores.Stat(ctx, s.at)) }

func (s source) read(ctx context.Context, offset, length int64) (io.ReadCloser, error) {
	body, err := s.stores.Read(ctx, s.at, offset, length)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, cmp.Or(s.confirm(ctx), err)
	} else if err != nil {
		return nil, s.verify(storage.Object{}, err)
	}
	if err := s.verify(body.Object, nil); err != nil {
		body.Close()
		return nil, err
	}
	return body, nil
}

func (s source) open(ctx context.Context) (columnar.OpenFile, error) {
	file, err := s.stores.Open(ctx, s.at)
	if err != nil {
		return nil, s.verify(storage.Object{}, err)
	}
	if err := s.confirm(ctx); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

func (s source) parquet(ctx context.Context) (*columnar.File, error) {
	from := columnar.Source{Size: s.size, Read: s.read}
	if s.at.IsLocal() {
		from.Open = s.open
	}
	return columnar.Open(ctx, from)
}

// actions streams a JSON file.
func (l *Log) actions(ctx context.Context, file logFile) iter.Seq2[delta.Line, error] {
	return func(yield func(delta.Line, error) bool) {
		body, err := l.source(file).read(ctx, 0, -1)
		if err != nil {
			yield(delta.Line{}, err)
			return
		}
		defer body.Close()
		parseActions(body, file)(yield)
	}
}

func parseActions(body io.Reader, file logFile) iter.Seq2[delta.Line, error] {
	return func(yield func(delta.Line, error) bool) {
		for action, err := range delta.ReadActions(body, file.size) {
			if err != nil {
				err = fmt.Errorf("%s: %w", file.name(), err)
			}
			if !yield(action, err) {
				return
			}
		}
	}
}
