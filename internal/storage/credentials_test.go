package storage

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// echoStore answers each read with the credentials that came with it.
func echoStore(w http.ResponseWriter, r *http.Request) {
	if strings.Contains(r.Header.Get("Authorization"), "revoked") {
		w.WriteHeader(http.StatusForbidden)
	}
	fmt.Fprintf(w, "[%s%s]", r.Header.Get("Authorization"), r.URL.Query().Get("sig"))
}

func wantCredentials(t *testing.T, router *Router, url, want string) {
	t.Helper()
	if got, err := router.ReadAll(t.Context(), Must(ParseLocation(url))); err != nil || !strings.Contains(string(got), want) {
		t.Errorf("%s was read with %s, %v; want %s", url, got, err, want)
	}
}

func tempFile(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	Check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func profile(name, keyID string) string {
	return fmt.Sprintf("[%s]\naws_access_key_id = %s\naws_secret_access_key = x\n", name, keyID)
}

func TestStandardVariables(t *testing.T) {
	store := serve(t, httptest.NewServer, echoStore)
	s3, azure := "AWS_ENDPOINT_URL="+store.URL, "AZURE_STORAGE_ENDPOINT="+store.URL
	profiles := "AWS_SHARED_CREDENTIALS_FILE=" + tempFile(t, profile("default", "first")+profile("work", "second"))
	keys := []string{s3, profiles, "AWS_ACCESS_KEY_ID=fromenv", "AWS_SECRET_ACCESS_KEY=x"}
	for _, c := range []struct {
		url, want string
		variables []string
		config    Config
	}{
		{"s3://box/key", "Credential=fromenv/", keys, Config{}},
		{"s3://box/key", "Credential=first/", []string{s3, profiles}, Config{}},
		{"s3://box/key", "Credential=second/", []string{s3, profiles, "AWS_PROFILE=work"}, Config{}},
		{"s3://box/key", "Credential=second/", keys, Config{Stores: []StoreConfig{{Prefix: "s3://box", Profile: "work"}}}},
		{"s3://box/key", "[]", keys, Config{Anonymous: true}},
		{"gs://box/key", "[]", []string{"STORAGE_EMULATOR_HOST=" + store.Listener.Addr().String()}, Config{}},
		{"az://box/key", "SharedKey acct:", []string{azure, "AZURE_STORAGE_ACCOUNT=acct", "AZURE_STORAGE_KEY=a2V5"}, Config{}},
		{"az://box/key", "[token]", []string{azure, "AZURE_STORAGE_ACCOUNT_NAME=acct", "AZURE_STORAGE_SAS_TOKEN=?sig=token"}, Config{}},
		{"abfss://box@acct.dfs.core.windows.net/key", "[token]", []string{azure, "AZURE_STORAGE_SAS_TOKEN=sig=token"}, Config{}},
		{"az://box/key", "SharedKey acct:", []string{"AZURE_STORAGE_CONNECTION_STRING=AccountName=acct;AccountKey=a2V5;BlobEndpoint=" + store.URL}, Config{}},
		{"az://box/key", "[]", []string{azure, "AZURE_STORAGE_ACCOUNT=acct", "AZURE_STORAGE_KEY=a2V5"}, Config{Anonymous: true}},
	} {
		t.Run("", func(t *testing.T) {
			isolateEnvironment(t, c.variables...)
			wantCredentials(t, mockRouter(c.config, store), c.url, c.want)
		})
	}
}

func TestMissingCredentialsAreNotAMissingObject(t *testing.T) {
	store := serve(t, httptest.NewServer, echoStore)
	isolateEnvironment(t, "AWS_ENDPOINT_URL="+store.URL)
	router := mockRouter(Config{Stores: []StoreConfig{{Prefix: "gs://", Endpoint: store.URL, CredentialsFile: t.TempDir() + "/absent"}}}, store)
	for url, cause := range map[string]string{"s3://box/key": "--anonymous", "gs://box/key": "absent", "az://box/key": "AZURE_STORAGE_ACCOUNT"} {
		_, err := router.Stat(t.Context(), Must(ParseLocation(url)))
		if err == nil || errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s gave %v", url, err)
		}
	}
}

func TestReplacedCredentialsFileIsReadAgain(t *testing.T) {
	store, file := serve(t, httptest.NewServer, echoStore), tempFile(t, profile("default", "revoked"))
	isolateEnvironment(t, "AWS_ENDPOINT_URL="+store.URL, "AWS_SHARED_CREDENTIALS_FILE="+file)
	router := mockRouter(Config{}, store)
	if _, err := router.ReadAll(t.Context(), Must(ParseLocation("s3://box/key"))); !errors.Is(err, fs.ErrPermission) {
		t.Errorf("got %v", err)
	}
	Check(t, os.WriteFile(file, []byte(profile("default", "rotated")), 0o600))
	time.Sleep(renewalInterval)
	wantCredentials(t, router, "s3://box/key", "Credential=rotated/")
}

