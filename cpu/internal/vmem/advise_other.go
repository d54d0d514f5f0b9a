//go:build !linux

package vmem

func advise([]byte, bool) {}

func discard([]byte) {}
