package flow

import (
	"context"
	"math"
	"slices"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// RoundBiases returns a converted graph whose biases are int32 codes, on the grid of their layers' integer sums.
// Other runtimes' integer kernels need that, and onnxruntime rounds float biases itself, so call it before exporting
// if their outputs are to be ours.
//
// It applies where the input has one fixed integer scale and the integer weights have at most one for each output.
// A bias B keeps its name, and gets B.scale. Where it would overflow, as in a channel that is nearly dead, the weights
// get a coarser scale. If they have none of their own for that channel, the bias stays float.
func RoundBiases(converted *graph.Graph) (*graph.Graph, error) {
	d, err := open(converted)
	if err != nil {
		return nil, err
	}
	for _, node := range slices.Clone(d.Nodes) {
		if err := d.roundBias(node); err != nil {
			return nil, node.Blame(err)
		}
	}
	return d.seal()
}

func (d *draft) roundBias(node *network.Node) error {
	input, name := d.biasOf(node)
	c := d.Constants[name]
	if !c.IsDense() || len(c.Shape) != 1 {
		return nil
	}
	x, err := d.integerScales(node.Input(0))
	if err != nil || len(x) != 1 {
		return err
	}
	steps, err := d.integerScales(node.Input(1))
	if err != nil || len(steps) != 1 && len(steps) != c.Shape[0] {
		return err
	}
	values, err := c.Float32()
	if err != nil {
		return err
	}
	if len(steps) == len(values) {
		raised := slices.Clone(steps)
		for i, value := range values {
			if least := max(value, -value) / x[0] * 0x1p-30; least > max(steps[i], -steps[i]) {
				raised[i] = least
			}
		}
		if !slices.Equal(raised, steps) {
			d.coarsen(node.Input(1), steps, raised)
		}
	}
	for i := range steps {
		steps[i] *= x[0]
	}
	codes := make([]int, len(values))
	for i, value := range values {
		code := math.RoundToEven(float64(value) / float64(steps[i%len(steps)]))
		if !(math.Abs(code) <= math.MaxInt32) {
			return nil
		}
		codes[i] = int(code)
	}
	if *input = ""; len(d.Readers(name)) > 0 || d.IsOutput(name) {
		name = d.fresh(name + ".codes")
	}
	scales, attrs := network.Floats(steps), network.Attrs(nil)
	if len(steps) > 1 {
		scales, attrs = network.Floats(steps, len(steps)), network.Attrs{"axis": 0}
	}
	d.Constants[name], *input = network.Integers(network.Int32, codes, len(codes)), d.fresh(name+".dequantize")
	inputs := []string{name, d.constant(name+".scale", scales)}
	d.Nodes = slices.Insert(d.Nodes, 0, &network.Node{Name: *input, Op: "DequantizeLinear", Inputs: inputs, Outputs: []string{*input}, Attrs: attrs})
	return nil
}

// coarsen raises the scales of weights that one layer reads through a DequantizeLinear, and rounds their codes again.
// What that loses is below 2⁻²³ of the bias for each input.
func (d *draft) coarsen(weights string, scales, raised []float32) {
	from := d.Producer(weights)
	if from == nil || from.Op != "DequantizeLinear" || d.Constants[from.Input(0)] == nil ||
		slices.ContainsFunc([]string{weights, from.Input(0), from.Input(1)}, func(name string) bool { return len(d.Readers(name)) != 1 }) {
		return
	}
	old, zeros, axis := d.Constants[from.Input(0)], d.Constants[from.Input(2)].Ints(), network.Attr(from, "axis", 1)
	if axis < 0 || axis >= len(old.Shape) || old.Shape[axis] != len(scales) || len(zeros) != len(scales) {
		return
	}
	codes, run := old.Ints(), ir.Count(old.Shape[axis+1:])
	for i, code := range codes {
		if c := i / run % len(scales); raised[c] != scales[c] {
			codes[i] = zeros[c] + int(math.RoundToEven(float64(float32(code-zeros[c])*scales[c]/raised[c])))
		}
	}
	copy(scales, raised)
	d.Constants[from.Input(0)] = network.Integers(old.Elem, codes, old.Shape...)
	d.Constants[from.Input(1)] = network.Floats(raised, d.Constants[from.Input(1)].Shape...)
}

// biasOf returns the input by which a product's bias is added, and the value that it reads, seen through a Cast to f32.
func (d *draft) biasOf(node *network.Node) (input *string, name string) {
	switch node.Op {
	case "Conv", "Gemm", network.Linear:
		if len(node.Inputs) > 2 && network.Attr[float32](node, "alpha", 1) == 1 && network.Attr[float32](node, "beta", 1) == 1 {
			input = &node.Inputs[2]
		}
	case "MatMul":
		if next := d.Readers(node.Outputs[0]); len(next) == 1 && next[0].Op == "Add" && len(next[0].Inputs) == 2 {
			input = &next[0].Inputs[1-slices.Index(next[0].Inputs, node.Outputs[0])]
		}
	}
	if input == nil {
		return nil, ""
	}
	if from := d.Producer(*input); from != nil && from.Op == "Cast" && network.Attr(from, "to", 0) == int(network.F32) {
		return input, from.Input(0)
	}
	return input, *input
}

// integerScales returns the f32 scales of a value that is made from integer codes, by tensor or by channel, and otherwise nothing.
func (d *draft) integerScales(value string) ([]float32, error) {
	from := d.Producer(value)
	if from == nil {
		c := d.Constants[value]
		if c == nil || c.Source == nil {
			return nil, nil
		}
		if f, _ := c.Source.Describe(); !f.Code.IsInt() || !f.Quantized() || f.Block.Cols != 0 || f.Block.Rows > 1 || f.Shift == tensor.Offset {
			return nil, nil
		}
		packed, err := slab.Whole(context.Background(), c.Source)
		if err != nil {
			return nil, err
		}
		_, scales, _, err := packed.Unpack()
		return scales, err
	}
	if from.Op == "Transpose" {
		return d.integerScales(from.Input(0))
	}
	scale, zero := d.Constants[from.Input(1)], d.Constants[from.Input(2)]
	if from.Op != "DequantizeLinear" || scale == nil || scale.Elem != network.F32 || len(scale.Shape) > 1 || zero == nil || zero.Elem.IsFloat() {
		return nil, nil
	}
	return scale.Float32()
}
