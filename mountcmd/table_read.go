package mountcmd

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/deltamount/deltamount/internal/rowformat"
	"github.com/deltamount/deltamount/internal/tableop"
)

func newCatCommand() *cobra.Command {
	var query tableop.Query
	format := rowformat.Table
	command := withTable(&cobra.Command{
		Use:     "cat TABLE",
		Short:   "Print a table's rows",
		Example: `  deltamount cat s3://lake/sales --where "day >= '2026-12-01'" --columns id,total --format csv`,
		Args:    wantArgs(1, 1),
	}, func(ctx context.Context, r *tableRun, _ []string) error {
		if r.json {
			format = rowformat.JSONLines
		}
		out := r.stdout
		onTerminal := term.IsTerminal(int(os.Stdout.Fd()))
		switch {
		case onTerminal && (format == rowformat.Arrow || format == rowformat.Parquet):
			return fmt.Errorf("the %s format is binary; send it to a file or a pipe", format)
		case onTerminal:
			out = rowformat.Terminal{Screen: out}
		}
		// A bar would garble the rows, or whatever the next program of a pipeline shows.
		if info, err := os.Stdout.Stat(); err != nil || !info.Mode().IsRegular() {
			r.table.Track = func(string, int64, string) func(int64) { return func(int64) {} }
		}
		if err := r.useContent(); err != nil {
			return err
		}
		return r.table.Cat(ctx, query, format, out)
	})
	bindPoint(command, &query.Point)
	bindWhere(command.Flags(), &query.Where, "print only the rows for which this SQL `condition` is true")
	bindLimit(command, &query.Limit, "print at most this many `rows`")
	command.Flags().StringSliceVar(&query.Columns, "columns", nil, "print these `columns`, in this order")
	bindChoice(command, "format", &format, rowformat.Formats, "print the rows in this `format`")
	allowOneOf(command, "format", "json")
	return command
}

func newHistoryCommand() *cobra.Command {
	var limit int64
	command := withTable(&cobra.Command{
		Use:   "history TABLE",
		Short: "List a table's versions, newest first",
		Args:  wantArgs(1, 1),
	}, func(ctx context.Context, r *tableRun, _ []string) error {
		summaries, err := r.table.History(ctx, int(limit))
		if r.endPhase(); err != nil {
			return err
		}
		if r.json {
			lines := bufio.NewWriterSize(r.stdout, 64<<10)
			r.stdout = lines
			for i := 0; i < len(summaries) && err == nil; i++ {
				err = r.print(summaries[i], "")
			}
			return cmp.Or(err, lines.Flush())
		}
		grid := rowformat.NewGrid(r.stdout, []string{"VERSION", "TIME (UTC)", "OPERATION", "USER", "ADDED", "REMOVED"}, []bool{0: true, 5: false})
		for i := 0; i < len(summaries) && err == nil; i++ {
			s := summaries[i]
			err = grid.Add(strconv.FormatInt(s.Version, 10), s.Time.UTC().Format(time.DateTime), orDash(s.Operation), orDash(s.User),
				filesAndBytes(s.FilesAdded, s.BytesAdded), filesAndBytes(s.FilesRemoved, s.BytesRemoved))
		}
		return grid.Flush()
	})
	bindLimit(command, &limit, "list at most this many `versions`")
	return command
}

func orDash(text string) string {
	if text == "" {
		return "-"
	}
	return text
}

func filesAndBytes(files, bytes int64) string {
	switch {
	case files == 0:
		return "-"
	case bytes == 0: // a remove action need not give a size
		return counted(files, "file")
	default:
		return counted(files, "file") + ", " + byteCount(bytes)
	}
}

func newDiffCommand() *cobra.Command {
	return withTable(&cobra.Command{
		Use:     "diff TABLE vA vB",
		Short:   "Show what changed between two versions",
		Example: "  deltamount diff s3://lake/sales v3 latest",
		Args:    wantArgs(3, 3),
	}, func(ctx context.Context, r *tableRun, args []string) error {
		from, err := parseVersion(args[0])
		if err != nil {
			return err
		}
		to, err := parseVersion(args[1])
		if err != nil {
			return err
		}
		difference, err := r.table.Diff(ctx, from, to)
		if err != nil {
			return err
		}
		return r.report(difference, "%s", describeDifference(difference))
	})
}

func describeDifference(d *tableop.Difference) string {
	const mostFiles = 20
	var lines []string
	add := func(format string, args ...any) {
		lines = append(lines, rowformat.Printable(fmt.Sprintf(format, args...)))
	}
	kinds := map[string]int64{}
	for _, file := range d.Files {
		kinds[file.Change]++
	}
	add("v%d -> v%d", d.From.Version, d.To.Version)
	add("rows   %s -> %s (%s)", rowCount(d.From.Rows), rowCount(d.To.Rows), rowChange(d.From.Rows, d.To.Rows))
	add("files  %s -> %s (%d added, %d removed, %d changed)",
		humanize.Comma(d.From.Files), humanize.Comma(d.To.Files), kinds["added"], kinds["removed"], kinds["changed"])
	add("size   %s -> %s", byteCount(d.From.Bytes), byteCount(d.To.Bytes))
	section := func(title string, count int) {
		if count > 0 {
			lines = append(lines, "", title)
		}
	}
	section("columns", len(d.Columns))
	for _, column := range d.Columns {
		add("  %s", markChange("", column))
	}
	section("settings", len(d.Settings))
	for _, setting := range d.Settings {
		add("  %s", markChange(setting.Name+": ", setting))
	}
	section("files", len(d.Files))
	marks := map[string]string{"added": "+", "removed": "-", "changed": "~"}
	for _, file := range d.Files[:min(mostFiles, len(d.Files))] {
		add("  %s %s (%s rows)", marks[file.Change], file.Path, rowChange(file.RowsBefore, file.RowsAfter))
	}
	if len(d.Files) > mostFiles {
		add("  and %s more; --json lists them all", humanize.Comma(int64(len(d.Files)-mostFiles)))
	}
	return strings.Join(lines, "\n")
}

func markChange(label string, c tableop.Changed) string {
	switch {
	case c.Before == "":
		return "+ " + label + c.After
	case c.After == "":
		return "- " + label + c.Before
	default:
		return "~ " + label + c.Before + " -> " + c.After
	}
}

func rowCount(rows *int64) string {
	if rows == nil {
		return "?"
	}
	return humanize.Comma(*rows)
}

func rowChange(before, after *int64) string {
	switch {
	case before == nil || after == nil:
		return "?"
	case *after < *before:
		return humanize.Comma(*after - *before)
	default:
		return "+" + humanize.Comma(*after-*before)
	}
}
