package inbox

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"regexp"
	"slices"
	"sync"
	"time"
)

// A job is Spark's, or another Hadoop writer's, output to one directory of drop/. The files that it
// moves out of _temporary are held until it writes _SUCCESS. Its record has a line for each move.
type job struct {
	Dir   Path   `json:"dir"`
	Files []Path `json:"files,omitempty"`
	// Mounts are those that the files came through. If one ends, its writer has failed or missed a file.
	Mounts []int64 `json:"mounts,omitempty"`
	// Expired says that files were rejected for want of _SUCCESS, which must then fail if it comes.
	Expired bool `json:"expired,omitempty"`
}

var (
	errNoSuccess  = errors.New("it was moved out of _temporary, but no _SUCCESS followed, so its job may be incomplete")
	errJobExpired = errors.New("earlier files of this job were given up, because their mount ended or its _SUCCESS was late; run the job again")
	errJobsMixed  = errors.New("files of two jobs were waiting for one _SUCCESS, so one job was killed or both ran at once; run the job again")
)

// sparkPart captures the id that Spark puts in the name of every file of one job.
var sparkPart = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^part-\d+-([0-9a-f-]{36})`) })

func (b *Inbox) isOrphan(j job) bool { return slices.ContainsFunc(j.Mounts, b.state.mounts.hasEnded) }

// checkOneJob fails unless the files are all of one job, and the whole of it.
func (b *Inbox) checkOneJob(j job, files []*parcel) error {
	if j.Expired || b.isOrphan(j) && len(files) > 0 {
		return errJobExpired
	}
	ids := map[string]bool{}
	for _, file := range files {
		if match := sparkPart().FindStringSubmatch(file.To.name()); match != nil {
			ids[match[1]] = true
		}
	}
	if len(ids) > 1 {
		return errJobsMixed
	}
	return nil
}

func jobRecord(dir Path) Path { return jobsDir.Join(digest([]byte(dir))) }

// jobsOver gives the records of the jobs that could hold a file.
func (b *Inbox) jobsOver(p Path) (records []Path) {
	for dir := p.parent(); dir != "."; dir = dir.parent() {
		if _, err := os.Lstat(b.onDisk(jobRecord(dir))); !absent(err) {
			records = append(records, jobRecord(dir))
		}
	}
	return records
}

func (b *Inbox) readJob(record Path) (whole job, err error) {
	text, err := os.ReadFile(b.onDisk(record))
	for line := range bytes.Lines(text) {
		var part job
		if json.Unmarshal(line, &part) == nil { // a line that was cut short is of a move that failed
			whole = job{part.Dir, append(whole.Files, part.Files...), slices.Compact(append(whole.Mounts, part.Mounts...)), whole.Expired || part.Expired}
		}
	}
	slices.Sort(whole.Files)
	whole.Files = slices.Compact(whole.Files)
	return whole, unlessAbsent(err)
}

func (b *Inbox) appendToJob(part job) error {
	if err := makeDirs(b.onDisk(jobsDir)); err != nil {
		return err
	}
	file, err := openFile(b.onDisk(jobRecord(part.Dir)), os.O_WRONLY|os.O_CREATE|os.O_APPEND)
	if err != nil {
		return err
	}
	line, _ := json.Marshal(part) // cannot fail
	_, err = file.Write(append([]byte{'\n'}, line...))
	return errors.Join(err, file.Close())
}

// holdForJob makes a move out of _temporary.
func (s *section) holdForJob(dir Path, move *batch) error {
	part := job{Dir: dir, Mounts: []int64{s.b.state.mounts.id}}
	for _, file := range move.Files {
		if s.draft(file.From) != nil {
			return errBusy
		}
		part.Files = append(part.Files, file.To)
	}
	if err := s.b.appendToJob(part); err != nil {
		return err
	}
	return s.rename(move.From, move.To)
}

// heldFiles are those of a job that are still there.
func (s *section) heldFiles(j job) (files []*parcel) {
	for _, p := range j.Files {
		if info, err := os.Lstat(s.b.onDisk(p)); err == nil && !info.IsDir() && s.draft(p) == nil {
			files = append(files, &parcel{From: p, To: p})
		}
	}
	return files
}

// finishJob is the close of _SUCCESS.
func (d *draft) finishJob() error {
	b, marker, dir := d.b, d.path, d.path.parent()
	if _, err := os.Lstat(b.onDisk(jobRecord(dir))); absent(err) {
		return nil
	}
	err := b.inSection(d, func(s *section) error {
		j, err := b.readJob(jobRecord(dir))
		if err != nil {
			return err
		}
		// From here the intent answers for the files, and a tidy for any that it does not reach.
		if err := unlessAbsent(os.Remove(b.onDisk(jobRecord(dir)))); err != nil {
			return err
		}
		batch := &batch{From: dir, To: dir, Files: s.heldFiles(j), by: d.writer(), bySuccess: true}
		if err := b.checkOneJob(j, batch.Files); err != nil {
			s.unlock()
			b.reject(batch.Files, err, nil)
			return failf(errRefused, "%s: %w", dir, err)
		} else if len(batch.Files) == 0 {
			return nil
		}
		return s.commit(batch)
	}, dir)
	if err != nil {
		d.failure = failure(err).Errno // a child's close may have been the one to get the error
		b.tidyLater()
		b.mu.Lock()
		defer b.mu.Unlock()
		b.forget(d)
		b.report("cannot remove the _SUCCESS of a failed job", b.removeFile(marker))
		return failure(err)
	}
	return nil
}

// beginJob follows the making of _temporary. An earlier job may still hold files, and nothing will
// tell whose _SUCCESS comes next, so that one must fail.
func (s *section) beginJob(dir Path) error {
	b := s.b
	j, err := b.readJob(jobRecord(dir))
	if err != nil || j.Dir == "" {
		return err
	}
	if len(s.heldFiles(j)) > 0 {
		return b.appendToJob(job{Dir: dir, Expired: true})
	}
	return os.Remove(b.onDisk(jobRecord(dir)))
}

// startJobClock follows the removal of _temporary, after which _SUCCESS is due.
func (b *Inbox) startJobClock(dir Path) error {
	err := setModTime(b.onDisk(jobRecord(dir)), time.Now())
	if err == nil {
		b.tidyLater()
	}
	return unlessAbsent(err)
}

// expireJobs rejects the files of jobs whose _SUCCESS is overdue or whose mount has ended. It
// returns the files that are still held.
func (b *Inbox) expireJobs() (held map[Path]bool, err error) {
	held = map[Path]bool{}
	records, err := os.ReadDir(b.onDisk(jobsDir))
	for _, record := range records {
		j, err := b.readJob(jobsDir.Join(record.Name()))
		if err != nil {
			return nil, err
		}
		if len(j.Files) > 0 {
			if _, err := b.trySection(nil, func(s *section) error { return s.expireJob(j.Dir) }, j.Dir, Rejected); err != nil {
				return nil, err
			}
		}
		for _, p := range j.Files {
			held[p] = true
		}
	}
	return held, unlessAbsent(err)
}

func (s *section) expireJob(dir Path) error {
	b, record := s.b, jobRecord(dir)
	info, err := os.Lstat(b.onDisk(record))
	if err != nil {
		return unlessAbsent(err)
	}
	j, err := b.readJob(record)
	if err != nil {
		return err
	}
	if !b.isOrphan(j) {
		if _, err := os.Lstat(b.onDisk(dir.Join(temporaryName))); err == nil {
			return nil
		}
		if time.Since(info.ModTime()) < grace {
			b.tidyLater()
			return nil
		}
	}
	files := s.heldFiles(j)
	if len(files) == 0 && !j.Expired {
		return os.Remove(b.onDisk(record))
	}
	line, _ := json.Marshal(job{Dir: dir, Expired: true}) // cannot fail
	if err := replaceFile(b.onDisk(record), line); err != nil {
		return err
	}
	b.report("a job was not committed", named(dir, errNoSuccess))
	for _, file := range files {
		err = errors.Join(err, syncPath(b.onDisk(file.From)), b.moveToRejected(file, errNoSuccess))
	}
	return err
}
