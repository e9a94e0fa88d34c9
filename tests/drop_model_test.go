package tests

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/deltamount/deltamount/tests/harness"
)

// The contents that the model's writers choose from. The others are files of one row with that id.
const (
	modelCSV    = -1
	modelMisfit = -2
)

// modelFile is bytes that are not committed. It is written in two halves, in either order.
type modelFile struct {
	content int64
	halves  [2]bool
}

func (f *modelFile) empty() bool { return !f.halves[0] && !f.halves[1] }
func (f *modelFile) whole() bool { return f.halves[0] && f.halves[1] }
func (f *modelFile) fits() bool  { return f.whole() && f.content > 0 }

type modelWriter struct {
	fd     int
	name   string     // "" once that is gone
	file   *modelFile // nil once committed
	failed bool
	lost   bool // its visible name was taken, which fails the next change
}

type modelReceipt struct {
	content     int64
	overwritten bool
}

// dropModel is the rules as the manual gives them. Each method acts on the mount too, and compares.
type dropModel struct {
	dropTable
	random   *rand.Rand
	files    map[string]*modelFile // in drop/, stage/job/ and rejected/
	receipts map[string]*modelReceipt
	spared   map[string]bool // names whose receipt may outlive one unlink, after a write that did not finish
	writers  []*modelWriter
	ids      []int64
	version  int
	trace    []string
}

var modelNames = []string{"drop/a", "drop/b", "drop/c", "drop/.d", "drop/e.tmp", "stage/job/f", "stage/job/g"}

func modelVisible(name string) bool { return slices.Contains(modelNames[:3], name) }

func (m *dropModel) bytesOf(content int64) []byte {
	switch content {
	case modelCSV:
		return []byte("id,name\n1,one\n2,two\n")
	case modelMisfit:
		return misfitFile(m.t)
	}
	return idFile(m.t, content)
}

func (m *dropModel) did(wantOK bool, err error, format string, args ...any) {
	m.trace = append(m.trace, fmt.Sprintf(format, args...)+fmt.Sprint(": ", err))
	if wantOK != (err == nil) {
		m.fail("want success to be %t", wantOK)
	}
}

func (m *dropModel) fail(format string, args ...any) {
	m.t.Fatalf("%s, after\n%s", fmt.Sprintf(format, args...), strings.Join(m.trace[max(0, len(m.trace)-40):], "\n"))
}

func (m *dropModel) writerOf(name string) *modelWriter {
	for _, w := range m.writers {
		if w.name == name {
			return w
		}
	}
	return nil
}

func (m *dropModel) exists(name string) bool { return m.files[name] != nil || m.receipts[name] != nil }

// commit is the judgement of the file from, which is to have the visible name to.
func (m *dropModel) commit(from, to string) bool {
	file := m.files[from]
	if !file.fits() {
		if strings.HasPrefix(from, "drop/") {
			m.reject(from, to)
		}
		return false
	}
	if earlier := m.receipts[to]; earlier == nil || *earlier != (modelReceipt{content: file.content}) {
		m.ids, m.version = append(m.ids, file.content), m.version+1
	}
	if w := m.writerOf(from); w != nil {
		w.file = nil
	}
	delete(m.files, from)
	if from != to {
		m.rename(from, to)
	}
	m.receipts[to] = &modelReceipt{content: file.content}
	copyName := "rejected/" + strings.TrimPrefix(to, "drop/")
	if earlier := m.files[copyName]; earlier != nil && *earlier == *file && !strings.HasPrefix(from, "rejected/") {
		delete(m.files, copyName)
	}
	return true
}

func (m *dropModel) reject(from, as string) {
	m.files["rejected/"+strings.TrimPrefix(as, "drop/")] = m.files[from]
	delete(m.files, from)
	if w := m.writerOf(from); w != nil {
		w.name, w.failed = "", true
	}
}

// unname takes a name from its bytes, but not from its receipt.
func (m *dropModel) unname(name string) {
	if w := m.writerOf(name); w != nil {
		w.lost = w.file != nil && modelVisible(name)
		w.name, w.failed = "", w.lost && !w.file.empty()
	}
	delete(m.files, name)
}

func (m *dropModel) rename(from, to string) {
	m.unname(to)
	if w := m.writerOf(from); w != nil {
		w.name = to
	}
	if file := m.files[from]; file != nil {
		m.files[to] = file
	}
	if receipt := m.receipts[from]; receipt != nil {
		m.receipts[to] = receipt
	}
	delete(m.files, from)
	delete(m.receipts, from)
}

