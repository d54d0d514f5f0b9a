package runtime

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/excerpt"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/reference"
	"github.com/vkquant/vkquant/internal/shadow"
	"github.com/vkquant/vkquant/tensor"
)

// shadows are the two whole runs beside the device's: of the same graph, and of the unquantized one.
// Nil shadows do nothing.
type shadows struct {
	same, exact *shadow.Shadow
	unquantized *Session // never loaded, and nil if there is none
	// authored holds the names that the unquantized graph's author gave, or is nil if that is all of them.
	// The names that lowering adds may stand for other things in the two graphs.
	authored map[string]bool
	cpu      *Device // nil against the reference
	inputs   map[string]*tensor.Tensor
}

// newShadows returns shadows that start from the variables, and take weights from held where it has them.
func (s *Session) newShadows(against string, unquantized *graph.Graph, variables map[string]*tensor.Tensor, held map[string]tensor.Source) (_ *shadows, err error) {
	if against != "reference" && against != "cpu" {
		return nil, fmt.Errorf("a comparison is against reference or cpu, not %q", against)
	}
	h := &shadows{authored: authoredNames(unquantized)}
	if unquantized != nil {
		if h.unquantized, err = s.device.newSession(unquantized); err != nil {
			return nil, fmt.Errorf("the unquantized graph: %w", err)
		}
	}
	if against == "cpu" {
		if h.cpu, err = Open(Options{Device: "cpu", Threads: s.device.opts.Threads}); err != nil {
			return nil, err
		}
	}
	h.exact = shadow.New(variables, h.evaluate)
	h.same = shadow.New(variables, func(ctx context.Context, n *ir.Node, in []tensor.Source) (*tensor.Tensor, error) {
		for i, from := range n.Inputs {
			in[i] = cmp.Or(held[from.Name], in[i])
		}
		return h.evaluate(ctx, n, in)
	})
	return h, nil
}

func authoredNames(g *graph.Graph) map[string]bool {
	n := ir.NetworkOf((*ir.Sealed)(g))
	if n == nil {
		return nil
	}
	names := map[string]bool{}
	for _, node := range n.Nodes {
		names[node.Name] = true
	}
	for _, port := range slices.Concat(n.Inputs, n.Outputs) {
		names[port.Name] = true
	}
	return names
}

// evaluate gives the CPU one node at a time, so that it never holds a model. Ops whose bits are the same on
// every device stay with the reference.
func (h *shadows) evaluate(ctx context.Context, n *ir.Node, in []tensor.Source) (*tensor.Tensor, error) {
	switch n.Op.(type) {
	case ir.Linear, ir.Attention, ir.RMSNorm, ir.LayerNorm, ir.RoPE, ir.Activate, ir.Conv, ir.MatMul:
		if _, shape := in[0].Describe(); h.cpu == nil || shape[0] == 0 {
			break
		}
		e := excerpt.Excerpt{Nodes: []*ir.Node{n}, Values: map[string]tensor.Source{}}
		for i, from := range n.Inputs {
			e.Values[from.Name] = in[i]
		}
		g, inputs, err := e.Graph()
		if err != nil {
			return nil, err
		}
		outputs, err := h.cpu.Run(ctx, seal(g), inputs)
		return outputs[n.Name], err
	}
	return reference.Stream(ctx, n.Op, in)
}

func (h *shadows) start(g *ir.Graph, inputs map[string]*tensor.Tensor) error {
	if h == nil {
		return nil
	}
	h.inputs = inputs
	h.same.Start(g, inputs)
	if h.unquantized == nil {
		return nil
	}
	twin, err := h.twin(g, inputs)
	if err != nil {
		return fmt.Errorf("the unquantized graph: %w", err)
	}
	h.exact.Start(twin, inputs)
	return nil
}

// twin returns the part of the unquantized graph that stands for g.
func (h *shadows) twin(g *ir.Graph, inputs map[string]*tensor.Tensor) (*ir.Graph, error) {
	taken, outputs := map[string]*tensor.Tensor{}, []string(nil)
	for _, n := range h.unquantized.inputs {
		taken[n.Name] = inputs[n.Name]
	}
	for _, n := range g.Outputs {
		outputs = append(outputs, n.Name)
	}
	twin, err := h.unquantized.checkedGraphFor(taken, outputs)
	if err != nil {
		return nil, err
	}
	// Indices were checked against the tables of g alone.
	for _, n := range twin.Nodes {
		if _, constant := n.Op.(ir.Param); constant {
			if ours := g.Find(n.Name); ours != nil && ir.Count(ours.Type.Sizes()) != ir.Count(n.Type.Sizes()) {
				return nil, fmt.Errorf("%s is %v there, and %v in the other", n.Name, n.Type, ours.Type)
			}
		}
	}
	return twin, nil
}

// step brings the shadows up to a step of the device, which wrote the values.
func (h *shadows) step(ctx context.Context, s *ir.Step, values []float32, tally func(string) *tally) error {
	if h == nil {
		return nil
	}
	for _, n := range h.same.Through(s.Name) {
		same, shape, err := h.values(ctx, h.same, n, n.Name)
		if err != nil {
			return err
		}
		if n.Type.Format == ir.Index {
			continue // the distance between two indices means nothing
		}
		for i := 0; n.Name == s.Name && i < len(s.Origins); i++ {
			tally(s.Origins[i]).drift.Add(values, same)
		}
		twin := n.Name
		if n.Type.Format.Quantized() {
			twin = n.Inputs[0].Name
		}
		if h.authored != nil && !h.authored[twin] {
			continue
		}
		exact, exactShape, err := h.values(ctx, h.exact, n, twin)
		if err != nil {
			return fmt.Errorf("the unquantized graph: %w", err)
		}
		if slices.Equal(exactShape, shape) {
			tally(n.Name).quantization.Add(same, exact)
		}
	}
	return nil
}

// values returns what a shadow wrote for the named node, which stands for n, and its shape. They are nil if it has no such value.
func (h *shadows) values(ctx context.Context, of *shadow.Shadow, n *ir.Node, name string) ([]float32, []int, error) {
	t, err := of.Value(ctx, name)
	if t == nil || err != nil {
		return nil, nil, err
	}
	var in []tensor.Source
	for _, from := range n.Inputs {
		in = append(in, h.inputs[from.Name])
	}
	return written(n.Op, t, in), t.Shape, nil
}

func (h *shadows) finish(ctx context.Context) error {
	if h == nil {
		return nil
	}
	return cmp.Or(h.same.Finish(ctx), h.exact.Finish(ctx))
}

func (h *shadows) close() { _ = h.cpu.Close() } // it holds nothing between nodes
