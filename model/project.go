package model

import (
	"strings"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/model/internal/weights"
	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/tensor"
)

// quantizedInput identifies a node that prepares x for a layer, so that layers which need the same one share it.
type quantizedInput struct {
	x     *ir.Node
	op    ir.Op  // nil for the first node of its kind, which is named after x
	order string // the bytes of a permutation
}

func (n *net) linear(l layer, x *ir.Node, outputs, inputs weights.Axis, bias bool) *ir.Node {
	return n.project(l, x, weights.Spec{Shape: []weights.Axis{outputs, inputs}}, bias)
}

// project is linear for weights in any stored layout.
func (n *net) project(l layer, x *ir.Node, spec weights.Spec, bias bool) *ir.Node {
	spec.Name = l.stored + ".weight"
	in, skipped := n.inputOf(spec), n.skips.match(l, ".weight")
	// Weights that are to change come in their own order, and need no permutation.
	spec.Sorted = in.Order != nil && (skipped || n.keeps(in.Weights))
	w := n.param(l.name+".weight", spec, func(stored tensor.Format) tensor.Format {
		n.resolve(stored)
		if skipped || n.keeps(stored) {
			return stored
		}
		return n.scheme.WeightFormat(stored)
	})
	if spec.Sorted {
		x = n.permute(l, x, in.Order)
	}
	inputs := []*ir.Node{n.meet(l, x, w, in), w}
	if bias {
		inputs = append(inputs, n.vector(l, ".bias", weights.Spec{Shape: spec.Shape[:1], Part: spec.Part, Parts: spec.Parts}))
	}
	return n.Add(l.name, ir.Linear{Bias: bias}, inputs...)
}

func (n *net) inputOf(spec weights.Spec) weights.Input {
	in, err := weights.InputOf(n.set, spec)
	if err != nil {
		n.Fail(err)
	}
	return in
}

// resolve settles the scheme by the first layer, or by the first quantized one if the checkpoint starts with floats.
func (n *net) resolve(stored tensor.Format) {
	r := n.scheme.Resolve(stored, n.integerGroup)
	if n.resolved == (quant.Scheme{}) ||
		stored.Quantized() && !n.resolved.WeightFormat(stored).Quantized() && r.CacheType() == n.resolved.CacheType() {
		n.resolved = r
	}
}

// permute puts the columns of x in the order of a layer's weights.
func (n *net) permute(l layer, x *ir.Node, order []int32) *ir.Node {
	if x == nil {
		return nil
	}
	key := quantizedInput{x, ir.Permute{}, string(codec.Bytes(order))}
	if n.quantized[key] == nil {
		n.quantized[key] = n.Add(l.name+".permuted", ir.Permute{}, x, n.Add(l.name+".order", ir.Param{Source: tensor.FromInt32(order)}))
	}
	return n.quantized[key]
}

// quantize returns x in the form in which it meets a tied head.
func (n *net) quantize(x, table *ir.Node) *ir.Node {
	return n.meet(n.headAt, x, table, n.inputOf(weights.Spec{Name: n.headAt.stored + ".weight", Shape: []weights.Axis{n.vocab, n.hidden}}))
}

// meet returns x in the form in which it meets w: as the scheme's act= says, or else as the checkpoint does for the
// weights that it came with, or else as act=auto resolved.
func (n *net) meet(l layer, x, w *ir.Node, in weights.Input) *ir.Node {
	if x == nil || w == nil {
		return nil
	}
	op, has := ir.Quantize{Format: in.Format, Scale: in.Scale, Zero: in.Zero}, w.Type.Format
	sameCodes := has.Code == in.Weights.Code || !has.Quantized() && !in.Weights.Quantized()
	if op == (ir.Quantize{}) || !sameCodes || strings.Contains(n.scheme.String(), "act=") {
		format, ok := n.resolved.ActivationFormat(has)
		if !ok {
			return x
		}
		op = ir.Quantize{Format: format}
	}
	key, first := quantizedInput{x: x, op: op}, quantizedInput{x: x}
	if n.quantized[key] == nil {
		name := l.name + ".quantized"
		if n.quantized[first] == nil {
			name, n.quantized[first] = x.Name+".quantized", x
		}
		n.quantized[key] = n.Add(name, op, x)
	}
	return n.quantized[key]
}
