package storage

import (
	"fmt"
	"strings"
	"testing"
)

func TestBadEntriesAreRefusedWithoutTheirSecrets(t *testing.T) {
	for cause, stores := range map[string][]StoreConfig{
		"needs a prefix":         {{}},
		"prefix must":            {{Prefix: "/local"}},
		"twice":                  {{Prefix: "s3://b/a"}, {Prefix: "s3a://b/a/"}},
		"only to az://":          {{Prefix: "s3://", AccountKey: "SECRET"}},
		"give both":              {{Prefix: "s3://", SecretAccessKey: "SECRET"}},
		"only one of":            {{Prefix: "s3://", Anonymous: true, Profile: "p"}},
		"endpoint must":          {{Prefix: "s3://", Endpoint: "https://id:SECRET@host.invalid"}},
		"must not hold":          {{Prefix: "az://box?sig=SECRET"}},
		"name of its account":    {{Prefix: "az://", SASToken: "sig=SECRET"}},
		"lower-case":             {{Prefix: "az://", Account: "host.invalid/"}},
		"not in account":         {{Prefix: "abfss://box@one.dfs.core.windows.net", Account: "two"}},
		"neither AccountKey nor": {{Prefix: "az://", ConnectionString: "SECRET"}},
		"service principal":      {{Prefix: "az://", ClientID: "id", ClientSecret: "SECRET"}},
	} {
		_, err := NewRouter(Config{Stores: stores})
		if err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
	store := StoreConfig{AccountKey: "SECRET"}
	if text := fmt.Sprintf("%v %+v %#v", store, store, store); strings.Contains(text, "SECRET") {
		t.Error(text)
	}
}

func TestLongestPrefixOnWholeSegmentsWins(t *testing.T) {
	isolateEnvironment(t, "AZURE_STORAGE_ACCOUNT=fromenv", "AZURE_STORAGE_SAS_TOKEN=env")
	router := Must(NewRouter(Config{Stores: []StoreConfig{
		{Prefix: "s3://b/a", Profile: "a"},
		{Prefix: "s3", Profile: "scheme", Endpoint: "http://scheme.invalid"},
		{Prefix: "s3://b/a/deep/", Profile: "deep", Endpoint: "http://deep.invalid"},
		{Prefix: "az://box", Account: "one", SASToken: "one"},
		{Prefix: "az://", ConnectionString: "BlobEndpoint=http://two.invalid/two;SharedAccessSignature=two"},
	}}))
	for text, want := range map[string]string{
		"s3://b/a":        "a http://scheme.invalid",
		"s3://b/a/deeper": "a http://scheme.invalid",
		"s3://b/a/deep/x": "deep http://deep.invalid",
		"s3://b/ab":       "scheme http://scheme.invalid",
		"s3://b2/a":       "scheme http://scheme.invalid",
		"gs://b/a":        " ",
		"az://box/x":      "one ",
		"az://other/x":    "two http://two.invalid/two",

		"abfss://box@two.dfs.core.windows.net":      "two http://two.invalid/two",
		"abfss://box@fromenv.dfs.core.windows.net":  "env ",
		"abfss://box@stranger.dfs.core.windows.net": " ",
	} {
		chosen := Must(router.cloudStoreFor(Must(ParseLocation(text)))).login.entry
		if got := chosen.Profile + string(chosen.SASToken) + " " + chosen.Endpoint; got != want {
			t.Errorf("%s gets %q, want %q", text, got, want)
		}
	}
}
