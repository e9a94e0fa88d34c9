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
	smithyhttp "github.com/aws/smithy-go/transport/http"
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
		b := &s3Bucket{sdk: client, name: &name}
		b.region.Store(&loaded.Region)
		return b, nil
	}, nil
}

type s3Bucket struct {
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
	out, err := b.sdk.GetObject(ctx, &s3.GetObjectInput{Bucket: b.name, Key: &key, Range: optional(rangeHeader(offset, length))}, b.inRegion)
	if err != nil {
		return nil, err
	}
	object := Object{ModTime: value(out.LastModified), Revision: entityTag(value(out.ETag))}
	return rangedBody(out.Body, object, offset, out.ContentLength, value(out.ContentRange))
}

// s3PageSize is the most that S3 lists at once. Some compatible stores refuse a request for more.
const s3PageSize = 1000

func (b *s3Bucket) page(ctx context.Context, q pageQuery) (objects []Object, next string, err error) {
	out, err := b.sdk.ListObjectsV2(ctx, &s3.ListObjectsV2Input{
		Bucket: b.name, Prefix: &q.prefix, Delimiter: new("/"), StartAfter: optional(q.after), ContinuationToken: optional(q.token),
		MaxKeys: new(min(q.size, s3PageSize)), EncodingType: types.EncodingTypeUrl, // XML cannot carry every key
	}, b.inRegion)
	if err != nil {
		return nil, "", err
	}
	if value(out.IsTruncated) {
		next = value(out.NextContinuationToken)
	}
	// The SDK reads an empty or foreign body as an empty listing.
	if out.IsTruncated == nil || *out.IsTruncated && next == "" {
		return nil, "", errNotAListing
	}
	for _, item := range out.Contents {
		objects = append(objects, Object{Name: *item.Key, Size: *item.Size, ModTime: value(item.LastModified), Revision: entityTag(value(item.ETag))})
	}
	for _, folder := range out.CommonPrefixes {
		objects = append(objects, Object{Name: *folder.Prefix})
	}
	for i := 0; i < len(objects) && err == nil && out.EncodingType == types.EncodingTypeUrl; i++ {
		objects[i].Name, err = url.QueryUnescape(objects[i].Name)
	}
	return objects, next, err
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
