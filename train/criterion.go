package train

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/lower"
	"github.com/vkquant/vkquant/internal/network"
)

// criterionScope starts the names of a criterion's nodes, so that they may be those of the model's.
const criterionScope = "#criterion."

// criterion is a second network that makes the loss from a model's outputs. The two are joined only once they are
// lowered, since they may follow different opsets.
type criterion struct {
	*ir.Template
	// reads lists the model's outputs that it takes, and own holds its inputs that the model knows nothing of.
	reads []network.Port
	own   []*ir.Node
}

func newCriterion(n, model *network.Network) (*criterion, error) {
	c := &criterion{Template: lower.Template(n)}
	for _, in := range c.Inputs {
		switch {
		case model.IsOutput(in.Name):
			c.reads = append(c.reads, network.Port{Name: in.Name})
		case !slices.Contains(namesOf(model.Inputs), in.Name):
			c.own = append(c.own, in)
		}
	}
	if len(c.reads) == 0 {
		return nil, fmt.Errorf("the criterion must have an input with the name of one of the outputs %v, but has %v", namesOf(model.Outputs), namesOf(n.Inputs))
	}
	return c, nil
}

// after returns the model's graph followed by the criterion's, for inputs of these shapes.
func (c *criterion) after(model *ir.Graph, shapes map[string][]int) (*ir.Graph, error) {
	shapes, symbols, sources := maps.Clone(shapes), map[string]int{}, map[string]*ir.Node{}
	for _, in := range c.Inputs {
		given := ir.Type{Format: in.Type.Format, Shape: ir.Fixed(shapes[in.Name]...)}
		if !slices.Contains(c.own, in) {
			sources[in.Name] = cmp.Or(model.Find(exit(in.Name)), model.Find(in.Name))
			given = sources[in.Name].Type
		}
		shapes[in.Name] = given.Sizes()
		want := ir.Type{Format: in.Type.Format, Shape: slices.Clone(in.Type.Shape)}
		for axis, d := range want.Shape {
			if d.Symbol != "" && axis < len(given.Shape) {
				symbols[d.Symbol] = cmp.Or(symbols[d.Symbol], given.Shape[axis].Size)
				want.Shape[axis] = ir.Dim{Size: symbols[d.Symbol]}
			}
		}
		if !given.Equal(want) {
			return nil, fmt.Errorf("the criterion's input %s must be %v, not %v", in.Name, want, given)
		}
	}
	tail, err := c.Lower(shapes)
	if err != nil {
		return nil, fmt.Errorf("the criterion: %w", err)
	}
	// Both graphs are newly made, so they may be changed.
	for _, n := range tail.Nodes {
		if _, input := n.Op.(ir.Input); !input {
			n.Name = criterionScope + n.Name
		} else if sources[n.Name] != nil {
			continue
		} else if model.Find(n.Name) != nil {
			return nil, fmt.Errorf("the criterion's input %s has the name of a node that is no input or output of the graph", n.Name)
		}
		for i, in := range n.Inputs {
			n.Inputs[i] = cmp.Or(sources[in.Name], in)
		}
		model.Nodes = append(model.Nodes, n)
	}
	model.Outputs = append(model.Outputs, tail.Outputs...)
	return model, nil
}
