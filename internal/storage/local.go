package storage

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
)

type localStore struct{}

func localObject(info fs.FileInfo) Object {
	return Object{
		Name: info.Name(), Size: info.Size(), ModTime: info.ModTime(), IsDir: info.IsDir(),
		Revision: fmt.Sprint(info.ModTime().UnixNano(), info.Size()),
	}
}

func (localStore) stat(_ context.Context, key string) (Object, error) {
	info, err := os.Stat(key)
	if err != nil {
		return Object{}, err
	}
	return localObject(info), nil
}

func (localStore) read(_ context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	file, err := os.Open(key)
	if err != nil {
		return nil, err
	}
	if length < 0 {
		length = 1 << 62
	}
	return struct {
		io.Reader
		io.Closer
	}{io.NewSectionReader(file, offset, length), file}, nil
}

func (s localStore) list(ctx context.Context, dir, after string) iter.Seq2[Object, error] {
	return func(yield func(Object, error) bool) {
		entries, err := os.ReadDir(dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			yield(Object{}, err)
			return
		}
		for _, entry := range entries {
			if entry.Name() <= after {
				continue
			}
			object, err := s.stat(ctx, filepath.Join(dir, entry.Name()))
			if !errors.Is(err, fs.ErrNotExist) && !yield(object, err) {
				return
			}
		}
	}
}

func (localStore) create(_ context.Context, key string, body io.ReaderAt, size int64) error {
	return publish(key, io.NewSectionReader(body, 0, size), os.Link)
}

func (localStore) replace(_ context.Context, key string, body []byte) error {
	return publish(key, bytes.NewReader(body), os.Rename)
}

func publish(key string, body io.Reader, name func(from, to string) error) error {
	if err := os.MkdirAll(filepath.Dir(key), 0o777); err != nil {
		return err
	}
	temporary, err := os.CreateTemp(filepath.Dir(key), ".tmp-*")
	if err != nil {
		return err
	}
	defer os.Remove(temporary.Name())
	_, err = io.Copy(temporary, body)
	if err := errors.Join(err, temporary.Chmod(0o644), temporary.Sync(), temporary.Close()); err != nil {
		return err
	}
	return name(temporary.Name(), key)
}

func (localStore) remove(_ context.Context, key string) error {
	if err := os.Remove(key); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
