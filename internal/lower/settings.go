package lower

import (
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/tensor"
)

// firstSetting returns the place from which on the host must know a node's inputs, because they decide shapes or no device has the operator.
func firstSetting(node *network.Node) int {
	switch node.Op {
	case "ConstantOfShape", "Range", "Sin", "Cos":
		return 0
	case "Reshape", "Squeeze", "Unsqueeze", "Split", "Slice", "Expand", "Tile", "Pad", "Resize", "Dropout", "CumSum",
		"ReduceSum", "ReduceMax", "ReduceMin", "ReduceMean", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceProd":
		return 1
	}
	return len(node.Inputs)
}

// settings returns the inputs whose contents, not only their shapes, a lowering must know.
func settings(n *network.Network) (names []string) {
	needed := map[string]bool{}
	for _, node := range slices.Backward(n.Nodes) {
		inputs := node.Inputs[min(firstSetting(node), len(node.Inputs)):]
		if node.Op != "Shape" && node.Op != "Size" && slices.ContainsFunc(node.Outputs, func(name string) bool { return needed[name] }) {
			if inputs = node.Inputs; node.Op == "CastLike" {
				inputs = []string{node.Input(0)}
			}
		}
		for _, name := range inputs {
			needed[name] = name != ""
		}
	}
	for _, port := range n.Inputs {
		if needed[port.Name] {
			names = append(names, port.Name)
		}
	}
	return names
}

// maxSetting keeps data, such as an image, from being computed on the host. An operator that needs it to be known then fails.
const maxSetting = 4096

// settled returns n with Constant nodes in place of some inputs.
func settled(n *network.Network, contents map[string]*tensor.Tensor) *network.Network {
	n = n.Clone()
	n.Inputs = slices.DeleteFunc(n.Inputs, func(port network.Port) bool {
		t := contents[port.Name]
		if t == nil || ir.Count(t.Shape) > maxSetting {
			return false
		}
		c := &network.Constant{Elem: port.Elem, Shape: t.Shape[:len(port.Shape)], Source: t}
		if !port.Elem.IsFloat() {
			c = network.Integers(port.Elem, widen(codec.View[int32](t.Data)), c.Shape...)
		}
		n.Nodes = slices.Insert(n.Nodes, 0, &network.Node{Name: port.Name, Op: "Constant", Outputs: []string{port.Name}, Attrs: network.Attrs{"value": c}})
		return true
	})
	return n
}