func (m *dropModel) newFile() *modelFile {
	return &modelFile{content: []int64{1, 1, 1, 2, 2, 2, 3, 3, modelCSV, modelMisfit}[m.random.IntN(10)]}
}

func (m *dropModel) open(name string) {
	if m.writerOf(name) != nil {
		return
	}
	w, flags := &modelWriter{name: name}, syscall.O_CLOEXEC|syscall.O_CREAT|[]int{syscall.O_WRONLY, syscall.O_RDWR}[m.random.IntN(2)]
	if m.files[name] != nil || m.receipts[name] == nil || m.random.IntN(5) > 0 {
		w.file, flags = m.newFile(), flags|syscall.O_TRUNC
		m.files[name] = w.file
	}
	var err error
	w.fd, err = syscall.Open(m.path(name), flags, 0o644)
	m.did(true, err, "open %s for %v", name, w.file)
	m.writers = append(m.writers, w)
	delete(m.spared, name)
}

func (m *dropModel) write(w *modelWriter) {
	name, half, content := w.name, m.random.IntN(2), m.bytesOf(1)
	w.failed = w.failed || w.lost
	ok := !w.failed && w.file != nil
	if ok {
		if w.file.halves[half] {
			half = 1 - half
		}
		w.file.halves[half], content = true, m.bytesOf(w.file.content)
		if modelVisible(name) && (w.file.content == modelCSV && half == 0 || w.file.content == modelMisfit && w.file.whole()) {
			m.reject(name, name)
			ok = false
		}
	}
	bounds := []int{0, len(content) / 2, len(content)}
	_, err := syscall.Pwrite(w.fd, content[bounds[half]:bounds[half+1]], int64(bounds[half]))
	m.spared[name] = m.spared[name] || !ok
	m.did(ok, err, "write half %d of %q", half, name)
}

func (m *dropModel) truncate(w *modelWriter) {
	w.failed = w.failed || w.lost
	ok := !w.failed && (w.file != nil || w.name != "")
	if ok {
		if w.file = m.newFile(); w.name != "" {
			m.files[w.name] = w.file
		}
	}
	m.did(ok, syscall.Ftruncate(w.fd, 0), "truncate %q for %v", w.name, w.file)
}

func (m *dropModel) close(w *modelWriter, last bool) {
	name, fd, ok := w.name, w.fd, !w.failed
	if ok && modelVisible(name) && w.file != nil && !w.file.empty() {
		if ok = false; w.file.whole() && w.file.content != modelCSV {
			ok = m.commit(name, name)
		} else if last {
			m.reject(name, name)
		}
	}
	if last {
		m.writers = slices.DeleteFunc(m.writers, func(other *modelWriter) bool { return other == w })
	} else {
		fd, _ = syscall.Dup(fd)
	}
	m.spared[name] = m.spared[name] || !ok || w.file != nil
	m.did(ok, syscall.Close(fd), "close %q, last: %t", name, last)
}

func (m *dropModel) moveName(from, to string) {
	file, w := m.files[from], m.writerOf(from)
	commits := file != nil && modelVisible(to) && !modelVisible(from)
	if from == to || commits && w != nil && (!file.whole() || file.content == modelCSV) {
		return // it would be EBUSY, after a wait
	}
	ok := m.exists(from) && (m.receipts[from] == nil || strings.HasPrefix(to, "drop/"))
	if ok && commits {
		ok = m.commit(from, to)
	} else if ok {
		m.rename(from, to)
	}
	m.did(ok, m.move(from, to), "move %s to %s", from, to)
}

func (m *dropModel) unlink(name string) {
	ok, w := m.exists(name), m.writerOf(name)
	m.spared[name] = m.spared[name] || w != nil && w.file != nil
	m.unname(name)
	delete(m.receipts, name)
	m.did(ok, syscall.Unlink(m.path(name)), "unlink %s", name)
	if m.spared[name] && m.receipt(name) != "" {
		m.did(true, syscall.Unlink(m.path(name)), "unlink the receipt of %s", name)
	}
	delete(m.spared, name)
	if strings.HasPrefix(name, "drop/") { // or the next open could count as writing over the receipt
		harness.Check(m.t, errors.Join(os.Mkdir(m.path(name), 0o755), os.Remove(m.path(name))))
	}
}

