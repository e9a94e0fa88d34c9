package storage

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// isolateEnvironment leaves only the given cloud variables, and no way to a metadata address of AWS.
func isolateEnvironment(t *testing.T, variables ...string) {
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		for _, prefix := range []string{"AWS_", "AZURE_", "GOOGLE_", "GCE_", "STORAGE_", "IDENTITY_", "MSI_", "CLOUDSDK_"} {
			if strings.HasPrefix(name, prefix) {
				t.Setenv(name, "")
				os.Unsetenv(name)
			}
		}
	}
	t.Setenv("HOME", t.TempDir())
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_CONFIG_FILE", os.DevNull)
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull)
	for _, variable := range variables {
		name, text, _ := strings.Cut(variable, "=")
		t.Setenv(name, text)
	}
}

func serve(t *testing.T, start func(http.Handler) *httptest.Server, handler http.HandlerFunc) *httptest.Server {
	server := start(handler)
	t.Cleanup(server.Close)
	return server
}

// mockRouter connects only to the given servers.
func mockRouter(config Config, servers ...*httptest.Server) *Router {
	router, roots, known := Must(NewRouter(config)), x509.NewCertPool(), map[string]bool{}
	for _, server := range servers {
		known[server.Listener.Addr().String()] = true
		if server.Certificate() != nil {
			roots.AddCert(server.Certificate())
		}
	}
	router.transport.TLSClientConfig.RootCAs, router.transport.Proxy = roots, nil
	router.transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		if !known[address] {
			return nil, fmt.Errorf("%s is not a server of this test", address)
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	return router
}

func mockEntries(endpoint string) Config {
	return Config{Timeout: time.Second, Stores: []StoreConfig{
		{Prefix: "s3://", Endpoint: endpoint, AccessKeyID: "id", SecretAccessKey: "SECRET", SessionToken: "SECRET"},
		{Prefix: "gs://", Endpoint: endpoint, Anonymous: true},
		{Prefix: "az://", Endpoint: endpoint, Account: "acct", SASToken: "?sv=1&sig=SECRET"},
	}}
}

func eachMock(t *testing.T, handler http.HandlerFunc, test func(*Router, Location), others ...*httptest.Server) {
	isolateEnvironment(t)
	server := serve(t, httptest.NewServer, handler)
	router := mockRouter(mockEntries(server.URL), append(others, server)...)
	for _, at := range locations("s3://box/key", "gs://box/key", "az://box/key") {
		test(router, at)
	}
}

func listError(t *testing.T, router *Router, at Location) (last error) {
	for _, err := range router.List(t.Context(), at, "") {
		last = err
	}
	return last
}

func TestAwkwardKeysGoOnTheWireAsTheyAre(t *testing.T) {
	const key = "a//p=x../b\\c\n%2F"
	var seen atomic.Value
	eachMock(t, func(w http.ResponseWriter, r *http.Request) {
		seen.Store(r.URL.Path + " " + r.URL.Query().Get("name") + r.URL.Query().Get("prefix"))
		w.WriteHeader(http.StatusTeapot)
	}, func(router *Router, at Location) {
		at.Key = key
		for name, call := range map[string]func(){
			"stat":   func() { _, _ = router.Stat(t.Context(), at) },
			"read":   func() { _, _ = router.ReadAll(t.Context(), at) },
			"list":   func() { _ = listError(t, router, at) },
			"create": func() { _ = router.Create(t.Context(), at, strings.NewReader("x"), 1) },
			"remove": func() { _ = router.Remove(t.Context(), at) },
		} {
			seen.Store("")
			if call(); !strings.Contains(seen.Load().(string), key) {
				t.Errorf("%s in %s asked for %q", name, at.Scheme, seen.Load())
			}
		}
	})
}

func TestKeysThatAStoreCouldResolveUpwardsAreNotSent(t *testing.T) {
	eachMock(t, func(_ http.ResponseWriter, r *http.Request) { t.Errorf("asked for %s", r.URL) }, func(router *Router, at Location) {
		for _, name := range []string{"..", `..\private`} {
			if _, err := router.Stat(t.Context(), at.Join(name, "a")); !errors.Is(err, ErrNotAllowed) {
				t.Errorf("got %v", err)
			}
		}
	})
}

func TestRedirectsAreNotFollowed(t *testing.T) {
	elsewhere := serve(t, httptest.NewServer, func(_ http.ResponseWriter, r *http.Request) { t.Errorf("followed to %s", r.URL) })
	eachMock(t, func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, elsewhere.URL, http.StatusTemporaryRedirect)
	}, func(router *Router, at Location) {
		if _, err := router.ReadAll(t.Context(), at); err == nil || !strings.Contains(err.Error(), "307") {
			t.Errorf("got %v", err)
		}
	}, elsewhere)
}

func TestForeignAnswersAreErrors(t *testing.T) {
	for _, body := range []string{"", "<html>Sign in</html>", "<ListBucketResult><IsTruncated>false</IsTruncated><Contents/></ListBucketResult>"} {
		eachMock(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) }, func(router *Router, at Location) {
			if listError(t, router, at) == nil {
				t.Errorf("%s takes %q for a listing", at, body)
			}
			if _, err := router.Read(t.Context(), at, 2, 1); err == nil {
				t.Errorf("%s takes a whole object for a range", at)
			}
		})
	}
}

