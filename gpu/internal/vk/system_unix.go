//go:build !novulkan && (linux || darwin) && (amd64 || arm64)

package vk

import (
	"cmp"
	"fmt"
	"runtime"

	"github.com/ebitengine/purego"
)

func openLoader(own uintptr) (uintptr, error) {
	if own != 0 {
		return own, nil
	}
	names := []string{"libvulkan.so.1"}
	remedy := "install it (libvulkan1 on Debian and Ubuntu, vulkan-loader on Fedora) and your GPU's Vulkan driver"
	if runtime.GOOS == "darwin" {
		// Neither the Vulkan SDK's folder nor Homebrew's is sure to be searched.
		names = []string{
			"libvulkan.1.dylib", "/usr/local/lib/libvulkan.1.dylib", "/opt/homebrew/lib/libvulkan.1.dylib",
			"libMoltenVK.dylib", "/usr/local/lib/libMoltenVK.dylib", "/opt/homebrew/lib/libMoltenVK.dylib",
		}
		remedy = "install MoltenVK (brew install molten-vk vulkan-loader)"
	}
	// dlerror's text belongs to the thread that called dlopen.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var first error
	for _, name := range names {
		library, err := purego.Dlopen(name, purego.RTLD_NOW|purego.RTLD_LOCAL)
		if err == nil {
			return purego.Dlsym(library, "vkGetInstanceProcAddr")
		}
		first = cmp.Or(first, err)
	}
	return 0, fmt.Errorf("%w; %s", first, remedy)
}

func callC(fn uintptr, args []uintptr) uintptr {
	r, _, _ := purego.SyscallN(fn, args...)
	return r
}

func newCallback(fn any) uintptr { return purego.NewCallback(fn) }
