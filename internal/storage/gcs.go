package storage

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"cloud.google.com/go/auth/credentials"
	"cloud.google.com/go/auth/httptransport"
	"google.golang.org/api/googleapi"
	"google.golang.org/api/option"
	gcs "google.golang.org/api/storage/v1"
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
			Scopes: []string{gcs.DevstorageReadWriteScope}, Client: l.tokenClient(),
			CredentialsFile: e.CredentialsFile, //nolint:staticcheck // the user's own file, which may be of any type
		})
		if err == nil {
			err = httptransport.AddAuthorizationMiddleware(client, found)
		}
		if err != nil {
			return nil, errNoCredentials(err)
		}
	}
	endpoint = strings.TrimSuffix(strings.TrimSuffix(endpoint, "/"), "/storage/v1") + "/storage/v1/"
	service, err := gcs.NewService(context.Background(), option.WithHTTPClient(client), option.WithEndpoint(endpoint))
	if err != nil {
		return nil, err
	}
	return func(name string) (bucket, error) { return gcsBucket{service.Objects, name, l.timeout}, nil }, nil
}

type gcsBucket struct {
	objects *gcs.ObjectsService
	name    string
	timeout time.Duration
}

const gcsObjectFields = "name,size,updated,generation"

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

func gcsObject(item *gcs.Object) Object {
	updated, _ := time.Parse(time.RFC3339, item.Updated) // the API has only this form
	return Object{Name: item.Name, Size: int64(item.Size), ModTime: updated, Revision: strconv.FormatInt(item.Generation, 10)}
}

func (b gcsBucket) head(ctx context.Context, key string) (Object, error) {
	item, err := b.objects.Get(b.name, key).Fields(gcsObjectFields).Context(ctx).Do()
	if err != nil {
		return Object{}, err
	}
	return gcsObject(item), nil
}

func (b gcsBucket) get(ctx context.Context, key string, offset, length int64) (*Body, error) {
	call := b.objects.Get(b.name, key).Context(ctx)
	if header := byteRange(offset, length); header != "" {
		call.Header().Set("Range", header)
	}
	response, err := call.Download() //nolint:bodyclose // the Body closes it
	if err != nil {
		return nil, err
	}
	modified, _ := http.ParseTime(response.Header.Get("Last-Modified")) // zero if it is left out
	object := Object{ModTime: modified, Revision: response.Header.Get("X-Goog-Generation")}
	return rangedBody(response.Body, object, offset, &response.ContentLength, response.Header.Get("Content-Range"))
}

func (b gcsBucket) page(ctx context.Context, q pageQuery) ([]Object, string, error) {
	out, err := b.objects.List(b.name).Prefix(q.prefix).Delimiter("/").StartOffset(q.after).PageToken(q.token).MaxResults(int64(q.size)).
		Fields("kind,nextPageToken,prefixes,items(" + gcsObjectFields + ")").Context(ctx).Do()
	if err != nil {
		return nil, "", err
	}
	if out.Kind != "storage#objects" {
		return nil, "", errNotAListing
	}
	objects := make([]Object, 0, len(out.Items)+len(out.Prefixes))
	for _, item := range out.Items {
		objects = append(objects, gcsObject(item))
	}
	for _, folder := range out.Prefixes {
		objects = append(objects, Object{Name: folder})
	}
	return objects, out.NextPageToken, nil
}

// put sends a large object as a resumable upload, whose chunks the client repeats by itself. They go
// one at a time: parallel parts would be objects of their own, which a crash would leave in the table.
func (b gcsBucket) put(ctx context.Context, key string, content payload, ifAbsent bool) error {
	chunk := 0
	if content.size > partSize {
		chunk = partSize
	}
	call := b.objects.Insert(b.name, &gcs.Object{Name: key, Md5Hash: content.md5Text()}).Name(key).Fields("name").Context(ctx).
		Media(exactSection(content.source, content.offset, content.size),
			googleapi.ContentType("application/octet-stream"), googleapi.ChunkSize(chunk), googleapi.ChunkRetryDeadline(2*b.timeout))
	if ifAbsent {
		call.IfGenerationMatch(0)
	}
	_, err := call.Do()
	return err
}

func (b gcsBucket) delete(ctx context.Context, key string) error {
	return b.objects.Delete(b.name, key).Context(ctx).Do()
}
