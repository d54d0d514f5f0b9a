package lower

import (
	"fmt"
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/network"
)

// Seal returns n in the form that a session loads: a graph if its sizes are fixed, and otherwise a template,
// whose faults that depend on sizes show at its first run.
func Seal(n *network.Network) (*ir.Sealed, error) {
	table := operators()
	for _, node := range n.Nodes {
		if _, known := table[node.Op]; !known {
			return nil, fmt.Errorf("node %s (%s): the operator is not supported", node.Name, node.Op)
		}
	}
	t := Template(n)
	shapes := map[string][]int{}
	for _, in := range t.Inputs {
		if shapes[in.Name] = in.Type.Sizes(); slices.Contains(shapes[in.Name], 0) {
			return ir.SealNetwork(n, nil, t), nil
		}
	}
	g, err := t.Lower(shapes)
	if err != nil {
		return nil, err
	}
	return ir.SealNetwork(n, g, nil), nil
}

// Template returns the template that lowers n for each size.
func Template(n *network.Network) *ir.Template {
	t := &ir.Template{Lower: func(shapes map[string][]int) (*ir.Graph, error) { return Lower(n, shapes) }}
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
