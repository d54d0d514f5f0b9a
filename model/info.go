package model

import (
	"cmp"
	"fmt"

	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/runtime"
)

// Info describes a model in one scheme.
type Info struct {
	Name string `json:"name"`
	// Family is the config's model_type.
	Family     string `json:"family"`
	Layers     int    `json:"layers"`
	Width      int    `json:"width"`
	Heads      int    `json:"heads"`
	KVHeads    int    `json:"kv_heads"`
	Vocabulary int    `json:"vocabulary"`
	// Context is the longest sequence that was asked for, and MaxContext the longest that the model allows.
	Context    int `json:"context"`
	MaxContext int `json:"max_context"`

	// Scheme has every option resolved. Loading with it, and the same other Options, gives the same weights and activations
	// on any device. Under a budget it has the commonest width, and Weights has each matrix's format.
	Scheme string `json:"scheme"`
	// Method is how codes were chosen, if any were, and BitBudget is Options.Bits.
	Method    string  `json:"method,omitempty"`
	BitBudget float64 `json:"bit_budget,omitempty"`
	// Device is the ID of the device that holds the model, and is empty from [Describe].
	Device string `json:"device,omitempty"`
	// Shards has what each device holds, if there are several, and Rank is this process's under Options.TensorParallel.
	Shards []Shard `json:"shards,omitempty"`
	Rank   int     `json:"-"`

	// Parameters and WeightBytes count a tied table once. The bytes are packed, with their scales and zero points.
	Parameters    int64   `json:"parameters"`
	WeightBytes   int64   `json:"weight_bytes"`
	BitsPerWeight float64 `json:"bits_per_weight"`
	// CacheBytes is the KV cache of one full context. MemoryBytes adds the weights and an estimate of scratch.
	CacheBytes  int64 `json:"cache_bytes"`
	MemoryBytes int64 `json:"memory_bytes"`

	Weights []Weight `json:"weights"`
}

// Shard describes the part of a model that one device holds.
type Shard struct {
	Device      string `json:"device,omitempty"`
	WeightBytes int64  `json:"weight_bytes"`
}

// Weight describes one tensor as a device holds it.
type Weight struct {
	// Name is ours, and Stored is the checkpoint's.
	Name   string `json:"name"`
	Stored string `json:"stored"`
	// Shape is [outputs, inputs] for a layer's matrix.
	Shape  []int  `json:"shape"`
	Format string `json:"format"`
	Bytes  int64  `json:"bytes"`
}

func (n *net) info(c checkpoint) Info {
	info := Info{
		Name: c.name, Family: c.modelType, Layers: n.layers.Size, Width: n.hidden.Size, Heads: n.heads.Size, KVHeads: n.kvHeads.Size,
		Vocabulary: n.vocab.Size, Context: n.context, MaxContext: n.positions.Size, Scheme: n.schemeText(),
		WeightBytes: n.weightBytes(), CacheBytes: n.cacheBytes(n.context), MemoryBytes: n.memoryBytes(n.context, runtime.Info{}),
		Weights: n.weights, Parameters: n.parameters(), BitBudget: n.bits,
	}
	info.BitsPerWeight = 8 * float64(info.WeightBytes) / float64(info.Parameters)
	if len(n.originals) > 0 {
		info.Method = string(cmp.Or(n.method, quant.Search))
	}
	if n.bits > 0 {
		info.Scheme = n.budgetScheme()
	}
	return info
}

func (w Weight) count() int64 {
	count := int64(1)
	for _, size := range w.Shape {
		count *= int64(size)
	}
	return count
}

func (n *net) parameters() (total int64) {
	for _, w := range n.weights {
		total += w.count()
	}
	return total
}

// summary says how the model is quantized.
func (i Info) summary() string {
	text := i.Scheme
	if i.BitBudget > 0 {
		text = fmt.Sprintf("mixed widths within %v bits, mostly %s", i.BitBudget, text)
	}
	if i.Method == string(quant.GPTQ) {
		text += ", by gptq"
	}
	return text
}
