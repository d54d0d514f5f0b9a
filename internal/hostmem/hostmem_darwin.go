package hostmem

import "golang.org/x/sys/unix"

func available() int64 {
	total, err := unix.SysctlUint64("hw.memsize")
	if err != nil {
		return 0
	}
	// The kernel's own figure for memory that is free or can be made so, in percent.
	level, err := unix.SysctlUint32("kern.memorystatus_level")
	if err != nil {
		return 0
	}
	return int64(total / 100 * uint64(level))
}
