package storage

import (
	"errors"
	"fmt"
	"net/url"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Scheme is a kind of store.
type Scheme string

// The kinds of store, each by its usual URL scheme.
const (
	Local Scheme = "file"
	S3    Scheme = "s3"
	GCS   Scheme = "gs"
	Azure Scheme = "az"
)

var schemes = map[string]Scheme{
	"file": Local,
	"s3":   S3, "s3a": S3, "s3n": S3,
	"gs": GCS, "gcs": GCS,
	"az": Azure, "abfs": Azure, "abfss": Azure, "wasb": Azure, "wasbs": Azure, "https": Azure,
}

// Location names an object or a folder in any store. It is comparable and holds no secret.
type Location struct {
	Scheme Scheme
	// Account is the Azure storage account, empty if the URL names none. Outside the public cloud it
	// is followed by that cloud's domain, as in "sales.core.chinacloudapi.cn".
	Account string
	Bucket  string // empty for Local
	Key     string // literal, not escaped; an absolute path for Local

	// otherKey is read if no object has Key. Only Router.Locate sets it.
	otherKey string
}

const azurePublicDomain = "core.windows.net"

// These patterns keep a log from choosing the host that a request, with its credentials, goes to.
var (
	bucketPattern    = regexp.MustCompile(`^[A-Za-z0-9$][A-Za-z0-9._-]*$`)
	azureHostPattern = regexp.MustCompile(
		`^([a-z0-9]{3,24})\.(?:blob|dfs)\.(core\.(?:windows\.net|usgovcloudapi\.net|chinacloudapi\.cn))(?::443)?$`)
)

var (
	schemePattern    = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9+.-]*):/`)
	signaturePattern = regexp.MustCompile(`(?i)\?(?:.*[&?])?(?:sig|signature|x-amz-signature|x-goog-signature|access_token)=`)
	// A password may hold slashes, so it runs to the last "@".
	userInfoPattern = regexp.MustCompile(`(?s)^([A-Za-z][A-Za-z0-9+.-]*:/+)[^/:]*:.*@`)
	userPattern     = regexp.MustCompile(`^([^:]*:/+)[^/]*@`)
)

var errSecretInURL = errors.New("a URL must not hold credentials: give them in the environment or the config file")

// Redact removes a password or a signed query from text that may be a URL, so that it can be shown.
func Redact(text string) string {
	if !strings.ContainsAny(text, "@?") || !schemePattern.MatchString(text) {
		return text
	}
	name, _, _ := strings.Cut(strings.ToLower(text), ":")
	isWeb := name == "http" || name == "https"
	if schemes[name] != Local {
		text = userInfoPattern.ReplaceAllString(text, "$1")
	}
	if isWeb || schemes[name] != Local && schemes[name] != Azure { // in Azure's own URLs the user is the container
		text = userPattern.ReplaceAllString(text, "$1")
	}
	if beforeQuery, _, _ := strings.Cut(text, "?"); isWeb || signaturePattern.MatchString(text) {
		return beforeQuery
	}
	return text
}

// ParseLocation reads a path or a URL that the user gave. As in the clouds' own tools, only file:
// and https: URLs are percent-decoded.
func ParseLocation(text string) (Location, error) {
	if text == "" {
		return Location{}, errors.New("the location is empty")
	}
	if !schemePattern.MatchString(text) {
		absolute, err := filepath.Abs(text)
		return Location{Scheme: Local, Key: absolute}, err
	}
	at, err := splitURL(text)
	if err != nil {
		return Location{}, fmt.Errorf("%s: %w", Redact(text), err)
	}
	if at.IsLocal() || strings.HasPrefix(strings.ToLower(text), "https:") {
		if decoded, err := url.PathUnescape(at.Key); err == nil {
			at.Key = decoded
		}
	}
	if at, err = at.withoutDots(); err != nil {
		return Location{}, fmt.Errorf("%s: %w", Redact(text), err)
	}
	if !at.IsLocal() {
		at.Key = strings.TrimRight(at.Key, "/")
	}
	return at, nil
}

// splitURL takes apart text that matches schemePattern, and leaves the key as it is spelled.
func splitURL(text string) (Location, error) {
	if Redact(text) != text {
		return Location{}, errSecretInURL
	}
	name, rest, _ := strings.Cut(text, ":")
	name = strings.ToLower(name)
	scheme, known := schemes[name]
	if !known {
		return Location{}, fmt.Errorf("%s: URLs are not followed: use a path, or a URL of S3, GCS or Azure", name)
	}
	var host string
	if afterSlashes, ok := strings.CutPrefix(rest, "//"); ok {
		host, rest, _ = strings.Cut(afterSlashes, "/")
	}
	at := Location{Scheme: scheme, Bucket: host, Key: rest}
	container, accountHost, hasAccount := strings.Cut(host, "@")
	switch {
	case scheme == Local && host != "" && host != "localhost":
		return Location{}, errors.New("a file: URL must not name a host: write file:///path")
	case scheme == Local:
		return Location{Scheme: Local, Key: "/" + rest}, nil
	case name == "https":
		accountHost, hasAccount = host, true
		container, at.Key, _ = strings.Cut(rest, "/")
	}
	if scheme == Azure && hasAccount {
		match := azureHostPattern.FindStringSubmatch(strings.ToLower(accountHost))
		if match == nil {
			return Location{}, errors.New("the host is not an Azure storage account, so it is not followed: " +
				"for another server, use an s3://, gs:// or az:// URL and configure its endpoint")
		}
		at.Bucket, at.Account = container, strings.TrimSuffix(match[1]+"."+match[2], "."+azurePublicDomain)
	}
	if !bucketPattern.MatchString(at.Bucket) {
		return Location{}, errors.New("the URL has no valid bucket or container name")
	}
	return at, nil
}

// withoutDots resolves "." and ".." segments as URLs do, so that no server can resolve them to
// something other than what was checked. Empty segments stay: "//" is ordinary in a cloud key.
func (l Location) withoutDots() (Location, error) {
	if strings.ContainsRune(l.Key, 0) {
		return l, errors.New("the path holds a NUL character")
	}
	if l.IsLocal() {
		l.Key = path.Clean(l.Key)
		return l, nil
	}
	var kept []string
	for segment := range strings.SplitSeq(l.Key, "/") {
		switch {
		case segment == ".":
		case segment == ".." && len(kept) == 0:
			return l, errors.New(`".." leads out of the bucket`)
		case segment == "..":
			kept = kept[:len(kept)-1]
		case strings.Contains(segment, `\`) && slices.Contains(strings.Split(segment, `\`), ".."):
			return l, errors.New(`".." stands beside a backslash, which some stores read as a slash`)
		default:
			kept = append(kept, segment)
		}
	}
	l.Key = strings.Join(kept, "/")
	return l, nil
}

// IsLocal reports whether Key is a path on this machine.
func (l Location) IsLocal() bool { return l.Scheme == Local }

// Join appends literal names, cleaning nothing.
func (l Location) Join(names ...string) Location {
	for _, name := range names {
		l.Key = folderPrefix(l.Key) + name
	}
	l.otherKey = ""
	return l
}

// Split undoes the Join of one name.
func (l Location) Split() (folder Location, name string) {
	l.Key, name = path.Split(l.Key)
	if l.Key != "/" {
		l.Key = strings.TrimSuffix(l.Key, "/")
	}
	l.otherKey = ""
	return l, name
}

// Base is the last name in the location.
func (l Location) Base() string { return path.Base(l.Bucket + "/" + l.Key) }

// String spells the location for people, in a form that ParseLocation reads back.
func (l Location) String() string {
	switch {
	case l.IsLocal() || l.Scheme == "":
		return l.Key
	case l.Key == "":
		return l.bucketURL()
	}
	return l.bucketURL() + "/" + l.Key
}

func (l Location) bucketURL() string {
	if l.Account == "" {
		return string(l.Scheme) + "://" + l.Bucket
	}
	return "abfss://" + l.Bucket + "@" + azureHost(l.Account, "dfs")
}

// azureHost is the host of one service of an account, spelled as in Location.Account.
func azureHost(account, service string) string {
	name, domain, sovereign := strings.Cut(account, ".")
	if !sovereign {
		domain = azurePublicDomain
	}
	return name + "." + service + "." + domain
}

// Contains reports whether other is l or lies under it, on whole segments.
func (l Location) Contains(other Location) bool {
	return l.Scheme == other.Scheme && l.Account == other.Account && l.Bucket == other.Bucket &&
		isUnder(other.Key, l.Key)
}

func isUnder(key, folder string) bool {
	return key == folder || strings.HasPrefix(key, folderPrefix(folder))
}

// folderPrefix is what the keys inside a folder start with.
func folderPrefix(folder string) string {
	if folder == "" || strings.HasSuffix(folder, "/") {
		return folder
	}
	return folder + "/"
}
