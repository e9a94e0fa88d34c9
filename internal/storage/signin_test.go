package storage

import (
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

	"github.com/aws/aws-sdk-go-v2/credentials/ssocreds"
)

// program writes a shell script of the given name into a folder of its own.
func program(t *testing.T, name, script string) string {
	path := filepath.Join(t.TempDir(), name)
	Check(t, os.WriteFile(path, []byte("#!/bin/sh\n"+script), 0o700))
	return path
}

// awsSignIn is STS and the SSO portal. It gives numbered keys that are already due for renewal, to a
// request that holds the word "trusted". A web identity is repeated in its key, or as the code of its refusal.
func awsSignIn(t *testing.T) *httptest.Server {
	var issued atomic.Int32
	return serve(t, httptest.NewServer, func(w http.ResponseWriter, r *http.Request) {
		identity := r.FormValue("WebIdentityToken")
		proof := r.Header.Get("Authorization") + identity + r.Header.Get("X-Amz-Sso_bearer_token")
		switch action := r.FormValue("Action"); {
		case !strings.Contains(proof, "trusted"):
			http.Error(w, "<ErrorResponse><Error><Code>"+identity+"</Code></Error></ErrorResponse>", http.StatusNotFound)
		case action == "":
			fmt.Fprintf(w, `{"roleCredentials":{"accessKeyId":"token%d","secretAccessKey":"x","sessionToken":"x","expiration":%d}}`,
				issued.Add(1), soon().UnixMilli())
		default:
			fmt.Fprintf(w, `<%[1]sResponse><%[1]sResult><Credentials><AccessKeyId>%[2]stoken%[3]d</AccessKeyId><SecretAccessKey>x</SecretAccessKey>
				<SessionToken>x</SessionToken><Expiration>%[4]s</Expiration></Credentials></%[1]sResult></%[1]sResponse>`,
				action, identity, issued.Add(1), soon().Format(time.RFC3339))
		}
	})
}

// awsRouter has the default profile that settings describe, and signs in at awsSignIn. Each service
// needs its own variable: the SDK makes these clients before it reads AWS_ENDPOINT_URL.
func awsRouter(t *testing.T, settings string, variables ...string) *Router {
	store, signIn := serve(t, httptest.NewServer, echoStore), awsSignIn(t)
	for _, service := range []string{"STS", "SSO", "SSO_OIDC"} {
		variables = append(variables, "AWS_ENDPOINT_URL_"+service+"="+signIn.URL)
	}
	isolateEnvironment(t, append(variables, "AWS_ENDPOINT_URL_S3="+store.URL, "AWS_CONFIG_FILE="+tempFile(t, "[default]\n"+settings))...)
	return mockRouter(Config{}, store)
}

const (
	roleARN       = "arn:aws:iam::123456789012:role/reader"
	assumeTheRole = "role_arn = " + roleARN + "\nsource_profile = base\n"
)

func TestAWSSignInsAreRefreshed(t *testing.T) {
	t.Run("role", func(t *testing.T) {
		wantRefresh(t, awsRouter(t, assumeTheRole, "AWS_SHARED_CREDENTIALS_FILE="+tempFile(t, profile("base", "trusted"))), "s3://box/key")
	})
	t.Run("web identity", func(t *testing.T) {
		wantRefresh(t, awsRouter(t, "", "AWS_ROLE_ARN="+roleARN, "AWS_WEB_IDENTITY_TOKEN_FILE="+tempFile(t, "trusted")), "s3://box/key")
	})
	t.Run("SSO", func(t *testing.T) {
		router := awsRouter(t, "sso_session = work\nsso_account_id = 1\nsso_role_name = reader\n"+
			"[sso-session work]\nsso_region = us-east-1\nsso_start_url = https://sso.invalid\n")
		cached := Must(ssocreds.StandardCachedTokenFilepath("work"))
		Check(t, os.MkdirAll(filepath.Dir(cached), 0o700))
		Check(t, os.WriteFile(cached, []byte(`{"accessToken":"trusted","expiresAt":"2999-01-01T00:00:00Z"}`), 0o600))
		wantRefresh(t, router, "s3://box/key")
	})
	t.Run("credential_process", func(t *testing.T) {
		process := program(t, "keys", `echo >>"$0.runs"
			printf '{"Version":1,"AccessKeyId":"token%d","SecretAccessKey":"x","Expiration":"2001-01-01T00:00:00Z"}' $(wc -l <"$0.runs")`)
		wantRefresh(t, awsRouter(t, "credential_process = "+process), "s3://box/key")
	})
}

