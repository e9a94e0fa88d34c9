package storage

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func localAt(names ...string) Location { return Location{Scheme: Local, Key: filepath.Join(names...)} }

func TestLocalCreateFollowsUmask(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o027))
	router, dir := Must(NewRouter(Config{})), t.TempDir()
	Check(t, router.Create(t.Context(), localAt(dir, "a/b/new"), strings.NewReader("x"), 1))
	Check(t, router.Replace(t.Context(), localAt(dir, "a/b/replaced"), []byte("x")))
	for name, want := range map[string]fs.FileMode{"a": 0o750, "a/b": 0o750, "a/b/new": 0o640, "a/b/replaced": 0o640} {
		if got := Must(os.Stat(filepath.Join(dir, name))).Mode().Perm(); got != want {
			t.Errorf("%s has mode %o, want %o", name, got, want)
		}
	}
}

func TestLocalCreateCopiesAFileWithoutMovingItsOffset(t *testing.T) {
	router, dir := Must(NewRouter(Config{})), t.TempDir()
	content := bytes.Repeat([]byte("0123456789a"), copyChunk/5)
	Check(t, os.WriteFile(filepath.Join(dir, "source"), content, 0o600))
	source := Must(os.Open(filepath.Join(dir, "source")))
	defer source.Close()
	Must(source.Seek(7, io.SeekStart))
	Check(t, router.Create(t.Context(), localAt(dir, "copy"), source, int64(len(content)-1)))
	if !bytes.Equal(Must(os.ReadFile(filepath.Join(dir, "copy"))), content[:len(content)-1]) {
		t.Error("the copy differs")
	}
	if offset := Must(source.Seek(0, io.SeekCurrent)); offset != 7 {
		t.Errorf("the source is at %d", offset)
	}
	err := router.Create(t.Context(), localAt(dir, "long"), source, int64(len(content)+1))
	if !errors.Is(err, io.ErrUnexpectedEOF) || len(Must(os.ReadDir(dir))) != 2 {
		t.Errorf("a short source gave %v and left %v", err, Must(os.ReadDir(dir)))
	}
}

func TestLocalDraftWithANameIsExclusiveAndLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	folder := Must(os.Open(dir))
	defer folder.Close()
	for _, want := range []error{nil, fs.ErrExist} {
		draft := Must(newNamedDraft(int(folder.Fd()), "file"))
		if err := draft.link("file", false); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
		draft.close()
	}
	if entries := Must(os.ReadDir(dir)); len(entries) != 1 {
		t.Errorf("left %v", entries)
	}
}

func TestLocalCreateUnderAFileIsNoConflict(t *testing.T) {
	router, dir := Must(NewRouter(Config{})), t.TempDir()
	Check(t, os.WriteFile(filepath.Join(dir, "file"), nil, 0o600))
	if err := router.Create(t.Context(), localAt(dir, "file/a/b"), strings.NewReader("x"), 1); !errors.Is(err, syscall.ENOTDIR) {
		t.Errorf("got %v", err)
	}
}

func TestLocalReadsOnlyRegularFiles(t *testing.T) {
	router, dir := Must(NewRouter(Config{})), t.TempDir()
	Check(t, syscall.Mkfifo(filepath.Join(dir, "fifo"), 0o600))
	for _, at := range []Location{localAt(dir, "fifo"), localAt(dir), localAt(os.DevNull)} {
		_, readErr := router.ReadAll(t.Context(), at)
		_, openErr := router.Open(t.Context(), at)
		if !errors.Is(readErr, errNotRegular) || !errors.Is(openErr, errNotRegular) {
			t.Errorf("%s: got %v and %v", at, readErr, openErr)
		}
	}
	for object, err := range router.List(t.Context(), localAt(dir, "fifo"), "") {
		t.Errorf("listed %v, %v", object, err)
	}
}

func TestLocalFileCutShortDuringAReadIsAnError(t *testing.T) {
	router, at := Must(NewRouter(Config{})), localAt(t.TempDir(), "file")
	Check(t, os.WriteFile(at.Key, []byte("0123456789"), 0o600))
	body := Must(router.Read(t.Context(), at, 0, -1))
	defer body.Close()
	Check(t, os.Truncate(at.Key, 4))
	if _, err := io.ReadAll(body); !errors.Is(err, io.ErrUnexpectedEOF) || !strings.Contains(err.Error(), at.Key) {
		t.Errorf("got %v", err)
	}
}
