package emulator

import (
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/pelletier/go-toml/v2"

	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/internal/testenv"
)

var shared = func() map[storage.Scheme]func() (*server, error) {
	servers := map[storage.Scheme]func() (*server, error){}
	for _, scheme := range Clouds {
		servers[scheme] = sync.OnceValues(func() (*server, error) { return start(scheme) })
	}
	return servers
}()

// New gives a test its own bucket and proxy, on an emulator that all tests of the process share.
func New(t testing.TB, scheme storage.Scheme) *Bucket {
	t.Helper()
	if program, ok := programs[scheme]; ok {
		testenv.Peer(t, program)
	}
	running, err := shared[scheme]()
	testenv.Check(t, err)
	bucket, err := running.newBucket()
	testenv.Check(t, err)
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
	text, err := toml.Marshal(config)
	testenv.Check(t, err)
	testenv.Check(t, os.WriteFile(path, text, 0o600))
	return path
}
