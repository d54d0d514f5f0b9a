package model

import (
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/model/internal/weights"
	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/tensor"
)

type quantizedInput struct {
	x      *ir.Node
	format tensor.Format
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
