//go:build unix

package safetensors

import "golang.org/x/sys/unix"

// dropPages is only advice, so its failure changes nothing for the caller.
func dropPages(mapped []byte) { _ = unix.Madvise(mapped, unix.MADV_DONTNEED) }
