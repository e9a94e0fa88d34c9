package mountcmd

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/deltamount/deltamount/internal/rowformat"
	"github.com/deltamount/deltamount/parquetwrite/inbox"
)

// totals counts failing tables, and pending and rejected drops.
func (s mountStatus) totals() (failing, pending, rejected int) {
	for _, table := range s.Tables {
		if table.Error != "" {
			failing++
		}
	}
	for _, table := range s.Drops {
		pending += table.PendingCount
		rejected += table.RejectedCount
	}
	return failing, pending, rejected
}

// statusReport is a status with the verdict on it.
type statusReport struct {
	mountStatus
	Attention []string `json:"attention"`
}

// newStatusReport judges a status. A failing table or a rejected drop needs attention for as long as
// it is one. An error has no such end, so it lapses unless it recurs.
func newStatusReport(status mountStatus, since time.Duration) statusReport {
	report := statusReport{status, []string{}}
	note := func(count int, noun, rest string) {
		if count > 0 {
			report.Attention = append(report.Attention, english.Plural(count, noun, "")+rest)
		}
	}
	failing, _, rejected := status.totals()
	recent := 0
	for _, problem := range status.Errors {
		if time.Since(problem.Last) < since {
			recent++
		}
	}
	note(failing, "unreadable table", "")
	note(rejected, "rejected drop", " to fix or remove")
	note(recent, "error", " since "+time.Now().Add(-since).Format(time.DateTime))
	return report
}

func (r statusReport) String() string {
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	row := func(cells ...string) {
		for i, cell := range cells {
			cells[i] = rowformat.Printable(cell)
		}
		fmt.Fprintln(columns, strings.Join(cells, "\t"))
	}
	heading := func(title string, rows int) {
		if rows > 0 {
			fmt.Fprintf(columns, "\n%s\n", title)
		}
	}

	row("Mount", r.MountPoint)
	row("Source", strings.Join(r.Sources, ", "))
	row("Daemon", fmt.Sprintf("pid %d, started %s", r.PID, humanize.Time(r.Started)))
	row("Cache", fmt.Sprintf("%s of %s", byteSize(r.Cache.Used), byteSize(r.Cache.Limit)))
	if r.Log != "" {
		row("Log", r.Log)
	}

	heading("Loaded tables", len(r.Tables))
	for _, table := range r.Tables {
		cells := []string{"", table.Location, "-"}
		if table.Version >= 0 {
			cells[2] = "v" + strconv.FormatInt(table.Version, 10)
		}
		if table.Error != "" {
			cells = append(cells, table.Error)
		}
		row(cells...)
	}

	for _, table := range r.Drops {
		list := func(kind string, drops []inbox.FileStatus, count int) {
			heading(kind+" in "+rowformat.Printable(table.Table), count)
			for _, drop := range drops {
				row("", drop.Name, byteSize(drop.Size).String(), strings.TrimSpace(humanize.Time(drop.Time)+"  "+oneLine(drop.Reason)))
			}
			if count > len(drops) {
				row("", fmt.Sprintf("and %d more", count-len(drops)))
			}
		}
		list("Pending", table.Pending, table.PendingCount)
		list("Rejected", table.Rejected, table.RejectedCount)
	}

	heading("Recent errors", len(r.Errors))
	for _, problem := range r.Errors {
		parts := slices.DeleteFunc([]string{problem.Table, problem.Message, problem.Cause}, func(part string) bool { return part == "" })
		row("", humanize.Time(problem.Last), english.Plural(int(problem.Count), "time", ""), oneLine(strings.Join(parts, ": ")))
	}

	columns.Flush()
	if len(r.Attention) == 0 {
		return text.String() + "\nAll is well."
	}
	return text.String() + "\nNeeds attention: " + strings.Join(r.Attention, "; ") + "."
}

func oneLine(text string) string { return strings.ReplaceAll(strings.TrimSpace(text), "\n", " ") }
