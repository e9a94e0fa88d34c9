package storage

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"gocloud.dev/blob"
	"gocloud.dev/blob/s3blob"
)

func connectS3(l *login) (bucketOpener, error) {
	e := l.entry
	loaded, err := config.LoadDefaultConfig(context.Background(), func(o *config.LoadOptions) error {
		o.Region, o.DefaultRegion, o.SharedConfigProfile = e.Region, "us-east-1", e.Profile
		o.HTTPClient, o.Logger = awshttp.NewBuildableClient().WithTimeout(l.timeout), logging.Nop{}
		if e.Anonymous {
			o.Credentials = aws.AnonymousCredentials{}
		} else if e.AccessKeyID != "" {
			o.Credentials = credentials.NewStaticCredentialsProvider(e.AccessKeyID, string(e.SecretAccessKey), string(e.SessionToken))
		}
		return nil
	})
	if err == nil && !e.Anonymous {
		// The SDK's own limit does not end the wait if a child of a credential_process holds its output open.
		ctx, cancel := context.WithTimeout(context.Background(), processcreds.DefaultTimeout)
		defer cancel()
		_, err = loaded.Credentials.Retrieve(ctx)
	}
	if err != nil {
		return nil, errNoCredentials(err)
	}
	transport := l.transport
	if roots := loaded.HTTPClient.(*awshttp.BuildableClient).GetTransport().TLSClientConfig.RootCAs; roots != nil {
		transport = transport.Clone()
		transport.TLSClientConfig.RootCAs = roots // from AWS_CA_BUNDLE
	}
	client := s3.NewFromConfig(loaded, func(o *s3.Options) {
		if e.Endpoint != "" {
			o.BaseEndpoint = &e.Endpoint
		}
		o.UsePathStyle = o.BaseEndpoint != nil && !e.VirtualHosted
		o.HTTPClient, o.Retryer, o.ContinueHeaderThresholdBytes = watchedClient(transport), aws.NopRetryer{}, -1
		// Many compatible stores refuse the newer checksums. All take Content-MD5.
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
	})
	return func(name string) (bucket, error) {
		opened, err := s3blob.OpenBucket(context.Background(), client, name, nil)
		b := &s3Bucket{blob: opened, sdk: client, name: &name}
		b.region.Store(&loaded.Region)
		return b, err
	}, nil
}

// s3Bucket uses the SDK where gocloud has no hook for the key (head, and so delete), and for uploads:
// gocloud's are buffered, carry no Content-MD5, split large commits, and are not aborted on a cancel.
type s3Bucket struct {
	blob   *blob.Bucket
	sdk    *s3.Client
	name   *string
	region atomic.Pointer[string] // replaced when the bucket turns out to be in another
}

var _ partedBucket = (*s3Bucket)(nil)

func (b *s3Bucket) inRegion(o *s3.Options) { o.Region = *b.region.Load() }

// unsignedPayload saves hashing a body again: the signature covers its Content-MD5.
var unsignedPayload = s3.WithAPIOptions(v4.SwapComputePayloadSHA256ForUnsignedPayloadMiddleware)

func (b *s3Bucket) answer(err error) *answerError {
	response, ok := errors.AsType[*smithyhttp.ResponseError](err)
	if !ok {
		return nil
	}
	answer := &answerError{status: response.HTTPStatusCode()}
	if detail, ok := errors.AsType[smithy.APIError](err); ok {
		answer.code, answer.message = detail.ErrorCode(), detail.ErrorMessage()
	}
	region := response.Response.Header.Get("X-Amz-Bucket-Region")
	switch {
	case answer.code == "NoSuchKey":
		answer.meaning = fs.ErrNotExist
	case answer.code == "NotFound": // a HEAD has no body to say more
		answer.meaning = errMaybeAbsent
	case answer.status == http.StatusPreconditionFailed:
		answer.meaning = fs.ErrExist
	case answer.code == "ConditionalRequestConflict" || answer.code == "RequestTimeout" || answer.code == "OperationAborted":
		answer.repeat = true
	case region != "" && region != b.sdk.Options().Region && answer.status >= 300 && answer.status <= http.StatusBadRequest:
		b.region.Store(&region)
		answer.repeat = true
	}
	return answer
}

func entityTag(tag string) string { return strings.Trim(tag, `"`) }

func (b *s3Bucket) head(ctx context.Context, key string) (Object, error) {
	out, err := b.sdk.HeadObject(ctx, &s3.HeadObjectInput{Bucket: b.name, Key: &key}, b.inRegion)
	if err != nil {
		return Object{}, err
	}
	return Object{Size: value(out.ContentLength), ModTime: value(out.LastModified), Revision: entityTag(value(out.ETag))}, nil
}

