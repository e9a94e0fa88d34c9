//go:build bench

// Package bench times deltamount beside its peers. tests/benchmark runs it. A missed target is
// reported and is no failure; answers that disagree are.
package bench

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deltamount/deltamount/tests/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

var lastHeading string

// printRow starts a new Markdown table whenever the heading changes.
func printRow(heading string, cells ...string) {
	if heading != lastHeading {
		lastHeading = heading
		fmt.Printf("\n| %s |\n|%s\n", heading, strings.Repeat(" --- |", len(cells)))
	}
	fmt.Printf("| %s |\n", strings.Join(cells, " | "))
}

// result is one run of a job.
type result struct {
	Seconds  float64 `json:"seconds"`
	Answer   string  `json:"answer"`
	Peak     int64   `json:"peak"` // bytes; zero if not measured
	Requests int     `json:"-"`
}

func (r result) String() string {
	text := fmt.Sprintf("%.3g s", r.Seconds)
	if r.Peak > 0 {
		text += fmt.Sprintf(", %d MB", r.Peak/1e6)
	}
	if r.Requests > 0 {
		text += fmt.Sprintf(", %d requests", r.Requests)
	}
	return text
}

func timed(job func() string) result {
	start := time.Now()
	answer := job()
	return result{Seconds: time.Since(start).Seconds(), Answer: answer}
}

// peer does the same job another way. Its time divided by ours should reach target, if that is set.
type peer struct {
	name   string
	target float64
	run    func() result
}

// within is the target of taking at most so many times a peer's time.
func within(times float64) float64 { return 1 / times }

// compare runs the sides in turn, and reports on each peer.
func compare(t *testing.T, job string, rounds int, ours func() result, peers ...peer) {
	t.Helper()
	sides := append([]peer{{name: "deltamount", run: ours}}, peers...)
	runs := make([][]result, len(sides))
	for range rounds {
		for i, side := range sides {
			syscall.Sync() // so that no side pays for another's unwritten data
			runs[i] = append(runs[i], side.run())
		}
	}
	for i, side := range peers {
		report(t, job, runs[0], side, runs[i+1])
	}
}

// report checks that all answers agree, and prints the median of the rounds' ratios.
func report(t *testing.T, job string, ours []result, side peer, theirs []result) {
	t.Helper()
	ratios := make([]float64, len(ours))
	for round := range ratios {
		if want := ours[0].Answer; ours[round].Answer != want || theirs[round].Answer != want {
			t.Fatalf("%s: deltamount first answered %q, then %q, and %s %q", job, want, ours[round].Answer, side.name, theirs[round].Answer)
		}
		ratios[round] = theirs[round].Seconds / ours[round].Seconds
	}
	slices.Sort(ratios)
	ratio, target := ratios[len(ratios)/2], ""
	if side.target > 0 {
		if target = fmt.Sprintf("%.2f", side.target); ratio < side.target {
			target += ", missed"
		}
	}
	printRow("Job | deltamount | Peer | Peer's time | Speed-up | Target",
		job, median(ours).String(), side.name, median(theirs).String(), fmt.Sprintf("%.2f", ratio), target)
}

func median(runs []result) result {
	return slices.SortedFunc(slices.Values(runs), func(a, b result) int { return cmp.Compare(a.Seconds, b.Seconds) })[len(runs)/2]
}