func TestAzureCLITokensAreRefreshed(t *testing.T) {
	az := program(t, "az", `echo >>"$0.runs"; printf '{"accessToken":"token%d","expires_on":1}' $(wc -l <"$0.runs")`)
	store := serve(t, httptest.NewTLSServer, echoStore)
	isolateEnvironment(t, "AZURE_TOKEN_CREDENTIALS=AzureCLICredential", "PATH="+filepath.Dir(az)+":"+os.Getenv("PATH"))
	wantRefresh(t, mockRouter(Config{Stores: []StoreConfig{{Prefix: "az://", Account: "acct", Endpoint: store.URL}}}, store), "az://box/key")
}

func TestAbsentProfileIsAnError(t *testing.T) {
	store := serve(t, httptest.NewServer, echoStore)
	isolateEnvironment(t, "AWS_ACCESS_KEY_ID=other", "AWS_SECRET_ACCESS_KEY=x")
	router := mockRouter(Config{Stores: []StoreConfig{{Prefix: "s3://", Endpoint: store.URL, Profile: "absent"}}}, store)
	if got, err := router.ReadAll(t.Context(), Must(ParseLocation("s3://box/key"))); err == nil || !strings.Contains(err.Error(), "absent") {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestSignInServersAnswerIsNotTakenForTheStores(t *testing.T) {
	token := tempFile(t, "trusted")
	router, at := awsRouter(t, "", "AWS_ROLE_ARN="+roleARN, "AWS_WEB_IDENTITY_TOKEN_FILE="+token), Must(ParseLocation("s3://box/key"))
	Must(router.Stat(t.Context(), at))
	Check(t, os.WriteFile(token, []byte("InvalidIdentityToken"), 0o600))
	wantSignInError(t, router, at)
}

// After a failed renewal the SDK keeps its old keys, and does not try again for a minute or more.
func TestSignInIsRepeatedOnceTheStoreRefusesTheOldKeys(t *testing.T) {
	token := tempFile(t, "trusted-revoked")
	router, at := awsRouter(t, "", "AWS_ROLE_ARN="+roleARN, "AWS_WEB_IDENTITY_TOKEN_FILE="+token), Must(ParseLocation("s3://box/key"))
	if _, err := router.Stat(t.Context(), at); !errors.Is(err, fs.ErrPermission) {
		t.Errorf("got %v", err)
	}
	Check(t, os.WriteFile(token, []byte("NotFound"), 0o600))
	time.Sleep(renewalInterval)
	wantSignInError(t, router, at)
	Check(t, os.WriteFile(token, []byte("trusted"), 0o600))
	wantCredentials(t, router, "s3://box/key", "Credential=trustedtoken")
}

func wantSignInError(t *testing.T, router *Router, at Location) {
	t.Helper()
	_, err := router.Stat(t.Context(), at)
	for _, err := range []error{err, listError(t, router, at)} {
		if err == nil || errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), "STS") {
			t.Errorf("got %v", err)
		}
	}
}

