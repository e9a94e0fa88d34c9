package fusefs

import (
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// observed times the operations that may wait for a store or a disk.
type observed struct {
	fuse.RawFileSystem
	observe func(operation string, took time.Duration)
}

func (o observed) ended(operation string, began time.Time) { o.observe(operation, time.Since(began)) }

func (o observed) Lookup(cancel <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	defer o.ended("lookup", time.Now())
	return o.RawFileSystem.Lookup(cancel, in, name, out)
}

func (o observed) GetAttr(cancel <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	defer o.ended("getattr", time.Now())
	return o.RawFileSystem.GetAttr(cancel, in, out)
}

func (o observed) OpenDir(cancel <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	defer o.ended("opendir", time.Now())
	return o.RawFileSystem.OpenDir(cancel, in, out)
}

func (o observed) ReadDir(cancel <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	defer o.ended("readdir", time.Now())
	return o.RawFileSystem.ReadDir(cancel, in, out)
}

func (o observed) ReadDirPlus(cancel <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	defer o.ended("readdirplus", time.Now())
	return o.RawFileSystem.ReadDirPlus(cancel, in, out)
}

func (o observed) Open(cancel <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	defer o.ended("open", time.Now())
	return o.RawFileSystem.Open(cancel, in, out)
}

func (o observed) Read(cancel <-chan struct{}, in *fuse.ReadIn, buffer []byte) (fuse.ReadResult, fuse.Status) {
	defer o.ended("read", time.Now())
	return o.RawFileSystem.Read(cancel, in, buffer)
}

func (o observed) Write(cancel <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	defer o.ended("write", time.Now())
	return o.RawFileSystem.Write(cancel, in, data)
}

func (o observed) Flush(cancel <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	defer o.ended("flush", time.Now())
	return o.RawFileSystem.Flush(cancel, in)
}

func (o observed) Rename(cancel <-chan struct{}, in *fuse.RenameIn, from, to string) fuse.Status {
	defer o.ended("rename", time.Now())
	return o.RawFileSystem.Rename(cancel, in, from, to)
}
