//go:build linux || darwin

package model

import "golang.org/x/sys/unix"

const deleteOnClose = 0

// freeSpace returns the bytes that this user may still write in a folder, if that is known.
func freeSpace(dir string) (int64, bool) {
	var fs unix.Statfs_t
	// Some network and FUSE file systems report no blocks at all.
	if unix.Statfs(dir, &fs) != nil || fs.Blocks == 0 {
		return 0, false
	}
	return int64(fs.Bavail * uint64(fs.Bsize)), true
}
