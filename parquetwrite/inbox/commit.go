package inbox

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"github.com/deltamount/deltamount/internal/step"
	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/parquetwrite"
)

// batch is the files of one commit. A close commits in place, so From and To are then equal.
type batch struct {
	From  Path      `json:"from"`
	To    Path      `json:"to"`
	IsJob bool      `json:"job,omitempty"` // a staged job, which leaves no receipts
	Files []*parcel `json:"files,omitempty"`

	ID      string `json:"id,omitempty"`
	Since   *int64 `json:"since,omitempty"`   // no version before it is tried; nil until any may be
	Version *int64 `json:"version,omitempty"` // set once the writer has been told of success

	by                  Caller
	byDuckDB, bySuccess bool
	attempted           bool // a log entry may have been sent
}

// parcel is one file of a batch.
type parcel struct {
	From    Path     `json:"from"`
	To      Path     `json:"to"`
	Size    int64    `json:"size"`
	ModTime int64    `json:"mtime_ns"`
	Digest  string   `json:"digest"`            // of the bytes and the partition values
	Retries *receipt `json:"retries,omitempty"` // of the commit that already holds it
}

// deadline belongs to the commit, not to the request: any signal to the writer cancels a request.
func deadline(bytes int64) (context.Context, context.CancelFunc) {
	const slowestBytesPerSecond = 100 << 10
	return context.WithTimeout(context.Background(), 10*time.Minute+time.Duration(bytes/slowestBytesPerSecond)*time.Second)
}

// replyTime is ample for the answer to a request to reach the kernel.
const replyTime = 20 * time.Millisecond

// commit unlocks the inbox, commits a batch, and leaves receipts or rejects its files.
func (s *section) commit(batch *batch) error {
	b := s.b
	return b.state.work(func() error {
		intent, err := b.createIntent(batch)
		if err != nil {
			return failure(named(batch.From, err))
		}
		defer intent.release()
		s.unlock()
		result, err := s.write(batch, intent)
		if err != nil {
			return s.failed(batch, intent, err)
		}
		if !result.Skipped {
			b.noteCommit(result.Version)
		}
		for _, file := range batch.Files {
			b.recent.noteDrop(file.To, batch.by)
			if d := s.draft(file.From); d != nil {
				d.committed()
			}
		}
		err = b.finish(batch, result, s)
		// No receipt would tell a job's second run from a new job, so a job counts as unanswered for longer.
		isJob := batch.IsJob || batch.bySuccess
		if err != nil || !isJob {
			err = errors.Join(err, intent.answer(batch, result.Version))
		}
		// The intent is durable and stands in for the receipts, so the writer need not wait for those.
		lingering := intent.handOver()
		b.state.working.Go(func() {
			defer lingering.release()
			if err == nil && isJob {
				time.Sleep(replyTime)
				err = lingering.answer(batch, result.Version)
			}
			if err == nil {
				err = lingering.conclude(batch)
			}
			if err != nil {
				b.report("a drop was committed, but its receipt is delayed", err)
				b.tidyLater()
			}
		})
		return nil
	})
}

// write adds to the table the files that are not retries.
func (s *section) write(batch *batch, intent *intent) (parquetwrite.Result, error) {
	write := parquetwrite.Write{ID: rand.Text()[:commitIDLength], User: batch.by.userName()}
	if batch.To.Area() == Overwrite {
		write.Mode = parquetwrite.Overwrite
	}
	var bytes int64
	for _, file := range batch.Files {
		input, err := s.inspect(file, batch.IsJob)
		if err == nil && !batch.IsJob {
			file.Retries, err = s.b.retried(file, batch.byDuckDB)
		}
		if err != nil {
			return parquetwrite.Result{}, err
		}
		if file.Retries == nil {
			write.Inputs, bytes = append(write.Inputs, input), bytes+file.Size
		}
	}
	if len(write.Inputs) == 0 {
		return parquetwrite.Result{Skipped: true}, nil
	}
	ctx, cancel := deadline(bytes)
	defer cancel()
	if doubt, err := s.b.readDoubt(ctx, batch); err != nil {
		return parquetwrite.Result{}, err
	} else if doubt != nil {
		write.ID, write.Attempted = doubt.ID, &doubt.Since
	}
	batch.ID = write.ID
	if err := step.Reach("inbox.write"); err != nil {
		return parquetwrite.Result{}, err
	}
	// The intent is synced while the data is stored, with a guess at the version that is usually right.
	var early errgroup.Group
	if write.Attempted != nil {
		// The earlier commit may be found, and then only this intent would clear the files after a power cut.
		if err := intent.record(batch, *write.Attempted); err != nil {
			return parquetwrite.Result{}, err
		}
	} else if reached := s.b.reached.Load(); reached > 0 {
		early.Go(func() error { return intent.record(batch, reached+1) })
	}
	defer early.Wait() //nolint:errcheck // it matters only to a commit
	write.BeforeCommit = func(version int64) error {
		if batch.attempted {
			return nil
		}
		if version == 0 {
			if err := s.b.checkCreation(ctx); err != nil {
				return err
			}
		}
		if write.Attempted != nil {
			version = min(version, *write.Attempted)
		}
		err := early.Wait()
		if err == nil {
			err = intent.record(batch, version)
		}
		batch.attempted = err == nil
		return err
	}
	return s.b.table.Write(ctx, write)
}

