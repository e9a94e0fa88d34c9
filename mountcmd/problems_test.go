package mountcmd

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
)

func TestProblemsAreKeptWhateverTheLogLevel(t *testing.T) {
	var kept problems
	var log strings.Builder
	logger := slog.New(problemHandler{next: slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelError}), problems: &kept})
	sales := logger.With("table", "/lake/sales")
	sales.Warn("cannot open", "error", errors.New("vacuumed"), "version", 3)
	logger.Error("cache is full")
	logger.Info("mounted")
	sales.Warn("cannot open", "error", errors.New("vacuumed"), "version", 3)

	recent, total := kept.list()
	if len(recent) != 2 || total != 3 {
		t.Fatalf("kept %+v of %d", recent, total)
	}
	if last := recent[1]; last != (problem{"/lake/sales", "cannot open version=3", "vacuumed", 2, last.Last}) {
		t.Errorf("the last problem is %+v", last)
	}
	if strings.Count(log.String(), "\n") != 1 {
		t.Errorf("the log holds %q", log.String())
	}
}

func TestProblemsAreBounded(t *testing.T) {
	var kept problems
	logger := slog.New(problemHandler{next: slog.DiscardHandler, problems: &kept})
	for i := range 2 * maxProblems {
		logger.Warn("failed", "try", i, "error", strings.Repeat("é", maxProblemText))
	}
	recent, _ := kept.list()
	if len(recent) != maxProblems || recent[0].Message != "failed try=100" || len(recent[0].Cause) > maxProblemText+len("…") {
		t.Errorf("kept %d problems, from %q with a cause of %d bytes", len(recent), recent[0].Message, len(recent[0].Cause))
	}
}
