package mountcmd

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"
)

// Bounds on the memory that failures take, however many or long they are.
const (
	maxProblems    = 100
	maxProblemText = 2000
)

// problem is a warning or an error that was logged, once or more.
type problem struct {
	Table   string    `json:"table,omitempty"`
	Message string    `json:"message"`
	Cause   string    `json:"cause,omitempty"`
	Count   int64     `json:"count"`
	Last    time.Time `json:"last"`
}

// problems keeps the most recent distinct problems for the status command.
type problems struct {
	mu     sync.Mutex
	recent []problem // oldest first
	total  int64
}

func (p *problems) add(latest problem) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.total++
	latest.Count = 1
	if i := slices.IndexFunc(p.recent, func(old problem) bool {
		return old.Table == latest.Table && old.Message == latest.Message && old.Cause == latest.Cause
	}); i >= 0 {
		latest.Count += p.recent[i].Count
		p.recent = slices.Delete(p.recent, i, i+1)
	} else if len(p.recent) == maxProblems {
		p.recent = slices.Delete(p.recent, 0, 1)
	}
	p.recent = append(p.recent, latest)
}

// list returns the recent problems, and how many there have ever been.
func (p *problems) list() ([]problem, int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return append([]problem{}, p.recent...), p.total
}

// problemHandler adds warnings and errors to problems, whatever the level of the handler that it wraps.
type problemHandler struct {
	next     slog.Handler
	problems *problems
	attrs    []slog.Attr
}

func (h problemHandler) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelWarn || h.next.Enabled(ctx, level)
}

func (h problemHandler) Handle(ctx context.Context, record slog.Record) error {
	if record.Level >= slog.LevelWarn {
		found := problem{Message: record.Message, Last: record.Time}
		for _, attr := range slices.AppendSeq(slices.Clone(h.attrs), record.Attrs) {
			switch text := clip(attr.Value.Resolve().String()); attr.Key {
			case "table":
				found.Table = text
			case "error":
				found.Cause = text
			case "stack": // only the log has room for it
			default:
				found.Message += " " + attr.Key + "=" + text
			}
		}
		h.problems.add(found)
	}
	if !h.next.Enabled(ctx, record.Level) {
		return nil
	}
	return h.next.Handle(ctx, record)
}

func (h problemHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return problemHandler{h.next.WithAttrs(attrs), h.problems, slices.Concat(h.attrs, attrs)}
}

func (h problemHandler) WithGroup(name string) slog.Handler {
	return problemHandler{h.next.WithGroup(name), h.problems, h.attrs}
}

func clip(text string) string {
	if len(text) <= maxProblemText {
		return text
	}
	return strings.ToValidUTF8(text[:maxProblemText], "") + "…"
}
