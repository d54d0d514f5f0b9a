//go:build !linux && !darwin && !windows

package hostmem

func available() int64 { return 0 }
