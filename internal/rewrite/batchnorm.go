// Package rewrite simplifies networks without changing what they compute.
package rewrite

import (
	"math"
	"slices"

	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/tensor"
)

// FoldBatchNorm returns a copy of n in which each BatchNormalization that alone reads a Conv or a Gemm is part of that layer's
// weights and bias. The layer keeps its name, and gives the norm's output. A norm stays if an operand is not a float constant.
func FoldBatchNorm(n *network.Network) (*network.Network, error) {
	n = n.Clone()
	for _, norm := range slices.Clone(n.Nodes) {
		if norm.Op != "BatchNormalization" || len(norm.Inputs) != 5 || len(norm.Outputs) != 1 || network.Attr(norm, "training_mode", 0) != 0 {
			continue
		}
		layer := n.Producer(norm.Inputs[0])
		if layer == nil || layer.Op != "Conv" && layer.Op != "Gemm" || len(n.Readers(norm.Inputs[0])) != 1 || n.IsOutput(norm.Inputs[0]) {
			continue
		}
		if err := fold(n, layer, norm); err != nil {
			return nil, norm.Blame(err)
		}
	}
	n.Prune()
	return n, nil
}

// floats returns a copy of a dense float constant that never changes, or nil.
func floats(c *network.Constant) ([]float32, error) {
	if !c.IsDense() || c.Mutable {
		return nil, nil
	}
	return c.Float32()
}

// fold leaves a pair whose shapes do not fit, for package lower to report.
func fold(n *network.Network, layer, norm *network.Node) (err error) {
	// The weights, the bias, and the norm's scale, shift, mean and variance.
	operands := make([][]float32, 6)
	for i, name := range slices.Concat([]string{layer.Input(1), layer.Input(2)}, norm.Inputs[1:]) {
		if i == 1 && name == "" {
			operands[i] = []float32{0}
		} else if operands[i], err = floats(n.Constants[name]); len(operands[i]) == 0 {
			return err
		}
	}
	stored, weights, bias, channels := n.Constants[layer.Input(1)], operands[0], operands[1], len(operands[2])
	axis, run := 0, len(weights)/channels // consecutive weights of one channel
	if layer.Op == "Gemm" && network.Attr(layer, "transB", 0) == 0 {
		axis, run = 1, 1
	}
	given := n.Constants[layer.Input(2)]
	if len(stored.Shape) < 2 || stored.Shape[axis] != channels || len(bias) != 1 && (len(bias) != channels || given.Shape[len(given.Shape)-1] != channels) ||
		slices.ContainsFunc(operands[3:], func(v []float32) bool { return len(v) != channels }) {
		return nil
	}
	gains, shifts := make([]float32, channels), make([]float32, channels)
	for c := range channels {
		// These are the roundings of QAT's fake quantizer. A channel's extreme weight lies on a tie, so one ulp would change its code.
		gains[c] = operands[2][c] / float32(math.Sqrt(float64(operands[5][c]+network.Attr[float32](norm, "epsilon", 1e-5))))
		before := float64(bias[c%len(bias)]) * float64(network.Attr[float32](layer, "beta", 1))
		shifts[c] = float32((before-float64(operands[4][c]))*float64(gains[c]) + float64(operands[3][c]))
	}
	for i, w := range weights {
		weights[i] = w * gains[i/run%channels]
	}
	overflows := func(v float32) bool { return !(math.Abs(float64(stored.Elem.DType().Round(v))) <= math.MaxFloat32) }
	if slices.ContainsFunc(weights, overflows) || slices.ContainsFunc(shifts, overflows) {
		return nil
	}
	n.Nodes = slices.DeleteFunc(n.Nodes, func(node *network.Node) bool { return node == norm })
	layer.Inputs, layer.Outputs = []string{layer.Input(0), layer.Input(1), layer.Input(2)}, norm.Outputs
	delete(layer.Attrs, "beta")
	if err := replace(n, layer, 1, ".weight", stored.Elem, tensor.FromFloat32(weights, stored.Shape...)); err != nil {
		return err
	}
	return replace(n, layer, 2, ".bias", stored.Elem, tensor.FromFloat32(shifts))
}

// replace gives a layer another constant, under the old one's name unless that has other uses.
func replace(n *network.Network, layer *network.Node, input int, suffix string, elem network.Elem, t *tensor.Tensor) (err error) {
	if elem.DType() != tensor.F32 {
		t, err = t.Cast(elem.DType())
	}
	name := layer.Inputs[input]
	if layer.Inputs[input] = ""; name == "" || len(n.Readers(name)) > 0 || n.IsOutput(name) {
		name = network.Fresh(layer.Name+suffix, n.Has)
	}
	if err == nil {
		layer.Inputs[input], n.Constants[name] = name, &network.Constant{Elem: elem, Shape: t.Shape, Source: t}
	}
	return err
}
