package storage_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	. "github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/internal/testenv/emulator"
)

// subject is an empty folder in one backend.
type subject struct {
	*Router
	t    *testing.T
	root Location
}

func eachBackend(t *testing.T, test func(*testing.T, subject)) {
	t.Parallel()
	t.Run("local", func(t *testing.T) {
		t.Parallel()
		test(t, subject{Must(NewRouter(Config{})), t, Must(ParseLocation(t.TempDir()))})
	})
	emulator.EachCloud(t, func(t *testing.T, bucket *emulator.Bucket) { test(t, inBucket(t, bucket, time.Minute)) })
}

func inBucket(t *testing.T, bucket *emulator.Bucket, timeout time.Duration) subject {
	config := emulator.Config(bucket)
	config.Timeout = timeout
	return subject{Must(NewRouter(config)), t, bucket.Location("root")}
}

func (s subject) create(key, content string) error {
	return s.Create(s.t.Context(), s.root.Join(key), strings.NewReader(content), int64(len(content)))
}

func (s subject) content(key string) (string, error) {
	content, err := s.ReadAll(s.t.Context(), s.root.Join(key))
	return string(content), err
}

func (s subject) wantContent(key, want string) {
	s.t.Helper()
	if got, err := s.content(key); err != nil || got != want {
		s.t.Errorf("%q holds %d bytes %.20q, %v; want %d bytes %.20q", key, len(got), got, err, len(want), want)
	}
}

// names marks a folder with a slash.
func (s subject) names(dir Location, after string) ([]string, error) {
	var names []string
	for object, err := range s.List(s.t.Context(), dir, after) {
		if err != nil {
			return names, err
		}
		if object.IsDir {
			object.Name += "/"
		}
		names = append(names, object.Name)
	}
	return names, nil
}

func (s subject) wantNames(dir Location, after string, want ...string) {
	s.t.Helper()
	if got, err := s.names(dir, after); err != nil || !slices.Equal(got, want) {
		s.t.Errorf("%s after %q lists %d names %.80q, %v; want %d", dir, after, len(got), got[:min(len(got), 20)], err, len(want))
	}
}

func randomText(size int) string {
	content := make([]byte, size)
	Must(rand.NewChaCha8([32]byte{}).Read(content))
	return string(content)
}

func TestRanges(t *testing.T) {
	eachBackend(t, func(t *testing.T, s subject) {
		Check(t, errors.Join(s.create("digits", "0123456789"), s.create("empty", "")))
		s.wantContent("empty", "")
		for _, c := range []struct {
			offset, length int64
			want           string
		}{{0, -1, "0123456789"}, {0, 10, "0123456789"}, {0, 1, "0"}, {3, 4, "3456"}, {9, 1, "9"}, {7, -1, "789"}, {4, 0, ""}, {10, -1, ""}} {
			body := Must(s.Read(t.Context(), s.root.Join("digits"), c.offset, c.length))
			if got := Must(io.ReadAll(body)); string(got) != c.want || body.Object.Size != 10 {
				t.Errorf("%+v: got %q of %d bytes", c, got, body.Object.Size)
			}
			body.Close()
		}
		for _, c := range []struct {
			key            string
			offset, length int64
		}{{"digits", 5, 6}, {"digits", 10, 1}, {"digits", 11, -1}, {"digits", 1, 1<<63 - 1}, {"empty", 0, 1}} {
			if _, err := s.Read(t.Context(), s.root.Join(c.key), c.offset, c.length); !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Errorf("%+v: got %v", c, err)
			}
		}
		file, buffer := Must(s.Open(t.Context(), s.root.Join("digits"))), make([]byte, 4)
		defer file.Close()
		for offset, want := range map[int64]string{2: "2345 <nil>", 8: "89 EOF", 12: " EOF"} {
			if n, err := file.ReadAt(buffer, offset); fmt.Sprintf("%s %v", buffer[:n], err) != want {
				t.Errorf("ReadAt(%d) gave %q, %v", offset, buffer[:n], err)
			}
		}
	})
}

func TestAbsence(t *testing.T) {
	eachBackend(t, func(t *testing.T, s subject) {
		at := s.root.Join("no/such")
		_, statErr := s.Stat(t.Context(), at)
		_, readErr := s.ReadAll(t.Context(), at)
		for _, err := range []error{statErr, readErr} {
			if !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), at.String()) {
				t.Errorf("got %v", err)
			}
		}
		s.wantNames(at, "")
		Check(t, s.Remove(t.Context(), at))
	})
}

func TestReplaceAndRevisions(t *testing.T) {
	eachBackend(t, func(t *testing.T, s subject) {
		at, seen := s.root.Join("key"), map[string]bool{}
		for _, content := range []string{"one", "three"} {
			Check(t, s.Replace(t.Context(), at, []byte(content)))
			s.wantContent("key", content)
			body := Must(s.Read(t.Context(), at, 1, 1))
			body.Close()
			objects := []Object{Must(s.Stat(t.Context(), at)), body.Object}
			for object, err := range s.List(t.Context(), s.root, "") {
				objects = append(objects, Must(object, err))
			}
			for _, o := range objects {
				if len(objects) != 3 || o.Name != "key" || o.Size != int64(len(content)) || o.IsDir ||
					o.Revision != objects[0].Revision || seen[o.Revision] || time.Since(o.ModTime).Abs() > time.Hour {
					t.Fatalf("stat, read and list gave %+v", objects)
				}
			}
			seen[body.Object.Revision] = true
		}
		Check(t, s.Remove(t.Context(), at))
		s.wantNames(s.root, "")
	})
}

