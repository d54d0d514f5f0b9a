//go:build !amd64 && !arm64

package processor

// Relax marks a spin loop, where the processor has a use for that.
func Relax() {}