func (m *dropModel) moveJob(area string) {
	var ids []int64
	ok := true
	for _, name := range modelNames[5:] {
		if m.writerOf(name) != nil {
			return
		} else if file := m.files[name]; file != nil {
			ids, ok = append(ids, file.content), ok && file.fits()
		}
	}
	ok = ok && len(ids) > 0
	m.did(ok, m.move("stage/job", area+"/job"), "move the job to %s", area)
	if !ok {
		return
	}
	if area == "overwrite" {
		m.ids = nil
		for _, receipt := range m.receipts {
			receipt.overwritten = true
		}
	}
	m.ids, m.version = append(m.ids, ids...), m.version+1
	maps.DeleteFunc(m.files, func(name string, _ *modelFile) bool { return strings.HasPrefix(name, "stage/") })
	harness.Check(m.t, os.Mkdir(m.path("stage/job"), 0o755))
}

func (m *dropModel) crash() {
	m.daemon.Kill()
	for _, w := range m.writers {
		syscall.Close(w.fd)
		if modelVisible(w.name) && w.file != nil && !w.file.empty() {
			m.reject(w.name, w.name)
		}
	}
	m.writers = nil
	m.daemon.Start()
	m.did(true, nil, "crash")
}

func (m *dropModel) step() {
	name := func() string { return modelNames[m.random.IntN(len(modelNames))] }
	rejected := "rejected/" + strings.TrimPrefix(modelNames[m.random.IntN(3)], "drop/")
	switch choice := m.random.IntN(200); {
	case choice < 1:
		m.crash()
	case choice < 9:
		m.moveJob([]string{"drop", "drop", "overwrite"}[m.random.IntN(3)])
	case choice < 17:
		m.unlink([]string{name(), name(), rejected}[m.random.IntN(3)])
	case choice < 40:
		m.moveName([]string{name(), name(), name(), rejected}[m.random.IntN(4)], name())
	case choice < 65 && len(m.writers) < 3 || len(m.writers) == 0:
		m.open(name())
	case choice < 150:
		m.write(m.writers[m.random.IntN(len(m.writers))])
	case choice < 156:
		m.truncate(m.writers[m.random.IntN(len(m.writers))])
	default:
		m.close(m.writers[m.random.IntN(len(m.writers))], choice > 172)
	}
}

func (m *dropModel) difference() error {
	for _, name := range append(slices.Clone(modelNames), "rejected/a", "rejected/b", "rejected/c") {
		var content []byte
		err := error(syscall.ENODATA)
		if m.receipt(name) == "" {
			content, err = os.ReadFile(m.path(name))
		}
		switch file := m.files[name]; {
		case !m.exists(name) && !errors.Is(err, syscall.ENOENT), file == nil && m.exists(name) && m.receipt(name) == "",
			file != nil && (err != nil || file.empty() != (len(content) == 0)),
			file != nil && file.whole() && !bytes.Equal(content, m.bytesOf(file.content)):
			return fmt.Errorf("%s has %d bytes (%w), want the file %v or else the receipt %v", name, len(content), err, file, m.receipts[name])
		}
	}
	if latest := m.latest(); latest != m.version {
		return fmt.Errorf("the table has version %d, want %d", latest, m.version)
	}
	return nil
}

// Not parallel: the child that another test forks would close the model's files too.
func TestDropDirectoriesMatchModel(t *testing.T) { runDropModel(t, 1, 1000) }

func runDropModel(t *testing.T, seed uint64, steps int) {
	m := &dropModel{
		dropTable: newDropTable(t), random: rand.New(rand.NewPCG(seed, 0)), ids: []int64{0},
		files: map[string]*modelFile{}, receipts: map[string]*modelReceipt{}, spared: map[string]bool{},
	}
	harness.Check(t, os.Mkdir(m.path("stage/job"), 0o755))
	t.Cleanup(func() {
		for _, w := range m.writers {
			syscall.Close(w.fd)
		}
	})
	for range steps {
		m.step()
		// The kernel reports a last close after that has returned.
		for deadline := time.Now().Add(5 * time.Second); ; time.Sleep(time.Millisecond) {
			if err := m.difference(); err == nil {
				break
			} else if time.Now().After(deadline) {
				m.fail("%v", err)
			}
		}
	}
	m.crash()
	slices.Sort(m.ids)
	m.want(m.version, m.ids...)
	t.Logf("%d versions", m.version)
}
