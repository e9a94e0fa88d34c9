package inbox

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sync/errgroup"

	"github.com/deltamount/deltamount/internal/step"
	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/parquetwrite"
)

// intent is the file that stands for a commit from before its first step until after its last. It
// keeps every mount off the batch's paths. Its maker holds a lock on it, so one that can be locked has
// been left behind, and whoever finds it settles it.
//
// Each line is the batch in JSON, with more known than in the line before. The first has only the paths.
type intent struct {
	b    *Inbox
	file *os.File
}

// createIntent needs the inbox's lock.
func (b *Inbox) createIntent(whole *batch) (*intent, error) {
	if err := step.Reach("inbox.claim"); err != nil {
		return nil, err
	}
	file, err := openLocked(b.onDisk(intentsDir.Join(rand.Text())), os.O_RDWR|os.O_CREATE|os.O_EXCL, true)
	if err != nil {
		return nil, err
	}
	i := &intent{b, file}
	if err := errors.Join(i.append(&batch{From: whole.From, To: whole.To}), i.append(whole)); err != nil {
		os.Remove(file.Name())
		file.Close()
		return nil, err
	}
	return i, nil
}

func (i *intent) append(batch *batch) error { return json.NewEncoder(i.file).Encode(batch) }

// record makes the batch durable, with the first version that it is to try. No commit is tried before that.
func (i *intent) record(batch *batch, since int64) error {
	isNew := batch.Since == nil
	if !isNew && *batch.Since == since {
		return nil
	}
	batch.Since = &since
	err := step.Reach("inbox.intent")
	if err == nil {
		err = i.append(batch)
	}
	if err != nil {
		return err
	}
	var name errgroup.Group
	if isNew {
		name.Go(func() error { return syncPath(i.b.onDisk(intentsDir)) })
	}
	return errors.Join(i.file.Sync(), name.Wait())
}

func (i *intent) remove(batch *batch) error {
	if err := step.Reach("inbox.forget"); err != nil {
		return err
	}
	if err := os.Remove(i.file.Name()); err != nil || batch.From.Area() == Drop {
		return err // the next commit syncs the directory, before any later drop of the name is acknowledged
	}
	return syncPath(i.b.onDisk(intentsDir))
}

// answer notes that the writer is told of success, and so will not repeat the batch.
func (i *intent) answer(batch *batch, version int64) error {
	batch.Version = &version
	return i.append(batch)
}

// conclude ends the intent of a batch that has been finished and answered.
func (i *intent) conclude(batch *batch) error {
	if err := errors.Join(i.b.syncFinished(batch), i.b.removeDoubt(batch)); err != nil {
		return err
	}
	return i.remove(batch)
}

// handOver moves the lock to a new value.
func (i *intent) handOver() *intent {
	next := *i
	i.file = nil
	return &next
}

func (i *intent) release() { i.file.Close() }

// readBatch gives the first or the last whole line of an intent.
func readBatch(r io.Reader, last bool) *batch {
	known := &batch{}
	for decoder := json.NewDecoder(r); ; {
		var next batch
		if decoder.Decode(&next) != nil {
			return known // a line that a crash cut short was never acted on
		}
		if known = &next; !last {
			return known
		}
	}
}

func (b *Inbox) intents() ([]Path, error) {
	dir, err := openFile(b.onDisk(intentsDir), os.O_RDONLY)
	if err != nil {
		return nil, unlessAbsent(err)
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	intents := make([]Path, len(names))
	for i, name := range names {
		intents[i] = intentsDir.Join(name)
	}
	return intents, err
}

// intentOver finds an intent that concerns any of the paths.
func (b *Inbox) intentOver(paths []Path) (Path, error) {
	if len(paths) == 0 {
		return "", nil
	}
	intents, err := b.intents()
	for _, name := range intents {
		file, err := openFile(b.onDisk(name), os.O_RDONLY)
		if absent(err) {
			continue
		} else if err != nil {
			return "", err
		}
		batch := readBatch(file, false)
		file.Close()
		if batch.From.overlaps(paths...) || batch.To.overlaps(paths...) {
			return name, nil
		}
	}
	return "", err
}

var (
	errInterrupted = errors.New("the mount stopped, or lost the store, before the file was committed")
	errUnsettled   = errors.New("the store has not said whether the file was committed")
)

// settle finishes or undoes what an intent was left for. If someone is waiting for its paths, it waits
// for a commit in flight, and gives up on a store that does not answer. The doubt then guards a repeat.
func (b *Inbox) settle(name Path, someoneWaits bool) error {
	file, err := openLocked(b.onDisk(name), os.O_RDWR, someoneWaits)
	if errors.Is(err, errBusy) {
		return nil
	} else if err != nil {
		return unlessAbsent(err)
	}
	intent := &intent{b, file}
	defer intent.release()
	if _, err := os.Lstat(file.Name()); err != nil {
		return unlessAbsent(err) // its maker has finished
	}
	return b.state.work(func() error {
		batch := readBatch(file, true)
		if err := b.settleBatch(batch, someoneWaits); err != nil {
			return failure(named(batch.From, err))
		}
		if batch.Version != nil {
			return intent.conclude(batch)
		}
		return intent.remove(batch)
	})
}

func (b *Inbox) settleBatch(batch *batch, mustDecide bool) error {
	if err := step.Reach("inbox.settle"); err != nil {
		return err
	}
	if batch.Version != nil {
		return b.finish(batch, parquetwrite.Result{Version: *batch.Version, Skipped: batch.ID == ""}, nil)
	}
	cause := errInterrupted
	if batch.Since != nil {
		if err := b.writeDoubt(batch); err != nil {
			return err
		}
		ctx, cancel := deadline(0)
		defer cancel()
		version, found, err := b.table.FindCommit(ctx, batch.ID, *batch.Since)
		switch {
		case found:
			b.noteCommit(version)
			return errors.Join(b.finish(batch, parquetwrite.Result{Version: version}, nil), b.syncFinished(batch))
		case errors.Is(err, storage.ErrUnknownOutcome):
			cause = &parquetwrite.RefusedError{Cause: err, Remedy: "move it back only if its rows are not in the table"}
		case err != nil && mustDecide:
			cause = fmt.Errorf("%w: %w", errUnsettled, err)
		case err != nil:
			return err
		}
	}
	if batch.From != "" {
		b.report("a drop was not committed", named(batch.From, cause))
		b.putAway(batch, cause)
	}
	return nil
}
