package runtime

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/graphfile"
	"github.com/vkquant/vkquant/internal/hostmem"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// Case is a graph and the inputs for one run of it: what [Device.Compare] and [Device.Profile] take.
type Case struct {
	Graph  *graph.Graph
	Inputs map[string]*tensor.Tensor
	// Unquantized is the default for [CompareOptions]. It may be nil, and is not saved.
	Unquantized *graph.Graph
	// Scheme is the resolved scheme of an [Op]. It is not saved.
	Scheme string
	// Note says where the case came from.
	Note string
}

var errNoCase = errors.New("the case is nil")

// ReadCase reads a file that [Case.Save] wrote.
func ReadCase(path string) (*Case, error) {
	f, err := graphfile.Read(path)
	if err != nil {
		return nil, err
	}
	return &Case{Graph: seal(f.Graph), Inputs: f.Inputs, Note: f.Note}, nil
}

// Save writes the case, with its weights, to a safetensors file. An existing file is replaced only by a whole new one.
// A network is saved as it runs on inputs of these sizes.
func (c *Case) Save(ctx context.Context, path string) error {
	if ctx == nil {
		return errNilContext
	}
	g, err := c.lowered()
	if err != nil {
		return err
	}
	return graphfile.Write(ctx, path, graphfile.File{Graph: g, Inputs: c.Inputs, Note: c.Note})
}

// lowered returns the case's graph, which a template makes for its inputs.
func (c *Case) lowered() (*ir.Graph, error) {
	if c == nil {
		return nil, errNoCase
	}
	if g := unseal(c.Graph); g != nil {
		return g, nil
	}
	s, err := new(Device).newSession(c.Graph)
	if err != nil {
		return nil, err
	}
	return s.checkedGraphFor(c.Inputs, s.outputs)
}

func (d *Device) loadCase(ctx context.Context, c *Case) (*Session, error) {
	g, err := c.lowered()
	if err != nil {
		return nil, err
	}
	if need, free := c.hostBytes(g), float64(hostmem.Available()); free > 0 && need > free {
		return nil, fmt.Errorf("%w: the case needs about %.1f GB, but the host has %.1f GB free", ErrOutOfMemory, need/1e9, free/1e9)
	}
	return d.Load(ctx, c.Graph)
}

// hostBytes estimates the memory for checking the case's values, which a small file can make vast. That is a few copies
// of each that is live, and a few more of the one being checked, with its bounds.
func (c *Case) hostBytes(g *ir.Graph) (peak float64) {
	sizes, readers := map[string]int{}, map[*ir.Node]int{}
	for _, n := range g.Nodes {
		for _, in := range n.Inputs {
			readers[in]++
		}
		if t := c.Inputs[n.Name]; t != nil && len(t.Shape) == len(n.Type.Shape) {
			for axis, d := range n.Type.Shape {
				sizes[d.Symbol] = max(sizes[d.Symbol], t.Shape[axis])
			}
		}
	}
	for _, n := range g.Outputs {
		readers[n]++
	}
	live, bytes := 0.0, map[*ir.Node]float64{}
	for _, n := range g.Nodes {
		size, patches := 4.0, 0.0
		for _, d := range n.Type.Shape {
			size *= float64(cmp.Or(d.Size, sizes[d.Symbol], 1))
		}
		switch op := n.Op.(type) {
		case ir.Param, ir.Store:
			size = 0
		case ir.State:
			size = 4 * ir.PageSize * float64(op.Cols)
		case ir.Conv:
			bytes[n], patches = size, float64(op.Window.Taps())*float64(n.Inputs[0].Type.Width().Size+2)
		case ir.Pool:
			bytes[n], patches = size, float64(op.Window.Taps())*2
		default:
			bytes[n] = size
		}
		live += size
		// A window's check also holds eight bytes for each thing under it, in each place.
		peak = max(peak, 3*live+5*size+2*patches*size/float64(max(n.Type.Width().Size, 1)))
		for _, in := range n.Inputs {
			if readers[in]--; readers[in] == 0 {
				live -= bytes[in]
			}
		}
	}
	return peak
}

// runner returns a function that runs the case on its session.
func (c *Case) runner(s *Session) func(context.Context) error {
	outputs := map[string]*tensor.Tensor{}
	for _, name := range s.outputs {
		outputs[name] = &tensor.Tensor{}
	}
	return func(ctx context.Context) error { return s.RunInto(ctx, c.Inputs, outputs) }
}
