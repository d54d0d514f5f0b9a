//go:build !novulkan && (linux || darwin) && (amd64 || arm64)

package gpu

import (
	"maps"
	"math"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/vkquant/vkquant/gpu/internal/vk"
	"github.com/vkquant/vkquant/internal/ir"
)

// These tests stand between the device and Vulkan, as a debugger does.

// hook returns a Go function to call in place of an entry point, which is 0 if the driver lacks it.
type hook func(original uintptr) any

func forward(function uintptr, args ...uintptr) uintptr {
	r, _, _ := purego.SyscallN(function, args...)
	return r
}

func address[T any](p *T) uintptr { return uintptr(unsafe.Pointer(p)) }

func goString(p *byte) string {
	n := 0
	for *(*byte)(unsafe.Add(unsafe.Pointer(p), n)) != 0 {
		n++
	}
	return string(unsafe.Slice(p, n))
}

// openHooked opens the portable tier through a loader that replaces some entry points.
func openHooked(t *testing.T, hooks map[string]hook) *device {
	t.Helper()
	open(t, Options{})
	system, err := vk.OpenLoader(0)
	check(t, err)
	var finder hook
	finder = func(original uintptr) any {
		return func(owner uintptr, name *byte) uintptr {
			found := forward(original, owner, address(name))
			if goString(name) == "vkGetDeviceProcAddr" {
				return purego.NewCallback(finder(found))
			}
			if h := hooks[goString(name)]; h != nil {
				return purego.NewCallback(h(found))
			}
			return found
		}
	}
	return open(t, Options{Tier: tierPortable, GetInstanceProcAddr: purego.NewCallback(finder(uintptr(system)))})
}

func TestWhatADebuggerSees(t *testing.T) {
	var trace, names []string
	note := func(event string) hook {
		return func(original uintptr) any {
			return func(a, b, c, d uintptr) uintptr {
				trace = append(trace, event)
				return forward(original, a, b, c, d)
			}
		}
	}
	d := openHooked(t, map[string]hook{
		"vkCmdDispatch": note("dispatch"), "vkCmdEndDebugUtilsLabelEXT": note(")"), "vkCmdResetQueryPool": note("reset"),
		"vkCmdWriteTimestamp": func(original uintptr) any {
			return func(cb uintptr, stage uint32, pool uintptr, query uint32) uintptr {
				if trace = append(trace, "stamp"); stage != vk.PipelineStageBottomOfPipeBit {
					t.Errorf("a stamp at stage %#x need not wait for the work before it", stage)
				}
				return forward(original, cb, uintptr(stage), pool, uintptr(query))
			}
		},
		"vkCmdBeginDebugUtilsLabelEXT": func(original uintptr) any {
			return func(cb uintptr, label *vk.DebugUtilsLabelEXT) uintptr {
				trace = append(trace, goString(label.PLabelName)+"(")
				return forward(original, cb, address(label))
			}
		},
		"vkSetDebugUtilsObjectNameEXT": func(original uintptr) any {
			return func(device uintptr, info *vk.DebugUtilsObjectNameInfoEXT) uintptr {
				names = append(names, strings.Fields(goString(info.PObjectName))[0])
				return forward(original, device, address(info))
			}
		},
	})
	expect := func(want string) {
		t.Helper()
		if got := strings.Join(trace, " "); got != want {
			t.Errorf("recorded %q, want %q", got, want)
		}
		trace = nil
	}
	p, call := compileProduct(t, d, "int4", true, 1, 32, 64)
	check(t, p.Run(t.Context(), call))
	expect("transfer( ) quantized+y( dispatch ) transfer( )")
	call.Timing = new(ir.Timing)
	check(t, p.Run(t.Context(), call))
	check(t, p.Run(t.Context(), call))
	expect("transfer( reset stamp stamp ) quantized+y( stamp dispatch stamp ) transfer( stamp stamp )")
	if !slices.Equal(names, []string{"matvec_fused_int"}) {
		t.Errorf("the pipelines are named %q", names)
	}
}

func TestStatisticsComeFromASecondPipeline(t *testing.T) {
	statistic := func(name string, format uint32, bits uint64) (s vk.PipelineExecutableStatisticKHR) {
		copy(s.Name[:], name)
		s.Format, s.Value = format, bits
		return s
	}
	const unsigned = 2
	offered := []vk.PipelineExecutableStatisticKHR{
		statistic("Registers", unsigned, 40),
		statistic("Pipeline hash", unsigned, math.MaxUint64),
		statistic("Spills", vk.PipelineExecutableStatisticFormatBool32KHR, 0xDEAD<<32),
		statistic("Slack", vk.PipelineExecutableStatisticFormatInt64KHR, math.MaxUint64),
		statistic("Occupancy", vk.PipelineExecutableStatisticFormatFloat64KHR, math.Float64bits(0.75)),
	}
	var flags []uint32
	d := openHooked(t, map[string]hook{
		"vkCreateComputePipelines": func(original uintptr) any {
			return func(device, cache, count uintptr, info *vk.ComputePipelineCreateInfo, allocator, out uintptr) uintptr {
				flags, info.Flags = append(flags, info.Flags), 0 // the real driver may not know it
				return forward(original, device, cache, count, address(info), allocator, out)
			}
		},
		"vkGetPipelineExecutablePropertiesKHR": func(uintptr) any {
			return func(_, _ uintptr, count *uint32, _ uintptr) uintptr {
				*count = 1
				return 0
			}
		},
		"vkGetPipelineExecutableStatisticsKHR": func(uintptr) any {
			return func(_, _ uintptr, count *uint32, list *vk.PipelineExecutableStatisticKHR) uintptr {
				if *count = uint32(len(offered)); list != nil {
					copy(unsafe.Slice(list, *count), offered)
				}
				return 0
			}
		},
	})
	p, _ := compileProduct(t, d, "int4", false, 1, 32, 64)
	d.Device.Features.Statistics = false
	if got, err := p.Statistics(p.plan.Steps[0]); got != nil || err != nil {
		t.Errorf("without the extension, got %v and %v", got, err)
	}
	d.Device.Features.Statistics = true
	for range 2 {
		got, err := p.Statistics(p.plan.Steps[0])
		check(t, err)
		if !maps.Equal(got, map[string]float64{"Registers": 40, "Spills": 0, "Slack": -1, "Occupancy": 0.75}) {
			t.Errorf("got %v", got)
		}
		clear(got)
	}
	if !slices.Equal(flags, []uint32{0, vk.PipelineCreateCaptureStatisticsBitKHR}) {
		t.Errorf("pipelines were made with the flags %v, want one plain and one that captures", flags)
	}
}
