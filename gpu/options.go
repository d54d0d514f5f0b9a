// Package gpu is the Vulkan device: it keeps weights packed in device memory, chooses a shader for each node
// and records command buffers. Programs reach it through package runtime, as the device "gpu".
// What it exports is for that package, and gives internal types.
package gpu

import (
	"log/slog"
	"os"

	"github.com/vkquant/vkquant/gpu/internal/driver"
)

// Options configures a device. Its fields mean what those of runtime.Options do.
type Options struct {
	Tier                string
	Validate            bool
	ShaderDir           string
	Untuned             bool
	GetInstanceProcAddr uintptr
	Logger              *slog.Logger

	// onMessage takes the validation layer's messages in place of Logger.
	onMessage func(string)
	// For tests: take a discrete card's memory paths, allow only what Vulkan guarantees, and skip the first-use check.
	forceDiscrete, minimumLimits, unchecked bool
	// For tests: stands in for the user's cache folder.
	cacheDir string
}

func (o Options) untuned() bool { return o.Untuned || os.Getenv("VKQUANT_UNTUNED") == "1" }

func (o Options) warn(message string) {
	if o.Logger != nil {
		o.Logger.Warn(message)
	}
}

func (o Options) instance() (*driver.Instance, error) {
	return driver.OpenInstance(driver.Options{
		GetInstanceProcAddr: o.GetInstanceProcAddr, Validate: o.Validate,
		ForceDiscrete: o.forceDiscrete, MinimumLimits: o.minimumLimits,
		OnMessage: func(message string) {
			if o.onMessage != nil {
				o.onMessage(message)
			} else {
				o.warn("Vulkan validation: " + message)
			}
		},
	})
}
