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

// recipe is what, beside the checkpoint, decides a model's graph.
type recipe struct {
	scheme  quant.Scheme
	method  quant.Method
	skip    []string
	context int
	// integerGroup is the device's ActivationGroup, which resolves act=auto.
	integerGroup int
	// cache, if set, replaces the scheme's type for the KV cache.
	cache tensor.DType
}

// net builds the graph of one step, and then describes it. It gives the families their layers.
type net struct {
	ir.Builder
	engine.Inputs
	outline
	recipe
	set weights.Set

	skips     skips
	quantized map[quantizedInput]*ir.Node
	outputs   []*ir.Node

	graph      *ir.Graph
	resolved   quant.Scheme
	weights    []Weight
	tableBytes int64 // of constants that are not weights
	progress   *meter
}

type quantizedInput struct {
	x      *ir.Node
	format tensor.Format
}

// layer is a name in our graph and the name of the same thing in the checkpoint.
type layer struct{ name, stored string }

func (l layer) sub(name, stored string) layer { return layer{l.name + name, l.stored + stored} }

// headLayer is the same in all families.
func headLayer() layer { return layer{engine.Logits, "lm_head"} }

// newNet builds the graph, which reads no weights yet, and checks the checkpoint against it.
func newNet(c config, set weights.Set, r recipe) (*net, error) {
	n := &net{outline: c.outline, recipe: r, set: set, skips: newSkips(r.skip), quantized: map[quantizedInput]*ir.Node{}, progress: &meter{}}
	n.Inputs = engine.Declare(&n.Builder)
	c.family.build(n)
	var err error
	if n.graph, err = n.Finish(n.outputs...); err != nil {
		return nil, err
	}
	for _, name := range set.Unused() {
		if !slices.ContainsFunc(c.buffers, func(suffix string) bool { return strings.HasSuffix(name, suffix) }) {
			return nil, fmt.Errorf("%s has no place in the model of config.json (%s, with %s %d), so they do not belong together",
				set.Where(name), c.modelType, c.layers.Key, c.layers.Size)
		}
	}
	return n, n.skips.check(n.weights)
}

func (n *net) sealed() *graph.Graph { return (*graph.Graph)(ir.Seal(n.graph)) }

// param adds a tensor of the checkpoint, in the format that choose gives for its stored one.
func (n *net) param(name string, spec weights.Spec, choose func(stored tensor.Format) tensor.Format) *ir.Node {
	src, err := n.set.Open(spec)
	if err != nil {
		n.Fail(err)
		return nil
	}
	stored, shape := src.Describe()
	format, where := choose(stored), n.set.Where(spec.Name)
	if src, err = quant.Lazy(src, format, n.method); err != nil {
		n.Fail(fmt.Errorf("%s: %w", where, err))
		return nil
	}
	l, _ := format.Layout(shape...)
	n.weights = append(n.weights, Weight{Name: name, Stored: spec.Name, Shape: shape, Format: format.String(), Bytes: int64(l.Bytes())})
	return n.Add(name, ir.Param{Source: &metered{Source: src, where: where, meter: n.progress}})
}

func asStored(stored tensor.Format) tensor.Format { return stored }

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
		skipped = n.skips.match(headLayer(), ".weight") || skipped
		if err := n.set.Tie(l.stored+".weight", headLayer().stored+".weight"); err != nil {
			n.Fail(err)
		}
	}
	if skipped {
		choose = asStored
	}
	return n.param(l.name+".weight", weights.Spec{Name: l.stored + ".weight", Shape: []weights.Axis{n.vocab, n.hidden}}, choose)
}

// positionTable adds learnt positions. They stay as stored, being few and part of every token.
func (n *net) positionTable(l layer) *ir.Node {
	n.skips.match(l, ".weight")
	return n.param(l.name+".weight", weights.Spec{Name: l.stored + ".weight", Shape: []weights.Axis{n.positions, n.hidden}}, asStored)
}

func (n *net) rmsNorm(l layer, x *ir.Node, epsilon float32) *ir.Node {
	return n.Add(l.name, ir.RMSNorm{Epsilon: epsilon}, x, n.vector(l, ".weight", weights.Spec{Shape: []weights.Axis{n.hidden}}))
}

func (n *net) layerNorm(l layer, x *ir.Node, epsilon float32) *ir.Node {
	spec := weights.Spec{Shape: []weights.Axis{n.hidden}}
	return n.Add(l.name, ir.LayerNorm{Epsilon: epsilon}, x, n.vector(l, ".weight", spec), n.vector(l, ".bias", spec))
}

func (n *net) linear(l layer, x *ir.Node, outputs, inputs weights.Axis, bias bool) *ir.Node {
	return n.project(l, x, weights.Spec{Shape: []weights.Axis{outputs, inputs}}, bias)
}

// project is linear for weights in any stored layout. The first layer's stored format resolves the scheme.
func (n *net) project(l layer, x *ir.Node, spec weights.Spec, bias bool) *ir.Node {
	spec.Name = l.stored + ".weight"
	w := n.param(l.name+".weight", spec, func(stored tensor.Format) tensor.Format {
		if n.resolved == (quant.Scheme{}) {
			n.resolved = n.scheme.Resolve(stored, n.integerGroup)
		}
		if n.skips.match(l, ".weight") {
			return stored
		}
		return n.scheme.WeightFormat(stored)
	})
	inputs := []*ir.Node{n.quantize(x, w), w}
	if bias {
		inputs = append(inputs, n.vector(l, ".bias", weights.Spec{Shape: spec.Shape[:1], Part: spec.Part, Parts: spec.Parts}))
	}
	return n.Add(l.name, ir.Linear{Bias: bias}, inputs...)
}

// quantize returns x in the form in which it meets w. Layers that read the same x share the node.
func (n *net) quantize(x, w *ir.Node) *ir.Node {
	if x == nil || w == nil {
		return nil
	}
	format, ok := n.resolved.ActivationFormat(w.Type.Format)
	if !ok {
		return x
	}
	key := quantizedInput{x, format}
	if n.quantized[key] == nil {
		n.quantized[key] = n.Add(x.Name+".quantized", ir.Quantize{Format: format}, x)
	}
	return n.quantized[key]
}

// attention stores k and v in the layer's pools, and attends over them.
func (n *net) attention(name string, q, k, v *ir.Node, scale float64) *ir.Node {
	pool := ir.State{Code: cmp.Or(n.cache, n.resolved.CacheType()), Cols: n.kvHeads.Size * n.headDim.Size}
	keys := n.Add(name+".k_store", ir.Store{}, n.Add(name+".k_cache", pool), k, n.Slots)
	values := n.Add(name+".v_store", ir.Store{}, n.Add(name+".v_cache", pool), v, n.Slots)
	op := ir.Attention{Heads: n.heads.Size, KVHeads: n.kvHeads.Size, HeadDim: n.headDim.Size, Scale: float32(scale)}
	return n.Add(name+".context", op, q, keys, values, n.Pages, n.Firsts, n.Lengths)
}

// head ends the graph. A tied head reads the embedding's own Param, so the device holds it once.
func (n *net) head(x, embed *ir.Node, tied bool) {
	var logits *ir.Node
	if tied {
		logits = n.Add(engine.Logits, ir.Linear{}, n.quantize(x, embed), embed)
	} else {
		logits = n.linear(headLayer(), x, n.vocab, n.hidden, false)
	}
	n.outputs = []*ir.Node{logits, n.Add(engine.Best, ir.ArgMax{}, logits)}
}
