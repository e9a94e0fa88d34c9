package harness

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/deltamount/deltamount/internal/testenv"
)

// peer is a running tests/peers/serve.py. Peers are shared, because one takes a second to start.
type peer struct {
	command  *exec.Cmd
	requests io.WriteCloser
	replies  *json.Decoder
}

var idlePeers = make(chan *peer, 16)

func takePeer(t testing.TB) *peer {
	t.Helper()
	python := testenv.Peer(t, "peers/bin/python")
	select {
	case idle := <-idlePeers:
		return idle
	default:
	}
	command := exec.Command(python, filepath.Join(testenv.Root(), "tests", "peers", "serve.py"))
	command.Env, command.Stderr = testenv.Python(t, "").Env, os.Stderr
	requests, err := command.StdinPipe()
	Check(t, err)
	replies, err := command.StdoutPipe()
	Check(t, err)
	Check(t, command.Start())
	return &peer{command, requests, json.NewDecoder(replies)}
}

func (p *peer) stop() {
	_ = p.command.Process.Kill() // it holds no state
	_ = p.command.Wait()
}

func stopPeers() {
	for len(idlePeers) > 0 {
		(<-idlePeers).stop()
	}
}

// Call runs a function of a module in tests/peers, named as "module.function", in a shared Python
// process. The fields of args are its keyword arguments. An exception is returned as the error.
func Call[Result, Args any](t testing.TB, function string, args Args) (Result, error) {
	t.Helper()
	p := takePeer(t)
	defer time.AfterFunc(testenv.Timeout, func() { _ = p.command.Process.Kill() }).Stop()
	request := struct {
		Function string `json:"function"`
		Args     Args   `json:"args"`
	}{function, args}
	var reply struct {
		Result Result `json:"result"`
		Error  string `json:"error"`
	}
	if err := errors.Join(json.NewEncoder(p.requests).Encode(request), p.replies.Decode(&reply)); err != nil {
		p.stop()
		return reply.Result, fmt.Errorf("the Python peer failed in %s: %w", function, err)
	}
	select {
	case idlePeers <- p:
	default:
		p.stop()
	}
	if reply.Error != "" {
		return reply.Result, fmt.Errorf("%s: %s", function, reply.Error)
	}
	return reply.Result, nil
}

// MustCall is Call for a function that must not raise.
func MustCall[Result, Args any](t testing.TB, function string, args Args) Result {
	t.Helper()
	result, err := Call[Result](t, function, args)
	Check(t, err)
	return result
}
