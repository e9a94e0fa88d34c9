package mountcmd

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"

	"github.com/deltamount/deltamount/fusefs"
	"github.com/deltamount/deltamount/parquetwrite"
	"github.com/deltamount/deltamount/parquetwrite/inbox"
	"github.com/deltamount/deltamount/snapshot"
)

// mount is one running file system.
type mount struct {
	environment
	roots      []fusefs.Source
	tables     *snapshot.Library
	inboxes    *inbox.State // nil if the mount is read-only
	metrics    *metrics     // nil unless they are served
	log        *logFile     // nil if the log is standard error
	configFile string       // empty unless other commands could read it too
	problems   problems
	started    time.Time
	server     *fusefs.Server
	entry      *mountinfo.Info
	ended      chan struct{} // closed when the kernel has let go of the mount
}

// startMount checks the settings, wires the packages together and mounts.
func startMount(ctx context.Context, s *settings) (_ *mount, err error) {
	m := &mount{settings: s, started: time.Now(), ended: make(chan struct{})}
	if err := checkFUSE(s.allowOther); err != nil {
		return nil, err
	}
	if m.mountPoint, err = realPath(s.mountPoint); err != nil {
		return nil, err
	}
	if info, err := os.Stat(string(s.config)); err == nil && info.Mode().IsRegular() {
		m.configFile, _ = realPath(string(s.config)) // it has just been read
	}
	recovered, err := clearDeadMount(m.mountPoint)
	if err != nil {
		return nil, err
	}
	stateDir, err := m.checkFolders()
	if err != nil {
		return nil, err
	}
	if err := m.openLog(stateDir); err != nil {
		return nil, err
	}
	if recovered {
		m.logger.Info("removed a dead mount", "mountpoint", m.mountPoint)
	}
	defer func() {
		if err != nil {
			m.closeInboxes()
			m.close()
		}
	}()
	if err := m.wire(ctx, stateDir); err != nil {
		return nil, err
	}
	return m, m.attach(stateDir)
}

// checkFolders finds the sources and the state directory, and refuses a layout in which the daemon
// would read its own mount.
func (m *mount) checkFolders() (stateDir string, err error) {
	if m.roots, err = parseSources(m.sources); err != nil {
		return "", err
	}
	for _, root := range m.roots {
		if !root.Location.IsLocal() {
			continue
		}
		source, err := m.outsideMount("the source", root.Location.Key)
		if err != nil {
			return "", err
		}
		if within(m.mountPoint, source) {
			return "", fmt.Errorf("the mount point %s is inside the source %s, so the mount would hold itself: choose one outside", m.mountPoint, source)
		}
	}
	cacheDir, err := m.cachePath()
	if err == nil {
		_, err = m.outsideMount("the cache folder", cacheDir)
	}
	if err != nil {
		return "", err
	}
	if stateDir, err = m.statePath(); err != nil {
		return "", err
	}
	return m.outsideMount("the state directory", stateDir)
}

// outsideMount returns the real path of something that the daemon needs, unless the mount would hide it.
func (m *mount) outsideMount(what, path string) (string, error) {
	path, err := realPath(path)
	if err == nil && within(path, m.mountPoint) {
		err = fmt.Errorf("%s %s would be hidden by the mount on %s: move one of them", what, path, m.mountPoint)
	}
	return path, err
}

func (m *mount) wire(ctx context.Context, stateDir string) (err error) {
	if m.metricsAddr != "" {
		m.metrics = newMetrics(m.status)
		m.storage.Observe = m.metrics.observeStore
	}
	m.storage.AllowOther = m.allowOther
	for _, root := range m.roots {
		m.storage.Sources = append(m.storage.Sources, root.Location)
	}
	if err := m.connect(); err != nil {
		return err
	}
	if err := m.checkSources(ctx); err != nil {
		return err
	}
	if err := prepareMountPoint(m.mountPoint); err != nil {
		return err
	}
	server, err := m.contentServer()
	if err != nil {
		return err
	}
	m.tables = snapshot.NewLibrary(snapshot.Options{Stores: m.stores, LogCache: m.logCache, Content: server, Refresh: m.refresh})
	if !m.readOnly {
		if m.inboxes, err = inbox.OpenState(stateDir, m.logger); err != nil {
			return fmt.Errorf("cannot use the state directory (%w): give another --state-dir, or --read-only", err)
		}
	}
	if m.metrics != nil {
		return m.metrics.listen(m.metricsAddr, m.logger)
	}
	return nil
}

func (m *mount) attach(stateDir string) (err error) {
	options := fusefs.Options{
		Library: m.tables, Sources: m.roots, Inboxes: m.inboxes,
		Write:  parquetwrite.Options{MergeSchema: m.mergeSchema, TempDir: stateDir, Logger: m.logger},
		FsName: m.sourceName(), KernelOptions: m.kernelOptions,
		AllowOther: m.allowOther, UID: m.uid, GID: m.gid,
		FileMode: os.FileMode(m.fileMode), DirMode: os.FileMode(m.dirMode), DropMode: os.FileMode(m.dropMode),
		Status: m.statusJSON, Logger: m.logger,
	}
	if m.metrics != nil {
		options.Observe = m.metrics.observeOperation
	}
	if m.server, err = fusefs.Mount(m.mountPoint, options); err != nil {
		_, _ = clearDeadMount(m.mountPoint) // the first error is the cause
		return fmt.Errorf("cannot mount on %s (%s): a container needs '--device /dev/fuse --cap-add SYS_ADMIN'", m.mountPoint, strings.TrimSpace(err.Error()))
	}
	go func() {
		m.server.Wait()
		close(m.ended)
	}()
	if m.entry, err = mountHolding(m.mountPoint); err == nil {
		m.widenReadAhead()
	}
	return err
}

// widenReadAhead saves round trips on the first read of a spliced file. A mount with a cloud source
// keeps the default, since it would have to fetch that much around each mapped page.
func (m *mount) widenReadAhead() {
	if !slices.ContainsFunc(m.roots, func(root fusefs.Source) bool { return !root.Location.IsLocal() }) {
		setting := fmt.Sprintf("/sys/class/bdi/%d:%d/read_ahead_kb", m.entry.Major, m.entry.Minor)
		_ = os.WriteFile(setting, []byte("1024"), 0) // only root may, and it is only speed
	}
}

// isAttached reports whether the mount at our mount point is still ours: after a lazy unmount it
// may be another daemon's.
func (m *mount) isAttached() bool {
	top, err := mountHolding(m.mountPoint)
	if err != nil || top.FSType != fileSystemType || top.ID != m.entry.ID || top.Minor != m.entry.Minor {
		return false
	}
	select {
	case <-m.ended: // the kernel reuses both numbers
		return isDead(m.mountPoint)
	default:
		return true
	}
}

// sourceName is what the mount table shows. mount -a compares it with the first field in fstab.
func (m *mount) sourceName() string {
	switch root := m.roots[0]; {
	case root.Name != "":
		return "none"
	case root.Location.IsLocal():
		return root.Location.Key
	}
	return m.sources[""] // ParseLocation has refused a URL with a secret
}

func (m *mount) closeInboxes() {
	if m.inboxes != nil {
		m.inboxes.Close()
	}
}
