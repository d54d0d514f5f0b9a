package model

import (
	"fmt"
	"math"
	"math/bits"
	"sort"
	"strings"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/model/internal/engine"
	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/runtime"
)

const (
	// A session keeps a few programs, each with scratch for its own chunk, so these bound only one of several.
	hostScratch, gpuScratch = 32 << 20, 128 << 20
	logitsScratch           = 16 << 20
	maxChunk                = 512
	firstPool               = 256
)

// engineConfig sizes chunks to keep scratch small. A real GPU gets more, since small products leave it idle.
func (n *net) engineConfig(device runtime.Info) engine.Config {
	if n.encoder { // each token sees those after it, so a text is one step
		return engine.Config{Chunk: n.context, FirstPool: n.context, Encoder: true}
	}
	scratch := hostScratch
	if device.Kind == "discrete" || device.Kind == "integrated" || device.Kind == "virtual" {
		scratch = gpuScratch
	}
	// A power of two, because programs are compiled for those.
	tokens := func(budget, each int) int { return 1 << (bits.Len(uint(min(max(budget/each, 1), maxChunk))) - 1) }
	chunk := tokens(scratch, n.scratchPerToken())
	return engine.Config{
		Chunk: chunk, ScoredChunk: min(chunk, tokens(logitsScratch, 4*n.vocab.Size)), FirstPool: min(firstPool, n.context),
		SharedChunk: sharedChunk(scratch == gpuScratch), MaxPool: n.maxPool(device), KeptPool: n.context, ShortLimit: n.shortLimit(),
	}
}

// scratchPerToken bounds the values that are live at once: gate, up and their product, and a few of the model's width.
func (n *net) scratchPerToken() int {
	return 4 * (3*n.inner.Size + 3*max(n.hidden.Size, n.heads.Size*n.headDim.Size))
}

// poolBytes returns the size of one layer's keys, or values, for a context.
func (n *net) poolBytes(context int) int64 {
	row := n.kvHeads.Size * n.headDim.Size * n.resolved.CacheType().Bits() / 8
	return int64(codec.RoundUp(context, ir.PageSize)) * int64(row)
}

func (n *net) cacheBytes(context int) int64 { return 2 * int64(n.layers.Size) * n.poolBytes(context) }

func (n *net) weightBytes() (total int64) {
	for _, w := range n.weights {
		total += w.Bytes
	}
	return total
}

// memoryBytes returns what one sequence of a context needs on a device, weights and scratch included.
func (n *net) memoryBytes(context int, device runtime.Info) int64 {
	scratch := int64(min(n.engineConfig(device).Chunk, context) * n.scratchPerToken())
	return n.weightBytes() + n.cacheBytes(context) + n.tableBytes/int64(n.context)*int64(context) + scratch
}

func (n *net) fits(context int, device runtime.Info) bool {
	return (device.Memory == 0 || n.memoryBytes(context, device) <= device.Memory) &&
		(device.MaxBuffer == 0 || n.poolBytes(context) <= device.MaxBuffer)
}

// checkMemory refuses a model that the device cannot hold, and says what it could.
func (l *loader) checkMemory(n *net, device runtime.Info) error {
	if n.fits(n.context, device) {
		return nil
	}
	need := n.memoryBytes(n.context, device)
	problem := fmt.Sprintf("%s needs %s (weights %s, KV cache %s for a context of %d), but %s has %s free", l.name, formatBytes(need),
		formatBytes(n.weightBytes()), formatBytes(n.cacheBytes(n.context)), n.context, device.ID, formatBytes(device.Memory))
	if device.Memory == 0 || need <= device.Memory {
		problem = fmt.Sprintf("%s needs KV buffers of %s for a context of %d, but %s allows %s", l.name,
			formatBytes(n.poolBytes(n.context)), n.context, device.ID, formatBytes(device.MaxBuffer))
	}
	return fmt.Errorf("%w: %s; %s", ErrOutOfMemory, problem, l.advise(n, device))
}

// advise names the longest context that fits, and the widest scheme that fits with the context as it is.
func (l *loader) advise(n *net, device runtime.Info) string {
	const shortest = 256 // of any use
	var ways []string
	if steps := sort.Search(n.context/shortest, func(i int) bool { return !n.fits((i+1)*shortest, device) }); steps > 0 {
		ways = append(ways, fmt.Sprintf("a context of %d", steps*shortest))
	}
	for _, name := range []string{"bf16", "int8", "int6", "int5", "int4", "int3"} {
		r := n.recipe
		r.scheme, _ = quant.ParseScheme(name)
		if other, err := newNet(l.config, l.set, r); err == nil && other.fits(n.context, device) {
			ways = append(ways, fmt.Sprintf("the scheme %s (%s)", name, formatBytes(other.memoryBytes(n.context, device))))
			break
		}
	}
	if len(ways) == 0 {
		return "use a smaller model, or both a narrow scheme and a shorter context"
	}
	return strings.Join(ways, " or ") + " would fit"
}

// formatBytes gives three digits of a decimal unit.
func formatBytes(bytes int64) string {
	size, units := float64(bytes), []string{"B", "kB", "MB", "GB", "TB", "PB", "EB"}
	for math.Round(size) >= 1000 {
		size, units = size/1000, units[1:]
	}
	return fmt.Sprintf("%.3g %s", size, units[0])
}
