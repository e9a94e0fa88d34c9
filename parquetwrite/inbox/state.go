// Package inbox holds the rules of a table's drop, stage, overwrite and rejected directories, and
// keeps their contents in the state directory. An acknowledged drop is in the table exactly once; one
// that failed is kept, and is safe to repeat.
//
// The disk is the only record, so a restart or a second mount needs no other state. Memory holds just
// the files that are open for writing.
package inbox

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/deltamount/deltamount/parquetwrite"
)

const formatVersion = 1

// State is a state directory. Several processes may use one at the same time.
type State struct {
	tables string // the folder with a folder for each table
	logger *slog.Logger
	mounts *presence

	mu      sync.Mutex
	inboxes map[string]*Inbox
	closed  bool
	working sync.WaitGroup
}

// OpenState creates the directory if it is missing.
func OpenState(dir string, logger *slog.Logger) (*State, error) {
	dir, err := filepath.Abs(dir)
	state := &State{tables: filepath.Join(dir, "tables"), logger: logger, inboxes: map[string]*Inbox{}}
	if err == nil {
		err = checkFormat(dir)
	}
	if err == nil {
		err = makeDirs(state.tables)
	}
	if err == nil {
		err = os.Chmod(state.tables, privateDir)
	}
	if err == nil {
		state.mounts, err = newPresence(filepath.Join(dir, "mounts"))
	}
	if err != nil {
		return nil, fmt.Errorf("state directory %s: %w", dir, err)
	}
	return state, nil
}

func checkFormat(dir string) error {
	name := filepath.Join(dir, "format")
	text, err := os.ReadFile(name)
	if errors.Is(err, fs.ErrNotExist) {
		return replaceFile(name, fmt.Appendln(nil, formatVersion))
	} else if err != nil {
		return err
	}
	switch version, err := strconv.Atoi(strings.TrimSpace(string(text))); {
	case err != nil || version < 1:
		return fmt.Errorf("%s holds no format number; choose another --state-dir", name)
	case version > formatVersion:
		return fmt.Errorf("it has format %d and this deltamount knows only %d; upgrade, or choose another --state-dir", version, formatVersion)
	}
	return nil
}

// Inbox returns a table's inbox. It does no I/O. The first call for a location gives the writer to use,
// a function to call after each commit, before anyone is told of success, and one that says whether
// a commit may create the table.
func (s *State) Inbox(table *parquetwrite.Table, committed func(version int64), mayCreate func(context.Context) (bool, error)) *Inbox {
	location := table.Root().String()
	s.mu.Lock()
	defer s.mu.Unlock()
	b := s.inboxes[location]
	if b == nil {
		sum := sha256.Sum256([]byte(location))
		b = &Inbox{
			state: s, location: location, dir: filepath.Join(s.tables, hex.EncodeToString(sum[:16])),
			table: table, committed: committed, mayCreate: mayCreate,
			drafts: map[Path]*draft{}, recent: recentCalls{failures: map[Path]failedWrite{}, droppers: map[Path]Caller{}},
		}
		s.inboxes[location] = b
	}
	return b
}

// Close waits for the commits and checkpoints in flight. No commit starts afterwards.
func (s *State) Close() {
	s.mu.Lock()
	s.closed = true
	inboxes := slices.Collect(maps.Values(s.inboxes))
	s.mu.Unlock()
	s.working.Wait()
	for _, b := range inboxes {
		b.table.Wait()
	}
	s.mounts.file.Close()
}

// work runs something that Close must wait for.
func (s *State) work(run func() error) error {
	s.mu.Lock()
	if s.closed {
		s.mu.Unlock()
		return failf(syscall.ESHUTDOWN, "the mount was stopping")
	}
	s.working.Add(1)
	s.mu.Unlock()
	defer s.working.Done()
	return run()
}
