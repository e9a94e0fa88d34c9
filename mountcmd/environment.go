package mountcmd

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/cache"
	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/snapshot/content"
)

// environment is what every command that reaches tables is built on.
type environment struct {
	*settings
	output
	logger   *slog.Logger
	stores   *storage.Router
	logCache *deltaread.Cache

	cache   *cache.Cache // nil until contentServer is called
	content *content.Server
}

// withEnvironment gives a command the common flags and --json, and makes run its body. The context
// ends at the first SIGINT or SIGTERM, and the process at the second.
func withEnvironment(command *cobra.Command, run func(ctx context.Context, env *environment, args []string) error) *cobra.Command {
	env := &environment{settings: newSettings()}
	command.Flags().AddFlagSet(env.commonFlags)
	env.addJSONFlag(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		ctx, stop := untilSignal(command.Context())
		defer stop()
		if env.config == "" && len(args) > 0 {
			env.config = configOfMount(args[0])
		}
		if err := env.readConfig(); err != nil {
			return err
		}
		env.logger = slog.New(env.logHandler(os.Stderr))
		if err := env.connect(); err != nil {
			return err
		}
		defer env.close()
		return run(ctx, env, args)
	}
	return command
}

func untilSignal(parent context.Context) (context.Context, context.CancelFunc) {
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		// This handler stays, because a terminal that closes may hang up twice.
		parent, _ = signal.NotifyContext(parent, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(parent, os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}

func (s *settings) logHandler(to io.Writer) slog.Handler {
	options := &slog.HandlerOptions{Level: s.logLevel}
	if s.logFormat == "json" {
		return slog.NewJSONHandler(to, options)
	}
	return slog.NewTextHandler(to, options)
}

// connect prepares the stores. It makes no request.
func (e *environment) connect() (err error) {
	for _, prefix := range e.allowRef {
		allowed, err := storage.ParseLocation(prefix)
		if err != nil {
			return fmt.Errorf("allow-ref: %w", err)
		}
		e.storage.AllowRefs = append(e.storage.AllowRefs, allowed)
	}
	e.logCache = deltaread.NewCache(int64(e.logMemory))
	e.stores, err = storage.NewRouter(e.storage)
	return err
}

// contentServer opens the disk cache at the first call, which commands that read no data file are spared.
func (e *environment) contentServer() (*content.Server, error) {
	if e.content != nil {
		return e.content, nil
	}
	dir, err := e.cachePath()
	if err != nil {
		return nil, err
	}
	if e.cache, err = cache.Open(dir, int64(e.cacheSize)); err != nil {
		return nil, errUnusableCache(err)
	}
	e.content = content.NewServer(e.stores, e.cache, e.logger)
	return e.content, nil
}

func errUnusableCache(cause error) error {
	return fmt.Errorf("cannot use the cache folder (%w): give another --cache-dir", cause)
}

func (e *environment) close() {
	if e.cache != nil {
		e.cache.Close()
	}
}

// output prints a command's result for a person or, with --json, for a program.
type output struct {
	stdout io.Writer
	json   bool
}

func (o *output) addJSONFlag(command *cobra.Command) {
	o.stdout = os.Stdout
	command.Flags().BoolVar(&o.json, "json", false, "print JSON")
}

// print writes one line: result as JSON, or else the text.
func (o *output) print(result any, text string) error {
	if o.json {
		encoder := json.NewEncoder(o.stdout)
		encoder.SetEscapeHTML(false)
		return encoder.Encode(result)
	}
	_, err := fmt.Fprintln(o.stdout, text)
	return err
}

// newProgress starts a bar that shows only on a terminal and is erased by Close. It counts bytes if
// unit is empty. A total of -1 is unknown.
func newProgress(description string, total int64, unit string) *progressbar.ProgressBar {
	if total == 0 {
		total = -1
	}
	return progressbar.NewOptions64(total,
		progressbar.OptionSetWriter(os.Stderr),
		progressbar.OptionSetVisibility(term.IsTerminal(int(os.Stderr.Fd()))),
		progressbar.OptionSetDescription(description),
		progressbar.OptionShowBytes(unit == ""),
		progressbar.OptionSetItsString(unit),
		progressbar.OptionShowCount(),
		progressbar.OptionThrottle(100*time.Millisecond),
		progressbar.OptionClearOnFinish(),
	)
}
