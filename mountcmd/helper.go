package mountcmd

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

var (
	// kernelOptions are passed on to the kernel.
	kernelOptions = []string{"dev", "nodev", "suid", "nosuid", "exec", "noexec"}
	// idleOptions are meant for mount(8) or systemd, or ask for what is so anyway.
	idleOptions = []string{
		"", "defaults", "auto", "noauto", "_netdev", "nofail", "user", "nouser", "users", "owner", "group", "comment",
		"atime", "noatime", "relatime", "nodiratime", "async", "default_permissions",
	}
)

// NewHelperCommand is what runs when mount(8) calls the program as mount.deltamount.
func NewHelperCommand() *cobra.Command {
	var (
		options      []string
		sloppy, fake bool
	)
	command := &cobra.Command{
		Use:   "mount.deltamount SOURCE MOUNTPOINT [-o OPTION,...]",
		Short: "Mount Delta Lake tables from mount(8) or /etc/fstab",
		Long: `Mounts in the background, and returns when the mount is ready.

Every flag of 'deltamount mount' is an option, as in -o read-only,cache-size=20GiB.
So are ro, rw, allow_other, noexec, _netdev, nofail, x-systemd.* and the like.
Give SOURCE as 'none' to take the sources from the file that config= names.`,
		Args:                  wantArgs(2, 2),
		DisableFlagsInUseLine: true,
		SilenceErrors:         true,
		SilenceUsage:          true,
		RunE: func(command *cobra.Command, args []string) error {
			s := newSettings()
			s.daemon, s.lookup("daemon").Changed = true, true
			for _, option := range splitOptions(strings.Join(options, ",")) {
				if err := s.setOption(option); err != nil && (!sloppy || !errors.Is(err, errUnknownOption)) {
					return err
				}
			}
			if fake {
				return nil
			}
			if args[0] == "none" {
				args = args[1:]
			}
			return runMount(command.Context(), s, args)
		},
	}
	flags := command.Flags()
	flags.StringArrayVarP(&options, "options", "o", nil, "comma-separated mount `options`")
	flags.BoolVarP(&sloppy, "sloppy", "s", false, "ignore unknown options")
	flags.BoolVarP(&fake, "fake", "f", false, "check the options, and mount nothing")
	flags.BoolP("no-mtab", "n", false, "ignored")
	flags.BoolP("verbose", "v", false, "ignored")
	flags.StringP("type", "t", "", "ignored")
	command.SetFlagErrorFunc(usageError)
	return command
}

// splitOptions splits at commas, but as in mount(8) not inside double quotes, which it removes.
func splitOptions(list string) []string {
	quoted := false
	options := []string{""}
	for _, c := range []byte(list) {
		switch {
		case c == '"':
			quoted = !quoted
		case c == ',' && !quoted:
			options = append(options, "")
		default:
			options[len(options)-1] += string([]byte{c})
		}
	}
	return options
}

var errUnknownOption = errors.New("unknown mount option")

func (s *settings) setOption(option string) error {
	name, value, hasValue := strings.Cut(option, "=")
	switch {
	case name == "ro":
		name = "read-only"
	case name == "rw": // mount(8) adds it unless it saw ro, so it must not undo read-only
		return nil
	case name == "remount":
		return errors.New("cannot remount: unmount, and mount again")
	case slices.Contains(kernelOptions, option):
		s.kernelOptions = append(s.kernelOptions, option)
		return nil
	case slices.Contains(idleOptions, name) || strings.HasPrefix(strings.ToLower(name), "x-"):
		return nil
	}
	flag := s.lookup(strings.ReplaceAll(name, "_", "-"))
	if flag == nil {
		return fmt.Errorf("%w %q; 'deltamount mount --help' lists the settings", errUnknownOption, name)
	}
	if !hasValue && flag.NoOptDefVal == "" {
		return fmt.Errorf("the mount option %s needs a value, as in %[1]s=VALUE", name)
	}
	if err := setFlag(flag, cmp.Or(value, flag.NoOptDefVal)); err != nil {
		return fmt.Errorf("the mount option %s: %w", name, err)
	}
	flag.Changed = true
	return nil
}
