package emulator

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/sas"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"golang.org/x/sync/errgroup"

	"github.com/deltamount/deltamount/internal/storage"
)

// Bucket is a new, empty bucket or container. All the settings that it gives lead through Proxy.
type Bucket struct {
	Scheme storage.Scheme
	Name   string
	Proxy  *Proxy
	// Direct goes around the proxy, to set the bucket up and to look into it.
	Direct *storage.Router

	server *server
}

// newBucket makes a bucket with a proxy of its own, which the caller closes.
func (s *server) newBucket() (*Bucket, error) {
	b := &Bucket{Scheme: s.scheme, Name: "b" + strings.ToLower(rand.Text()[:12]), server: s}
	err := s.makeBucket(b.Name)
	if err == nil {
		b.Direct, err = storage.NewRouter(storage.Config{Stores: []storage.StoreConfig{b.entryAt(s.url)}, Timeout: time.Minute})
	}
	if err != nil {
		return nil, err
	}
	b.Proxy = newProxy(b)
	return b, nil
}

// Location is that of a key or a folder in the bucket.
func (b *Bucket) Location(key string) storage.Location {
	return storage.Location{Scheme: b.Scheme, Bucket: b.Name, Key: key}
}

// URL is Location as text.
func (b *Bucket) URL(key string) string { return b.Location(key).String() }

// Entry configures the whole bucket.
func (b *Bucket) Entry() storage.StoreConfig { return b.entryAt(b.Proxy.URL) }

func (b *Bucket) entryAt(url string) storage.StoreConfig {
	entry := storage.StoreConfig{Prefix: b.URL(""), Endpoint: url}
	switch b.Scheme {
	case storage.S3:
		entry.Region, entry.AccessKeyID, entry.SecretAccessKey = s3Region, S3KeyID, S3Secret
	case storage.Azure:
		entry.Endpoint, entry.Account, entry.AccountKey = url+"/"+AzureAccount, AzureAccount, azureKey
	default:
		entry.Anonymous = true
	}
	return entry
}

// RestrictedEntry configures one folder of an S3 bucket, with keys that reach nothing else.
func (b *Bucket) RestrictedEntry(folder string) (storage.StoreConfig, error) {
	policy := fmt.Sprintf(`{"Version":"2012-10-17","Statement":[
		{"Effect":"Allow","Action":["s3:*"],"Resource":["arn:aws:s3:::%[1]s/%[2]s/*"]},
		{"Effect":"Allow","Action":["s3:ListBucket"],"Resource":["arn:aws:s3:::%[1]s"],
		 "Condition":{"StringLike":{"s3:prefix":["%[2]s/*"]}}}]}`, b.Name, folder)
	out, err := sts.NewFromConfig(b.server.awsConfig()).AssumeRole(context.Background(), &sts.AssumeRoleInput{
		RoleArn: new("arn:aws:iam::0:role/unused"), RoleSessionName: new("test"), Policy: &policy,
	})
	if err != nil {
		return storage.StoreConfig{}, err
	}
	entry, keys := b.Entry(), out.Credentials
	entry.Prefix, entry.AccessKeyID = b.URL(folder), *keys.AccessKeyId
	entry.SecretAccessKey, entry.SessionToken = storage.Secret(*keys.SecretAccessKey), storage.Secret(*keys.SessionToken)
	return entry, nil
}

// SASToken gives every right to an Azure container for a day.
func (b *Bucket) SASToken() (string, error) {
	key, err := azblob.NewSharedKeyCredential(AzureAccount, azureKey)
	if err != nil {
		return "", err
	}
	signed, err := sas.BlobSignatureValues{
		ContainerName: b.Name, Permissions: "racwdl", ExpiryTime: time.Now().UTC().Add(24 * time.Hour),
	}.SignWithSharedKey(key)
	return signed.Encode(), err
}

