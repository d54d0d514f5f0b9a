// Package gpu is the Vulkan device: it keeps weights packed in device memory, chooses a shader for each node
// and records command buffers. Programs reach it through package runtime, as the device "gpu".
package gpu

import (
	"log/slog"

	"github.com/vkquant/vkquant/gpu/internal/driver"
)

// Options configures a device. Its fields mean what those of runtime.Options do.
type Options struct {
	Tier                string
	Validate            bool
	ShaderDir           string
	GetInstanceProcAddr uintptr
	Logger              *slog.Logger

	// For tests: take a discrete card's memory paths, and allow only what Vulkan guarantees.
	forceDiscrete, minimumLimits bool
}

func (o Options) instance() (*driver.Instance, error) {
	return driver.OpenInstance(driver.Options{
		GetInstanceProcAddr: o.GetInstanceProcAddr, Validate: o.Validate,
		ForceDiscrete: o.forceDiscrete, MinimumLimits: o.minimumLimits,
		OnMessage: func(message string) {
			if o.Logger != nil {
				o.Logger.Warn("Vulkan validation: " + message)
			}
		},
	})
}
