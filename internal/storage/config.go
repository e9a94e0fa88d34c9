package storage

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"
)

// DefaultTimeout is how long a request to a cloud may make no progress before it is abandoned.
const DefaultTimeout = 10 * time.Second

// Config holds credentials, endpoints and the rules for references. The zero value is usable.
type Config struct {
	Stores []StoreConfig `toml:"store"`

	// Anonymous sends no credentials where no entry of Stores gives any.
	Anonymous bool `toml:"-"`

	// AllowOther confines references, ".." and symlinks to Sources and AllowRefs, because whoever
	// writes a log could otherwise read with this process's rights.
	AllowOther bool       `toml:"-"`
	Sources    []Location `toml:"-"`
	// AllowRefs are also the only local folders that a remote table may name.
	AllowRefs []Location `toml:"-"`

	// Timeout replaces DefaultTimeout if it is not zero.
	Timeout time.Duration `toml:"-"`
	// Observe, if set, is called as each operation ends, from any goroutine.
	Observe func(Operation) `toml:"-"`
}

// Operation describes one call to a store, with its retries.
type Operation struct {
	Scheme Scheme
	Name   string // stat, read, list, create, replace or remove
	Bytes  int64  // of object data, read or written
	Took   time.Duration
	Failed bool // an answer that the object is absent or exists is no failure
}

// Secret is text that does not show when it is printed or logged.
type Secret string

func (Secret) String() string { return "[secret]" }

// GoString hides the secret from the %#v verb.
func (s Secret) GoString() string { return s.String() }

// StoreConfig says how to reach what lies under one prefix. Without credentials, the cloud's
// standard chain is used.
type StoreConfig struct {
	// Prefix is a scheme, such as "s3://", or the URL of a bucket or a folder.
	Prefix    string `toml:"prefix"`
	Endpoint  string `toml:"endpoint,omitempty"`
	Anonymous bool   `toml:"anonymous,omitempty"`

	// S3.
	Region          string `toml:"region,omitempty"`
	VirtualHosted   bool   `toml:"virtual-hosted,omitempty"` // the bucket goes in Endpoint's host name, not in the path
	Profile         string `toml:"profile,omitempty"`
	AccessKeyID     string `toml:"access-key-id,omitempty"`
	SecretAccessKey Secret `toml:"secret-access-key,omitempty"`
	SessionToken    Secret `toml:"session-token,omitempty"`

	// GCS.
	CredentialsFile string `toml:"credentials-file,omitempty"`

	// Azure.
	Account          string `toml:"account,omitempty"`
	AccountKey       Secret `toml:"account-key,omitempty"`
	SASToken         Secret `toml:"sas-token,omitempty"`
	ConnectionString Secret `toml:"connection-string,omitempty"`
	TenantID         string `toml:"tenant-id,omitempty"`
	ClientID         string `toml:"client-id,omitempty"`
	ClientSecret     Secret `toml:"client-secret,omitempty"`
}

// entry is a checked StoreConfig. The prefix of a whole scheme has no bucket.
type entry struct {
	StoreConfig
	prefix         Location
	hasCredentials bool
}

func (e *entry) covers(at Location) bool {
	return e.prefix.Scheme == at.Scheme &&
		(e.prefix.Account == "" || at.Account == "" || e.prefix.Account == at.Account) &&
		(e.prefix.Bucket == "" || e.prefix.Bucket == at.Bucket && isUnder(at.Key, e.prefix.Key))
}