func optional(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

func (b *s3Bucket) get(ctx context.Context, key string, offset, length int64) (*Body, error) {
	reader, err := b.blob.NewRangeReader(ctx, key, offset, length, &blob.ReaderOptions{BeforeRead: func(as func(any) bool) error {
		var in *s3.GetObjectInput
		var options *[]func(*s3.Options)
		as(&in)
		as(&options)
		in.Key, *options = &key, append(*options, b.inRegion)
		return nil
	}})
	if err != nil {
		return nil, err
	}
	var out s3.GetObjectOutput
	reader.As(&out)
	object := Object{ModTime: reader.ModTime(), Revision: entityTag(value(out.ETag))}
	return rangedBody(reader, object, offset, out.ContentLength, value(out.ContentRange))
}

func (b *s3Bucket) page(ctx context.Context, q pageQuery) ([]Object, string, error) {
	return listPage(ctx, b.blob, q, func(as func(any) bool) error {
		var in *s3.ListObjectsV2Input
		var options *[]func(*s3.Options)
		as(&in)
		as(&options)
		in.Prefix, in.StartAfter, in.EncodingType = &q.prefix, optional(q.after), types.EncodingTypeUrl // XML cannot carry every key
		*options = append(*options, b.inRegion, checkedListing)
		return nil
	}, func(item *blob.ListObject) Object {
		var folder types.CommonPrefix
		if item.As(&folder) {
			return Object{Name: value(folder.Prefix)}
		}
		var object types.Object
		item.As(&object)
		return Object{Name: value(object.Key), Size: item.Size, ModTime: item.ModTime, Revision: entityTag(value(object.ETag))}
	})
}

// checkedListing sees the parts of a listing's answer that gocloud does not pass on.
var checkedListing = s3.WithAPIOptions(func(stack *middleware.Stack) error {
	return stack.Initialize.Add(middleware.InitializeMiddlewareFunc("checkedListing", func(
		ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler,
	) (middleware.InitializeOutput, middleware.Metadata, error) {
		out, metadata, err := next.HandleInitialize(ctx, in)
		if err == nil {
			err = decodeListing(out.Result.(*s3.ListObjectsV2Output))
		}
		return out, metadata, err
	}), middleware.Before)
})

func decodeListing(out *s3.ListObjectsV2Output) (err error) {
	// The SDK reads an empty or foreign body as an empty listing.
	if out.IsTruncated == nil || *out.IsTruncated && value(out.NextContinuationToken) == "" {
		return errNotAListing
	}
	if !*out.IsTruncated {
		out.NextContinuationToken = nil
	}
	var keys []*string
	for _, item := range out.Contents {
		keys = append(keys, item.Key)
	}
	for _, folder := range out.CommonPrefixes {
		keys = append(keys, folder.Prefix)
	}
	for i := 0; i < len(keys) && err == nil && out.EncodingType == types.EncodingTypeUrl; i++ {
		*keys[i], err = url.QueryUnescape(*keys[i])
	}
	return err
}

func (b *s3Bucket) put(ctx context.Context, key string, content payload, ifAbsent bool) error {
	in := &s3.PutObjectInput{Bucket: b.name, Key: &key, Body: content.reader(), ContentMD5: new(content.sumText())}
	if ifAbsent {
		in.IfNoneMatch = new("*")
	}
	_, err := b.sdk.PutObject(ctx, in, b.inRegion, unsignedPayload)
	return err
}

func (b *s3Bucket) delete(ctx context.Context, key string) error {
	_, err := b.sdk.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: b.name, Key: &key}, b.inRegion)
	return err
}

func (b *s3Bucket) beginParts(ctx context.Context, key string) (string, error) {
	out, err := b.sdk.CreateMultipartUpload(ctx, &s3.CreateMultipartUploadInput{Bucket: b.name, Key: &key}, b.inRegion)
	if err != nil {
		return "", err
	}
	return value(out.UploadId), nil
}

func (b *s3Bucket) putPart(ctx context.Context, key, upload string, index int, content payload) (string, error) {
	out, err := b.sdk.UploadPart(ctx, &s3.UploadPartInput{
		Bucket: b.name, Key: &key, UploadId: &upload, PartNumber: new(int32(index + 1)),
		Body: content.reader(), ContentMD5: new(content.sumText()),
	}, b.inRegion, unsignedPayload)
	if err != nil {
		return "", err
	}
	return value(out.ETag), nil
}

func (b *s3Bucket) finishParts(ctx context.Context, key, upload string, tags []string) error {
	parts := make([]types.CompletedPart, len(tags))
	for i := range tags {
		parts[i] = types.CompletedPart{PartNumber: new(int32(i + 1)), ETag: &tags[i]}
	}
	_, err := b.sdk.CompleteMultipartUpload(ctx, &s3.CompleteMultipartUploadInput{
		Bucket: b.name, Key: &key, UploadId: &upload, IfNoneMatch: new("*"),
		MultipartUpload: &types.CompletedMultipartUpload{Parts: parts},
	}, b.inRegion)
	return err
}

func (b *s3Bucket) abortParts(ctx context.Context, key, upload string) error {
	_, err := b.sdk.AbortMultipartUpload(ctx, &s3.AbortMultipartUploadInput{Bucket: b.name, Key: &key, UploadId: &upload}, b.inRegion)
	return err
}
