package flow

import (
	"fmt"
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/minmax"
	"github.com/vkquant/vkquant/internal/network"
)

// The kinds of node that have weights.
const (
	conv      = "Conv"
	linear    = "Linear"
	embedding = "Embedding"
)

// layer is a node with dense float weights.
type layer struct {
	kind string
	// weights names the constant, input is the node's input that it becomes, and its output channels lie along axis.
	weights     string
	input, axis int
	// transposed says that the node reads the constant's transpose.
	transposed bool
}

// layerOf returns a layer with no kind for any other node.
func (d *draft) layerOf(node *network.Node) layer {
	l := layer{kind: linear, input: 1}
	switch {
	case node.Op == "Conv":
		l.kind = conv
	case node.Op == network.Embedding, node.Op == "Gather" && network.Attr(node, "axis", 0) == 0:
		l.kind, l.input = embedding, 0
	case node.Op == "MatMul", node.Op == "Gemm" && network.Attr(node, "transB", 0) == 0:
		l.axis = 1
	case node.Op != network.Linear && node.Op != "Gemm":
		return layer{}
	}
	for l.weights = node.Input(l.input); d.Constants[l.weights] == nil; {
		switch from := d.Producer(l.weights); {
		case from == nil:
			return layer{}
		case from.Op == "Transpose" && l.kind != conv && slices.Equal(network.Attr(from, "perm", []int{1, 0}), []int{1, 0}):
			l.weights, l.axis, l.transposed = from.Input(0), 1-l.axis, !l.transposed
		case from.Op == "Identity", from.Op == "Cast" && network.Elem(network.Attr(from, "to", 0)).IsFloat():
			l.weights = from.Input(0)
		default:
			return layer{}
		}
	}
	c := d.Constants[l.weights]
	if !c.IsDense() || (len(c.Shape) == 2) == (l.kind == conv) || len(c.Shape) < 2 || slices.Contains(c.Shape, 0) {
		return layer{}
	}
	return l
}

// kindOf returns the key of Config.ByOp for a node, or "" if it has nothing to quantize.
func (d *draft) kindOf(node *network.Node) string {
	switch kind := d.layerOf(node).kind; {
	case kind != "":
		return kind
	case combines(node), shares(node), averages(node):
		return node.Op
	}
	return ""
}

func combines(node *network.Node) bool {
	return node.Op == "Add" || node.Op == "Mul" || node.Op == "MatMul"
}

// shares reports whether a node's result consists of its input's values.
func shares(node *network.Node) bool {
	return slices.Contains([]string{
		"MaxPool", "GlobalMaxPool", "Flatten", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Identity", "Dropout",
	}, node.Op)
}

// averages reports whether a node's result has a far narrower range than its input, and so needs a scale of its own.
func averages(node *network.Node) bool {
	return node.Op == "AveragePool" || node.Op == "GlobalAveragePool" || node.Op == "ReduceMean"
}

func activates(node *network.Node) bool {
	return slices.Contains([]string{
		"Relu", "Clip", "LeakyRelu", "Swish", "Elu", "Celu", "Selu", "Mish", "HardSwish", "HardSigmoid", "Gelu", "Sigmoid", "Tanh",
	}, node.Op)
}

// isUnsigned reports whether a node is a function that is never negative.
func (d *draft) isUnsigned(node *network.Node) bool {
	if node.Op != "Clip" {
		return node.Op == "Relu" || node.Op == "Sigmoid" || node.Op == "HardSigmoid"
	}
	c := d.Constants[node.Input(1)]
	if from := d.Producer(node.Input(1)); from != nil && from.Op == "Constant" {
		c = from.Literal()
	}
	if c == nil {
		return network.Attr[float32](node, "min", -1) >= 0
	}
	least, _ := c.Float32() // checkWeights has read it
	return len(least) == 1 && least[0] >= 0
}

// checkWeights refuses a NaN in any constant, and an infinity in a layer's weights. Masks may hold those.
func (d *draft) checkWeights() error {
	checked := map[string]bool{}
	for _, node := range d.Nodes {
		weights := d.layerOf(node).weights
		for _, name := range append([]string{weights}, node.Inputs...) {
			if checked[name] || !d.Constants[name].IsDense() {
				continue
			}
			checked[name] = true
			values, err := d.Constants[name].Float32()
			for i := 0; i < len(values) && err == nil; i++ {
				if x := values[i]; codec.IsNaN(x) || name == weights && !minmax.Finite(x) {
					err = fmt.Errorf("element %d is %v", i, x)
				}
			}
			if err != nil {
				return node.Blame(fmt.Errorf("%s: %w", name, err))
			}
		}
	}
	return nil
}
