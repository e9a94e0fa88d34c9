package mountcmd

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
)

const demoGuide = `Three sample Delta tables are mounted. In another terminal, try:

  cd %s

  ls -l mnt/sales              # a directory for every version
  ls mnt/sales/latest          # only that version's Parquet files
  ls -R mnt/weather/hive/v1    # a partitioned table, as col=value directories
  cat mnt/prices/history.jsonl # it was overwritten: v0 has the old prices, latest the new

  cp new-sales.parquet mnt/sales/drop/    # commits v3
  cp wrong-shape.parquet mnt/sales/drop/  # fails, and commits nothing
  cat mnt/sales/rejected/*.reason.txt     # says why

Any Parquet reader will do:

  python -c "import pandas; print(pandas.read_parquet('mnt/sales/v1'))"
  duckdb -c "select city, max(celsius) from 'mnt/weather/latest/*.parquet' group by 1"
  ./deltamount cat mnt/prices --version 0

The tables themselves are in lake/. Press Ctrl-C to unmount and delete it all.
`

func newDemoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Mount sample tables in a temporary folder, with things to try",
		Args:  wantArgs(0, 0),
		RunE:  runDemo,
	}
}

func runDemo(command *cobra.Command, _ []string) error {
	ctx, stop := untilSignal(command.Context())
	defer stop()
	home, err := os.MkdirTemp("", "deltamount-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(home)
	// Under 'go run' the program is on no PATH.
	program, err := os.Executable()
	if err == nil {
		err = errors.Join(os.Symlink(program, filepath.Join(home, "deltamount")), writeSamples(ctx, home))
	}
	if err != nil {
		return fmt.Errorf("cannot create the sample tables: %w", err)
	}

	s := newSettings()
	s.sources, s.mountPoint = map[string]string{"": filepath.Join(home, "lake")}, filepath.Join(home, "mnt")
	s.cacheDir, s.stateDir = localPath(filepath.Join(home, ".cache")), localPath(filepath.Join(home, ".state"))
	s.logLevel = slog.LevelWarn
	m, err := startMount(ctx, s)
	if err != nil {
		return err
	}
	fmt.Fprintf(command.OutOrStdout(), demoGuide, home)
	return m.serve(ctx)
}
