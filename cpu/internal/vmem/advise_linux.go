package vmem

import "golang.org/x/sys/unix"

func advise(memory []byte, huge bool) {
	advice := unix.MADV_NOHUGEPAGE
	if huge {
		advice = unix.MADV_HUGEPAGE
	}
	_ = unix.Madvise(memory, advice) // a kernel without huge pages refuses both
}

// discard returns whole pages to the system ahead of their region, which frees them anyway.
func discard(pages []byte) { _ = unix.Madvise(pages, unix.MADV_DONTNEED) }
