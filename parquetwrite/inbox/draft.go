package inbox

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/deltamount/deltamount/internal/conform"
	"github.com/deltamount/deltamount/internal/step"
	"github.com/deltamount/deltamount/parquetwrite"
)

// gapBit in a spool file's mode says that part of it was never written. Such a part reads as zeros,
// which can pass for data.
const gapBit = 0o100

var (
	magic          = []byte("PAR1")
	encryptedMagic = []byte("PARE")
	errGaps        = &parquetwrite.RefusedError{
		Cause:  errors.New("parts of the file were never written"),
		Remedy: "write all of it again; if it is sparse on purpose, copy it with cp --sparse=never",
	}
)

// draft is a name that is open for writing. All its handles share it.
type draft struct {
	b *Inbox

	mu      sync.Mutex // held during a commit, so that the bytes stay as they were validated
	path    Path       // empty once the name is gone; changed only under the inbox's lock too
	handles []*Handle
	file    *os.File // locked against other mounts; nil while the name is a receipt
	spent   *os.File // the last committed file, until Release: freeing its pages would hold up close
	size    int64
	written spans
	hasGaps bool          // gapBit is set
	hasher  *xxh3.Hasher  // of the whole file, unless it was written out of order
	changed bool          // since it was opened, staged or committed
	failure syscall.Errno // what every later write and close gets
	removed bool          // it lost a visible name, so nothing written to it can be committed
	told    bool          // its writer knows that it is unfinished
}

func (d *draft) awaitIdle() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return nil
}

// attach opens the spool file, inside a section.
func (d *draft) attach(flags int) error {
	file, err := openLocked(d.b.onDisk(d.path), os.O_RDWR|flags, false)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err != nil {
		file.Close()
		return err
	}
	d.file, d.size, d.hasGaps = file, info.Size(), info.Mode()&gapBit != 0
	d.written, d.hasher = spans{}.add(0, d.size), nil
	if d.size == 0 {
		d.hasher = xxh3.New()
	}
	return nil
}

// committed turns the draft into an open receipt.
func (d *draft) committed() {
	d.spent.Close()
	d.spent = d.file
	d.file, d.changed, d.told = nil, false, false
	for _, h := range d.handles {
		h.wrote = false
	}
}

// modify makes a change after which the file has the given size and written parts.
func (d *draft) modify(size int64, written spans, change func() error) error {
	gaps := written.prefix() < size
	err := step.Reach("inbox.spool")
	if err == nil && gaps {
		err = d.markGaps(true)
	}
	if err == nil {
		err = change()
	}
	if err == nil && !gaps {
		err = d.markGaps(false)
	}
	if err != nil {
		// What did arrive has no footer, and would keep a full disk full.
		_ = d.file.Truncate(0)
		d.size, d.written, d.hasher = 0, nil, nil
		return d.refuse(fmt.Errorf("the state directory could not hold the file, so its bytes were discarded: %w", err))
	}
	d.size, d.written, d.changed, d.told = size, written, true, false
	return nil
}

func (d *draft) markGaps(gaps bool) error {
	if gaps == d.hasGaps {
		return nil
	}
	d.hasGaps = gaps
	if gaps {
		return d.file.Chmod(privateFile | gapBit)
	}
	return d.file.Chmod(privateFile)
}

func (d *draft) write(data []byte, offset int64) error {
	end := offset + int64(len(data))
	if offset != d.size {
		d.hasher = nil
	} else if d.hasher != nil {
		_, _ = d.hasher.Write(data) // never fails
	}
	err := d.modify(max(d.size, end), d.written.add(offset, end), func() error {
		_, err := d.file.WriteAt(data, offset)
		return err
	})
	if err != nil || !d.path.visible() || offset >= int64(len(magic)) {
		return err
	}
	if err := d.checkStart(); err != nil {
		return d.refuse(err)
	}
	return nil
}

func (d *draft) resize(size int64) error {
	if size == 0 {
		d.hasher = xxh3.New()
	} else if size != d.size {
		d.hasher = nil
	}
	return d.modify(size, d.written.cut(size), func() error {
		if size == d.size {
			return nil // ext4 would take a truncation to nothing as a reason to write the file out on close
		}
		return d.file.Truncate(size)
	})
}

func (d *draft) checkStart() error {
	start := make([]byte, min(d.written.prefix(), int64(len(magic))))
	if _, err := d.file.ReadAt(start, 0); err != nil {
		return err
	}
	const cut = "the copy was stopped at its first write, so only that much is kept"
	switch {
	case bytes.HasPrefix(magic, start):
		return nil
	case bytes.Equal(start, encryptedMagic):
		return &parquetwrite.RefusedError{Cause: conform.ErrEncrypted, Remedy: "write it without encryption (" + cut + ")"}
	}
	return &parquetwrite.RefusedError{
		Cause:  fmt.Errorf("not a Parquet file: it starts with %q, not %q", start, magic),
		Remedy: "convert CSV, JSON and other formats to Parquet first (" + cut + ")",
	}
}

