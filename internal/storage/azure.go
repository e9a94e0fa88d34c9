package storage

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/streaming"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/bloberror"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
)

func connectAzure(l *login) (bucketOpener, error) {
	e := l.entry
	var key *container.SharedKeyCredential
	var tokens azcore.TokenCredential
	var err error
	if e.AccountKey != "" {
		key, err = container.NewSharedKeyCredential(accountName(e.prefix.Account), string(e.AccountKey))
	} else if !e.Anonymous && e.SASToken == "" {
		tokens, err = azureTokens(l)
	}
	if err != nil {
		return nil, errNoCredentials(err)
	}
	endpoint := strings.TrimSuffix(cmp.Or(e.Endpoint, "https://"+azureHost(e.prefix.Account, "blob")), "/")
	options := &container.ClientOptions{Transport: watchedClient(l.transport), Retry: policy.RetryOptions{MaxRetries: -1}}
	return func(name string) (b bucket, err error) {
		var client *container.Client
		switch address := endpoint + "/" + name; {
		case key != nil:
			client, err = container.NewClientWithSharedKeyCredential(address, key, options)
		case tokens != nil:
			client, err = container.NewClient(address, tokens, options)
		case e.SASToken != "":
			client, err = container.NewClientWithNoCredential(address+"?"+strings.TrimPrefix(string(e.SASToken), "?"), options)
		default:
			client, err = container.NewClientWithNoCredential(address, options)
		}
		return azureBucket{client}, err
	}, nil
}

func azureTokens(l *login) (azcore.TokenCredential, error) {
	e, options := l.entry, azcore.ClientOptions{Transport: l.tokenClient()}
	switch {
	case e.ClientSecret != "":
		return azidentity.NewClientSecretCredential(e.TenantID, e.ClientID, string(e.ClientSecret),
			&azidentity.ClientSecretCredentialOptions{ClientOptions: options})
	case e.ClientID != "":
		return azidentity.NewManagedIdentityCredential(
			&azidentity.ManagedIdentityCredentialOptions{ClientOptions: options, ID: azidentity.ClientID(e.ClientID)})
	}
	return azidentity.NewDefaultAzureCredential(&azidentity.DefaultAzureCredentialOptions{ClientOptions: options})
}

type azureBucket struct{ client *container.Client }

var _ partedBucket = azureBucket{}

var azureIfAbsent = &blob.AccessConditions{ModifiedAccessConditions: &blob.ModifiedAccessConditions{IfNoneMatch: new(azcore.ETagAny)}}

func (azureBucket) answer(err error) *answerError {
	response, ok := errors.AsType[*azcore.ResponseError](err)
	if !ok {
		return nil
	}
	answer := &answerError{status: response.StatusCode, code: response.ErrorCode}
	switch bloberror.Code(response.ErrorCode) {
	case bloberror.BlobNotFound:
		answer.meaning = fs.ErrNotExist
	case bloberror.BlobAlreadyExists, bloberror.ConditionNotMet:
		answer.meaning = fs.ErrExist
	}
	return answer
}

// isFolderMarker recognises the empty blob that stands for a directory in Data Lake Storage.
func isFolderMarker(metadata map[string]*string) bool {
	for name, text := range metadata {
		if strings.EqualFold(name, "hdi_isfolder") {
			return strings.EqualFold(value(text), "true")
		}
	}
	return false
}

func (b azureBucket) head(ctx context.Context, key string) (Object, error) {
	out, err := b.client.NewBlobClient(key).GetProperties(ctx, nil)
	return Object{
		Size: value(out.ContentLength), ModTime: value(out.LastModified), Revision: entityTag(string(value(out.ETag))),
		IsDir: isFolderMarker(out.Metadata),
	}, err
}

func (b azureBucket) get(ctx context.Context, key string, offset, length int64) (*Body, error) {
	out, err := b.client.NewBlobClient(key).DownloadStream(ctx,
		&blob.DownloadStreamOptions{Range: blob.HTTPRange{Offset: offset, Count: max(length, 0)}})
	if err != nil {
		return nil, err
	}
	if out.Body == nil {
		return nil, errors.New("the store answered with no body")
	}
	object := Object{ModTime: value(out.LastModified), Revision: entityTag(string(value(out.ETag)))}
	return rangedBody(out.Body, object, offset, out.ContentLength, value(out.ContentRange))
}

func (b azureBucket) page(ctx context.Context, q pageQuery) ([]Object, string, error) {
	include := container.ListBlobsInclude{Metadata: true}
	// StartFrom takes a whole key only in a listing with no delimiter.
	if q.after != "" {
		out, err := b.client.NewListBlobsFlatPager(&container.ListBlobsFlatOptions{
			Prefix: optional(q.prefix), StartFrom: &q.after, Marker: optional(q.token), MaxResults: &q.size, Include: include,
		}).NextPage(ctx)
		if err != nil || out.Segment == nil {
			return nil, "", cmp.Or(err, errNotAListing)
		}
		return azureObjects(out.Segment.BlobItems), value(out.NextMarker), nil
	}
	out, err := b.client.NewListBlobsHierarchyPager("/", &container.ListBlobsHierarchyOptions{
		Prefix: optional(q.prefix), Marker: optional(q.token), MaxResults: &q.size, Include: include,
	}).NextPage(ctx)
	if err != nil || out.Segment == nil {
		return nil, "", cmp.Or(err, errNotAListing)
	}
	objects := azureObjects(out.Segment.BlobItems)
	for _, folder := range out.Segment.BlobPrefixes {
		objects = append(objects, Object{Name: value(folder.Name)})
	}
	return objects, value(out.NextMarker), nil
}

func azureObjects(items []*container.BlobItem) []Object {
	objects := make([]Object, len(items))
	for i, item := range items {
		properties := value(item.Properties)
		objects[i] = Object{
			Name: value(item.Name), Size: value(properties.ContentLength), ModTime: value(properties.LastModified),
			Revision: entityTag(string(value(properties.ETag))), IsDir: isFolderMarker(item.Metadata),
		}
	}
	return objects
}

func (b azureBucket) put(ctx context.Context, key string, content payload, ifAbsent bool) error {
	options := &blockblob.UploadOptions{TransactionalValidation: blob.TransferValidationTypeMD5(content.sum)}
	if ifAbsent {
		options.AccessConditions = azureIfAbsent
	}
	_, err := b.client.NewBlockBlobClient(key).Upload(ctx, streaming.NopCloser(content.reader()), options)
	return err
}

func (b azureBucket) delete(ctx context.Context, key string) error {
	_, err := b.client.NewBlobClient(key).Delete(ctx, nil)
	return err
}

// beginParts needs no request. The name keeps the blocks of two writers of one key apart.
func (azureBucket) beginParts(context.Context, string) (string, error) { return rand.Text(), nil }

func (b azureBucket) putPart(ctx context.Context, key, upload string, index int, content payload) (string, error) {
	block := base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "%s%07d", upload, index))
	_, err := b.client.NewBlockBlobClient(key).StageBlock(ctx, block, streaming.NopCloser(content.reader()),
		&blockblob.StageBlockOptions{TransactionalValidation: blob.TransferValidationTypeMD5(content.sum)})
	return block, err
}

func (b azureBucket) finishParts(ctx context.Context, key, _ string, tags []string) error {
	_, err := b.client.NewBlockBlobClient(key).CommitBlockList(ctx, tags, &blockblob.CommitBlockListOptions{AccessConditions: azureIfAbsent})
	return err
}

// abortParts has nothing to do: Azure drops blocks that are not committed within a week.
func (azureBucket) abortParts(context.Context, string, string) error { return nil }
