package driver

import (
	"errors"
	"fmt"

	"github.com/vkquant/vkquant/gpu/internal/vk"
)

// Errors to test for with errors.Is.
var (
	ErrNoLoader    = errors.New("no Vulkan loader")
	ErrNoDriver    = errors.New("no Vulkan driver")
	ErrNoLayer     = errors.New("no Vulkan validation layer")
	ErrOutOfMemory = errors.New("out of GPU memory")
	// ErrDeviceLost is final for a Device: close it, and open the adapter again.
	ErrDeviceLost = errors.New("the GPU was lost")
	ErrClosed     = errors.New("already closed")
)

// check turns the result of a Vulkan call into an error.
func check(call string, r vk.Result) error {
	switch r {
	case vk.Success:
		return nil
	case vk.ErrorOutOfDeviceMemory, vk.ErrorOutOfHostMemory, vk.ErrorTooManyObjects, vk.ErrorMemoryMapFailed:
		return fmt.Errorf("%w (%s gave %v)", ErrOutOfMemory, call, r)
	case vk.ErrorDeviceLost:
		return fmt.Errorf("%w (%s gave %v)", ErrDeviceLost, call, r)
	}
	return fmt.Errorf("%s gave %v", call, r)
}
