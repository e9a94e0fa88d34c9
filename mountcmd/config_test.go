package mountcmd

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"

	"github.com/deltamount/deltamount/internal/testenv"
)

// configured reads text as a config file in a new folder, after the given options.
func configured(t testing.TB, text string, options ...string) (*settings, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "lake.toml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	s := newSettings()
	for _, option := range append(options, "config="+path) {
		if err := s.setOption(option); err != nil {
			t.Fatal(err)
		}
	}
	return s, s.readConfig()
}

const sampleConfig = `mount-point = "mnt"
cache-dir = "/var/cache/my lake"
cache-size = "1.5 GiB"
refresh = "5s"
allow-ref = ["s3://shared/raw", "imports"]

[sources]
sales = "s3://bucket/sales"
"café" = "../lake"
`

func TestConfigAsPeopleSaveIt(t *testing.T) {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sampleConfig)
	for name, text := range map[string]string{
		"clean":            sampleConfig,
		"CRLF":             strings.ReplaceAll(sampleConfig, "\n", "\r\n"),
		"byte-order mark":  "\ufeff" + sampleConfig,
		"UTF-16":           utf16,
		"spaces":           strings.NewReplacer("\n", "  \n\t", " = ", "   =\t").Replace(sampleConfig),
		"no final newline": strings.TrimSpace(sampleConfig),
	} {
		s, err := configured(t, text)
		if err != nil {
			t.Errorf("%s: %v", name, err)
			continue
		}
		folder := filepath.Dir(string(s.config))
		if s.mountPoint != folder+"/mnt" || s.cacheDir != "/var/cache/my lake" || s.cacheSize != 3<<29 || s.refresh != 5*time.Second ||
			!slices.Equal(s.allowRef, locations{"s3://shared/raw", folder + "/imports"}) ||
			!maps.Equal(s.sources, map[string]string{"sales": "s3://bucket/sales", "café": filepath.Dir(folder) + "/lake"}) {
			t.Errorf("%s: got %+v", name, s)
		}
	}
}

func TestConfigErrorsNameTheLineAndNoSecret(t *testing.T) {
	for text, want := range map[string]string{
		"read-only = true\n\ncahce-size = 'hunter2'":                    `line 3: unknown key "cahce-size"`,
		"[[store]]\nprefix = 's3://b'\nsecret = 'hunter2'":              `line 3: unknown key "store.secret"`,
		"[[store]]\nprefix = 's3://b'\nread-only = true":                "move read-only above",
		"[[store]]\nprefix = 's3://b'\nsecret-access-key = hunter2":     "line 3: ",
		"[[store]]\nsecret-access-key = 'hunter2'\nprefix = \"s3://b":   "line 3: ",
		"[[store]]\nprefix = 's3://b'\nsecret-access-key = ['hunter2']": "line 3: ",
		"[stroe]\nkey = 'hunter2'":                                      `line 1: unknown key "stroe"`,
		"config = 'other.toml'":                                         `line 1: unknown key "config"`,
		"\nrefresh = 30":                                                "line 2: refresh: ",
		"drop-mode = 0o555":                                             "line 1: drop-mode: want one value, in quotes",
		"drop-mode = '0999'":                                            "line 1: drop-mode: want an octal mode",
		"cache-size = '1,5GB'":                                          "line 1: cache-size: want a size",
		"cache-dir = ['a', 'b']":                                        "line 1: cache-dir: want one value",
		"read-only = 'yes'":                                             "line 1: read-only: want true or false",
		"log-level = 'warning'":                                         "line 1: log-level: want debug, info, warn or error",
		"refresh = '1d'":                                                "line 1: refresh: want a duration in ms, s, m or h",
		"source = ['a', 'b']":                                           "line 1: source: this is the wrong kind of value",
		"[sources.a]\npath = 'a'":                                       "line 1: sources.a: this is the wrong kind of value",
		"[[store]]\nprefix = 's3://b'\nanonymous = 'true'":              "line 3: store.anonymous: this is the wrong kind of value",
		"uid = -1":                                 "line 1: uid: ",
		"read-only = true\nread-only = false":      "line 2: ",
		"source = 'a'\n[sources]\nb = 'b'":         "either source or [sources]",
		"[sources]\n'../up' = 'b'":                 `"../up" must be a folder's name`,
		"[sources]\na = ''":                        `"a" needs a path`,
		"[sources]\na = 'a'\ncache-dir = '/cache'": "cache-dir is a setting",
		"# " + strings.Repeat("long ", maxConfigSize) + "\nsource = 'big'": "larger than 1.0 MiB",
	} {
		_, err := configured(t, text)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") || strings.Contains(err.Error(), "\n") {
			t.Errorf("%.80q: got %v, want one line with %q", text, err, want)
		}
	}
}

