//go:build faults

package step

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
)

// DELTAMOUNT_FAULT is "fail LABEL N" or "kill LABEL N", and acts the Nth time that LABEL is reached.
var (
	fault   = strings.Fields(os.Getenv("DELTAMOUNT_FAULT"))
	reached atomic.Int64
)

// Reach marks that the labelled step comes next. The caller treats an error as that step's failure.
func Reach(label string) error {
	if len(fault) != 3 || fault[1] != label || strconv.FormatInt(reached.Add(1), 10) != fault[2] {
		return nil
	}
	if fault[0] == "kill" {
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL) // nothing is left to report to
		select {}
	}
	return fmt.Errorf("injected fault at %s: %w", label, syscall.EIO)
}
