//go:build !linux

package vmem

func advise([]byte, bool) {}
