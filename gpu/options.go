// Package gpu is the Vulkan device: it keeps weights packed in device memory, chooses a shader for each node
// and records command buffers. Programs reach it through package runtime, as the device "gpu".
package gpu

import (
	"errors"
	"log/slog"

	"github.com/vkquant/vkquant/internal/ir"
)

// Options configures a device.
type Options struct {
	Tier                string
	Validate            bool
	ShaderDir           string
	GetInstanceProcAddr uintptr
	Logger              *slog.Logger
}

// List describes each Vulkan device, in the order of their indices.
func List(Options) ([]ir.Info, error) { return nil, errors.New("no Vulkan device") }

// Open opens the device at an index of List.
func Open(int, Options) (ir.Device, error) { return nil, errors.New("no Vulkan device") }