// Env is the cloud's standard variables, for a child process that has no config file.
func (b *Bucket) Env() []string {
	switch b.Scheme {
	case storage.S3:
		return []string{
			"AWS_ENDPOINT_URL=" + b.Proxy.URL, "AWS_REGION=" + s3Region, "AWS_ACCESS_KEY_ID=" + S3KeyID,
			"AWS_SECRET_ACCESS_KEY=" + S3Secret, "AWS_SESSION_TOKEN=", "AWS_ALLOW_HTTP=true", "AWS_EC2_METADATA_DISABLED=true",
		}
	case storage.Azure:
		return []string{"AZURE_STORAGE_CONNECTION_STRING=" + connectionString(b.Proxy.URL)}
	}
	return []string{"STORAGE_EMULATOR_HOST=" + b.Proxy.URL}
}

// PeerOptions are the storage_options of deltalake and polars. They are nil for GCS, whose emulator
// lacks the API that those use: read a Download instead. On Azurite, deltalake writes correctly only
// to a table at the top of the container.
func (b *Bucket) PeerOptions() map[string]string {
	switch b.Scheme {
	case storage.S3:
		return map[string]string{
			"aws_endpoint_url": b.Proxy.URL, "aws_region": s3Region, "aws_access_key_id": S3KeyID,
			"aws_secret_access_key": S3Secret, "aws_allow_http": "true", "conditional_put": "etag",
		}
	case storage.Azure:
		return map[string]string{
			"azure_storage_endpoint": b.Entry().Endpoint, "azure_storage_account_name": AzureAccount,
			"azure_storage_account_key": azureKey, "allow_http": "true",
		}
	}
	return nil
}

// Config configures a router for the buckets.
func Config(buckets ...*Bucket) storage.Config {
	var config storage.Config
	for _, b := range buckets {
		config.Stores = append(config.Stores, b.Entry())
	}
	return config
}

const parallelCopies = 8

// Upload copies a local tree into a folder of the bucket, leaving keys that exist as they are.
func (b *Bucket) Upload(dir, folder string) error {
	var group errgroup.Group
	group.SetLimit(parallelCopies)
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		group.Go(func() error {
			content, err := os.ReadFile(filepath.Join(dir, name))
			if err == nil {
				err = b.Direct.Create(context.Background(), b.Location(folder).Join(name), bytes.NewReader(content), int64(len(content)))
			}
			if errors.Is(err, fs.ErrExist) {
				return nil
			}
			return err
		})
		return nil
	})
	return errors.Join(err, group.Wait())
}

// Keys lists all that is under a folder, at any depth, relative to it.
func (b *Bucket) Keys(folder string) ([]string, error) {
	var keys []string
	for object, err := range b.Direct.List(context.Background(), b.Location(folder), "") {
		if err != nil {
			return nil, err
		}
		if !object.IsDir {
			keys = append(keys, object.Name)
			continue
		}
		deeper, err := b.Keys(b.Location(folder).Join(object.Name).Key)
		if err != nil {
			return nil, err
		}
		for _, key := range deeper {
			keys = append(keys, object.Name+"/"+key)
		}
	}
	return keys, nil
}

// Download copies a folder of the bucket to a local directory.
func (b *Bucket) Download(folder, dir string) error {
	return b.eachKey(folder, func(at storage.Location, key string) error {
		content, err := b.Direct.ReadAll(context.Background(), at)
		if err != nil {
			return err
		}
		path := filepath.Join(dir, key)
		return errors.Join(os.MkdirAll(filepath.Dir(path), 0o777), os.WriteFile(path, content, 0o666))
	})
}

// RemoveAll deletes all that is under a folder.
func (b *Bucket) RemoveAll(folder string) error {
	return b.eachKey(folder, func(at storage.Location, _ string) error { return b.Direct.Remove(context.Background(), at) })
}

func (b *Bucket) eachKey(folder string, do func(at storage.Location, key string) error) error {
	keys, err := b.Keys(folder)
	var group errgroup.Group
	group.SetLimit(parallelCopies)
	for _, key := range keys {
		group.Go(func() error { return do(b.Location(folder).Join(key), key) })
	}
	return errors.Join(err, group.Wait())
}
