package fusefs

import (
	"strings"
	"syscall"
)

// The extended attributes that the mount gives.
const (
	VersionXattr  = "user.delta.version"
	schemaXattr   = "user.delta.schema"
	sourceXattr   = "user.delta.source"
	LocationXattr = "user.delta.location"
)

// xattrs are a node's extended attributes. A value is only computed when it is asked for.
type xattrs []xattr

type xattr struct {
	name  string
	value func() (string, syscall.Errno)
}

func fixedXattr(name, value string) xattr {
	return xattr{name, func() (string, syscall.Errno) { return value, 0 }}
}

func (x xattrs) get(name string, dest []byte) (uint32, syscall.Errno) {
	for _, attribute := range x {
		if attribute.name != name {
			continue
		}
		value, errno := attribute.value()
		if errno != 0 {
			return 0, errno
		}
		return xattrReply(value, dest)
	}
	if strings.HasPrefix(name, "user.") {
		return 0, syscall.ENODATA
	}
	return 0, syscall.ENOTSUP // tells ls to stop asking each file for labels and ACLs
}

func (x xattrs) list(dest []byte) (uint32, syscall.Errno) {
	var names strings.Builder
	for _, attribute := range x {
		names.WriteString(attribute.name + "\x00")
	}
	return xattrReply(names.String(), dest)
}

func xattrReply(value string, dest []byte) (uint32, syscall.Errno) {
	if len(value) > len(dest) {
		return uint32(len(value)), syscall.ERANGE
	}
	return uint32(copy(dest, value)), 0
}
