package graph

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/vkquant/vkquant/internal/network"
)

// String prints the inputs, the parameters and then one node a line.
func (g *Graph) String() string {
	n := g.network()
	if n == nil {
		if g.lowered() == nil {
			return ""
		}
		return g.lowered().String()
	}
	var s strings.Builder
	for _, p := range n.Inputs {
		fmt.Fprintf(&s, "input %s: %v %v\n", p.Name, p.Elem, dims(p.Shape))
	}
	for _, name := range g.Params() {
		fmt.Fprintf(&s, "param %s: %s\n", name, describe(n.Constants[name]))
	}
	literals := map[string]string{"": "_"}
	for _, node := range n.Nodes {
		var operands []string
		for _, name := range node.Inputs {
			if text, ok := literals[name]; ok {
				name = text
			}
			operands = append(operands, name)
		}
		for _, key := range slices.Sorted(maps.Keys(node.Attrs)) {
			text := describe(node.Attrs[key])
			if key == "to" {
				text = network.Elem(network.Attr(node, key, 0)).String()
			}
			operands = append(operands, key+"="+text)
		}
		if node.Op == "Constant" && len(operands) == 1 && len(node.Outputs) == 1 && !n.IsOutput(node.Outputs[0]) {
			_, literals[node.Outputs[0]], _ = strings.Cut(operands[0], "=")
			continue
		}
		fmt.Fprintf(&s, "%s = %s(%s)", strings.Join(node.Outputs, ", "), strings.TrimPrefix(node.Op, "vkquant."), strings.Join(operands, ", "))
		if !slices.Contains(node.Outputs, node.Name) { // skip patterns match the node's name
			fmt.Fprintf(&s, " # %s", node.Name)
		}
		s.WriteByte('\n')
	}
	for _, p := range n.Outputs {
		fmt.Fprintf(&s, "output %s: %v %v\n", p.Name, p.Elem, dims(p.Shape))
	}
	return s.String()
}

// describe spells an attribute. Of a tensor it gives the type, unless that is a few integers.
func describe(attribute any) string {
	c, ok := attribute.(*network.Constant)
	switch {
	case !ok:
		return fmt.Sprint(attribute)
	case c.Source != nil:
		format, _ := c.Source.Describe()
		return fmt.Sprint(format, " ", c.Shape)
	case len(c.Shape) <= 1 && len(c.Ints()) <= 8:
		return fmt.Sprint(c.Elem, " ", c.Shape, " = ", c.Ints())
	}
	return fmt.Sprint(c.Elem, " ", c.Shape)
}
