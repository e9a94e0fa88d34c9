// Package systemd tells the service manager how the mount is doing, and holds the unit files.
// Outside a unit of Type=notify its functions do nothing.
package systemd

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

// Check fails unless the mount answers before ctx ends.
type Check func(ctx context.Context) error

// Ready lets dependent units start, once check has passed.
func Ready(ctx context.Context, status string, check Check) error {
	if os.Getenv("NOTIFY_SOCKET") == "" {
		return nil
	}
	if err := check(ctx); err != nil {
		return err
	}
	return notify(daemon.SdNotifyReady + "\nSTATUS=" + status)
}

// Watch feeds the watchdog for as long as check passes, until ctx ends. One slow or failed check
// is survived, since three fit in the watchdog's time.
func Watch(ctx context.Context, check Check, logger *slog.Logger) {
	limit, err := daemon.SdWatchdogEnabled(false)
	if err != nil {
		logger.Warn("the watchdog is not fed", "error", err)
	}
	if limit == 0 {
		return
	}
	ticker := time.NewTicker(limit / 3)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		bounded, cancel := context.WithTimeout(ctx, limit/2)
		err := check(bounded)
		cancel()
		if err == nil {
			err = notify(daemon.SdNotifyWatchdog)
		}
		if err != nil && ctx.Err() == nil {
			logger.Error("the watchdog's check failed", "error", err)
		}
	}
}

// Stopping announces a stop that may take as long as wait, so that neither the unit's time limit
// nor its watchdog cuts it short.
func Stopping(wait time.Duration) error {
	return notify(fmt.Sprintf("%s\nWATCHDOG_USEC=0\nEXTEND_TIMEOUT_USEC=%d", daemon.SdNotifyStopping, wait.Microseconds()))
}

func notify(state string) error {
	_, err := daemon.SdNotify(false, state)
	return err
}
