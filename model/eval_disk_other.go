//go:build !linux && !darwin && !windows

package model

const deleteOnClose = 0

func freeSpace(string) (int64, bool) { return 0, false }
