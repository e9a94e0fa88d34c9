package storage

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func locations(texts ...string) (parsed []Location) {
	for _, text := range texts {
		parsed = append(parsed, Must(ParseLocation(text)))
	}
	return parsed
}

func TestLocate(t *testing.T) {
	const azureTable, refused = "abfss://box@acct.dfs.core.windows.net/t", ""
	private := Config{AllowRefs: locations("/allowed")}
	shared := Config{AllowOther: true, Sources: locations("/src", "s3://b/src", azureTable), AllowRefs: locations("/allowed", "gs://g/ok")}
	for _, c := range []struct {
		config            Config
		table, path, want string
	}{
		{private, "/t", "p=a%20b/x%253A.parquet", "/t/p=a b/x%3A.parquet"},
		{private, "/t%20", "p=50%/a+b?c#d", "/t%20/p=50%/a+b?c#d"},
		{private, "/t", "ts=10:00/a", "/t/ts=10:00/a"},
		{private, "/t", "%2Fetc/a", "/t/etc/a"},
		{private, "/t", "../u/a", "/u/a"},
		{private, "/t", "/abs//a", "/abs/a"},
		{private, "/t", "file:/abs/a%20b", "/abs/a b"},
		{private, "/t", "s3a://b/x//y", "s3://b/x//y"},
		{private, "s3://b/t", "p=x../a", "s3://b/t/p=x../a"},
		{private, "s3://b/t", "../u/./a", "s3://b/u/a"},
		{private, azureTable, "az://other/a", "abfss://other@acct.dfs.core.windows.net/a"},

		{private, "s3://b/t", "/allowed/a", "/allowed/a"},
		{private, "s3://b/t", "/private/a", refused},
		{private, "s3://b/t", "file:///allowed2/a", refused},
		{private, "s3://b/t", "file:///allowed/%2E%2E/private/a", refused},

		{shared, "/src/t", "../u/a", "/src/u/a"},
		{shared, "/src/t", "s3://b/src/a", "s3://b/src/a"},
		{shared, "/src/t", "gs://g/ok/a", "gs://g/ok/a"},
		{shared, azureTable, "az://box/t/a", azureTable + "/a"},
		{shared, "/src/t", "../../a", refused},
		{shared, "/src/t", "/src2/a", refused},
		{shared, "/src/t", "gs://g/ok2/a", refused},
		{shared, "/src/t", "gs://b/src/a", refused},
		{shared, "s3://b/src/t", "..%2F..%2Fa", refused},
		{shared, "s3://b/src/t", "/src/a", refused},
		{shared, azureTable, "abfss://box@another.dfs.core.windows.net/t/a", refused},
	} {
		got, err := Must(NewRouter(c.config)).Locate(Must(ParseLocation(c.table)), c.path)
		if got.String() != c.want || errors.Is(err, ErrNotAllowed) != (c.want == refused) {
			t.Errorf("%s in %s gives %q, %v; want %q", c.path, c.table, got, err, c.want)
		}
	}
}

func writeFiles(t *testing.T, dir string, names ...string) {
	for _, name := range names {
		Check(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		Check(t, os.WriteFile(filepath.Join(dir, name), []byte(name), 0o600))
	}
}

func TestDecodedReadingThenLiteral(t *testing.T) {
	requests := 0
	router, table := Must(NewRouter(Config{Observe: func(Operation) { requests++ }})), localAt(t.TempDir())
	writeFiles(t, table.Key, "plain", "both a", "both%20a", "literal%20a")
	Must(router.Resolve(t.Context(), table, "plain"))
	Must(router.Locate(table, "literal%20a"))
	if requests != 0 {
		t.Errorf("made %d requests", requests)
	}
	for path, want := range map[string]string{"both%20a": "both a", "literal%20a": "literal%20a"} {
		located := Must(router.Locate(table, path))
		file := Must(router.Open(t.Context(), located))
		file.Close()
		if got := Must(router.Resolve(t.Context(), table, path)); got != table.Join(want) ||
			string(Must(router.ReadAll(t.Context(), located))) != want || file.(*os.File).Name() != got.Key {
			t.Errorf("%s resolves to %s", path, got)
		}
	}
	_, err := router.Stat(t.Context(), Must(router.Locate(table, "gone%20a")))
	if !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), "gone a") {
		t.Errorf("got %v", err)
	}
}

