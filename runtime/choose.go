package runtime

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/vkquant/vkquant/cpu"
	"github.com/vkquant/vkquant/gpu"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/reference"
	"github.com/vkquant/vkquant/internal/split"
)

// backends opens each kind of device. Tests replace its parts.
type backends struct {
	listGPUs func() ([]ir.Info, error)
	openGPU  func(index int) (ir.Device, error)
	openCPU  func() (ir.Device, error)
	world    *split.World // nil unless there are other processes
}

func (o Options) vulkan() gpu.Options {
	return gpu.Options{
		Tier: o.Tier, Validate: o.Validate, ShaderDir: o.ShaderDir, Untuned: o.Untuned, GetInstanceProcAddr: o.GetInstanceProcAddr, Logger: o.Logger,
	}
}

func newBackends(opts Options, world *split.World) backends {
	vulkan, opts := opts.vulkan(), opts.forCPU(world)
	return backends{
		world:    world,
		listGPUs: func() ([]ir.Info, error) { return gpu.List(vulkan) },
		openGPU:  func(index int) (ir.Device, error) { return gpu.Open(index, vulkan) },
		openCPU: func() (ir.Device, error) {
			return cpu.New(cpu.Options{Threads: opts.Threads, Tier: opts.Tier, Logger: opts.Logger})
		},
	}
}

// open returns the named device and why it is the one.
func (b backends) open(name string) (ir.Device, string, error) {
	const asked = "asked for"
	switch name {
	case "auto":
		return b.auto()
	case "cpu":
		d, err := b.openCPU()
		return d, asked, err
	case "reference":
		return reference.New(), asked, nil
	}
	suffix, indexed := strings.CutPrefix(name, "gpu:")
	index, err := strconv.Atoi(suffix)
	if name != "gpu" && (!indexed || err != nil || index < 0) {
		return nil, "", fmt.Errorf("unknown device %q: use auto, gpu, gpu:N, cpu or reference, or a list such as gpu:0,gpu:1", name)
	}
	gpus, err := b.gpus()
	switch {
	case err != nil:
		return nil, "", err
	case !indexed:
		index = rank(gpus)[0]
	case index >= len(gpus):
		return nil, "", fmt.Errorf("there is no %s: the last Vulkan device is gpu:%d", name, len(gpus)-1)
	}
	d, err := b.openGPU(index)
	return d, asked, err
}

// gpus lists at least one Vulkan device, or says why it cannot.
func (b backends) gpus() ([]ir.Info, error) {
	list, err := b.listGPUs()
	if err == nil && len(list) == 0 {
		err = errors.New("no Vulkan device was found")
	}
	return list, err
}

// auto takes the best real GPU that opens, or else the CPU.
func (b backends) auto() (ir.Device, string, error) {
	gpus, why := b.gpus()
	for _, index := range rank(gpus) {
		if gpus[index].Kind == "software" {
			why = cmp.Or(why, fmt.Errorf("%s is a software driver, which is slower than the CPU kernels", gpus[index].Name))
			break
		}
		d, err := b.openGPU(index)
		if err == nil {
			return d, "the best " + gpus[index].Kind + " GPU", nil
		}
		why = cmp.Or(why, err)
	}
	d, err := b.openCPU()
	return d, fmt.Sprint("no usable GPU: ", why), err
}

// rank orders indices of gpus from best to worst: by kind, then by memory.
func rank(gpus []ir.Info) []int {
	kinds := []string{"software", "virtual", "integrated", "discrete"}
	order := make([]int, len(gpus))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(i, j int) int {
		a, b := gpus[i], gpus[j]
		return cmp.Or(cmp.Compare(slices.Index(kinds, b.Kind), slices.Index(kinds, a.Kind)), cmp.Compare(b.Memory, a.Memory))
	})
	return order
}
