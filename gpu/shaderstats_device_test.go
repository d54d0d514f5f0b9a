//go:build !novulkan && linux && (amd64 || arm64)

package gpu

import (
	"regexp"
	"testing"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/vkquant/vkquant/gpu/internal/vk"
)

// openCompiler opens RADV without a card, where it has no memory and no queue. Only the calls that make pipelines
// reach it. Memory is pretended, with each handle being its size, and the device's other calls do nothing.
func openCompiler(t *testing.T) *device {
	t.Helper()
	system, err := vk.OpenLoader(0)
	check(t, err)
	const heap = 1 << 40
	var mappings [][]byte
	pretend := map[string]any{
		"vkGetPhysicalDeviceMemoryProperties2": func(_ uintptr, all *vk.PhysicalDeviceMemoryProperties2) uintptr {
			all.MemoryProperties = vk.PhysicalDeviceMemoryProperties{
				MemoryHeapCount: 2, MemoryHeaps: [16]vk.MemoryHeap{{Size: heap, Flags: vk.MemoryHeapDeviceLocalBit}, {Size: heap}},
				MemoryTypeCount: 2, MemoryTypes: [32]vk.MemoryType{
					{PropertyFlags: vk.MemoryPropertyDeviceLocalBit},
					{PropertyFlags: vk.MemoryPropertyHostVisibleBit | vk.MemoryPropertyHostCoherentBit, HeapIndex: 1},
				},
			}
			return 0
		},
		"vkCreateBuffer": func(_ uintptr, info *vk.BufferCreateInfo, _ uintptr, handle *uint64) uintptr {
			*handle = info.Size
			return 0
		},
		"vkGetBufferMemoryRequirements": func(_ uintptr, size uint64, needs *vk.MemoryRequirements) uintptr {
			*needs = vk.MemoryRequirements{Size: size, Alignment: 256, MemoryTypeBits: 0b11}
			return 0
		},
		"vkAllocateMemory": func(_ uintptr, info *vk.MemoryAllocateInfo, _ uintptr, handle *uint64) uintptr {
			*handle = info.AllocationSize
			return 0
		},
		"vkMapMemory": func(_ uintptr, size, _, _ uint64, _ uint32, at *unsafe.Pointer) uintptr {
			mappings = append(mappings, make([]byte, size))
			*at = unsafe.Pointer(&mappings[len(mappings)-1][0])
			return 0
		},
	}
	compiles := regexp.MustCompile(`^vk(Create|Destroy|Get).*(Pipeline|ShaderModule|DescriptorSetLayout)|^vkDestroyDevice$`)
	nothing := purego.NewCallback(func() uintptr { return 0 })
	var finder func(original uintptr, ofDevice bool) uintptr
	finder = func(original uintptr, ofDevice bool) uintptr {
		return purego.NewCallback(func(owner uintptr, text *byte) uintptr {
			found := forward(original, owner, address(text))
			switch name := goString(text); {
			case name == "vkGetDeviceProcAddr":
				return finder(found, true)
			case pretend[name] != nil:
				return purego.NewCallback(pretend[name])
			case ofDevice && found != 0 && !compiles.MatchString(name):
				return nothing
			}
			return found
		})
	}
	d, err := openUnchecked(0, Options{GetInstanceProcAddr: finder(uintptr(system), false), unchecked: true, cacheDir: t.TempDir()})
	check(t, err)
	t.Cleanup(func() { check(t, d.Close()) })
	d.Device.HasBudget = false
	return d
}
