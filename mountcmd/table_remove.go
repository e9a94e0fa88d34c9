package mountcmd

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/deltamount/deltamount/internal/tableop"
)

func newDeleteCommand() *cobra.Command {
	var where *string
	var dryRun bool
	command := withTable(&cobra.Command{
		Use:     "delete TABLE --where EXPR",
		Short:   "Delete the rows for which a condition is true",
		Example: `  deltamount delete s3://lake/sales --where "region = 'eu' AND day < '2026-01-01'" --dry-run`,
		Args:    wantArgs(1, 1),
	}, func(ctx context.Context, r *tableRun, _ []string) error {
		if where == nil {
			return errors.New(`say which rows to delete, as in --where "day < '2026-01-01'", or --where true for all`)
		}
		if err := r.useContent(); err != nil {
			return err
		}
		deleted, err := r.table.Delete(ctx, *where, dryRun)
		rows, files := counted(deleted.RowsDeleted, "row"), counted(deleted.FilesRemoved, "file")
		switch {
		case err != nil:
			return err
		case deleted.RowsDeleted == 0:
			return r.report(deleted, "no change: no row of version %d matches", deleted.Version)
		case dryRun:
			return r.report(deleted, "dry run: would delete %s from %s of version %d", rows, files, deleted.Version)
		default:
			return r.report(deleted, "version %d: deleted %s from %s (%d rewritten)", deleted.Version, rows, files, deleted.FilesRewritten)
		}
	})
	bindWhere(command.Flags(), &where, "the SQL `condition`; rows for which it is null are kept")
	command.Flags().BoolVar(&dryRun, "dry-run", false, "count the rows and change nothing")
	return command
}

func newRestoreCommand() *cobra.Command {
	var point tableop.Point
	command := withTable(&cobra.Command{
		Use:   "restore TABLE --version N|--at TIME",
		Short: "Commit a new version that equals an old one",
		Args:  wantArgs(1, 1),
	}, func(ctx context.Context, r *tableRun, _ []string) error {
		restored, err := r.table.Restore(ctx, point)
		if err != nil {
			return err
		}
		return r.report(restored, "version %d: restored version %d; added %s, removed %s", restored.Version, restored.RestoredVersion,
			counted(restored.FilesAdded, "file"), counted(restored.FilesRemoved, "file"))
	})
	bindPoint(command, &point)
	command.PreRunE = func(*cobra.Command, []string) error {
		if !command.Flags().Changed("version") && !command.Flags().Changed("at") {
			return errors.New("say which version to restore, as in --version 3 or --at 2026-12-01T09:00Z")
		}
		return nil
	}
	return command
}
