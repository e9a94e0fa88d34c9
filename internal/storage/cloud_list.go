package storage

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"slices"
	"strings"
	"time"
)

// maxPageSize is the most that any cloud lists at once. Each gives fewer if that is its limit.
const maxPageSize = 5000

// pageQuery asks for keys under a prefix.
type pageQuery struct {
	prefix, after, token string
	size                 int32
}

var (
	errNotAListing = errors.New("the answer is not a whole listing: check the endpoint")
	errSamePage    = errors.New("the store gave the same page of a listing twice")
)

func (s *cloudStore) page(ctx context.Context, prefix, after, token string) (objects []Object, next string, err error) {
	err = s.send(ctx, s.newCall(), func(ctx context.Context, b bucket) error {
		objects, next, err = b.page(ctx, pageQuery{prefix, after, token, s.pageSize})
		return err
	})
	switch {
	case hasStatus(err, http.StatusNotFound):
		return nil, "", fmt.Errorf("the bucket %s does not exist: %s", s.name, err.Error())
	case err != nil:
		return nil, "", err
	case next != "" && next == token:
		return nil, "", errSamePage
	}
	s.seenAt.Store(time.Now().Unix())
	return objects, next, nil
}

func (s *cloudStore) list(ctx context.Context, dir, after string) iter.Seq2[Object, error] {
	return func(yield func(Object, error) bool) {
		prefix, afterKey := folderPrefix(dir), ""
		if after != "" {
			afterKey = prefix + after
		}
		order := nameOrder{after: after}
		for token := ""; ; {
			objects, next, err := s.page(ctx, prefix, afterKey, token)
			if err == nil {
				objects, err = order.add(prefix, objects, next == "")
			}
			if err != nil {
				yield(Object{}, err)
				return
			}
			for _, object := range objects {
				if !yield(object, nil) {
					return
				}
			}
			if token = next; token == "" {
				return
			}
		}
	}
}

// nameOrder turns pages in the order of keys into the order of names. They differ because a folder's
// key ends in a slash: "a/" follows "a.json", perhaps on a later page.
type nameOrder struct {
	after    string
	held     []Object
	released string
}

// add takes a page, and returns the objects that nothing on a later page can precede.
func (o *nameOrder) add(prefix string, page []Object, isLast bool) ([]Object, error) {
	var highest string
	for _, object := range page {
		rest, ok := strings.CutPrefix(object.Name, prefix)
		name, _, isDeeper := strings.Cut(rest, "/")
		if !ok || name <= o.after || name == "." || name == ".." {
			continue
		}
		if name <= o.released {
			return nil, errors.New("the store does not list keys in order")
		}
		if object.Name = name; isDeeper || object.IsDir {
			object = Object{Name: name, IsDir: true}
		} else {
			highest = max(highest, name) // not from folders, which some stores list ahead of their turn
		}
		o.held = append(o.held, object)
	}
	slices.SortStableFunc(o.held, func(a, b Object) int { return strings.Compare(a.Name, b.Name) })
	o.held = withoutPlaceholders(o.held)
	count := len(o.held)
	if !isLast {
		if end := strings.IndexFunc(highest, func(r rune) bool { return r < '/' }); end >= 0 {
			highest = highest[:end]
		}
		count, _ = slices.BinarySearchFunc(o.held, highest, func(a Object, name string) int { return strings.Compare(a.Name, name) })
	}
	ready := o.held[:count]
	o.held = o.held[count:]
	if count > 0 {
		o.released = ready[count-1].Name
	}
	return ready, nil
}

// withoutPlaceholders keeps one of each name. A folder wins, since tools mark one with an object.
func withoutPlaceholders(sorted []Object) []Object {
	kept := sorted[:0]
	for _, object := range sorted {
		if last := len(kept) - 1; last < 0 || kept[last].Name != object.Name {
			kept = append(kept, object)
		} else if object.IsDir {
			kept[last] = object
		}
	}
	return kept
}
