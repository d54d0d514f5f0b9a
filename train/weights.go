package train

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/fake"
	"github.com/vkquant/vkquant/internal/glob"
	"github.com/vkquant/vkquant/internal/network"
)

// matching returns the names that any of an option's patterns matches. Each must match some.
func matching(option string, patterns, names []string) ([]string, error) {
	var found []string
	for _, pattern := range patterns {
		before := len(found)
		for _, name := range names {
			if glob.Match(pattern, name) {
				found = append(found, name)
			}
		}
		if len(found) == before {
			return nil, fmt.Errorf("the pattern %q in %s matches nothing: names look like %q", pattern, option, names[:min(len(names), 3)])
		}
	}
	return found, nil
}

// kindOf returns a node's operator as users name it.
func kindOf(node *network.Node) string { return strings.TrimPrefix(node.Op, "vkquant.") }

func isOneOf(node *network.Node, kinds string) bool {
	return slices.Contains(strings.Fields(kinds), kindOf(node))
}

// passes reports whether a node's results stand for its first input.
func passes(node *network.Node) bool {
	return isOneOf(node, "Identity Cast CastLike Transpose Reshape Flatten Squeeze Unsqueeze Expand Tile Slice Split FakeQuantize")
}

// origin returns the value that another stands for.
func origin(n *network.Network, value string) string {
	for node := n.Producer(value); node != nil && passes(node); node = n.Producer(value) {
		value = node.Input(0)
	}
	return value
}

// role is what the readers of a constant make of it. Of several the greatest counts.
type role int

const (
	operand role = iota // of arithmetic, as a bias, a position table, a mask or an epsilon may be
	target              // what is subtracted, divided by or raised to
	layerWeight
	setting // a statistic, a scale or a limit
)

func roleOf(node *network.Node, input int) role {
	switch {
	case isOneOf(node, "BatchNormalization") && input > 2,
		isOneOf(node, "FakeQuantize Clip Pad Resize Dropout") && input > 0 && (node.Op != network.FakeQuantize || input != fake.Gamma),
		isOneOf(node, "QuantizeLinear DequantizeLinear QLinearConv QLinearMatMul Range Where Equal Less Greater LessOrEqual GreaterOrEqual"):
		return setting
	case isOneOf(node, "Sub Div Pow") && input > 0:
		return target
	case isOneOf(node, "Conv ConvTranspose Gemm MatMul Linear Embedding PRelu TrainBatchNorm"), strings.HasSuffix(node.Op, "Normalization"):
		return layerWeight
	}
	return operand
}

// isMask reports whether values hide something: by being vastly negative, or by being just 0 and 1.
func isMask(values []float32) bool {
	other := func(x float32) bool { return x != 0 && x != 1 }
	return slices.Min(values) <= -1e4 || !slices.ContainsFunc(values, other) && slices.Min(values) != slices.Max(values)
}

// mayTrain reports whether a constant holds some floats that are not packed.
func mayTrain(c *network.Constant) bool { return c.IsDense() && !slices.Contains(c.Shape, 0) }

// checkConstants looks for a NaN in those that do not train, which loss scaling would take for an overflow at every step.
func checkConstants(n *network.Network, weights []string) error {
	for _, name := range slices.Sorted(maps.Keys(n.Constants)) {
		if c := n.Constants[name]; c.Source != nil && !slices.Contains(c.Shape, 0) && !slices.Contains(weights, name) {
			values, err := c.Float32()
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			if i := slices.IndexFunc(values, codec.IsNaN); i >= 0 {
				return fmt.Errorf("element %d of %s is NaN", i, name)
			}
		}
	}
	return nil
}

// checkObservers refuses one that has no range and will not get one, since its tensor would silently stay float.
func checkObservers(n *network.Network) error {
	for _, node := range n.Nodes {
		state := []*network.Constant{n.Constants[node.Input(fake.StateA)], n.Constants[node.Input(fake.StateB)]}
		if node.Op != network.FakeQuantize || slices.Contains(state, nil) {
			continue
		}
		q, err := fake.Read(node)
		a, badA := state[0].Float32()
		b, badB := state[1].Float32()
		if err = cmp.Or(err, badA, badB); err != nil {
			return node.Blame(err)
		}
		if !q.Training || !q.Frozen || len(a) == 0 || len(b) == 0 {
			continue
		}
		if _, seen := q.Range(a[0], b[0]); !seen {
			return node.Blame(errors.New("training does not move its observer, which has seen no data: call flow.Calibrate first"))
		}
	}
	return nil
}

// chooseWeights returns the constants of n that train, sorted.
func chooseWeights(n *network.Network, opts Options) ([]string, error) {
	statistics := map[string]bool{}
	for _, node := range n.Nodes {
		if node.Op == "BatchNormalization" {
			statistics[origin(n, node.Input(3))], statistics[origin(n, node.Input(4))] = true, true
		}
	}
	candidates := slices.DeleteFunc(slices.Sorted(maps.Keys(n.Constants)), func(name string) bool {
		return n.Constants[name].Mutable || !mayTrain(n.Constants[name]) || statistics[name]
	})
	weights, err := matching("Weights", opts.Weights, candidates)
	if len(opts.Weights) == 0 {
		weights, err = likelyWeights(n, candidates)
	}
	if err != nil {
		return nil, err
	}
	frozen, err := matching("Freeze", opts.Freeze, candidates)
	if err != nil {
		return nil, err
	}
	slices.Sort(weights)
	if weights = slices.DeleteFunc(slices.Compact(weights), func(name string) bool { return slices.Contains(frozen, name) }); len(weights) == 0 {
		return nil, fmt.Errorf("output %s depends on no float weights that may train", n.Outputs[0].Name)
	}
	return weights, nil
}

func likelyWeights(n *network.Network, candidates []string) (weights []string, _ error) {
	roles := map[string]role{}
	for _, node := range slices.Backward(n.Nodes) {
		for i, in := range node.Inputs {
			roles[in] = max(roles[in], roleOf(node, i))
			if i == 0 && passes(node) || node.Op == "Concat" {
				for _, out := range node.Outputs {
					roles[in] = max(roles[in], roles[out])
				}
			}
		}
	}
	for _, name := range candidates {
		trains := roles[name] == layerWeight
		if roles[name] == operand {
			values, err := n.Constants[name].Float32()
			if err != nil {
				return nil, fmt.Errorf("%s: %w", name, err)
			}
			// One number is a literal, unless it is the bias of a layer with one output.
			trains = !isMask(values) && (len(values) > 1 || isBias(n, name))
		}
		if trains && !n.Constants[name].Literal {
			weights = append(weights, name)
		}
	}
	return weights, nil
}

// isBias reports whether a vector is added to a product.
func isBias(n *network.Network, name string) bool {
	return len(n.Constants[name].Shape) > 0 && slices.ContainsFunc(n.Readers(name), func(add *network.Node) bool {
		return add.Op == "Add" && slices.ContainsFunc(add.Inputs, func(in string) bool {
			return n.Producer(in) != nil && isOneOf(n.Producer(in), "MatMul Linear")
		})
	})
}