func TestEverySettingIsAFlagAnOptionAKeyAndInTheManual(t *testing.T) {
	manual, err := os.ReadFile("../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	samples := map[string]string{
		"path": "/some/where", "locations": "gs://bucket/raw", "size": "3.0 GiB", "level": "ERROR", "format": "json",
		"bool": "true", "duration": "7s", "id": "4321", "mode": "0751", "string": "127.0.0.1:1",
	}
	newMountCommand().Flags().VisitAll(func(flag *pflag.Flag) {
		if !strings.Contains(string(manual), "| `"+flag.Name+"` |") {
			t.Errorf("the manual has no row for %s", flag.Name)
		}
		if flag.Name == "config" {
			return
		}
		want := samples[flag.Value.Type()]
		byKey, keyErr := configured(t, flag.Name+" = '"+want+"'")
		byOption := newSettings()
		optionErr := byOption.setOption(flag.Name + "=" + want)
		if keyErr != nil || optionErr != nil {
			t.Fatalf("%s: %v, %v", flag.Name, keyErr, optionErr)
		}
		for _, s := range []*settings{byKey, byOption} {
			if got := s.lookup(flag.Name).Value.String(); got != want {
				t.Errorf("%s is %q, want %q", flag.Name, got, want)
			}
		}
	})
}

func TestConfigFilesInTheManualAreAccepted(t *testing.T) {
	for _, page := range []string{"configuration.md", "operations.md"} {
		manual, err := os.ReadFile("../docs/" + page)
		testenv.Check(t, err)
		examples := regexp.MustCompile("(?s)```toml\n(.*?)```").FindAllStringSubmatch(string(manual), -1)
		if len(examples) == 0 {
			t.Errorf("%s has no example", page)
		}
		for _, example := range examples {
			s, err := configured(t, example[1])
			if err == nil {
				err = (&environment{settings: s}).connect()
			}
			if err != nil {
				t.Errorf("%s: %v\n%s", page, err, example[1])
			}
		}
	}
}

func TestFlagsWinOverTheConfigFile(t *testing.T) {
	s, err := configured(t, "cache-size = 1000\nread-only = true\nuid = 7\nallow-ref = ['/a']", "cache-size=2KiB", "read-only=false", "allow-ref=/b")
	if err != nil || s.cacheSize != 2048 || s.readOnly || s.uid != 7 || !slices.Equal(s.allowRef, locations{"/b"}) {
		t.Errorf("got %+v, %v", s, err)
	}
}

func FuzzConfig(f *testing.F) {
	f.Add(sampleConfig)
	f.Add("[[store]]\nprefix = 's3://b'\nx = {y = [1]}\n[refresh]\nuid.a = 1")
	f.Fuzz(func(t *testing.T, text string) {
		s, err := configured(t, text)
		if err != nil {
			return
		}
		for name := range s.sources {
			if name != "" && (!filepath.IsLocal(name) || filepath.Base(name) != name) {
				t.Errorf("accepted the source name %q", name)
			}
		}
	})
}
