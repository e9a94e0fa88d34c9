// Package mountcmd is the command line: commands, settings, and the wiring of the other packages.
package mountcmd

import (
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

const (
	heapFloor = 48 << 20
	// A large heap is file lists, which hold no pointers, so collecting it sooner costs little.
	gcPercent    = 50
	shortCommand = 20 * time.Millisecond
)

// Main runs the command that args name, and returns the exit status.
func Main(args []string) int {
	// mount(8) may give no environment, and credentials and default folders are found from HOME.
	if os.Getenv("HOME") == "" {
		if account, err := user.Current(); err == nil {
			os.Setenv("HOME", account.HomeDir)
		}
	}
	if os.Getenv("GOGC") == "" {
		// The floor would start a collection at once, which is a seventh of a short command's time.
		debug.SetGCPercent(-1)
		time.AfterFunc(shortCommand, func() { debug.SetGCPercent(gcPercent) })
	}
	// The collector paces itself by the live heap, so a small one is collected all the time. This is
	// never touched, and costs only the garbage that it makes room for.
	defer runtime.KeepAlive(make([]byte, heapFloor))

	root := NewRootCommand()
	if strings.HasPrefix(filepath.Base(args[0]), "mount.") {
		root = NewHelperCommand()
	}
	root.SetArgs(args[1:])
	err := root.Execute()
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "deltamount:", err)
		return 1
	}
	return 0
}

// exitStatus ends a command that has already said all that it has to say.
type exitStatus int

func (s exitStatus) Error() string { return "exit status " + strconv.Itoa(int(s)) }

// NewRootCommand returns the tree of commands.
func NewRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "deltamount",
		Short: "Mount Delta Lake tables as directories of plain Parquet files",
		Long: `deltamount shows each version of a Delta Lake table as a directory that any Parquet
reader can read, and commits the files that are copied into the table's drop/ directory.

Try it with: deltamount demo`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(usageError)
	root.AddCommand(
		newMountCommand(),
		newUnmountCommand(),
		newStatusCommand(),
		newWarmCommand(),
		newDemoCommand(),
		newVersionCommand(),
	)
	root.AddCommand(newTableCommands()...)
	return root
}

func usageError(command *cobra.Command, err error) error {
	return fmt.Errorf("%w; see '%s --help'", err, command.CommandPath())
}

// wantArgs accepts from least to most arguments (any number if most is negative), and otherwise
// shows how the command is used.
func wantArgs(least, most int) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		if len(args) < least || most >= 0 && len(args) > most {
			return usageError(command, fmt.Errorf("usage: %s", command.UseLine()))
		}
		return nil
	}
}

// version is the module's version, which the Go toolchain takes from the tag or the commit.
func version() string {
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "" {
		return build.Main.Version
	}
	return "(devel)"
}

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  wantArgs(0, 0),
		Run: func(command *cobra.Command, _ []string) {
			fmt.Fprintf(command.OutOrStdout(), "deltamount %s %s %s/%s\n", version(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
		},
	}
}
