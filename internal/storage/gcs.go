package storage

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"cloud.google.com/go/auth/credentials"
	"cloud.google.com/go/auth/httptransport"
	gcs "cloud.google.com/go/storage"
	"gocloud.dev/blob"
	"gocloud.dev/blob/gcsblob"
	"google.golang.org/api/googleapi"
	"google.golang.org/api/option"
)

func connectGCS(l *login) (bucketOpener, error) {
	e := l.entry
	endpoint, anonymous := cmp.Or(e.Endpoint, "https://storage.googleapis.com"), e.Anonymous
	if emulator := os.Getenv("STORAGE_EMULATOR_HOST"); emulator != "" && e.Endpoint == "" {
		endpoint, anonymous = emulator, e.CredentialsFile == ""
		if !strings.Contains(endpoint, "://") {
			endpoint = "http://" + endpoint
		}
	}
	client := watchedClient(l.transport)
	if !anonymous {
		found, err := credentials.DetectDefault(&credentials.DetectOptions{
			Scopes: []string{gcs.ScopeReadWrite}, Client: l.tokenClient(),
			CredentialsFile: e.CredentialsFile, //nolint:staticcheck // the user's own file, of any type that the variable takes
		})
		if err == nil {
			err = httptransport.AddAuthorizationMiddleware(client, found)
		}
		if err != nil {
			return nil, errNoCredentials(err)
		}
	}
	endpoint = strings.TrimSuffix(strings.TrimSuffix(endpoint, "/"), "/storage/v1") + "/storage/v1/"
	// The HTTP client signs in. Without the last option the SDK would look for credentials of its own.
	sdk, err := gcs.NewClient(context.Background(),
		option.WithHTTPClient(client), option.WithEndpoint(endpoint), gcs.WithJSONReads(), option.WithoutAuthentication())
	if err != nil {
		return nil, err
	}
	sdk.SetRetry(gcs.WithPolicy(gcs.RetryNever))
	return func(name string) (bucket, error) {
		opened, err := gcsblob.OpenBucket(context.Background(), nil, name, &gcsblob.Options{Client: sdk})
		return gcsBucket{opened, sdk.Bucket(name), l.timeout}, err
	}, nil
}

type gcsBucket struct {
	blob    *blob.Bucket
	sdk     *gcs.BucketHandle
	timeout time.Duration
}

func (gcsBucket) answer(err error) *answerError {
	response, ok := errors.AsType[*googleapi.Error](err)
	if !ok {
		return nil
	}
	answer := &answerError{status: response.Code, message: cmp.Or(response.Message, response.Body)}
	switch response.Code {
	case http.StatusNotFound:
		answer.meaning = errMaybeAbsent
	case http.StatusPreconditionFailed:
		answer.meaning = fs.ErrExist
	}
	return answer
}

// useObject is a hook that makes a call act on the given object.
func useObject(object *gcs.ObjectHandle) hook {
	return func(as func(any) bool) error {
		var chosen **gcs.ObjectHandle
		as(&chosen)
		*chosen = object
		return nil
	}
}

func gcsObject(item *gcs.ObjectAttrs) Object {
	return Object{Name: cmp.Or(item.Prefix, item.Name), Size: item.Size, ModTime: item.Updated, Revision: strconv.FormatInt(item.Generation, 10)}
}

// head uses the SDK, since gocloud has no hook here.
func (b gcsBucket) head(ctx context.Context, key string) (Object, error) {
	item, err := b.sdk.Object(key).Attrs(ctx)
	if err != nil {
		return Object{}, err
	}
	return gcsObject(item), nil
}

func (b gcsBucket) get(ctx context.Context, key string, offset, length int64) (*Body, error) {
	reader, err := b.blob.NewRangeReader(ctx, key, offset, length, &blob.ReaderOptions{BeforeRead: useObject(b.sdk.Object(key))})
	if err != nil {
		return nil, err
	}
	var raw *gcs.Reader
	reader.As(&raw)
	object := Object{Size: reader.Size(), ModTime: reader.ModTime(), Revision: strconv.FormatInt(raw.Attrs.Generation, 10)}
	return checkedBody(reader, object, raw.Attrs.StartOffset == offset)
}

func (b gcsBucket) page(ctx context.Context, q pageQuery) ([]Object, string, error) {
	return listPage(ctx, b.blob, q, func(as func(any) bool) error {
		var query *gcs.Query
		as(&query)
		query.Prefix, query.StartOffset, query.Projection = q.prefix, q.after, gcs.ProjectionNoACL
		return query.SetAttrSelection([]string{"Name", "Size", "Updated", "Generation"})
	}, func(item *blob.ListObject) Object {
		var attributes gcs.ObjectAttrs
		item.As(&attributes)
		return gcsObject(&attributes)
	})
}

// gcsStreamLimit is the most that goes in one request, and so is sent again after a failure: as much
// as the other clouds have in flight. It is a variable so that tests can pass it with little data.
var gcsStreamLimit int64 = parallelParts * partSize

// put streams an object unbuffered. A very large one is a resumable upload, whose chunks the SDK
// repeats by itself. Parallel parts would be objects of their own, which a crash would leave in the
// table, and which a bucket may charge for or refuse to delete.
func (b gcsBucket) put(ctx context.Context, key string, content payload, ifAbsent bool) error {
	object, chunk := b.sdk.Object(key), 0
	if ifAbsent {
		object = object.If(gcs.Conditions{DoesNotExist: true})
	}
	if content.size > gcsStreamLimit {
		object, chunk = repeatingChunks(object), partSize
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	writer, err := b.blob.NewWriter(ctx, key, &blob.WriterOptions{
		ContentType: "application/octet-stream",
		BeforeWrite: func(as func(any) bool) error {
			err := useObject(object)(as)
			var raw *gcs.Writer
			as(&raw)
			raw.CRC32C, raw.SendCRC32C, raw.DisableAutoChecksum = binary.BigEndian.Uint32(content.sum), true, true
			raw.ChunkSize, raw.ChunkRetryDeadline = chunk, 2*b.timeout
			return err
		},
	})
	if err != nil {
		return err
	}
	if _, err = io.Copy(writer, exactSection(content.source, content.offset, content.size)); err != nil {
		cancel() // or Close would store what was written so far
	}
	return cmp.Or(err, writer.Close())
}

// repeatingChunks lets the SDK repeat the requests of a resumable upload. A second stall ends it.
func repeatingChunks(object *gcs.ObjectHandle) *gcs.ObjectHandle {
	var stalls atomic.Int32
	return object.Retryer(gcs.WithPolicy(gcs.RetryAlways), gcs.WithMaxAttempts(maxAttempts), gcs.WithErrorFunc(func(err error) bool {
		return gcs.ShouldRetry(err) && (!isStall(err) || stalls.Add(1) < 2)
	}))
}

func (b gcsBucket) delete(ctx context.Context, key string) error {
	return b.blob.DeleteWithOptions(ctx, key, &blob.DeleteOptions{BeforeDelete: useObject(b.sdk.Object(key))})
}
