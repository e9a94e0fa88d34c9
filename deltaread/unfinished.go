package deltaread

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/deltamount/deltamount/internal/delta"
)

// Some writers create a commit under its final name and then fill it.
const (
	// An entry that looks incomplete is not a version until it is this old. Then it is what it is.
	writingTime = time.Minute
	// How long a check waits for a writer to close an entry, or to go on with one that may be whole.
	quietTime = 200 * time.Millisecond
	// How many of the newest commits are examined, since others may commit after an unfinished one.
	examinedCommits = 8
)

// withoutUnfinished cuts commits off at the first that is still being written.
func (l *Log) withoutUnfinished(ctx context.Context, commits []commitEntry) ([]commitEntry, error) {
	if !l.root.IsLocal() { // objects in a cloud appear whole, though perhaps after an empty one
		for len(commits) > 0 && commits[len(commits)-1].size == 0 && commits[len(commits)-1].age() < writingTime {
			commits = commits[:len(commits)-1]
		}
		return commits, nil
	}
	for i, oldest := len(commits)-1, max(len(commits)-examinedCommits, 0); i >= oldest; i-- {
		if l.knows(commits[i]) {
			continue
		}
		newest := i == len(commits)-1
		if !newest && l.current == nil && commits[i].age() >= writingTime {
			break // or a first look at each of many idle tables would open that many more files
		}
		found, err := l.awaitEvidence(ctx, &commits[i], newest)
		switch {
		case errors.Is(err, fs.ErrNotExist): // reading it will have the log listed again
		case err != nil:
			return nil, err
		case found == stillOpen, found == cutShort && newest:
			commits = commits[:i]
		case found != whole:
			l.doubt(commits[i])
		}
	}
	return commits, nil
}

func (s stamp) age() time.Duration { return time.Since(time.UnixMilli(s.modTime)).Abs() }

func (l *Log) knows(entry commitEntry) bool {
	if l.current == nil {
		return false
	}
	i, ok := l.current.findCommit(entry.version)
	return ok && l.current.commits[i] == entry
}

// awaitEvidence gives a writer a moment to finish. It brings the entry up to date meanwhile.
func (l *Log) awaitEvidence(ctx context.Context, entry *commitEntry, newest bool) (evidence, error) {
	for began := time.Now(); ; time.Sleep(quietTime / 100) {
		found, err := l.examine(ctx, entry)
		if found == unproven && newest && err == nil {
			time.Sleep(quietTime - entry.age())
			if err = l.source(entry.file()).confirm(ctx); errors.Is(err, errChanged) {
				found, err = stillOpen, nil
			}
		}
		if err != nil || found != stillOpen || time.Since(began) > quietTime {
			return found, err
		}
	}
}

// doubt notes an entry that counts as a version with no proof that it is whole.
func (l *Log) doubt(entry commitEntry) {
	const mostDoubted = 4 * examinedCommits
	doubted := l.doubts()
	doubted = append(slices.Clone(doubted[max(len(doubted)+1-mostDoubted, 0):]), entry)
	l.doubted.Store(&doubted)
}

func (l *Log) doubts() []commitEntry {
	if doubted := l.doubted.Load(); doubted != nil {
		return *doubted
	}
	return nil
}

// reviewDoubts has the log listed again if a doubted entry has grown, which its folder does not show.
func (l *Log) reviewDoubts(ctx context.Context) error {
	var left []commitEntry
	for _, entry := range l.doubts() {
		old := entry.age() >= writingTime
		object, err := l.stores.Stat(ctx, l.dir.Join(delta.CommitName(entry.version)))
		switch now := stampOf(object); {
		case errors.Is(err, fs.ErrNotExist):
			l.mustList.Store(true)
		case err != nil:
			return err
		case now != entry.stamp:
			l.mustList.Store(true)
			left = append(left, commitEntry{entry.version, now})
		case !old:
			left = append(left, entry)
		}
	}
	l.doubted.Store(&left)
	return nil
}

// Settled fails if a commit up to a version may yet turn out to be unfinished. A copy of that
// version, such as a checkpoint, would be wrong for good.
func (v *Versions) Settled(version int64) error {
	for _, entry := range v.log.doubts() {
		if entry.version <= version && entry.age() < writingTime {
			return fmt.Errorf("another program may still be writing commit %d; try again in a minute", entry.version)
		}
	}
	return nil
}
