//go:build !amd64 && !arm64

package kernel

func vectorSets(Set) []*Set { return nil }