// parseEntries returns the entries with the longest prefix first.
func parseEntries(stores []StoreConfig) ([]*entry, error) {
	var entries []*entry
	for _, store := range stores {
		parsed, err := parseEntry(store)
		if err == nil && slices.ContainsFunc(entries, func(e *entry) bool { return e.prefix == parsed.prefix }) {
			err = errors.New("it is configured twice")
		}
		if err != nil {
			return nil, fmt.Errorf("store %q: %w", Redact(store.Prefix), err)
		}
		entries = append(entries, parsed)
	}
	slices.SortStableFunc(entries, func(a, b *entry) int {
		return cmp.Compare(len(b.prefix.Bucket)+len(b.prefix.Key), len(a.prefix.Bucket)+len(a.prefix.Key))
	})
	for i, inner := range entries {
		for _, outer := range entries[i+1:] {
			if inner.Endpoint == "" && outer.covers(inner.prefix) {
				inner.Endpoint, inner.VirtualHosted = outer.Endpoint, inner.VirtualHosted || outer.VirtualHosted
				inner.prefix.Account = cmp.Or(inner.prefix.Account, outer.prefix.Account)
				inner.Region = cmp.Or(inner.Region, outer.Region)
			}
		}
	}
	return entries, nil
}

func parseEntry(store StoreConfig) (*entry, error) {
	if store.Prefix == "" {
		return nil, errors.New(`each [[store]] needs a prefix, such as "s3://" or "s3://bucket/folder"`)
	}
	parsed := &entry{StoreConfig: store}
	var err error
	if scheme, ok := schemes[strings.TrimRight(strings.ToLower(store.Prefix), ":/")]; ok {
		parsed.prefix.Scheme = scheme
	} else if parsed.prefix, err = ParseLocation(store.Prefix); err != nil {
		return nil, err
	}
	if parsed.prefix.IsLocal() {
		return nil, errors.New(`prefix must be "s3://", "gs://", "az://" or a URL in one of them`)
	}
	if err := parsed.checkKeys(); err != nil {
		return nil, err
	}
	if parsed.prefix.Scheme == Azure {
		if err := parsed.bindAccount(); err != nil {
			return nil, err
		}
		if parsed.prefix.Account == "" && (parsed.AccountKey != "" || parsed.SASToken != "" || parsed.Endpoint != "") {
			return nil, errors.New("a key, a SAS token or an endpoint needs the name of its account")
		}
	}
	return parsed, checkEndpoint(parsed.Endpoint)
}

func checkEndpoint(endpoint string) error {
	if endpoint == "" {
		return nil
	}
	parsed, err := url.Parse(endpoint)
	if err != nil || parsed.Scheme != "http" && parsed.Scheme != "https" || parsed.Host == "" ||
		parsed.User != nil || parsed.RawQuery != "" {
		return errors.New("endpoint must be an http:// or https:// URL with no password or query")
	}
	return nil
}

// checkKeys refuses what would otherwise be ignored, and so send the wrong credentials.
func (e *entry) checkKeys() error {
	var credentials []string
	for _, key := range []struct {
		name         string
		scheme       Scheme
		set, signsIn bool
	}{
		{"anonymous", e.prefix.Scheme, e.Anonymous, true},
		{"region", S3, e.Region != "", false},
		{"virtual-hosted", S3, e.VirtualHosted, false},
		{"profile", S3, e.Profile != "", true},
		{"access-key-id", S3, e.AccessKeyID != "", true},
		{"credentials-file", GCS, e.CredentialsFile != "", true},
		{"account", Azure, e.Account != "", false},
		{"account-key", Azure, e.AccountKey != "", true},
		{"sas-token", Azure, e.SASToken != "", true},
		{"connection-string", Azure, e.ConnectionString != "", true},
		{"client-id", Azure, e.ClientID != "", true},
	} {
		if key.set && key.scheme != e.prefix.Scheme {
			return fmt.Errorf("%s applies only to %s:// prefixes", key.name, key.scheme)
		}
		if key.set && key.signsIn {
			credentials = append(credentials, key.name)
		}
	}
	e.hasCredentials = len(credentials) > 0
	switch {
	case len(credentials) > 1:
		return fmt.Errorf("give only one of %s", strings.Join(credentials, " and "))
	case (e.AccessKeyID == "") != (e.SecretAccessKey == ""), e.SessionToken != "" && e.AccessKeyID == "":
		return errors.New("give both access-key-id and secret-access-key")
	case (e.TenantID == "") != (e.ClientSecret == ""), e.ClientSecret != "" && e.ClientID == "":
		return errors.New("a service principal needs tenant-id, client-id and client-secret")
	}
	return nil
}