func TestListingAfterAName(t *testing.T) {
	eachBackend(t, func(t *testing.T, s subject) {
		for _, key := range []string{"a/x", "a/y/z", "a-b", "a.json", "b", "c/x", "é"} {
			Check(t, s.create(key, key))
		}
		Check(t, s.Replace(t.Context(), Location{Scheme: s.root.Scheme, Bucket: s.root.Bucket, Key: s.root.Key + "2"}, nil))
		all := []string{"a/", "a-b", "a.json", "b", "c/", "é"}
		s.wantNames(s.root, "", all...)
		for i, name := range all {
			s.wantNames(s.root, strings.TrimSuffix(name, "/"), all[i+1:]...)
		}
		s.wantNames(s.root, "a0", all[3:]...)
		s.wantNames(s.root.Join("a"), "", "x", "y/")
	})
}

func TestPaging(t *testing.T) {
	eachBackend(t, func(t *testing.T, s subject) {
		s.SetPageSize(7)
		var want []string
		var group errgroup.Group
		for i := range 12 {
			folder := fmt.Sprintf("%02d", i)
			want = append(want, folder+"/", folder+".crc", folder+".json")
			for _, key := range []string{"/x", "/y", ".crc", ".json"} {
				group.Go(func() error { return s.create(folder+key, "") })
			}
		}
		Check(t, group.Wait())
		s.wantNames(s.root, "", want...)
		s.wantNames(s.root, "03.crc", want[11:]...)
	})
}

func TestAwkwardKeys(t *testing.T) {
	eachBackend(t, func(t *testing.T, s subject) {
		names := []string{
			"a b", "a+b", "a%20b", "a%2Fb", "100%", "a#b", "a?b=c&d", "a;b,c", "a:b@c", "'\"<>", "日本語🙂", "__0x2f__", "x..", "a\tb", "*[]{}|^~`$!",
		}
		if s.root.Scheme != Azure { // which reads a backslash as a slash
			names = append(names, `a\b`)
		}
		slices.Sort(names)
		var folders []string
		for _, name := range names {
			Check(t, s.create("p="+name+"/"+name, name))
			folders = append(folders, "p="+name+"/")
		}
		s.wantNames(s.root, "", folders...)
		for _, name := range names {
			key := "p=" + name + "/" + name
			s.wantContent(key, name)
			s.wantNames(s.root.Join("p="+name), "", name)
			Check(t, s.Remove(t.Context(), s.root.Join(key)))
			if _, err := s.Stat(t.Context(), s.root.Join(key)); !errors.Is(err, fs.ErrNotExist) {
				t.Errorf("%q after its removal: %v", key, err)
			}
		}
	})
}

func TestCreateHasOneWinner(t *testing.T) {
	eachBackend(t, func(t *testing.T, s subject) {
		Check(t, s.CheckAtomicCreate(t.Context(), s.root))
		s.wantNames(s.root, "")
		for round := range 10 {
			key, results := fmt.Sprint("new/", round, "/commit"), make([]error, 6)
			var writers sync.WaitGroup
			for i := range results {
				writers.Go(func() { results[i] = s.create(key, fmt.Sprint(i)) })
			}
			writers.Wait()
			winner := slices.Index(results, nil)
			s.wantContent(key, fmt.Sprint(winner))
			for i, err := range results {
				if i != winner && !errors.Is(err, fs.ErrExist) {
					t.Errorf("writer %d won, and writer %d got %v", winner, i, err)
				}
			}
		}
	})
}

func TestFailingSourceStoresNothing(t *testing.T) {
	eachBackend(t, func(t *testing.T, s subject) {
		for _, size := range []int{10, PartSize + 10} {
			err := s.Create(t.Context(), s.root.Join("short"), bytes.NewReader(make([]byte, size-1)), int64(size))
			if !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Errorf("got %v", err)
			}
			s.wantNames(s.root, "")
		}
	})
}

func TestLargeCreate(t *testing.T) {
	content := randomText(PartSize + 12345)
	eachBackend(t, func(t *testing.T, s subject) {
		Check(t, s.create("large", content))
		if err := s.create("large", content[1:]); !errors.Is(err, fs.ErrExist) {
			t.Errorf("creating it again gave %v", err)
		}
		s.wantContent("large", content)
	})
}

func TestMissingBucketIsNotAbsence(t *testing.T) {
	t.Parallel()
	emulator.EachCloud(t, func(t *testing.T, bucket *emulator.Bucket) {
		bucket.Name = "no-such-bucket"
		s := inBucket(t, bucket, time.Minute)
		_, statErr := s.Stat(t.Context(), s.root)
		_, readErr := s.content("key")
		_, listErr := s.names(s.root, "")
		for _, err := range []error{statErr, readErr, listErr} {
			if err == nil || errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), bucket.Name) {
				t.Errorf("got %v", err)
			}
		}
	})
}