func TestSymlinksStayInsideWhatIsAllowed(t *testing.T) {
	dir := t.TempDir()
	writeFiles(t, dir, "real/own", "allowed/file", "private/file")
	for link, target := range map[string]string{
		"source": "real", "real/inside": "own", "real/to-allowed": "../allowed/file",
		"real/out": "../private/file", "real/out-dir": "../private", "allowed/out": "../private/file",
	} {
		Check(t, os.Symlink(target, filepath.Join(dir, link)))
	}
	ctx, source := t.Context(), localAt(dir, "source")
	config := Config{Sources: []Location{source}, AllowRefs: []Location{localAt(dir, "allowed")}}
	private := Must(NewRouter(config))
	config.AllowOther = true
	shared := Must(NewRouter(config))

	Must(private.ReadAll(ctx, source.Join("out")))
	Must(shared.ReadAll(ctx, source.Join("inside")))
	Must(shared.ReadAll(ctx, source.Join("to-allowed")))
	refusals := map[string]error{
		"create":  shared.Create(ctx, source.Join("out-dir/new/file"), strings.NewReader(""), 0),
		"replace": shared.Replace(ctx, source.Join("out-dir/file"), nil),
		"remove":  shared.Remove(ctx, source.Join("out-dir/file")),
	}
	_, refusals["read"] = shared.ReadAll(ctx, source.Join("out"))
	_, refusals["open"] = shared.Open(ctx, source.Join("out-dir/file"))
	_, refusals["stat"] = shared.Stat(ctx, source.Join("out"))
	_, refusals["from a remote table"] = private.Locate(Must(ParseLocation("s3://b/t")), dir+"/allowed/out")
	for _, err := range shared.List(ctx, source.Join("out-dir"), "") {
		refusals["list"] = err
	}
	for name, err := range refusals {
		if !errors.Is(err, ErrNotAllowed) {
			t.Errorf("%s gave %v", name, err)
		}
	}
	if left := Must(os.ReadDir(dir + "/private")); len(refusals) != 8 || len(left) != 1 {
		t.Errorf("%d refusals left %v", len(refusals), left)
	}
}

func FuzzLocate(f *testing.F) {
	for _, path := range []string{"a", "p=a%20b/c:d", "../%2e%2e/a", "file:///src/t/a", "s3://b/src//a", `..\a`, "gs://g/ok/a%25"} {
		f.Add(path)
	}
	allowed := locations("/src", "s3://b/src", "gs://g/ok")
	router := Must(NewRouter(Config{AllowOther: true, Sources: allowed}))
	f.Fuzz(func(t *testing.T, path string) {
		for _, table := range locations("/src/t", "s3://b/src/t") {
			at, err := router.Locate(table, path)
			if err != nil {
				continue
			}
			for _, key := range []string{at.Key, at.otherKey} {
				reading := Location{Scheme: at.Scheme, Bucket: at.Bucket, Key: key}
				isInside := slices.ContainsFunc(allowed, func(prefix Location) bool {
					return strings.HasPrefix(reading.String()+"/", prefix.String()+"/")
				})
				if key != "" && (!isInside || strings.Contains("/"+key+"/", "/../") || at.IsLocal() && !table.IsLocal()) {
					t.Fatalf("%q in %s leads to %s", path, table, reading)
				}
			}
			if again, err := router.Locate(table, LogPath(table, at)); err != nil || again.String() != at.String() {
				t.Fatalf("%s is written as %q, which reads back as %s, %v", at, LogPath(table, at), again, err)
			}
		}
	})
}