func TestListingThatNeverAdvancesIsAnError(t *testing.T) {
	var requests atomic.Int32
	eachMock(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case requests.Add(1) > 100:
			w.WriteHeader(http.StatusTeapot)
		case r.URL.Query().Has("list-type"):
			fmt.Fprint(w, "<ListBucketResult><IsTruncated>true</IsTruncated><NextContinuationToken>t</NextContinuationToken></ListBucketResult>")
		case r.URL.Query().Has("comp"):
			fmt.Fprint(w, "<EnumerationResults><Blobs/><NextMarker>t</NextMarker></EnumerationResults>")
		default:
			fmt.Fprint(w, `{"nextPageToken":"t"}`)
		}
	}, func(router *Router, at Location) {
		requests.Store(0)
		if err := listError(t, router, at); err == nil || !strings.Contains(err.Error(), "same page") {
			t.Errorf("got %v", err)
		}
	})
}

func TestErrorsHoldNoSecret(t *testing.T) {
	for _, handler := range []http.HandlerFunc{
		func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(http.StatusForbidden)
			fmt.Fprintf(w, "<Error><Code>Bad</Code><Message>%s %s</Message></Error>", r.Header.Get("X-Amz-Security-Token"), r.URL.Query().Get("sig"))
		},
	} {
		eachMock(t, handler, func(router *Router, at Location) {
			if _, err := router.ReadAll(t.Context(), at); err == nil || strings.Contains(err.Error(), "SECRET") {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestTrickleIsAStall(t *testing.T) {
	isolateEnvironment(t)
	server := serve(t, httptest.NewServer, func(w http.ResponseWriter, r *http.Request) {
		for r.Context().Err() == nil {
			fmt.Fprint(w, " ")
			w.(http.Flusher).Flush()
			time.Sleep(10 * time.Millisecond)
		}
	})
	config := mockEntries(server.URL)
	config.Timeout = 500 * time.Millisecond
	if err := listError(t, mockRouter(config, server), Must(ParseLocation("s3://box"))); err == nil || !strings.Contains(err.Error(), "no progress") {
		t.Errorf("got %v", err)
	}
}

func TestS3FindsTheRegionOfABucketAndRepeatsConflicts(t *testing.T) {
	isolateEnvironment(t)
	var redirects, puts atomic.Int32
	server := serve(t, httptest.NewServer, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case !strings.Contains(r.Header.Get("Authorization"), "/eu-west-3/s3/"):
			redirects.Add(1)
			w.Header().Set("X-Amz-Bucket-Region", "eu-west-3")
			w.WriteHeader(http.StatusMovedPermanently)
		case r.Method == http.MethodPut && puts.Add(1) == 1:
			http.Error(w, "<Error><Code>ConditionalRequestConflict</Code></Error>", http.StatusConflict)
		case r.Method == http.MethodPut:
			w.WriteHeader(http.StatusPreconditionFailed)
		}
	})
	router, at := mockRouter(mockEntries(server.URL), server), Must(ParseLocation("s3://box/key"))
	Must(router.Stat(t.Context(), at))
	Must(router.ReadAll(t.Context(), at))
	if err := router.Create(t.Context(), at, strings.NewReader(""), 0); !errors.Is(err, fs.ErrExist) || redirects.Load() != 1 {
		t.Errorf("got %v after %d redirects", err, redirects.Load())
	}
}

func TestAzureFolderMarkersListAsFolders(t *testing.T) {
	isolateEnvironment(t)
	server := serve(t, httptest.NewServer, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `<EnumerationResults><Blobs>
			<Blob><Name>a</Name><Metadata><hdi_isfolder>true</hdi_isfolder></Metadata></Blob>
			<Blob><Name>b</Name></Blob><BlobPrefix><Name>b/</Name></BlobPrefix></Blobs></EnumerationResults>`)
	})
	var got []Object
	for object, err := range mockRouter(mockEntries(server.URL), server).List(t.Context(), Must(ParseLocation("az://box")), "") {
		got = append(got, Must(object, err))
	}
	if len(got) != 2 || !got[0].IsDir || !got[1].IsDir {
		t.Errorf("got %v", got)
	}
}

func TestGCSObjectThatFailsItsChecksumIsAnError(t *testing.T) {
	isolateEnvironment(t)
	server := serve(t, httptest.NewServer, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Goog-Hash", "md5=JfnnlDI7RTiF9RgfG2JNCw==,crc32c=4waSgw==") // of 123456789
		fmt.Fprint(w, path.Base(r.URL.Path))
	})
	router := mockRouter(mockEntries(server.URL), server)
	for _, at := range locations("gs://box/123456789", "gs://box/123456780") {
		body := Must(router.Read(t.Context(), at, 0, -1))
		_, err := io.ReadAll(body)
		if body.Close(); (err == nil) != (at.Key == "123456789") {
			t.Errorf("%s: %v", at, err)
		}
	}
}
