package inbox

import (
	"errors"
	"io"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Handle is one open of a file. Its methods may be called at the same time, until Release.
type Handle struct {
	opener Caller
	reader *os.File // for a read-only open of a file that is not a receipt
	draft  *draft   // for an open for writing

	// These are guarded by the draft's lock.
	wrote     bool // bytes that are not committed yet
	overtaken bool // its program has begun the file again through another handle
	// Its opener has closed a duplicate while the file was empty, as a shell does and DuckDB does not.
	redirected bool
}

// Open honours the access mode, O_CREAT, O_EXCL and O_TRUNC.
func (b *Inbox) Open(p Path, flags int, caller Caller) (*Handle, error) {
	h := &Handle{opener: caller}
	if flags&syscall.O_ACCMODE == os.O_RDONLY && flags&os.O_CREATE == 0 {
		var err error
		if h.reader, err = openFile(b.onDisk(p), os.O_RDONLY); absent(err) {
			_, err = b.entry(p)
			b.recent.noteUnreadable(p, caller)
		}
		return h, outcome(err)
	}
	if err := checkWritable(p); err != nil {
		return nil, err
	}
	if err := b.change(func(s *section) error { return s.open(h, p, flags) }, p); err != nil {
		return nil, err
	}
	if flags&os.O_TRUNC != 0 {
		if err := h.Truncate(0); err != nil {
			h.Release()
			return nil, err
		}
	}
	return h, nil
}

func (s *section) open(h *Handle, p Path, flags int) error {
	entry, err := s.b.entry(p)
	isNew := absent(err) && flags&os.O_CREATE != 0
	if err != nil && !isNew {
		return err
	} else if err == nil && flags&os.O_EXCL != 0 {
		return syscall.EEXIST
	}
	if isNew {
		if err := s.undoRemoval(p, h.opener, flags); err != nil {
			return err
		}
	}
	s.b.recent.noteOutcome(p, h.opener, false)
	d := s.draft(p)
	if d != nil && d.failure != 0 {
		s.b.forget(d) // it is about to be released, and must not fail the next writer
		d = nil
	}
	if d == nil {
		d = &draft{b: s.b, path: p}
	}
	if d.file == nil && !entry.IsReceipt {
		if err := d.attach(os.O_CREATE); err != nil {
			return err
		}
		d.changed = isNew
	}
	h.draft, d.handles = d, append(d.handles, h)
	s.b.drafts[p] = d
	return nil
}

// Truncate changes the size of a file that need not be open.
func (b *Inbox) Truncate(p Path, size int64, caller Caller) error {
	h, err := b.Open(p, os.O_WRONLY, caller)
	if err != nil {
		return err
	}
	defer h.Release()
	return h.Truncate(size)
}

// Stat describes the open file, which may have lost its name.
func (h *Handle) Stat() (Entry, error) {
	stat := h.reader.Stat
	if d := h.draft; d != nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		stat = d.stat
	} else if h.reader == nil {
		return Entry{}, syscall.ENOENT
	}
	info, err := stat()
	if err != nil {
		return Entry{}, outcome(err)
	}
	return entryOf(info), nil
}

// ReadAt is short only at the end of the file. A receipt has no bytes to read.
func (h *Handle) ReadAt(data []byte, offset int64) (int, error) {
	file := h.reader
	if d := h.draft; d != nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		file = d.file
	}
	if file == nil {
		return 0, syscall.ENODATA
	}
	n, err := file.ReadAt(data, offset)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return n, outcome(err)
}

// edit runs a change once no rival has unfinished work in the file: their bytes would mix, and both
// would be told that theirs were committed.
func (h *Handle) edit(isRival func(*Handle) bool, change func(*draft) error) (err error) {
	d := h.draft
	if d == nil {
		return syscall.EBADF
	}
	d.mu.Lock()
	p := d.path
	d.mu.Unlock()
	defer func() { d.b.recent.noteOutcome(p, h.opener, err != nil) }()
	return whileBusy(p, func() error {
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.removed {
			d.failure = syscall.ESTALE
		}
		if errno := h.failure(); errno != 0 {
			return errno
		}
		if d.path.visible() && slices.ContainsFunc(d.handles, isRival) {
			return errBusy
		}
		d.stopExpectingRelease()
		return change(d)
	})
}

func (h *Handle) failure() syscall.Errno {
	if h.overtaken {
		return syscall.ESTALE
	}
	return h.draft.failure
}

func (h *Handle) isOtherWriter(other *Handle) bool { return other.wrote && other != h }

func (h *Handle) isOtherProgram(other *Handle) bool {
	return other.wrote && !other.opener.mayBe(h.opener)
}

