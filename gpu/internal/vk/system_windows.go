//go:build !novulkan && (amd64 || arm64)

package vk

import (
	"fmt"
	"syscall"
)

func openLoader(own uintptr) (uintptr, error) {
	if own != 0 {
		return own, nil
	}
	library, err := syscall.LoadLibrary("vulkan-1.dll")
	if err != nil {
		return 0, fmt.Errorf("vulkan-1.dll: %w; install your GPU's current driver, which includes it", err)
	}
	return syscall.GetProcAddress(library, "vkGetInstanceProcAddr")
}

func callC(fn uintptr, args []uintptr) uintptr {
	r, _, _ := syscall.SyscallN(fn, args...)
	return r
}

func newCallback(fn any) uintptr { return syscall.NewCallback(fn) }
