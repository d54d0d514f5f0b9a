package vmem

import "golang.org/x/sys/unix"

func advise(memory []byte, huge bool) {
	advice := unix.MADV_NOHUGEPAGE
	if huge {
		advice = unix.MADV_HUGEPAGE
	}
	_ = unix.Madvise(memory, advice) // a kernel without huge pages refuses both
}
