//go:build glfw

package glfw

import (
	"errors"

	"github.com/go-gl/glfw/v3.3/glfw"
)

// GetInstanceProcAddr returns GLFW's vkGetInstanceProcAddr, for the field of that name in model.Options and
// runtime.Options. Call it after glfw.Init. Close every model and device that uses it before glfw.Terminate, which
// unloads Vulkan.
func GetInstanceProcAddr() (uintptr, error) {
	if !running() {
		return 0, errors.New("GLFW is not running: call glfw.Init first, which needs a display and returns no error without one")
	}
	if !glfw.VulkanSupported() {
		return 0, errors.New("GLFW found no Vulkan: install the loader (libvulkan1 on Debian and Ubuntu) and your GPU's Vulkan driver")
	}
	return uintptr(glfw.GetVulkanGetInstanceProcAddress()), nil
}

// running asks with a call that panics at once. VulkanSupported would leave the panic for the app's next call.
func running() (ok bool) {
	defer func() { ok = recover() == nil }()
	glfw.GetTime()
	return true
}
