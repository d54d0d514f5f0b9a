//go:build novulkan || !((linux || darwin || windows) && (amd64 || arm64))

package vk

import "errors"

func openLoader(uintptr) (uintptr, error) {
	return 0, errors.New("this program was built without Vulkan; build it without -tags novulkan, for 64-bit Linux, macOS or Windows")
}

// Without a loader nothing reaches these.

func callC(uintptr, []uintptr) uintptr { return 0 }

func newCallback(any) uintptr { return 0 }
