package storage

import (
	"context"
	"encoding/base64"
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
		_, err = loaded.Credentials.Retrieve(context.Background())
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
		b := &s3Bucket{name: &name, firstRegion: loaded.Region}
		b.client.Store(client)
		return b, nil
	}, nil
}

type s3Bucket struct {
	name        *string
	firstRegion string
	client      atomic.Pointer[s3.Client] // replaced when the bucket turns out to be in another region
}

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
	case region != "" && region != b.firstRegion && answer.status >= 300 && answer.status <= http.StatusBadRequest:
		b.client.Store(s3.New(b.client.Load().Options(), func(o *s3.Options) { o.Region = region }))
		answer.repeat = true
	}
	return answer
}

func entityTag(tag string) string { return strings.Trim(tag, `"`) }

func (b *s3Bucket) head(ctx context.Context, key string) (Object, error) {
	out, err := b.client.Load().HeadObject(ctx, &s3.HeadObjectInput{Bucket: b.name, Key: &key})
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
	out, err := b.client.Load().GetObject(ctx, &s3.GetObjectInput{Bucket: b.name, Key: &key, Range: optional(byteRange(offset, length))})
	if err != nil {
		return nil, err
	}
	object := Object{ModTime: value(out.LastModified), Revision: entityTag(value(out.ETag))}
	return rangedBody(out.Body, object, offset, out.ContentLength, value(out.ContentRange))
}

func (b *s3Bucket) page(ctx context.Context, q pageQuery) ([]Object, string, error) {
	out, err := b.client.Load().ListObjectsV2(ctx, &s3.ListObjectsV2Input{
		Bucket: b.name, Prefix: &q.prefix, Delimiter: new("/"), StartAfter: optional(q.after), ContinuationToken: optional(q.token),
		MaxKeys: new(min(q.size, 1000)), EncodingType: types.EncodingTypeUrl, // XML cannot carry every key
	})
	if err != nil {
		return nil, "", err
	}
	// The SDK reads an empty or foreign body as an empty listing.
	if out.IsTruncated == nil || *out.IsTruncated && value(out.NextContinuationToken) == "" {
		return nil, "", errNotAListing
	}
	objects := make([]Object, 0, len(out.Contents)+len(out.CommonPrefixes))
	for _, item := range out.Contents {
		objects = append(objects, Object{
			Name: value(item.Key), Size: value(item.Size), ModTime: value(item.LastModified), Revision: entityTag(value(item.ETag)),
		})
	}
	for _, folder := range out.CommonPrefixes {
		objects = append(objects, Object{Name: value(folder.Prefix)})
	}
	for i := 0; i < len(objects) && out.EncodingType == types.EncodingTypeUrl; i++ {
		if objects[i].Name, err = url.QueryUnescape(objects[i].Name); err != nil {
			return nil, "", err
		}
	}
	if !*out.IsTruncated {
		return objects, "", nil
	}
	return objects, *out.NextContinuationToken, nil
}

func (p payload) md5Text() string { return base64.StdEncoding.EncodeToString(p.md5) }

func (b *s3Bucket) put(ctx context.Context, key string, content payload, ifAbsent bool) error {
	in := &s3.PutObjectInput{Bucket: b.name, Key: &key, Body: content.reader(), ContentMD5: new(content.md5Text())}
	if ifAbsent {
		in.IfNoneMatch = new("*")
	}
	_, err := b.client.Load().PutObject(ctx, in, unsignedPayload)
	return err
}

func (b *s3Bucket) delete(ctx context.Context, key string) error {
	_, err := b.client.Load().DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: b.name, Key: &key})
	return err
}

func (b *s3Bucket) beginParts(ctx context.Context, key string) (string, error) {
	out, err := b.client.Load().CreateMultipartUpload(ctx, &s3.CreateMultipartUploadInput{Bucket: b.name, Key: &key})
	if err != nil {
		return "", err
	}
	return value(out.UploadId), nil
}

func (b *s3Bucket) putPart(ctx context.Context, key, upload string, index int, content payload) (string, error) {
	out, err := b.client.Load().UploadPart(ctx, &s3.UploadPartInput{
		Bucket: b.name, Key: &key, UploadId: &upload, PartNumber: new(int32(index + 1)),
		Body: content.reader(), ContentMD5: new(content.md5Text()),
	}, unsignedPayload)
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
	_, err := b.client.Load().CompleteMultipartUpload(ctx, &s3.CompleteMultipartUploadInput{
		Bucket: b.name, Key: &key, UploadId: &upload, IfNoneMatch: new("*"),
		MultipartUpload: &types.CompletedMultipartUpload{Parts: parts},
	})
	return err
}

func (b *s3Bucket) abortParts(ctx context.Context, key, upload string) error {
	_, err := b.client.Load().AbortMultipartUpload(ctx, &s3.AbortMultipartUploadInput{Bucket: b.name, Key: &key, UploadId: &upload})
	return err
}
