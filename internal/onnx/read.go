// Package onnx converts between ONNX files and networks.
package onnx

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	file "github.com/vkquant/vkquant/internal/format/onnx"
	"github.com/vkquant/vkquant/internal/network"
)

// oldestOpset is the one that brought the quantization operators.
const oldestOpset = 10

// Read returns the network in a file, without what its outputs do not need. An error names the file.
// Whether its operators are supported is for package lower to say.
func Read(path string) (*network.Network, error) {
	m, err := file.Read(path)
	if err != nil {
		return nil, err
	}
	r := reader{path, &network.Network{Constants: map[string]*network.Constant{}}}
	for _, step := range []func(*file.Model) error{r.opset, r.initializers, r.ports, r.nodes} {
		if err := step(m); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	r.net.Prune()
	return r.net, nil
}

type reader struct {
	path string
	net  *network.Network
}

func isStandard(domain string) bool { return domain == "" || domain == "ai.onnx" }

func (r reader) opset(m *file.Model) error {
	for _, set := range m.Opsets {
		if isStandard(set.Domain) {
			r.net.Opset = set.Version
		}
	}
	switch {
	case r.net.Opset == 0:
		return fmt.Errorf("it uses the domain %s, but only ONNX's standard operators are supported", m.Opsets[0].Domain)
	case r.net.Opset < oldestOpset:
		return fmt.Errorf("opset %d is too old: convert the model to %d or later with onnx.version_converter", r.net.Opset, oldestOpset)
	}
	return nil
}

func (r reader) initializers(m *file.Model) (err error) {
	if m.Graph.Sparse != nil {
		return errors.New("sparse initializers are not supported")
	}
	for _, t := range m.Graph.Initializers {
		if t.Name == "" || r.net.Constants[t.Name] != nil {
			return fmt.Errorf("each tensor needs a name of its own, which %q is not", t.Name)
		}
		if r.net.Constants[t.Name], err = constantOf(&t, r.path); err != nil {
			return fmt.Errorf("tensor %s: %w", t.Name, err)
		}
	}
	return nil
}

func (r reader) ports(m *file.Model) error {
	for _, v := range m.Graph.Inputs {
		if r.net.Constants[v.Name] != nil {
			continue // an initializer, which older files must list here too
		}
		port, err := portOf(v)
		if err == nil && (port.Shape == nil || port.Elem == 0) {
			err = errors.New("it needs an element type and a shape, even if the sizes are symbols")
		}
		if err != nil {
			return fmt.Errorf("input %s: %w", v.Name, err)
		}
		r.net.Inputs = append(r.net.Inputs, port)
	}
	for _, v := range m.Graph.Outputs {
		port, err := portOf(v)
		if err != nil {
			return fmt.Errorf("output %s: %w", v.Name, err)
		}
		if !r.net.IsOutput(v.Name) {
			r.net.Outputs = append(r.net.Outputs, port)
		}
	}
	if len(r.net.Outputs) == 0 {
		return errors.New("the graph has no outputs")
	}
	return nil
}

// portOf gives each size that is unknown a symbol of its own.
func portOf(v file.Value) (network.Port, error) {
	t := cmp.Or(v.Type.Tensor, &file.TensorType{})
	port := network.Port{Name: v.Name, Elem: network.Elem(t.Elem)}
	if t.Shape != nil {
		port.Shape = []network.Dim{}
		for axis, d := range t.Shape.Dims {
			if d.Size > 0 {
				d.Symbol = ""
			} else if d.Size = 0; slices.Contains([]string{"", "?", "-1", "None"}, d.Symbol) {
				d.Symbol = fmt.Sprintf("%s_%d", v.Name, axis)
			}
			port.Shape = append(port.Shape, network.Dim(d))
		}
	}
	if t.Elem == 0 {
		return port, nil
	}
	return port, checkElem(port.Elem)
}

func (r reader) nodes(m *file.Model) error {
	nodes := make([]*network.Node, len(m.Graph.Nodes))
	for i, name := range nodeNames(m.Graph.Nodes) {
		from := m.Graph.Nodes[i]
		nodes[i] = &network.Node{Name: name, Op: from.Op, Inputs: from.Inputs, Outputs: from.Outputs, Attrs: network.Attrs{}}
		if err := r.attributes(nodes[i], from); err != nil {
			return nodes[i].Blame(err)
		}
	}
	nodes, err := ordered(r.net, nodes)
	for _, node := range nodes {
		if c := r.constant(node); c != nil {
			r.net.Constants[node.Outputs[0]] = c
		} else {
			r.net.Nodes = append(r.net.Nodes, node)
		}
	}
	return err
}

// nodeNames names a node that has no name after its first output, and numbers the names that repeat.
func nodeNames(nodes []file.Node) []string {
	names, taken := make([]string, len(nodes)), map[string]bool{"": true}
	for i, node := range nodes {
		if !taken[node.Name] {
			names[i], taken[node.Name] = node.Name, true
		}
	}
	for i, node := range nodes {
		if names[i] == "" {
			names[i] = network.Fresh(cmp.Or(node.Name, cmp.Or(node.Outputs...), node.Op), func(name string) bool { return taken[name] })
			taken[names[i]] = true
		}
	}
	return names
}

func (r reader) attributes(node *network.Node, from file.Node) (err error) {
	if !isStandard(from.Domain) || !node.IsStandard() {
		return fmt.Errorf("the operator is not supported: it is of the domain %q, not one of ONNX's own", from.Domain)
	}
	for _, a := range from.Attributes {
		switch a.Type {
		case file.FloatAttribute:
			node.Attrs[a.Name] = *cmp.Or(a.Float, new(float32))
		case file.IntAttribute:
			node.Attrs[a.Name] = *cmp.Or(a.Int, new(int))
		case file.StringAttribute:
			node.Attrs[a.Name] = *cmp.Or(a.String, new(string))
		case file.FloatsAttribute:
			node.Attrs[a.Name] = a.Floats
		case file.IntsAttribute:
			node.Attrs[a.Name] = a.Ints
		case file.StringsAttribute:
			node.Attrs[a.Name] = a.Strings
		case file.TensorAttribute:
			if node.Attrs[a.Name], err = constantOf(cmp.Or(a.Tensor, &file.Tensor{}), r.path); err != nil {
				return fmt.Errorf("tensor %s: %w", cmp.Or(node.Outputs...), err)
			}
		case file.GraphAttribute:
			return fmt.Errorf("the operator is not supported: its attribute %s is a subgraph", a.Name)
		default:
			return fmt.Errorf("the attribute %s is of type %d, which is not supported", a.Name, a.Type)
		}
	}
	return nil
}

// constant returns what a node gives if it only names a constant, or nil. Rewrites look for weights among the constants.
func (r reader) constant(node *network.Node) *network.Constant {
	switch {
	case len(node.Outputs) != 1:
	case node.Op == "Identity":
		return r.net.Constants[node.Input(0)]
	case node.Op == "Constant":
		if c := node.Literal(); c != nil {
			c.Literal = true
			return c
		}
	}
	return nil
}
