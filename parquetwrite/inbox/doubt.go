package inbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/deltamount/deltamount/internal/storage"
)

// doubt is a commit whose writer was not told of success, though it may have landed or may yet land.
// The next batch of the same name and bytes goes on from it, so that a repeat cannot double the rows
// even where there is no receipt: for a job, or after a writer has removed its failed file.
type doubt struct {
	ID    string `json:"id"`
	Since int64  `json:"since"`
}

func (b *Inbox) doubtOnDisk(batch *batch) string {
	var digests []string // without the names inside a directory, which Spark makes up anew
	for _, file := range batch.Files {
		digests = append(digests, file.Digest)
	}
	slices.Sort(digests)
	return b.onDisk(doubtsDir.Join(digest(fmt.Appendf(nil, "%q %s", batch.To, digests))))
}

func (b *Inbox) writeDoubt(batch *batch) error {
	text, _ := json.Marshal(doubt{batch.ID, *batch.Since}) // cannot fail
	return replaceFile(b.doubtOnDisk(batch), text)
}

// readDoubt gives nil if there is none, or if the rows of its commit may have been deleted since.
func (b *Inbox) readDoubt(ctx context.Context, batch *batch) (*doubt, error) {
	text, err := os.ReadFile(b.doubtOnDisk(batch))
	if err != nil {
		return nil, unlessAbsent(err)
	}
	var earlier doubt
	if err := json.Unmarshal(text, &earlier); err != nil {
		return nil, err
	}
	version, found, err := b.table.FindCommit(ctx, earlier.ID, earlier.Since)
	outdated := errors.Is(err, storage.ErrUnknownOutcome)
	if found {
		outdated, err = b.table.RowsDeletedSince(ctx, version)
	}
	if outdated {
		return nil, nil
	}
	return &earlier, err
}

func (b *Inbox) removeDoubt(batch *batch) error {
	if err := os.Remove(b.doubtOnDisk(batch)); err != nil {
		return unlessAbsent(err)
	}
	return syncPath(b.onDisk(doubtsDir))
}
