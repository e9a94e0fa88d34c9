package mountcmd

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/pflag"

	"github.com/deltamount/deltamount/internal/storage"
)

// settings holds all that a user can set. Its flags are the one definition: a mount option or a key
// of the config file sets the flag of the same name.
type settings struct {
	// commonFlags apply to every command that reaches a table, and mountFlags to a mount.
	commonFlags, mountFlags *pflag.FlagSet

	config    localPath
	cacheDir  localPath
	cacheSize byteSize
	logMemory byteSize
	allowRef  locations
	storage   storage.Config
	logLevel  slog.Level
	logFormat logFormat

	stateDir    localPath
	readOnly    bool
	refresh     time.Duration
	mergeSchema bool
	allowOther  bool
	uid, gid    uint32
	fileMode    fileMode
	dirMode     fileMode
	dropMode    fileMode
	metricsAddr string
	daemon      bool
	logFile     localPath
	stopTimeout time.Duration

	// These come from arguments, mount options or the config file.
	mountPoint    string
	sources       map[string]string // by the name of its folder in the mount; "" is the mount itself
	kernelOptions []string
}

func newSettings() *settings {
	s := &settings{
		commonFlags: pflag.NewFlagSet("common", pflag.ContinueOnError),
		mountFlags:  pflag.NewFlagSet("mount", pflag.ContinueOnError),
		cacheSize:   10 << 30,
		logMemory:   256 << 20,
		storage:     storage.Config{Timeout: storage.DefaultTimeout},
		logFormat:   "text",
		uid:         uint32(os.Geteuid()),
		gid:         uint32(os.Getegid()),
		stopTimeout: time.Minute,
		fileMode:    0o444,
		dirMode:     0o555,
		dropMode:    0o700,
	}
	f := s.commonFlags
	f.Var(&s.config, "config", "read settings, sources and credentials from this TOML `file`")
	f.Var(&s.cacheDir, "cache-dir", "keep fetched and converted data in this `folder` (default ~/.cache/deltamount)")
	f.Var(&s.cacheSize, "cache-size", "the most that the cache folder holds")
	f.Var(&s.logMemory, "log-memory", "the memory for keeping tables' file lists")
	f.Var(&s.allowRef, "allow-ref", "follow a table's references under this path or URL `prefix` (repeatable)")
	f.BoolVar(&s.storage.Anonymous, "anonymous", false, "send no credentials, except where the config file gives some")
	f.Var((*duration)(&s.storage.Timeout), "store-timeout", "abandon a request to a cloud that makes no progress for this long")
	f.Var((*logLevel)(&s.logLevel), "log-level", "the lowest `level` to log: debug, info, warn or error")
	f.Var(&s.logFormat, "log-format", "log as text or json")

	f = s.mountFlags
	f.Var(&s.stateDir, "state-dir", "keep staged and rejected files in this `folder` (default ~/.local/state/deltamount)")
	f.BoolVar(&s.readOnly, "read-only", false, "take no drops")
	f.Var((*duration)(&s.refresh), "refresh", "let latest/ lag this long, rather than check the log at every look")
	f.BoolVar(&s.mergeSchema, "merge-schema", false, "add a dropped file's new columns to the table")
	f.BoolVar(&s.allowOther, "allow-other", false, "let other users in, as far as the owner and modes allow")
	f.Var((*accountID)(&s.uid), "uid", "the user who owns everything in the mount")
	f.Var((*accountID)(&s.gid), "gid", "the group of everything in the mount")
	f.Lookup("uid").DefValue, f.Lookup("gid").DefValue = "yours", "yours"
	f.Var(&s.fileMode, "file-mode", "the permissions of tables' files")
	f.Var(&s.dirMode, "dir-mode", "the permissions of tables' directories")
	f.Var(&s.dropMode, "drop-mode", "the permissions of drop/, stage/, overwrite/ and rejected/")
	f.StringVar(&s.metricsAddr, "metrics-addr", "", "serve Prometheus metrics and pprof at this `host:port`")
	f.BoolVar(&s.daemon, "daemon", false, "go into the background once the mount is ready")
	f.Var(&s.logFile, "log-file", "log to this `file` (with --daemon, default: one in the state directory)")
	f.Var((*duration)(&s.stopTimeout), "stop-timeout", "on stopping, wait this long for commits in flight")
	return s
}

// lookup returns the flag of a setting, or nil.
func (s *settings) lookup(name string) *pflag.Flag {
	return cmp.Or(s.commonFlags.Lookup(name), s.mountFlags.Lookup(name))
}

func (s *settings) cachePath() (string, error) {
	return userFolder(s.cacheDir, "--cache-dir", "XDG_CACHE_HOME", ".cache")
}

func (s *settings) statePath() (string, error) {
	return userFolder(s.stateDir, "--state-dir", "XDG_STATE_HOME", ".local/state")
}

// userFolder is the chosen folder, or else ours under an XDG base directory.
func userFolder(chosen localPath, flag, variable, underHome string) (string, error) {
	if chosen != "" {
		return filepath.Abs(string(chosen))
	}
	base := os.Getenv(variable)
	if !filepath.IsAbs(base) {
		base = filepath.Join(os.Getenv("HOME"), underHome)
	}
	if !filepath.IsAbs(base) {
		return "", fmt.Errorf("there is no home directory: give %s", flag)
	}
	return filepath.Join(base, "deltamount"), nil
}
