//go:build slow

package expr

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/deltamount/deltamount/internal/testenv"
)

func TestAgreesWithSpark(t *testing.T) {
	expressions := slices.Concat(portable, sparkOnly)
	for _, c := range constants {
		expressions = append(expressions, c[0])
	}
	script := filepath.Join(testenv.Root(), "tests", "peers", "expressions.py")
	peer := testenv.Command(t, testenv.Peer(t, "spark/bin/python"), script, "spark")
	peer.Dir = t.TempDir()
	peer.Env = append(peer.Env, "JAVA_HOME="+testenv.Peer(t, "spark/lib/jvm"), "SPARK_LOCAL_IP=127.0.0.1")
	agreeWithPeer(t, peer, expressions)
}
