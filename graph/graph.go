// Package graph builds, opens and saves the networks that package runtime runs.
//
// Each method of a [Builder] adds a named node. The first mistake is kept and reported by [Builder.Build],
// so a network needs no error checks of its own. [Open] reads an ONNX file or a saved program instead.
package graph

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// Graph is a verified network. It never changes, and any number of sessions may load it.
type Graph ir.Sealed

func (g *Graph) network() *network.Network { return ir.NetworkOf((*ir.Sealed)(g)) }

// lowered returns what devices run, or nil if that depends on the sizes of the inputs.
func (g *Graph) lowered() *ir.Graph { return ir.Unseal((*ir.Sealed)(g)) }

// Dim is the length of an axis. The zero Dim, in the shape of an output, is a length that only a run can tell.
type Dim struct{ dim network.Dim }

// Size returns a fixed length.
func Size(n int) Dim { return Dim{network.Dim{Size: n}} }

// Symbol returns a length, such as a batch size, that each run takes from its inputs.
// It may be 0 only in a graph that works row by row, and only if it is the first axis wherever it appears.
func Symbol(name string) Dim { return Dim{network.Dim{Symbol: name}} }

// Size returns the fixed length, or 0 if there is none.
func (d Dim) Size() int { return d.dim.Size }

// Symbol returns the name of a symbolic length, or "".
func (d Dim) Symbol() string { return d.dim.Symbol }

// String gives the size, the symbol or a question mark.
func (d Dim) String() string {
	if d.Size() != 0 {
		return fmt.Sprint(d.Size())
	}
	return cmp.Or(d.Symbol(), "?")
}

// Port is an input or an output, as runs take or give it.
type Port struct {
	Name string
	// Type is F32 for floats of any width, and Int32 for integers and bools.
	Type tensor.DType
	// Shape is [1] for a scalar. It is nil for an output about which an ONNX file says nothing.
	Shape []Dim
}

func portOf(n *ir.Node) Port {
	p := Port{Name: n.Name, Type: n.Type.Format.Code}
	for _, d := range n.Type.Shape {
		p.Shape = append(p.Shape, Dim{network.Dim(d)})
	}
	return p
}

func dims(shape []network.Dim) (list []Dim) {
	for _, d := range shape {
		list = append(list, Dim{d})
	}
	return list
}

// Inputs lists what each run supplies.
func (g *Graph) Inputs() (ports []Port) {
	var nodes []*ir.Node
	if t := ir.TemplateOf((*ir.Sealed)(g)); t != nil {
		nodes = t.Inputs
	} else if g.lowered() != nil {
		nodes = g.lowered().Nodes
	}
	for _, n := range nodes {
		if _, ok := n.Op.(ir.Input); ok {
			ports = append(ports, portOf(n))
		}
	}
	return ports
}

// Outputs lists what a run gives.
func (g *Graph) Outputs() (ports []Port) {
	if g.lowered() != nil {
		for _, n := range g.lowered().Outputs {
			ports = append(ports, portOf(n))
		}
	} else if g.network() != nil {
		for _, out := range g.network().Outputs {
			p := Port{Name: out.Name, Type: tensor.Int32, Shape: dims(out.Shape)}
			if out.Elem.IsFloat() {
				p.Type = tensor.F32
			}
			if out.Shape != nil && len(out.Shape) == 0 {
				p.Shape = []Dim{Size(1)}
			}
			ports = append(ports, p)
		}
	}
	return ports
}

// Params returns the names of the graph's constants, sorted, but for those of ONNX's Constant nodes.
func (g *Graph) Params() []string {
	if g.network() == nil {
		return nil
	}
	constants := g.network().Constants
	return slices.DeleteFunc(slices.Sorted(maps.Keys(constants)), func(name string) bool { return constants[name].Literal })
}

// Param returns a copy of a constant. Floats keep their format, dense or packed. Integers and bools come as Int32.
func (g *Graph) Param(ctx context.Context, name string) (*tensor.Tensor, error) {
	n, err := g.whole(ctx)
	if err != nil {
		return nil, err
	}
	c := n.Constants[name]
	if c == nil {
		return nil, fmt.Errorf("the graph has no parameter %q", name)
	}
	if c.Source == nil {
		var words []int32
		for _, v := range c.Ints() {
			words = append(words, int32(min(max(v, math.MinInt32), math.MaxInt32)))
		}
		return tensor.FromInt32(words, c.Shape...), nil
	}
	t, err := slab.All(ctx, c.Source)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return t, nil
}

// Only returns the graph that gives just these of g's outputs, without the nodes, parameters and inputs that they do not need.
// It takes the loss and its labels off a trained network.
func (g *Graph) Only(outputs ...string) (*Graph, error) {
	whole, err := g.whole(context.Background())
	if err != nil {
		return nil, err
	}
	if len(outputs) == 0 {
		return nil, errNoOutputs
	}
	n := whole.Clone()
	n.Outputs = nil
	for _, name := range outputs {
		at := slices.IndexFunc(whole.Outputs, func(p network.Port) bool { return p.Name == name })
		switch {
		case at < 0:
			return nil, fmt.Errorf("the graph has no output %q", name)
		case n.IsOutput(name):
			return nil, fmt.Errorf("output %s is listed twice", name)
		}
		n.Outputs = append(n.Outputs, whole.Outputs[at])
	}
	n.Prune()
	n.Inputs = slices.DeleteFunc(n.Inputs, func(p network.Port) bool { return len(n.Readers(p.Name)) == 0 && !n.IsOutput(p.Name) })
	return seal(n)
}

var errNoOutputs = errors.New("a graph needs at least one output")

// whole returns the network for a method that needs one.
func (g *Graph) whole(ctx context.Context) (*network.Network, error) {
	switch {
	case ctx == nil:
		return nil, errors.New("the context is nil: pass context.Background()")
	case g.network() != nil:
		return g.network(), nil
	case g.lowered() != nil:
		return nil, errors.New("the graph belongs to a case or a language model, not to a network that was built or opened")
	}
	return nil, errors.New("the graph was not built")
}