func TestKeyThatNoLongerSignsInIsReadAgain(t *testing.T) {
	store, working := serve(t, httptest.NewTLSServer, echoStore), issuer(t, httptest.NewServer)
	refusing := serve(t, httptest.NewServer, func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, `{"error":"invalid_grant"}`, http.StatusBadRequest)
	})
	isolateEnvironment(t)
	key := serviceAccountFile(t, refusing.URL)
	router := mockRouter(Config{Stores: []StoreConfig{{Prefix: "gs://", Endpoint: store.URL, CredentialsFile: key}}}, store, working, refusing)
	if _, err := router.ReadAll(t.Context(), Must(ParseLocation("gs://box/key"))); err == nil || !strings.Contains(err.Error(), "invalid_grant") {
		t.Errorf("got %v", err)
	}
	Check(t, os.Rename(serviceAccountFile(t, working.URL), key))
	time.Sleep(renewalInterval)
	wantCredentials(t, router, "gs://box/key", "Bearer token")
}

// S3 refuses an expired token with 400, and the answer to a HEAD has no body to say why.
func TestExpiredTokenIsReadAgainForAStat(t *testing.T) {
	store := serve(t, httptest.NewServer, func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.Header.Get("Authorization"), "expired") {
			w.WriteHeader(http.StatusBadRequest)
		}
	})
	file := tempFile(t, profile("default", "expired"))
	isolateEnvironment(t, "AWS_ENDPOINT_URL="+store.URL, "AWS_SHARED_CREDENTIALS_FILE="+file)
	router, at := mockRouter(Config{}, store), Must(ParseLocation("s3://box/key"))
	if _, err := router.Stat(t.Context(), at); !hasStatus(err, http.StatusBadRequest) {
		t.Errorf("got %v", err)
	}
	Check(t, os.WriteFile(file, []byte(profile("default", "fresh")), 0o600))
	time.Sleep(renewalInterval)
	_, err := router.Stat(t.Context(), at)
	Check(t, err)
}

func TestOutputOfAProgramThatGivesCredentialsIsNotQuoted(t *testing.T) {
	noisy := program(t, "keys", `echo 'An update is available'; echo '{"Version":1,"SecretAccessKey":"SECRET"}'`)
	wantNoSecret := func(t *testing.T, router *Router, url string) {
		_, err := router.ReadAll(t.Context(), Must(ParseLocation(url)))
		if err == nil || !strings.Contains(err.Error(), "not valid JSON") || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("got %v", err)
		}
	}
	t.Run("AWS", func(t *testing.T) { wantNoSecret(t, awsRouter(t, "credential_process = "+noisy), "s3://box/key") })
	t.Run("Google", func(t *testing.T) {
		store := serve(t, httptest.NewTLSServer, echoStore)
		isolateEnvironment(t, "GOOGLE_EXTERNAL_ACCOUNT_ALLOW_EXECUTABLES=1")
		account := tempFile(t, fmt.Sprintf(`{"type":"external_account","audience":"a","subject_token_type":"jwt","token_url":%q,
			"credential_source":{"executable":{"command":%q}}}`, store.URL, noisy))
		wantNoSecret(t, mockRouter(Config{Stores: []StoreConfig{{Prefix: "gs://", Endpoint: store.URL, CredentialsFile: account}}}, store), "gs://box/key")
	})
}

func TestRenewalThatHangsIsGivenUp(t *testing.T) {
	process := program(t, "keys", `mv "$0.hang" "$0.hung" 2>/dev/null && while [ -e "$0.hung" ]; do sleep 0.1; done
		echo '{"Version":1,"AccessKeyId":"id","SecretAccessKey":"x","Expiration":"2001-01-01T00:00:00Z"}'`)
	router, at := awsRouter(t, "credential_process = "+process), Must(ParseLocation("s3://box/key"))
	router.config.Timeout = time.Second
	statUntil := func(want error) {
		for deadline := time.Now().Add(time.Minute); ; {
			if _, err := router.Stat(t.Context(), at); errors.Is(err, want) {
				return
			} else if time.Now().After(deadline) {
				t.Fatalf("got %v, want %v", err, want)
			}
		}
	}
	statUntil(nil)
	Check(t, os.WriteFile(process+".hang", nil, 0o600))
	statUntil(errSlowSignIn)
	statUntil(nil)
}
