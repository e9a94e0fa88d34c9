package inbox

import (
	"os"
	"slices"

	"github.com/deltamount/deltamount/internal/step"
	"github.com/deltamount/deltamount/parquetwrite"
)

// finish replaces a committed batch's files with receipts. It may be repeated after a crash. The
// section, if any, is that of the commit.
func (b *Inbox) finish(batch *batch, result parquetwrite.Result, s *section) error {
	if s != nil && batch.From != batch.To {
		b.mu.Lock()
		s.renameDrafts(batch.From, batch.To)
		b.mu.Unlock()
	}
	if err := step.Reach("inbox.receipt"); err != nil {
		return err
	}
	if !batch.IsJob {
		if err := b.writeReceipts(batch, result); err != nil {
			return err
		}
	}
	if err := step.Reach("inbox.clear"); err != nil {
		return err
	}
	if batch.IsJob {
		return os.RemoveAll(b.onDisk(batch.From))
	}
	for _, file := range batch.Files {
		b.removeRejectedCopy(file)
		for _, p := range slices.Compact([]Path{file.From, file.To}) {
			if err := b.removeFile(p); err != nil {
				return err
			}
		}
	}
	if batch.From == batch.To {
		return nil
	}
	if err := b.removeReasons(batch.From); err != nil {
		return err
	}
	return merge(b.onDisk(batch.From), b.onDisk(batch.To))
}

// syncFinished makes durable what finish has done. Without that, a power cut could lose receipts, or
// offer staged and rejected files again.
func (b *Inbox) syncFinished(batch *batch) error {
	dirs := map[string]bool{}
	if batch.From.Area() != Drop {
		dirs[b.onDisk(batch.From.parent())] = true
	}
	if !batch.IsJob {
		for _, file := range batch.Files {
			dirs[b.receiptOnDisk(file.To.parent())] = true
		}
	}
	for dir := range dirs {
		if err := unlessAbsent(syncPath(dir)); err != nil {
			return err
		}
	}
	return nil
}
