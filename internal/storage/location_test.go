package storage

import (
	"strings"
	"testing"
)

func TestParseLocation(t *testing.T) {
	t.Chdir("/usr")
	for text, want := range map[string]string{
		"lib/../share/":               "/usr/share",
		"/a/50%25 b?c#d":              "/a/50%25 b?c#d",
		"day=10:00/x":                 "/usr/day=10:00/x",
		"file:/a/b%20c":               "/a/b c",
		"file:///a//b/":               "/a/b",
		"FILE://localhost/a":          "/a",
		"s3://bucket":                 "s3://bucket",
		"s3://bucket/":                "s3://bucket",
		"s3a://bucket/a//b%20c?d#e/":  "s3://bucket/a//b%20c?d#e",
		"s3n://my.bucket/a/../p=x../": "s3://my.bucket/p=x..",
		"gs://bucket/a":               "gs://bucket/a",
		"gcs://bucket_1/t=1:2/a@b":    "gs://bucket_1/t=1:2/a@b",
		"az://box/a":                  "az://box/a",
		"abfs://box/a":                "az://box/a",

		"abfss://box@acct.dfs.core.windows.net/a":      "abfss://box@acct.dfs.core.windows.net/a",
		"az://box@acct.dfs.core.windows.net":           "abfss://box@acct.dfs.core.windows.net",
		"wasb://box@ACCT.blob.core.windows.net/a":      "abfss://box@acct.dfs.core.windows.net/a",
		"wasbs://box@acct.blob.core.chinacloudapi.cn/": "abfss://box@acct.dfs.core.chinacloudapi.cn",
		"https://acct.blob.core.windows.net/box/a%20b": "abfss://box@acct.dfs.core.windows.net/a b",
		"https://acct.dfs.core.windows.net:443/box":    "abfss://box@acct.dfs.core.windows.net",
	} {
		if got, err := ParseLocation(text); err != nil || got.String() != want {
			t.Errorf("%s gives %s, %v; want %s", text, got, err, want)
		}
	}
}

// refusedURLs never reach a store: they are only parsed.
var refusedURLs = map[string]string{
	"":                        "empty",
	"s3://":                   "bucket",
	"s3:/bucket/a":            "bucket",
	"s3://host.invalid:9/a":   "bucket",
	"s3://a#host.invalid/a":   "bucket",
	"s3://SECRET@bucket/a":    "credentials",
	"gs://bucket/../other":    "out of the bucket",
	`az://box/a/..\..\b`:      "backslash",
	"file://host.invalid/a":   "host",
	"file:///a%00b":           "NUL",
	"hdfs://host.invalid/a":   "not followed",
	"http://host.invalid/a":   "not followed",
	"https://host.invalid/a":  "not followed",
	"abfss://b@host.invalid/": "not followed",

	"https://acct.blob.core.windows.net.invalid/box":           "not followed",
	"abfss://box@host.invalid#.dfs.core.windows.net/a":         "not followed",
	"s3a://id:SECRET/SECRET@bucket/a":                          "credentials",
	"https://SECRET@host.invalid/a":                            "credentials",
	"https://host.invalid/a?token=SECRET":                      "credentials",
	"https://acct.blob.core.windows.net/box/a?sv=1&sig=SECRET": "credentials",
	"abfss://box@acct.dfs.core.windows.net/a?sig=SECRET&sv=1":  "credentials",
	"s3://bucket/a?X-Amz-Date=1&X-Amz-Signature=SECRET":        "credentials",
}

func TestRefusedURLsNameTheCauseAndNoSecret(t *testing.T) {
	router := Must(NewRouter(Config{}))
	for text, cause := range refusedURLs {
		_, asSource := ParseLocation(text)
		_, inLog := router.Locate(localAt("/table"), text)
		for _, err := range []error{asSource, inLog} {
			if err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "SECRET") {
				t.Errorf("%s gives %v, want %q", text, err, cause)
			}
		}
	}
}

func FuzzParseLocation(f *testing.F) {
	for text := range refusedURLs {
		f.Add(text)
	}
	f.Add("wasbs://box@acct.blob.core.usgovcloudapi.net/a//b/./c")
	f.Fuzz(func(t *testing.T, text string) {
		at, err := ParseLocation(text)
		if err != nil {
			return
		}
		if host := azureHost(at.Account, "blob"); at.Account != "" && !azureHostPattern.MatchString(host) {
			t.Fatalf("%q leads to %s", text, host)
		}
		if Redact(at.String()) != at.String() {
			return // a decoded key that looks like a token
		}
		if again, err := ParseLocation(at.String()); err != nil || again != at {
			t.Fatalf("%q is %#v, which reads back as %#v, %v", text, at, again, err)
		}
	})
}