func TestAWSCABundleIsTrusted(t *testing.T) {
	store := serve(t, httptest.NewTLSServer, echoStore)
	bundle := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: store.Certificate().Raw})
	isolateEnvironment(t, "AWS_CA_BUNDLE="+tempFile(t, string(bundle)))
	wantCredentials(t, Must(NewRouter(Config{Stores: mockEntries(store.URL).Stores})), "s3://box/key", "Credential=id/")
}

// soon is an expiry that makes AWS keys due for renewal. One in the past would count as a failed renewal.
func soon() time.Time { return time.Now().UTC().Add(30 * time.Second) }

// issuer hands out numbered tokens that are already due for renewal, in the form of every cloud.
func issuer(t *testing.T, start func(http.Handler) *httptest.Server) *httptest.Server {
	var issued atomic.Int32
	return serve(t, start, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if strings.HasSuffix(r.URL.Path, "openid-configuration") {
			fmt.Fprintf(w, `{"token_endpoint":"%[1]s/token","authorization_endpoint":"%[1]s/authorize","issuer":"%[1]s"}`, "https://"+r.Host+"/adfs")
			return
		}
		if strings.HasSuffix(r.URL.Path, "universe-domain") {
			fmt.Fprint(w, "googleapis.com")
			return
		}
		fmt.Fprintf(w, `{"access_token":"token%[1]d","token_type":"Bearer","expires_in":1,
			"AccessKeyId":"token%[1]d","SecretAccessKey":"x","Token":"x","Expiration":%[2]q}`, issued.Add(1), soon().Format(time.RFC3339))
	})
}

func wantRefresh(t *testing.T, router *Router, url string) {
	t.Helper()
	read := func() string {
		echoed := string(Must(router.ReadAll(t.Context(), Must(ParseLocation(url)))))
		_, token, _ := strings.Cut(echoed, "token")
		return token[:min(len(token), 2)]
	}
	first := read()
	for deadline := time.Now().Add(time.Minute); read() == first; time.Sleep(50 * time.Millisecond) {
		if first == "" || time.Now().After(deadline) {
			t.Fatalf("%s is still read with token %q", url, first)
		}
	}
}

func serviceAccountFile(t *testing.T, tokenURL string) string {
	key := Must(x509.MarshalPKCS8PrivateKey(Must(rsa.GenerateKey(rand.Reader, 2048))))
	return tempFile(t, string(Must(json.Marshal(map[string]string{
		"type": "service_account", "client_email": "test@example.invalid", "token_uri": tokenURL,
		"private_key": string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})),
	}))))
}

func TestTokensAreRefreshed(t *testing.T) {
	store, tokens, secureTokens := serve(t, httptest.NewTLSServer, echoStore), issuer(t, httptest.NewServer), issuer(t, httptest.NewTLSServer)
	serviceAccount := serviceAccountFile(t, tokens.URL)
	// The tenant "adfs" keeps the client from asking Microsoft about the authority.
	authority := "AZURE_AUTHORITY_HOST=" + secureTokens.URL
	for name, c := range map[string]struct {
		entry     StoreConfig
		variables []string
	}{
		"AWS container role":     {StoreConfig{Prefix: "s3://"}, []string{"AWS_CONTAINER_CREDENTIALS_FULL_URI=" + tokens.URL}},
		"Google variable":        {StoreConfig{Prefix: "gs://"}, []string{"GOOGLE_APPLICATION_CREDENTIALS=" + serviceAccount}},
		"Google metadata server": {StoreConfig{Prefix: "gs://"}, []string{"GCE_METADATA_HOST=" + tokens.Listener.Addr().String()}},
		"Google entry":           {StoreConfig{Prefix: "gs://", CredentialsFile: serviceAccount}, nil},
		"Azure entry":            {StoreConfig{Prefix: "az://", Account: "acct", TenantID: "adfs", ClientID: "id", ClientSecret: "x"}, []string{authority}},
		"Azure principal": {StoreConfig{Prefix: "az://", Account: "acct"}, []string{
			authority, "AZURE_TOKEN_CREDENTIALS=EnvironmentCredential", "AZURE_TENANT_ID=adfs", "AZURE_CLIENT_ID=id", "AZURE_CLIENT_SECRET=x",
		}},
		"Azure managed identity": {StoreConfig{Prefix: "az://", Account: "acct"}, []string{
			"AZURE_TOKEN_CREDENTIALS=ManagedIdentityCredential", "IDENTITY_ENDPOINT=" + tokens.URL, "IDENTITY_HEADER=x",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			isolateEnvironment(t, c.variables...)
			c.entry.Endpoint = store.URL
			wantRefresh(t, mockRouter(Config{Stores: []StoreConfig{c.entry}}, store, tokens, secureTokens), c.entry.Prefix+"box/key")
		})
	}
}
