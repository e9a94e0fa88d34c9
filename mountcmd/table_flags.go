package mountcmd

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/tableop"
)

// bindPoint adds --version and --at, of which only one may be given.
func bindPoint(command *cobra.Command, point *tableop.Point) {
	command.Flags().Func("version", "the version, by its `number`", func(text string) (err error) {
		*point, err = parseVersion(text)
		return err
	})
	command.Flags().Func("at", "the version that was the newest at this `time`, such as 2026-12-01T09:00Z", func(text string) error {
		moment, err := delta.ParseTime(text)
		point.At = &moment
		return err
	})
	allowOneOf(command, "version", "at")
}

// allowOneOf refuses two flags together, in plainer words than cobra's flag groups do.
func allowOneOf(command *cobra.Command, first, second string) {
	checkArgs := command.Args
	command.Args = func(command *cobra.Command, args []string) error {
		if command.Flags().Changed(first) && command.Flags().Changed(second) {
			return usageError(command, fmt.Errorf("give --%s or --%s, not both", first, second))
		}
		return checkArgs(command, args)
	}
}

// bindWhere adds --where. Given twice it is an error, since dropping either could delete too much.
func bindWhere(flags *pflag.FlagSet, where **string, usage string) {
	flags.Func("where", usage, func(text string) error {
		if *where != nil {
			return errors.New("it is given twice; join the conditions with AND or OR")
		}
		*where = &text
		return nil
	})
}

// bindLimit adds --limit, and leaves the limit negative if it is not given.
func bindLimit(command *cobra.Command, limit *int64, usage string) {
	*limit = -1
	command.Flags().Func("limit", usage, func(text string) error {
		count, err := strconv.ParseUint(text, 10, 63)
		if *limit = int64(count); err != nil {
			return errors.New("it is not a whole number of 0 or more")
		}
		return nil
	})
}

// bindChoice adds a flag that takes one of some words, and completes them.
func bindChoice[T ~string](command *cobra.Command, name string, chosen *T, choices []T, usage string) {
	words := make([]string, len(choices))
	for i, choice := range choices {
		words[i] = string(choice)
	}
	command.Flags().Func(name, usage+": "+strings.Join(words, ", "), func(text string) error {
		if *chosen = T(strings.ToLower(text)); !slices.Contains(choices, *chosen) {
			return fmt.Errorf("it is not one of %s", strings.Join(words, ", "))
		}
		return nil
	})
	command.Flags().Lookup(name).DefValue = string(*chosen)
	_ = command.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)) // the flag exists
}