// footer fails with the reason why the file is not finished.
func (d *draft) footer() (*conform.Footer, error) {
	if d.hasGaps {
		return nil, errGaps
	}
	return readFooter(d.file, d.size)
}

func readFooter(file *os.File, size int64) (*conform.Footer, error) {
	footer, err := conform.ReadFooter(file, size)
	if err == nil {
		err = footer.CheckOwnStart(file)
	}
	if bad, ok := errors.AsType[*conform.InputError](err); ok {
		return nil, &parquetwrite.RefusedError{Cause: bad.Cause, Remedy: bad.Remedy}
	}
	return footer, err
}

// checkIfFinished fails the write that completes a file that cannot be committed.
func (d *draft) checkIfFinished(by *Handle) error {
	if !d.path.visible() {
		return nil
	}
	end := make([]byte, len(magic))
	if _, err := d.file.ReadAt(end, d.size-int64(len(end))); err != nil || !bytes.Equal(end, magic) {
		return nil
	}
	footer, err := d.footer()
	if err != nil || !footer.IsTight() {
		return nil // more may follow
	}
	if strings.HasPrefix(footer.CreatedBy(), "DuckDB") && d.hasher != nil && !by.redirected {
		// The writer may be DuckDB itself, which writes in order and ignores close. This is then the last
		// answer that it hears, and success must mean committed.
		return d.commit(true)
	}
	if receipt, err := d.b.readReceipt(d.path); err == nil && receipt.Size == d.size {
		return nil // a retry succeeds even if the table would refuse the file by now
	}
	ctx, cancel := deadline(0)
	defer cancel()
	input := parquetwrite.Input{Name: d.path.inputName(), Data: d.file, Size: d.size, Partition: d.path.partition()}
	if err := d.b.table.Check(ctx, input); err != nil {
		return d.refuse(err)
	}
	return nil
}

// commit commits the finished file where it is.
func (d *draft) commit(byDuckDB bool) error {
	p := d.path
	err := d.b.inSection(d, func(s *section) error {
		return s.commit(&batch{From: p, To: p, Files: []*parcel{{From: p, To: p}}, by: d.writer(), byDuckDB: byDuckDB})
	}, p)
	if err != nil && d.failure == 0 {
		return d.refuse(err)
	}
	return err
}

// writer is who has written to the file, or else opened it.
func (d *draft) writer() Caller {
	return d.handles[max(0, slices.IndexFunc(d.handles, func(h *Handle) bool { return h.wrote }))].opener
}

// isWrittenBy reports whether a program has the file open and has not finished it.
func (d *draft) isWrittenBy(caller Caller) bool {
	return d != nil && d.file != nil && slices.ContainsFunc(d.handles, func(h *Handle) bool { return h.opener.mayBe(caller) })
}

// refuse fails the draft for good. A visible file leaves for rejected/.
func (d *draft) refuse(cause error) error {
	p := d.path
	d.failure = failure(cause).Errno
	if p.visible() {
		d.b.reject([]*parcel{{From: p, To: p}}, cause, d)
	}
	return &Error{d.failure, named(p, cause)}
}

// abandon deals with a changed file that nobody has open any more.
func (d *draft) abandon() error {
	switch {
	case d.path == "" || d.file == nil || d.failure != 0:
		return nil
	case d.path.waits():
		return d.markGaps(false) // the rename to come says that it is finished
	case d.path.Area() == Stage && d.changed:
		return d.sync()
	case !d.path.visible():
		return nil
	case d.size == 0:
		d.b.tidyLater()
		return nil
	case !d.changed:
		return nil
	}
	_, err := d.footer()
	if err == nil {
		return d.commit(false) // it was finished through a mapping, after its last close
	}
	if err := d.refuse(err); !d.told {
		return err
	}
	return nil
}

func (d *draft) stat() (fs.FileInfo, error) {
	if d.file == nil {
		return nil, syscall.ENOENT
	}
	return d.file.Stat()
}

// expectedRelease is an unfinished file whose writer has just been given an error by close.
type expectedRelease struct {
	draft *draft
	until time.Time
}

// awaitRelease lets whoever looks right after a failed cp find the file in rejected/. The kernel says
// that a close was the last one only after that close has returned.
func (b *Inbox) awaitRelease() {
	expected := b.expected.Load()
	for expected != nil && expected == b.expected.Load() && time.Now().Before(expected.until) {
		time.Sleep(time.Millisecond)
	}
}

func (d *draft) stopExpectingRelease() {
	if expected := d.b.expected.Load(); expected != nil && expected.draft == d {
		d.b.expected.CompareAndSwap(expected, nil)
	}
}
