// Package cpu is the fast CPU device. Programs reach it through package runtime, as the device "cpu".
package cpu

import (
	"github.com/vkquant/vkquant/cpu/reference"
	"github.com/vkquant/vkquant/internal/ir"
)

// Options configures the device.
type Options struct {
	// Threads is the number of threads, or 0 for GOMAXPROCS.
	Threads int
	// Tier forces a family of kernels, one of Info.Tiers.
	Tier string
}

// New opens the device. Until its kernels exist it runs the reference's.
func New(Options) (ir.Device, error) { return reference.New(), nil }
