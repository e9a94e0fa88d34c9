package fusefs

import "github.com/hanwen/go-fuse/v2/fuse"

// withoutReplay makes go-fuse seek in a listing when the kernel has taken only a part of a reply, as
// it does after a signal or for a small buffer. Left alone, go-fuse repeats the rest of that reply
// from memory, and silently drops the names that no longer fit if attributes are wanted this time.
type withoutReplay struct{ fuse.RawFileSystem }

func (w withoutReplay) ReadDir(cancel <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	return w.forgetReply(in, out, w.RawFileSystem.ReadDir(cancel, in, out))
}

func (w withoutReplay) ReadDirPlus(cancel <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	return w.forgetReply(in, out, w.RawFileSystem.ReadDirPlus(cancel, in, out))
}

// forgetReply reads on into a buffer with no room, so that the reply which go-fuse remembers is empty.
func (w withoutReplay) forgetReply(in *fuse.ReadIn, out *fuse.DirEntryList, status fuse.Status) fuse.Status {
	if !status.Ok() {
		return status
	}
	next := *in
	next.Offset = out.Offset
	return w.RawFileSystem.ReadDir(nil, &next, fuse.NewDirEntryList(nil, next.Offset))
}
