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
	shapes, symbolic := trialShapes(t, least)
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

// least is the least size that nothing broadcasts from.
const least = 2

// trialShapes returns the shapes of the inputs, with the least size for leading symbols and another for the rest.
func trialShapes(t *ir.Template, inner int) (shapes map[string][]int, symbolic bool) {
	shapes = map[string][]int{}
	for _, in := range t.Inputs {
		shapes[in.Name] = in.Type.Sizes()
		for axis, size := range shapes[in.Name] {
			if size > 0 {
				continue
			}
			if shapes[in.Name][axis], symbolic = inner, true; slices.ContainsFunc(t.Inputs, func(n *ir.Node) bool { return n.Type.Shape[0] == in.Type.Shape[axis] }) {
				shapes[in.Name][axis] = least
			}
		}
	}
	return shapes, symbolic
}

// Ranked returns n with the number of axes of each output that has no shape, if n can be lowered at some usual size.
func Ranked(n *network.Network) *network.Network {
	if !slices.ContainsFunc(n.Outputs, func(p network.Port) bool { return p.Shape == nil }) {
		return n
	}
	// One more axis tells a scalar from a vector.
	probe := n.Clone()
	for i, port := range n.Outputs {
		name := network.Fresh(port.Name, probe.Has)
		probe.Nodes = append(probe.Nodes, &network.Node{Name: name, Op: "Unsqueeze", Inputs: []string{port.Name}, Outputs: []string{name}, Attrs: network.Attrs{"axes": []int{0}}})
		probe.Outputs[i].Name = name
	}
	for _, size := range []int{least, 32, 224, 256} {
		shapes, _ := trialShapes(Template(n), size)
		g, err := Lower(probe, shapes)
		if err != nil {
			continue
		}
		n = n.Clone()
		for i, out := range g.Outputs {
			if n.Outputs[i].Shape == nil {
				n.Outputs[i].Shape = make([]network.Dim, len(out.Type.Shape)-1)
			}
		}
		break
	}
	return n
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
