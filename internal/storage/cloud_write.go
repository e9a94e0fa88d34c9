package storage

import (
	"bytes"
	"context"
	"crypto/md5"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"net/http"
	"path"
	"strings"

	"golang.org/x/sync/errgroup"
)

const (
	partSize      = 16 << 20
	maxParts      = 10_000
	parallelParts = 8
	// slowWriteFactor stretches the timeout where a store needs time to put a large object together.
	slowWriteFactor = 6
)

// ErrNotAtomic marks a store on which two writers could both create the same object.
var ErrNotAtomic = errors.New("the store does not honour create-if-absent, so a commit could overwrite another writer's")

// payload is the body of one request. It is read from its source as it is sent, and never buffered.
type payload struct {
	source       io.ReaderAt
	offset, size int64
	sum          []byte // lets the store refuse a body that was cut short or damaged
}

func (s *cloudStore) newPayload(source io.ReaderAt, offset, size int64) (payload, error) {
	hash := md5.New()
	if s.login.entry.prefix.Scheme == GCS { // which takes a far quicker sum, and cannot overlap it with sending
		hash = crc32.New(crc32.MakeTable(crc32.Castagnoli))
	}
	if _, err := io.Copy(hash, exactSection(source, offset, size)); err != nil {
		return payload{}, fmt.Errorf("read what is to be stored: %w", err)
	}
	return payload{source, offset, size, hash.Sum(nil)}, nil
}

func (p payload) sumText() string { return base64.StdEncoding.EncodeToString(p.sum) }

func (p payload) reader() *io.SectionReader { return io.NewSectionReader(p.source, p.offset, p.size) }

// partedBucket takes a large object in parts, which can be sent in parallel and repeated singly.
type partedBucket interface {
	beginParts(ctx context.Context, key string) (upload string, err error)
	putPart(ctx context.Context, key, upload string, index int, content payload) (tag string, err error)
	// finishParts creates the object if it is absent.
	finishParts(ctx context.Context, key, upload string, tags []string) error
	abortParts(ctx context.Context, key, upload string) error
}

func (s *cloudStore) create(ctx context.Context, key string, body io.ReaderAt, size int64) error {
	// A commit goes in one request whatever its size: some stores honour the condition only there, and
	// that is what checkAtomicCreate tries.
	if size > partSize && s.login.entry.prefix.Scheme != GCS && path.Ext(key) != ".json" {
		return s.createInParts(ctx, key, body, size)
	}
	return s.put(ctx, key, body, size, true)
}

func (s *cloudStore) replace(ctx context.Context, key string, body []byte) error {
	return s.put(ctx, key, bytes.NewReader(body), int64(len(body)), false)
}

func (s *cloudStore) put(ctx context.Context, key string, body io.ReaderAt, size int64, ifAbsent bool) error {
	if key == "" {
		return errors.New("it names a bucket, not an object")
	}
	content, err := s.newPayload(body, 0, size)
	if err != nil {
		return err
	}
	return s.publish(ctx, size, func(ctx context.Context, b bucket) error { return b.put(ctx, key, content, ifAbsent) })
}

// publish sends the request that makes an object visible.
func (s *cloudStore) publish(ctx context.Context, size int64, do request) error {
	c := s.newCall()
	if size > partSize {
		c.timeout *= slowWriteFactor
	}
	err := s.send(ctx, c, do)
	if err != nil && c.mayHaveWritten && !errors.Is(err, fs.ErrExist) && !hasStatus(err, http.StatusNotImplemented) {
		return unknownOutcome(err)
	}
	return err
}

func (s *cloudStore) createInParts(ctx context.Context, key string, body io.ReaderAt, size int64) error {
	var upload string
	err := s.send(ctx, s.newCall(), func(ctx context.Context, b bucket) (err error) {
		upload, err = b.(partedBucket).beginParts(ctx, key)
		return err
	})
	if err != nil {
		return err
	}
	tags, err := s.sendParts(ctx, key, upload, body, size)
	if err == nil {
		err = s.publish(ctx, size, func(ctx context.Context, b bucket) error {
			return b.(partedBucket).finishParts(ctx, key, upload, tags)
		})
	}
	if errors.Is(err, ErrUnknownOutcome) {
		// After a lost reply S3 no longer knows the upload, rather than reporting a conflict.
		if _, statErr := s.stat(ctx, key); statErr == nil {
			err = fs.ErrExist
		}
	}
	if err != nil {
		// Parts that stay are invisible, and only cost their space.
		_ = s.try(context.WithoutCancel(ctx), s.newCall(), s.timeout, func(ctx context.Context, b bucket) error {
			return b.(partedBucket).abortParts(ctx, key, upload)
		})
	}
	return err
}

func (s *cloudStore) sendParts(ctx context.Context, key, upload string, body io.ReaderAt, size int64) ([]string, error) {
	each := max(partSize, size/maxParts+1)
	tags := make([]string, (size+each-1)/each)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelParts)
	for index := range tags {
		group.Go(func() error {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			offset := int64(index) * each
			content, err := s.newPayload(body, offset, min(each, size-offset))
			if err != nil {
				return err
			}
			return s.send(ctx, s.newCall(), func(ctx context.Context, b bucket) (err error) {
				tags[index], err = b.(partedBucket).putPart(ctx, key, upload, index, content)
				return err
			})
		})
	}
	return tags, group.Wait()
}

// checkAtomicCreate creates one object twice, and remembers a definite result.
func (s *cloudStore) checkAtomicCreate(ctx context.Context, dir string) error {
	if known := s.atomicCreate.Load(); known != nil {
		return *known
	}
	key := folderPrefix(dir) + "_deltamount-probe-" + rand.Text()
	err := s.create(ctx, key, strings.NewReader("1"), 1)
	if err == nil || errors.Is(err, fs.ErrExist) {
		err = s.create(ctx, key, strings.NewReader("2"), 1)
		_ = s.remove(ctx, key) // writing needs no right to delete, and readers ignore the name
	}
	var result error
	switch {
	case err == nil || hasStatus(err, http.StatusNotImplemented):
		result = ErrNotAtomic
	case errors.Is(err, ErrUnknownOutcome):
		return errors.New(err.Error()) // nothing of the caller's is in doubt
	case !errors.Is(err, fs.ErrExist):
		return err
	}
	s.atomicCreate.Store(&result)
	return result
}
