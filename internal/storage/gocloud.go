package storage

import (
	"context"

	"gocloud.dev/blob"
)

// gocloud's drivers rewrite some keys, such as those with "../", and read "__0x2f__" in a listing as
// an escape. So every call through it puts the literal key back in a hook, and takes listed keys from
// the SDK's own results.

// hook gives access to the SDK's request or result, as gocloud's As functions do.
type hook = func(as func(any) bool) error

// listPage is one page of a listing. Describe reads an entry from the SDK's result.
func listPage(ctx context.Context, b *blob.Bucket, q pageQuery, before hook, describe func(*blob.ListObject) Object) ([]Object, string, error) {
	token := blob.FirstPageToken
	if q.token != "" {
		token = []byte(q.token)
	}
	// Asking for more than the 1,000 that these clouds give would make gocloud send several requests.
	items, next, err := b.ListPage(ctx, token, int(min(q.size, 1000)), &blob.ListOptions{Delimiter: "/", BeforeList: before})
	objects := make([]Object, len(items))
	for i, item := range items {
		objects[i] = describe(item)
	}
	return objects, string(next), err
}