// checkCreation stops a writer that was already in the inbox when its table went. A new table there
// would take the rows, and vanish when the real one is put back or its disk is mounted again.
func (b *Inbox) checkCreation(ctx context.Context) error {
	if allowed, err := b.mayCreate(ctx); allowed || err != nil {
		return err
	}
	return failf(syscall.ESTALE, "the table %s is gone; put it back, or make a new one with mkdir in the mount, and drop the file again", b.location)
}

// inspect fills in a parcel from its file.
func (s *section) inspect(file *parcel, isJob bool) (parquetwrite.Input, error) {
	input := parquetwrite.Input{Name: file.To.inputName(), Partition: file.To.partition()}
	if file.From.Area() != Drop && !isJob { // or `mv rejected/day=17/a drop/` would lose the day
		kept := slices.DeleteFunc(file.From.partition(), func(old parquetwrite.DirValue) bool {
			return slices.ContainsFunc(input.Partition, func(given parquetwrite.DirValue) bool { return strings.EqualFold(given.Column, old.Column) })
		})
		input.Partition = append(kept, input.Partition...)
	}
	name := s.b.onDisk(file.From)
	info, err := os.Lstat(name)
	if err != nil {
		return input, err
	}
	if info.Mode()&gapBit != 0 {
		return input, named(file.From, errGaps)
	}
	input.Size, file.Size, file.ModTime = info.Size(), info.Size(), info.ModTime().UnixNano()
	var sum xxh3.Uint128
	d := s.draft(file.From)
	if d != nil {
		input.Data = d.file
	} else {
		input.Path = name
	}
	if d != nil && d.hasher != nil {
		sum = d.hasher.Sum128()
	} else if sum, err = hashFinished(name, file.Size); err != nil {
		return input, named(file.From, err)
	}
	identity := fmt.Appendf(nil, "%x", sum.Bytes())
	for _, value := range input.Partition {
		identity = fmt.Appendf(identity, " %q %q %t", value.Column, value.Text, value.Empty)
	}
	file.Digest = digest(identity)
	return input, nil
}

// hashFinished refuses a file with no footer before it reads what may be terabytes of holes.
func hashFinished(name string, size int64) (xxh3.Uint128, error) {
	file, err := openFile(name, os.O_RDONLY)
	if err != nil {
		return xxh3.Uint128{}, err
	}
	defer file.Close()
	if _, err := readFooter(file, size); err != nil {
		return xxh3.Uint128{}, err
	}
	return hashFile(name)
}

func hashFile(name string) (xxh3.Uint128, error) {
	file, err := openFile(name, os.O_RDONLY)
	if err != nil {
		return xxh3.Uint128{}, err
	}
	defer file.Close()
	hasher := xxh3.New()
	_, err = io.Copy(hasher, file)
	return hasher.Sum128(), err
}

func digest(text []byte) string {
	sum := xxh3.Hash128(text).Bytes()
	return base64.RawURLEncoding.EncodeToString(sum[:])
}

// failed puts away the files of a commit that returned an error, and gives the error for the writer.
func (s *section) failed(batch *batch, intent *intent, cause error) error {
	answer := &Error{failure(cause).Errno, named(batch.From, cause)}
	unknown := batch.attempted && errors.Is(cause, storage.ErrUnknownOutcome)
	if unknown {
		answer = failf(syscall.EIO, "%w; it is settled when the store answers, and repeating it is safe", answer.Err)
		s.b.tidyLater()
	} else {
		s.b.putAway(batch, cause)
		s.b.report("cannot remove the record of a failed commit", intent.remove(batch))
	}
	if batch.From.Area() == Drop || unknown {
		s.b.mu.Lock()
		defer s.b.mu.Unlock()
		for _, file := range batch.Files {
			if d := s.draft(file.From); d != nil {
				d.failure = answer.Errno
				s.b.forget(d)
			}
		}
	}
	return answer
}
