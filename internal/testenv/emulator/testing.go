package emulator

import (
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/internal/testenv"
)

var shared = func() map[storage.Scheme]func() (*Server, error) {
	servers := map[storage.Scheme]func() (*Server, error){}
	for _, scheme := range Clouds {
		servers[scheme] = sync.OnceValues(func() (*Server, error) { return Start(scheme) })
	}
	return servers
}()

// New gives a test its own bucket and proxy, on an emulator that all tests of the process share.
func New(t testing.TB, scheme storage.Scheme) *Bucket {
	t.Helper()
	if program, ok := programs[scheme]; ok {
		testenv.Peer(t, program)
	}
	server, err := shared[scheme]()
	if err != nil {
		t.Fatal(err)
	}
	bucket, err := server.NewBucket()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(bucket.Proxy.Close)
	return bucket
}

// EachCloud runs a parallel subtest with a new bucket in each cloud.
func EachCloud(t *testing.T, test func(*testing.T, *Bucket)) {
	for _, scheme := range Clouds {
		t.Run(string(scheme), func(t *testing.T) {
			t.Parallel()
			test(t, New(t, scheme))
		})
	}
}

// ConfigFile writes the stores of config to a file for --config.
func ConfigFile(t testing.TB, config storage.Config) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "stores.toml")
	if err := os.WriteFile(path, []byte(configText(config)), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}
