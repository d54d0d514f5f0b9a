package lower

import (
	"errors"
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/tensor"
)

// Seal returns n in the form that a session loads. That is one graph if its sizes are fixed or it works row by row,
// and otherwise a template, whose faults that depend on sizes show at its first run.
func Seal(n *network.Network) (*ir.Sealed, error) {
	table := operators()
	for _, node := range n.Nodes {
		if _, known := table[node.Op]; !known {
			return nil, node.Blame(errors.New("the operator is not supported"))
		}
	}
	t := Template(n)
	if len(t.Settings) > 0 {
		return ir.SealNetwork(n, nil, t), nil
	}
	shapes, symbolic := trialShapes(t)
	if symbolic {
		if g := byRows(n, t, shapes); g != nil {
			return ir.SealNetwork(n, g, nil), nil
		}
		return ir.SealNetwork(n, nil, t), nil
	}
	g, err := t.Lower(shapes)
	if err != nil {
		return nil, err
	}
	return ir.SealNetwork(n, g, nil), nil
}

// trialShapes returns the shapes of the inputs, with a size for symbols that nothing broadcasts from.
func trialShapes(t *ir.Template) (shapes map[string][]int, symbolic bool) {
	shapes = map[string][]int{}
	for _, in := range t.Inputs {
		shapes[in.Name] = in.Type.Sizes()
		for axis, size := range shapes[in.Name] {
			if size == 0 {
				shapes[in.Name][axis], symbolic = 2, true
			}
		}
	}
	return shapes, symbolic
}

// byRows returns one graph for all sizes, or nil if there is none. It lowers n at trial sizes and replays the result
// with the symbols, so the type rules refuse whatever held at those sizes alone.
func byRows(n *network.Network, t *ir.Template, shapes map[string][]int) *ir.Graph {
	// Others may read a size, or vanish at a trial size, as a Slice does.
	blind := []string{
		network.Linear, network.Embedding, network.Quantize, "Gemm", "MatMul", "RMSNormalization", "LayerNormalization",
		"Add", "Mul", "Swish", "Gelu", "ArgMax", "Cast", "Identity",
	}
	if slices.ContainsFunc(n.Nodes, func(node *network.Node) bool { return !slices.Contains(blind, node.Op) }) {
		return nil
	}
	trial, err := t.Lower(shapes)
	if err != nil {
		return nil
	}
	var b ir.Builder
	replayed := map[*ir.Node]*ir.Node{}
	replay := func(nodes []*ir.Node) (list []*ir.Node) {
		for _, node := range nodes {
			list = append(list, replayed[node])
		}
		return list
	}
	for _, node := range trial.Nodes {
		like := node
		if _, copies := node.Op.(ir.Reshape); copies && node.Type.Equal(node.Inputs[0].Type) && !ir.IsLeaf(node.Inputs[0].Op) {
			like = node.Inputs[0] // two outputs are the same
		}
		op := like.Op
		switch op.(type) {
		case ir.Input:
			op = t.Inputs[slices.IndexFunc(t.Inputs, func(in *ir.Node) bool { return in.Name == node.Name })].Op
		case ir.Param, ir.Linear, ir.Embedding, ir.Quantize, ir.RMSNorm, ir.LayerNorm, ir.Add, ir.Mul, ir.Activate, ir.ArgMax:
		default:
			return nil
		}
		replayed[node] = b.Add(node.Name, op, replay(like.Inputs)...)
	}
	g, _ := b.Finish(replay(trial.Outputs)...)
	return g
}

// Template returns the template that lowers n for each size.
func Template(n *network.Network) *ir.Template {
	t := &ir.Template{
		Lower:    func(shapes map[string][]int) (*ir.Graph, error) { return Lower(n, shapes) },
		Settings: settings(n),
		Settle:   func(contents map[string]*tensor.Tensor) *ir.Template { return Template(settled(n, contents)) },
	}
	for _, port := range n.Inputs {
		in := ir.Input{Type: ir.Type{Format: formatOf(port.Elem), Shape: ir.Fixed(1)}}
		for axis, d := range port.Shape {
			in.Type.Shape = append(in.Type.Shape[:axis], ir.Dim(d))
		}
		t.Inputs = append(t.Inputs, &ir.Node{Name: port.Name, Op: in, Type: in.Type})
	}
	for _, port := range n.Outputs {
		t.Outputs = append(t.Outputs, port.Name)
	}
	return t
}
