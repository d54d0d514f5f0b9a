package model

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/model/internal/engine"
	"github.com/vkquant/vkquant/model/internal/weights"
	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/tensor"
)

// net builds the graph of one step, and then describes it. It gives the families their layers.
type net struct {
	ir.Builder
	engine.Inputs
	outline
	recipe
	set weights.Set

	skips     skips
	quantized map[quantizedInput]*ir.Node
	angles    map[*rotary]*ir.Node
	headAt    layer
	outputs   []*ir.Node

	graph    *ir.Graph
	resolved quant.Scheme
	weights  []Weight
	// bands has, by Weight.Name, the weights that are some rows of a stored matrix. They share their Weight.Stored.
	bands      map[string]band
	tableBytes int64 // of constants that are not weights
	progress   *meter
}

// layer is a name in our graph and the name of the same thing in the checkpoint.
type layer struct{ name, stored string }

func (l layer) sub(name, stored string) layer { return layer{l.name + name, l.stored + stored} }

// headLayer is where nearly all families have their head.
func headLayer() layer { return layer{engine.Logits, "lm_head"} }

// newNet builds the graph, which reads no weights yet, and checks the checkpoint against it.
func newNet(c config, set weights.Set, r recipe) (*net, error) {
	r = r.orSaved(set)
	n := &net{outline: c.outline, recipe: r, set: set, skips: newSkips(r.skip), quantized: map[quantizedInput]*ir.Node{}, progress: &meter{}}
	n.angles, n.bands, n.headAt = map[*rotary]*ir.Node{}, map[string]band{}, headLayer()
	n.Inputs = engine.Declare(&n.Builder)
	c.family.build(n)
	var err error
	if n.graph, err = n.Finish(n.outputs...); err != nil {
		return nil, err
	}
	for _, name := range set.Unused() {
		if !c.ignores(name) {
			return nil, fmt.Errorf("%s has no place in a %s model with %s %d, so the config and the weights do not belong together",
				set.Where(name), c.modelType, c.layers.Key, c.layers.Size)
		}
	}
	return n, n.skips.check(n.weights)
}

// ignores reports whether a checkpoint may hold a tensor that the graph has no use for.
func (o outline) ignores(name string) bool {
	return slices.ContainsFunc(o.buffers, func(suffix string) bool { return strings.HasSuffix(name, suffix) }) ||
		slices.ContainsFunc(o.unread, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// has reports whether the checkpoint holds a vector of that name, for a family whose names vary.
func (n *net) has(name string, length weights.Axis) bool {
	_, err := n.set.Open(weights.Spec{Name: name, Shape: []weights.Axis{length}})
	return err == nil
}

func (n *net) sealed() *graph.Graph { return (*graph.Graph)(ir.Seal(n.graph)) }

// vector adds a norm's weights or a bias, which are always f32.
func (n *net) vector(l layer, suffix string, spec weights.Spec) *ir.Node {
	spec.Name = l.stored + suffix
	n.skips.match(l, suffix)
	return n.param(l.name+suffix, spec, func(tensor.Format) tensor.Format { return ir.Float })
}

// embedding adds the table of tokens.
func (n *net) embedding(l layer, tied bool) *ir.Node {
	skipped, choose := n.skips.match(l, ".weight"), n.scheme.EmbeddingFormat
	if tied {
		skipped = n.skips.match(n.headAt, ".weight") || skipped
		if err := n.set.Tie(l.stored+".weight", n.headAt.stored+".weight"); err != nil {
			n.Fail(err)
		}
	}
	if skipped {
		choose = asStored
	}
	return n.param(l.name+".weight", weights.Spec{Name: l.stored + ".weight", Shape: []weights.Axis{n.vocab, n.hidden}}, choose)
}

// smallTable adds learnt positions or types. They stay as stored, being few and part of every token.
func (n *net) smallTable(l layer, rows weights.Axis) *ir.Node {
	n.skips.match(l, ".weight")
	return n.param(l.name+".weight", weights.Spec{Name: l.stored + ".weight", Shape: []weights.Axis{rows, n.hidden}}, asStored)
}

func (n *net) layerNorm(l layer, x *ir.Node, epsilon float32) *ir.Node {
	spec := weights.Spec{Shape: []weights.Axis{n.hidden}}
	return n.Add(l.name, ir.LayerNorm{Epsilon: epsilon}, x, n.vector(l, ".weight", spec), n.vector(l, ".bias", spec))
}

// attention stores k and v in the layer's pools, and attends over them, or over the last window of them if that is not 0.
func (n *net) attention(name string, q, k, v *ir.Node, scale float64, window int) *ir.Node {
	pool := ir.State{Code: cmp.Or(n.cache, n.resolved.CacheType()), Cols: n.kvHeads.Size * n.headDim.Size}
	keys := n.Add(name+".k_store", ir.Store{}, n.Add(name+".k_cache", pool), k, n.Slots)
	values := n.Add(name+".v_store", ir.Store{}, n.Add(name+".v_cache", pool), v, n.Slots)
	op := ir.Attention{Heads: n.heads.Size, KVHeads: n.kvHeads.Size, HeadDim: n.headDim.Size, Window: window, Scale: float32(scale)}
	return n.Add(name+".context", op, q, keys, values, n.Pages, n.Firsts, n.Lengths)
}

// head ends the graph. A tied head reads the embedding's own Param, so the device holds it once.
func (n *net) head(x, embed *ir.Node, tied bool, softCap float32) {
	var logits *ir.Node
	if tied {
		logits = n.Add(engine.Logits, ir.Linear{}, n.quantize(x, embed), embed)
	} else {
		logits = n.linear(n.headAt, x, n.vocab, n.hidden, false)
	}
	if softCap != 0 && logits != nil {
		// The engine finds the logits by name.
		logits.Name, logits.Origins = engine.Logits+".uncapped", []string{engine.Logits + ".uncapped"}
		logits = n.Add(engine.Logits, ir.Activate{Function: ir.SoftCap, Cap: softCap}, logits)
	}
	n.outputs = append([]*ir.Node{logits}, engine.DeclareChoices(&n.Builder, logits, n.vocab.Size)...)
}
