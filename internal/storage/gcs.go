package storage

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"hash"
	"hash/crc32"
	"io"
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
			CredentialsFile: e.CredentialsFile,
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

// gcsBucket uses the plain JSON client. Google's larger one brings gRPC's control plane, whose
// initialisers would double the time that every command takes to start.
type gcsBucket struct {
	objects *gcs.ObjectsService
	name    string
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

const gcsFields = "name,size,updated,generation"

func gcsObject(item *gcs.Object) Object {
	updated, _ := time.Parse(time.RFC3339, item.Updated) // the zero time stands for none
	return Object{Name: item.Name, Size: int64(item.Size), ModTime: updated, Revision: strconv.FormatInt(item.Generation, 10)}
}

func (b gcsBucket) head(ctx context.Context, key string) (Object, error) {
	item, err := b.objects.Get(b.name, key).Fields(gcsFields).Context(ctx).Do()
	if err != nil {
		return Object{}, err
	}
	return gcsObject(item), nil
}

func (b gcsBucket) get(ctx context.Context, key string, offset, length int64) (*Body, error) {
	call := b.objects.Get(b.name, key).Context(ctx)
	if wanted := rangeHeader(offset, length); wanted != "" {
		call.Header().Set("Range", wanted)
	}
	response, err := call.Download()
	if err != nil {
		return nil, err
	}
	modified, _ := http.ParseTime(response.Header.Get("Last-Modified")) // the zero time stands for none
	object := Object{ModTime: modified, Revision: response.Header.Get("X-Goog-Generation")}
	return rangedBody(withChecksum(response), object, offset, &response.ContentLength, response.Header.Get("Content-Range"))
}

func newCRC32C() hash.Hash { return crc32.New(crc32.MakeTable(crc32.Castagnoli)) }

// withChecksum gives a body that fails at its end if it is a whole object and was damaged on the way.
func withChecksum(response *http.Response) io.ReadCloser {
	// The sum is of the stored bytes, which an object that is stored compressed may not arrive as.
	if response.StatusCode == http.StatusOK && response.Header.Get("X-Goog-Stored-Content-Encoding") != "gzip" {
		for sum := range strings.SplitSeq(strings.Join(response.Header.Values("X-Goog-Hash"), ","), ",") {
			if want, ok := strings.CutPrefix(strings.TrimSpace(sum), "crc32c="); ok && want != "" {
				return &summedBody{response.Body, newCRC32C(), want, response.ContentLength}
			}
		}
	}
	return response.Body
}

type summedBody struct {
	io.ReadCloser
	sum  hash.Hash
	want string
	left int64
}

func (b *summedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.sum.Write(p[:n])
	if b.left -= int64(n); b.left == 0 && base64.StdEncoding.EncodeToString(b.sum.Sum(nil)) != b.want {
		err = errors.New("the object fails its CRC32C checksum")
	}
	return n, err
}

func (b gcsBucket) page(ctx context.Context, q pageQuery) ([]Object, string, error) {
	call := b.objects.List(b.name).Prefix(q.prefix).Delimiter("/").MaxResults(int64(q.size)).
		Fields("nextPageToken,prefixes,items(" + gcsFields + ")")
	if q.after != "" {
		call.StartOffset(q.after)
	}
	if q.token != "" {
		call.PageToken(q.token)
	}
	out, err := call.Context(ctx).Do()
	if err != nil {
		return nil, "", err
	}
	var objects []Object
	for _, item := range out.Items {
		objects = append(objects, gcsObject(item))
	}
	for _, folder := range out.Prefixes {
		objects = append(objects, Object{Name: folder})
	}
	return objects, out.NextPageToken, nil
}

// gcsStreamLimit is the most that goes in one request, and so is sent again after a failure: as much
// as the other clouds have in flight. It is a variable so that tests can pass it with little data.
var gcsStreamLimit int64 = parallelParts * partSize

// put streams an object unbuffered. A very large one is a resumable upload, whose chunks the SDK
// repeats by itself. Parallel parts would be objects of their own, which a crash would leave in the
// table, and which a bucket may charge for or refuse to delete.
func (b gcsBucket) put(ctx context.Context, key string, content payload, ifAbsent bool) error {
	chunk := 0
	if content.size > gcsStreamLimit {
		chunk = partSize
	}
	object := &gcs.Object{Name: key, ContentType: "application/octet-stream", Crc32c: content.sumText()}
	call := b.objects.Insert(b.name, object).Name(key).Context(ctx).
		Media(exactSection(content.source, content.offset, content.size), googleapi.ChunkSize(chunk), googleapi.ChunkRetryDeadline(2*b.timeout))
	if ifAbsent {
		call.IfGenerationMatch(0)
	}
	_, err := call.Do()
	return err
}

func (b gcsBucket) delete(ctx context.Context, key string) error {
	return b.objects.Delete(b.name, key).Context(ctx).Do()
}
