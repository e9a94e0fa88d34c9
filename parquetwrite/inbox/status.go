package inbox

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// maxListed bounds the lists in a TableStatus.
const maxListed = 100

// TableStatus tells of a table's files that are not committed. The lists may be cut short; the counts are not.
type TableStatus struct {
	Table         string       `json:"table"`
	Pending       []FileStatus `json:"pending"`
	PendingCount  int          `json:"pending_count"`
	Rejected      []FileStatus `json:"rejected"`
	RejectedCount int          `json:"rejected_count"`
}

// FileStatus is a file that is not committed, and why not.
type FileStatus struct {
	Name   string    `json:"name"` // from the table's directory, such as rejected/a.parquet
	Size   int64     `json:"size"`
	Time   time.Time `json:"time"`
	Reason string    `json:"reason"`
}

// Dir is a folder on the disk that holds the drops.
func (s *State) Dir() string { return s.tables }

// Status covers every table with such files in the state directory, whichever mount took them and
// whether or not it has been opened. It reads only that directory.
func (s *State) Status() (tables []TableStatus) {
	folders, _ := os.ReadDir(s.tables) // what cannot be read fails the next drop, which is reported
	for _, folder := range folders {
		if status := tableStatus(filepath.Join(s.tables, folder.Name())); status.PendingCount+status.RejectedCount > 0 {
			tables = append(tables, status)
		}
	}
	slices.SortFunc(tables, func(a, b TableStatus) int { return strings.Compare(a.Table, b.Table) })
	return tables
}

func tableStatus(dir string) TableStatus {
	text := func(p Path) string {
		content, _ := os.ReadFile(filepath.Join(dir, string(p))) // a reason may have been removed
		return strings.TrimSuffix(string(content), "\n")
	}
	status := TableStatus{Table: text(locationFile), Pending: []FileStatus{}, Rejected: []FileStatus{}}
	for _, area := range []Path{Drop, Stage, Rejected} {
		list, count := &status.Pending, &status.PendingCount
		if area == Rejected {
			list, count = &status.Rejected, &status.RejectedCount
		}
		_ = walk(dir, area, func(p Path, entry fs.DirEntry) error {
			if entry.IsDir() || p.isMarker() || p.isReason() {
				return nil
			}
			info, err := entry.Info()
			if err != nil {
				return nil // committed meanwhile
			}
			if *count++; *count > maxListed {
				return nil
			}
			reason := "being written or committed, or waiting for its job's _SUCCESS"
			switch {
			case area == Rejected:
				reason, _, _ = strings.Cut(text(p+reasonSuffix), "\n")
			case area == Stage:
				reason = "staged"
			case p.waits():
				reason = "waiting for its final name"
			}
			*list = append(*list, FileStatus{string(p), info.Size(), changeTime(info), reason})
			return nil
		})
	}
	return status
}