func errReceipt(p Path) error {
	return failf(syscall.EPERM, "%s is the receipt of a commit and cannot be changed; write a whole file over it, or remove it", p)
}

// WriteAt fails if it shows that a visible file cannot be committed.
func (h *Handle) WriteAt(data []byte, offset int64) error {
	return h.edit(h.isOtherWriter, func(d *draft) error {
		if d.file == nil {
			return errReceipt(d.path)
		}
		h.wrote = true
		if err := d.write(data, offset); err != nil {
			return err
		}
		return d.checkIfFinished(h)
	})
}

// Truncate to nothing is how a receipt becomes a new drop, and how a program begins a file again.
func (h *Handle) Truncate(size int64) error {
	return h.edit(h.isOtherProgram, func(d *draft) error {
		if d.file == nil {
			if size != 0 && size == d.size {
				return nil // rsync --inplace ends with this, and its last write may have committed the file
			}
			if size != 0 || d.path == "" {
				return errReceipt(d.path)
			}
			if err := d.b.inSection(d, func(*section) error { return d.attach(os.O_CREATE) }, d.path); err != nil {
				return err
			}
		}
		for _, other := range d.handles {
			other.overtaken = other.overtaken || size == 0 && d.path.visible() && h.isOtherWriter(other)
			other.wrote = other.wrote && size > 0
		}
		return d.resize(size)
	})
}

// Allocate is fallocate(2). A range that is punched or zeroed counts as written.
func (h *Handle) Allocate(offset, length int64, mode uint32) error {
	return h.edit(h.isOtherWriter, func(d *draft) error {
		if d.file == nil {
			return errReceipt(d.path)
		}
		err := unix.Fallocate(int(d.file.Fd()), mode, offset, length)
		if errors.Is(err, unix.EOPNOTSUPP) {
			return err
		}
		if mode&(unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_ZERO_RANGE) != 0 {
			d.written, d.hasher = d.written.add(offset, offset+length), nil
		}
		size := d.size
		if mode&unix.FALLOC_FL_KEEP_SIZE == 0 && offset+length > size {
			size, d.hasher = offset+length, nil
		}
		return d.modify(size, d.written, func() error { return err })
	})
}

// Sync makes the bytes durable in the state directory. It commits nothing.
func (h *Handle) Sync() error {
	d := h.draft
	if d == nil {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if errno := h.failure(); errno != 0 {
		return errno
	}
	return d.sync()
}

func (d *draft) sync() error {
	if d.file == nil || d.path == "" {
		return nil
	}
	err := d.file.Sync()
	if err == nil {
		err = syncPath(d.b.onDisk(d.path.parent()))
	}
	if err == nil && d.path.Area() == Drop {
		err = syncPath(d.b.onDisk(intentsDir)) // an ended intent that came back would clear this name again
	}
	if err != nil {
		return failure(named(d.path, err))
	}
	return nil
}

// Flush is one close of a descriptor, of which a handle may see many, also from its opener's children.
// It commits a finished, visible file.
func (h *Handle) Flush(closer Caller) (err error) {
	d := h.draft
	if d == nil {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	p := d.path
	defer func() { d.b.recent.noteOutcome(p, h.opener, err != nil || d.file != nil) }()
	h.redirected = h.redirected || d.size == 0 && closer.is(h.opener)
	switch {
	case h.failure() != 0:
		return h.failure()
	case d.path.Area() == Drop && d.path.name() == successName:
		return d.finishJob()
	case !d.changed:
		return nil
	case d.path.Area() == Stage:
		err := d.sync()
		d.changed = err != nil
		return err
	case !d.path.visible():
		return nil
	}
	_, unfinished := d.footer()
	if unfinished == nil {
		return d.commit(false)
	}
	if !h.wrote || !closer.mayBe(h.opener) {
		return nil
	}
	d.told = true
	d.b.expected.Store(&expectedRelease{d, time.Now().Add(releasePatience / 8)})
	return &Error{errRefused, named(d.path, unfinished)}
}

// Release ends the handle. An unfinished, visible file that nobody has open is rejected.
func (h *Handle) Release() {
	d := h.draft
	if d == nil {
		h.reader.Close()
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	defer d.stopExpectingRelease()
	if len(d.handles) == 1 {
		d.b.report("a drop was not committed", d.abandon())
		d.b.mu.Lock()
		if d.b.drafts[d.path] == d {
			delete(d.b.drafts, d.path)
		}
		d.b.mu.Unlock()
		d.file.Close()
		d.spent.Close()
	}
	d.handles = slices.DeleteFunc(d.handles, func(other *Handle) bool { return other == h })
}
