package model

import (
	"fmt"
	"slices"
	"sort"
	"strings"

	"github.com/vkquant/vkquant/internal/hostmem"
	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/runtime"
)

// checkMemory refuses a model that a device cannot hold, and says what it could.
func (l *loader) checkMemory(n *net, device runtime.Info) error {
	for _, s := range n.shares(device, l.opts.GPULayers) {
		if s.fits(n.context) {
			continue
		}
		subject, d := l.name, s.device
		if device.Parts != nil {
			subject = "a part of " + subject
		}
		problem := fmt.Sprintf("%s needs %s (weights %s, KV cache %s for a context of %d), but %s has %s free", subject,
			formatBytes(s.bytes(n.context)), formatBytes(s.weights), formatBytes(s.cacheRow*pageRows(n.context)), n.context, d.ID, formatBytes(d.Memory))
		if d.Memory == 0 || s.bytes(n.context) <= d.Memory {
			problem = fmt.Sprintf("%s needs KV buffers of %s for a context of %d, but %s allows %s", subject,
				formatBytes(s.poolRow*pageRows(n.context)), n.context, d.ID, formatBytes(d.MaxBuffer))
		}
		return fmt.Errorf("%w: %s; %s", ErrOutOfMemory, problem, l.advise(n, device, d))
	}
	return nil
}

// advise names the longest context that fits, and the widest scheme and the splits that fit with the context as it is.
// Full is the device, or the part of it, that is too small.
func (l *loader) advise(n *net, device, full runtime.Info) string {
	const shortest = 256 // of any use
	var ways []string
	now := n.shares(device, l.opts.GPULayers)
	if steps := sort.Search(n.context/shortest, func(i int) bool { return !now.fit((i + 1) * shortest) }); steps > 0 {
		ways = append(ways, fmt.Sprintf("a context of %d", steps*shortest))
	}
	if l.shards == nil { // whose scheme and split are settled
		ways = slices.Concat(ways, l.schemeThatFits(n, device), l.splitsThatFit(n, device, full))
	}
	if len(ways) == 0 {
		return "use a smaller model, or both a narrow scheme and a shorter context"
	}
	return strings.Join(ways, " or ") + " would fit"
}

func (l *loader) schemeThatFits(n *net, device runtime.Info) []string {
	for _, name := range []string{"bf16", "int8", "int6", "int5", "int4", "int3"} {
		r := n.recipe
		r.scheme, _ = quant.ParseScheme(name)
		if other, err := newNet(l.config, l.set, r); err == nil && other.shares(device, l.opts.GPULayers).fit(n.context) {
			size := formatBytes(other.memoryBytes(n.context, device))
			if device.Parts != nil {
				size += " in all"
			}
			return []string{fmt.Sprintf("the scheme %s (%s)", name, size)}
		}
	}
	return nil
}

// splitsThatFit gives the most layers that a GPU holds, and the fewest such GPUs that hold all.
func (l *loader) splitsThatFit(n *net, device, gpu runtime.Info) (ways []string) {
	const mostDevices = 8
	if l.opts.GPULayers > 0 && device.Parts != nil {
		gpu = device.Parts[0] // though it may be the CPU that is full
	}
	if !strings.HasPrefix(gpu.ID, "gpu") {
		return nil
	}
	if device.Parts == nil || l.opts.GPULayers > 0 {
		cpu := runtime.Info{Memory: hostmem.Available()}
		shares := func(layers int) shares {
			return n.shares(runtime.Info{Kind: gpu.Kind, Parts: []runtime.Info{gpu, cpu}}, layers)
		}
		layers := sort.Search(n.layers.Size, func(i int) bool { return !shares(i + 1)[0].fits(n.context) })
		if layers > 0 && shares(layers).fit(n.context) {
			ways = append(ways, fmt.Sprintf("%d of its %d layers on the GPU (--gpu-layers %[1]d)", layers, n.layers.Size))
		}
	}
	for count := 2; count <= mostDevices; count++ {
		if n.shares(runtime.Info{Kind: gpu.Kind, Parts: slices.Repeat([]runtime.Info{gpu}, count)}, 0).fit(n.context) {
			return append(ways, fmt.Sprintf("a split among %d such GPUs", count))
		}
	}
	return ways
}
