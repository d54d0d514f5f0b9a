// Package network is a model as its author wrote it: ONNX's operators and a few of our own, free of sizes.
// The workflows rewrite networks, and package lower turns one into the graph that devices run.
package network

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Network lists nodes so that each follows those that give its inputs. Values go by name.
// It never changes once it is shared: a rewrite works on a Clone.
type Network struct {
	// Opset is the version of ONNX's operators that the nodes follow.
	Opset           int
	Inputs, Outputs []Port
	Constants       map[string]*Constant
	Nodes           []*Node
}

// Port is an input or an output. An output's Shape is only advice, and may be nil.
type Port struct {
	Name  string
	Elem  Elem
	Shape []Dim
}

// Dim is a fixed size, or a symbol that each run takes from its inputs.
type Dim struct {
	Size   int
	Symbol string
}

// Node applies an operator. Its Name is unique among nodes. An absent optional input or output is "".
type Node struct {
	Name, Op        string
	Inputs, Outputs []string
	Attrs           Attrs
}

// Our own operators. docs/networks.md defines them.
const (
	// Linear (x, w[, bias]) is x·wᵀ + bias, for w [outputs, inputs] in any format.
	Linear = "vkquant.Linear"
	// Embedding (table, ids) gives rows of a table in any format, rounded to its model type.
	Embedding = "vkquant.Embedding"
	// Quantize (x) takes its scales from x, for a Linear. Its attributes are code, a DType's name, and block, [rows, columns].
	Quantize = "vkquant.Quantize"
	// FakeQuantize (x, state…) quantizes and dequantizes for calibration and training.
	FakeQuantize = "vkquant.FakeQuantize"
)

// Input returns the name of an input, or "" if the node lacks it.
func (n *Node) Input(i int) string {
	if i < len(n.Inputs) {
		return n.Inputs[i]
	}
	return ""
}

// IsStandard reports whether the operator is ONNX's, not ours.
func (n *Node) IsStandard() bool { return !strings.Contains(n.Op, ".") }

// Blame puts the node's name and operator before an error.
func (n *Node) Blame(err error) error { return fmt.Errorf("node %s (%s): %w", n.Name, n.Op, err) }

// Clone returns a network whose lists and nodes may be changed. It shares the constants, which must be replaced instead.
func (n *Network) Clone() *Network {
	c := &Network{Opset: n.Opset, Inputs: slices.Clone(n.Inputs), Outputs: slices.Clone(n.Outputs), Constants: map[string]*Constant{}}
	maps.Copy(c.Constants, n.Constants)
	for _, node := range n.Nodes {
		c.Nodes = append(c.Nodes, &Node{node.Name, node.Op, slices.Clone(node.Inputs), slices.Clone(node.Outputs), maps.Clone(node.Attrs)})
	}
	return c
}

// Producer returns the node that gives a value, or nil.
func (n *Network) Producer(value string) *Node {
	if i := slices.IndexFunc(n.Nodes, func(node *Node) bool { return value != "" && slices.Contains(node.Outputs, value) }); i >= 0 {
		return n.Nodes[i]
	}
	return nil
}

// Readers returns the nodes that read a value.
func (n *Network) Readers(value string) []*Node {
	return slices.DeleteFunc(slices.Clone(n.Nodes), func(node *Node) bool { return !slices.Contains(node.Inputs, value) })
}

// IsOutput reports whether the network gives a value.
func (n *Network) IsOutput(value string) bool {
	return slices.ContainsFunc(n.Outputs, func(p Port) bool { return p.Name == value })
}

// Prune drops the nodes and constants that no output needs. Inputs stay.
func (n *Network) Prune() {
	needed := map[string]bool{}
	for _, p := range n.Outputs {
		needed[p.Name] = true
	}
	var kept []*Node
	for _, node := range slices.Backward(n.Nodes) {
		if slices.ContainsFunc(node.Outputs, func(name string) bool { return needed[name] }) {
			kept = append(kept, node)
			for _, name := range node.Inputs {
				needed[name] = name != ""
			}
		}
	}
	slices.Reverse(kept)
	n.Nodes = kept
	maps.DeleteFunc(n.Constants, func(name string, _ *Constant) bool { return !needed[name] })
}

// Has reports whether an input, a constant or a node's output has the name.
func (n *Network) Has(value string) bool {
	return n.Constants[value] != nil || n.Producer(value) != nil || slices.ContainsFunc(n.Inputs, func(p Port) bool { return p.Name == value })
}

// Fresh returns base, with a number after it if that is taken.
func Fresh(base string, taken func(name string) bool) string {
	name := base
	for count := 2; taken(name); count++ {
		name = fmt.Sprint(base, "_", count)
	}
	return name
}
