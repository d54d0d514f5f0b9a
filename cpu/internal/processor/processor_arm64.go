package processor

import (
	"runtime"

	"golang.org/x/sys/cpu"
)

// HasDotProduct reports whether NEON's SDOT can be used. Every Mac has it, though macOS 11 does not say so.
func HasDotProduct() bool { return cpu.ARM64.HasASIMDDP || runtime.GOOS == "darwin" }

// Relax marks a spin loop, and slows it a little.
func Relax()
