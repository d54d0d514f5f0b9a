package model

import (
	"fmt"
	"math"
	"math/bits"
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/split"
	"github.com/vkquant/vkquant/model/internal/engine"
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
		SharedChunk: sharedChunk(scratch == gpuScratch), KeptPool: n.context, ShortLimit: n.shortLimit(),
	}
}

// scratchPerToken bounds the values that are live at once: gate, up and their product, and a few of the model's width.
func (n *net) scratchPerToken() int {
	return 4 * (3*n.inner.Size + 3*max(n.hidden.Size, n.heads.Size*n.headDim.Size))
}

// pageRows returns the rows of a pool that holds a context.
func pageRows(context int) int64 { return int64(codec.RoundUp(context, ir.PageSize)) }

func (n *net) weightBytes() (total int64) {
	for _, w := range n.weights {
		total += w.Bytes
	}
	return total
}

// holding is the bytes that one device holds of a model.
type holding struct {
	weights int64
	// For each token of the context: the tables of angles, the whole KV cache, and the largest of its pools.
	tableRow, cacheRow, poolRow int64
}

func (n *net) wholeHolding() holding {
	row := int64(n.kvHeads.Size * n.headDim.Size * n.resolved.CacheType().Bits() / 8)
	return holding{n.weightBytes(), n.tableBytes / int64(n.context), 2 * int64(n.layers.Size) * row, row}
}

// holdings returns that of each rank. All are charged for the tables.
func (n *net) holdings(s split.Strategy) (list []holding) {
	for _, measured := range s.Measure(n.graph) {
		l := holding{tableRow: n.wholeHolding().tableRow, cacheRow: measured.StateRow, poolRow: measured.WidestRow}
		for _, w := range n.weights {
			l.weights += measured.Params[w.Name]
		}
		list = append(list, l)
	}
	return list
}

func (n *net) cacheBytes(context int) int64 { return n.wholeHolding().cacheRow * pageRows(context) }

// share is a device, what it holds, and its scratch for each token of a chunk.
type share struct {
	holding
	device         runtime.Info
	chunk, scratch int
}

type shares []share

// shares returns one for each part of a device. With layers, those parts are a GPU that has so many and the CPU.
func (n *net) shares(device runtime.Info, layers int) (list shares) {
	devices, held := device.Parts, []holding{n.wholeHolding()}
	switch {
	case devices == nil:
		devices = []runtime.Info{device}
	case layers > 0:
		held = n.holdings(split.ByLayer(layers))
	default:
		held = n.holdings(split.ByTensor(len(devices)))
	}
	for i, l := range held {
		list = append(list, share{l, devices[i], n.engineConfig(device).Chunk, n.scratchPerToken()})
	}
	return list
}

// bytes returns what one sequence of a context needs, weights and scratch included.
func (s share) bytes(context int) int64 {
	return s.weights + s.cacheRow*pageRows(context) + s.tableRow*int64(context) + int64(min(s.chunk, context)*s.scratch)
}

func (s share) fits(context int) bool {
	return (s.device.Memory == 0 || s.bytes(context) <= s.device.Memory) && (s.device.MaxBuffer == 0 || s.poolRow*pageRows(context) <= s.device.MaxBuffer)
}

func (list shares) fit(context int) bool {
	return !slices.ContainsFunc(list, func(s share) bool { return !s.fits(context) })
}

// maxPool returns the most tokens that the KV cache may hold: one context, which checkMemory ensures, and half of the memory
// that is left on the fullest device. A CPU would give more than it has, and a GPU needs room for its programs.
func (list shares) maxPool(context int) int {
	pages := int64(1 << 26)
	for _, s := range list {
		if s.device.Memory > 0 && s.cacheRow > 0 {
			pages = min(pages, (s.device.Memory-s.weights-s.cacheRow*pageRows(context))/2/(s.cacheRow*ir.PageSize))
		}
		if s.device.MaxBuffer > 0 && s.poolRow > 0 {
			pages = min(pages, (s.device.MaxBuffer/s.poolRow-pageRows(context))/ir.PageSize)
		}
	}
	return context + ir.PageSize*int(max(pages, 0))
}

// memoryBytes returns what the whole model needs on one device of that kind.
func (n *net) memoryBytes(context int, device runtime.Info) int64 {
	return n.shares(runtime.Info{Kind: device.Kind}, 0)[0].bytes(context)
}

// formatBytes gives three digits of a decimal unit.
func formatBytes(bytes int64) string {
	size, units := float64(bytes), []string{"B", "kB", "MB", "GB", "TB", "PB", "EB"}
	for math.Round(size) >= 1000 {
		size, units = size/1000, units[1:]
	}
	return fmt.Sprintf("%.3g %s", size, units[0])
}
