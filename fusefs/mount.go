// Package fusefs speaks the kernel's FUSE protocol for the tables of a snapshot.Library and their
// inboxes: nodes, handles, cache hints and errnos. It is the only importer of go-fuse.
package fusefs

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/deltamount/deltamount/internal/parallel"
	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/parquetwrite"
	"github.com/deltamount/deltamount/parquetwrite/inbox"
	"github.com/deltamount/deltamount/snapshot"
)

// Type is the file system type of a mount, after "fuse.".
const Type = "deltamount"

// StatusFile is the unlisted file at the top of a mount that holds Options.Status.
const StatusFile = ".deltamount-status"

// Source is a table or a folder of tables. One without a name is the whole mount.
type Source struct {
	Name     string
	Location storage.Location
}

// Options configure a mount.
type Options struct {
	Library *snapshot.Library
	Sources []Source
	Inboxes *inbox.State // nil for a read-only mount
	Write   parquetwrite.Options

	FsName     string // what df and mount show as the device
	AllowOther bool
	UID, GID   uint32
	// The modes of files, of directories, and of the directories that take drops.
	FileMode, DirMode, DropMode os.FileMode
	KernelOptions               []string

	Status  func() []byte
	Observe func(operation string, took time.Duration) // may be nil
	Logger  *slog.Logger
}

// mount is what all nodes share.
type mount struct {
	Options
	// Work runs under this and not under its request's context, which any signal to the caller
	// cancels. It ends with the mount.
	ctx     context.Context
	started time.Time
	// Whether a file that bypasses the page cache can still be mapped.
	canMapDirect func() bool
}

// Server is a live mount.
type Server struct {
	server *fuse.Server
	cancel context.CancelFunc
}

// Mount returns when the mount answers.
func Mount(mountPoint string, options Options) (*Server, error) {
	ctx, cancel := context.WithCancel(context.Background())
	m := &mount{Options: options, ctx: ctx, started: time.Now()}
	if m.Inboxes != nil {
		m.planWaitingTables()
	}
	libraryLog := slog.NewLogLogger(options.Logger.Handler(), slog.LevelDebug)
	fsOptions := &fs.Options{
		MountOptions:    m.kernelSettings(),
		NullPermissions: true,
		RootStableAttr:  &fs.StableAttr{Ino: 1},
		Logger:          libraryLog,
	}
	fsOptions.MountOptions.Logger = libraryLog
	var fileSystem fuse.RawFileSystem = withoutReplay{fs.NewNodeFS(m.root(), fsOptions)}
	if options.Observe != nil {
		fileSystem = observed{fileSystem, options.Observe}
	}
	server, err := fuse.NewServer(fileSystem, mountPoint, &fsOptions.MountOptions)
	if err != nil {
		cancel()
		return nil, err
	}
	m.canMapDirect = func() bool { return server.KernelSettings().Flags64()&fuse.CAP_DIRECT_IO_ALLOW_MMAP != 0 }
	makeRoomForReaders()
	// NewServer has answered the kernel's INIT, so the mount is ready. WaitMount would open a file in it
	// from this process, which could then never exit if it were killed at that moment.
	go server.Serve()
	return &Server{server, cancel}, nil
}

// makeRoomForReaders follows NewServer, which takes from GOMAXPROCS how many goroutines may wait for
// requests: at most 17. Each holds a scheduler slot while it waits, and with none to spare the runtime
// keeps waking threads to take the slots back, on the cores that the callers need.
func makeRoomForReaders() { runtime.GOMAXPROCS(parallel.Cores + min(max(parallel.Cores, 2), 16) + 1) }

func (m *mount) kernelSettings() fuse.MountOptions {
	options := slices.Clone(m.KernelOptions)
	if m.Inboxes == nil {
		options = append(options, "ro")
	}
	if m.AllowOther {
		options = append(options, "default_permissions")
	}
	return fuse.MountOptions{
		Name: Type, FsName: m.FsName, Options: options, AllowOther: m.AllowOther,
		// It bounds reads too. A reply of 1 MiB would not fit the pipe that it is spliced through.
		MaxWrite:      512 << 10,
		MaxBackground: 128,
		// Lets passthrough reach files on overlayfs, as in a container.
		MaxStackDepth:            2,
		ExplicitDataCacheControl: true,
		ExtraCapabilities:        fuse.CAP_READDIRPLUS_AUTO | fuse.CAP_DIRECT_IO_ALLOW_MMAP,
		PanicHandler: func(cause any) fuse.Status {
			m.Logger.Error("a request panicked", "error", fmt.Sprint(cause), "stack", string(debug.Stack()))
			return fuse.EIO
		},
	}
}

// Wait returns once the file system is unmounted, by anyone, and its last request is answered.
func (s *Server) Wait() {
	s.server.Wait()
	s.cancel()
}

// StopReading fails the reads that wait for a store, so that they cannot hold up an unmount.
// Commits in flight go on.
func (s *Server) StopReading() { s.cancel() }
