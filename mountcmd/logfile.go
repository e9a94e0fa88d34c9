package mountcmd

import (
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"
)

const maxLogSize = 16 << 20

// logFile appends to a file and, when it is full, moves it to NAME.1 and starts again.
type logFile struct {
	path  string
	limit int64

	mu       sync.Mutex
	file     *os.File
	isStderr bool
}

func openLogFile(path string, limit int64) (*logFile, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	log := &logFile{path: path, limit: limit}
	return log, log.open()
}

func (l *logFile) open() error {
	file, err := os.OpenFile(l.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	l.file.Close()
	l.file = file
	return l.pointStderr()
}

// takeStderr sends standard error to the log as well, so that it holds the trace of a crash.
func (l *logFile) takeStderr() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.isStderr = true
	return l.pointStderr()
}

func (l *logFile) pointStderr() error {
	if !l.isStderr {
		return nil
	}
	return unix.Dup3(int(l.file.Fd()), unix.Stderr, 0)
}

func (l *logFile) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if info, err := l.file.Stat(); err == nil && info.Size() >= l.limit {
		// If either step fails, the line still goes to the old file.
		_ = os.Rename(l.path, l.path+".1")
		_ = l.open()
	}
	return l.file.Write(line)
}
