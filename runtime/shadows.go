package runtime

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/vkquant/vkquant/cpu/reference"
	"github.com/vkquant/vkquant/internal/excerpt"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/shadow"
	"github.com/vkquant/vkquant/tensor"
)

// shadows are the two whole runs beside the device's: of the same graph, and of the unquantized one.
// Nil shadows do nothing.
type shadows struct {
	same, exact *shadow.Shadow
	unquantized *ir.Graph // nil if there is none
	cpu         *Device   // nil against the reference
	inputs      map[string]*tensor.Tensor
}

// newShadows returns shadows that take weights from held where it has them.
func (s *Session) newShadows(against string, unquantized *ir.Graph, held map[string]tensor.Source) (_ *shadows, err error) {
	if against != "reference" && against != "cpu" {
		return nil, fmt.Errorf("a comparison is against reference or cpu, not %q", against)
	}
	ours := map[string]*ir.Node{}
	for _, n := range s.graph.Nodes {
		ours[n.Name] = n
	}
	for i := 0; unquantized != nil && i < len(unquantized.Nodes); i++ {
		n := unquantized.Nodes[i]
		if twin := ours[n.Name]; twin != nil && !slices.Equal(twin.Type.Shape, n.Type.Shape) {
			return nil, fmt.Errorf("%s is %v in the unquantized graph, and %v in the other", n.Name, n.Type, twin.Type)
		}
		_, input := n.Op.(ir.Input)
		if input && !slices.ContainsFunc(s.inputs, func(in *ir.Node) bool { return in.Name == n.Name && in.Type.Equal(n.Type) }) {
			return nil, fmt.Errorf("the unquantized graph takes %s (%v), and the other has no such input", n.Name, n.Type)
		}
	}
	h := &shadows{unquantized: unquantized}
	if against == "cpu" {
		if h.cpu, err = Open(Options{Device: "cpu", Threads: s.device.opts.Threads}); err != nil {
			return nil, err
		}
	}
	h.exact = shadow.New(h.evaluate)
	h.same = shadow.New(func(ctx context.Context, n *ir.Node, in []tensor.Source) (*tensor.Tensor, error) {
		for i, from := range n.Inputs {
			in[i] = cmp.Or(held[from.Name], in[i])
		}
		return h.evaluate(ctx, n, in)
	})
	return h, nil
}

// evaluate gives the CPU one node at a time, so that it never holds a model. Ops whose bits are the same on
// every device stay with the reference.
func (h *shadows) evaluate(ctx context.Context, n *ir.Node, in []tensor.Source) (*tensor.Tensor, error) {
	switch n.Op.(type) {
	case ir.Linear, ir.Attention, ir.RMSNorm, ir.LayerNorm, ir.RoPE, ir.Activate:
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
	var outputs []string
	for _, n := range g.Outputs {
		outputs = append(outputs, n.Name)
	}
	twin, err := ir.Prune(h.unquantized, outputs)
	if err != nil {
		return fmt.Errorf("the unquantized graph: %w", err)
	}
	h.exact.Start(twin, inputs)
	return nil
}

// step brings the shadows up to a step of the device, which wrote the values.
func (h *shadows) step(ctx context.Context, s *ir.Step, values []float32, tally func(string) *tally) error {
	if h == nil {
		return nil
	}
	for _, n := range h.same.Through(s.Name) {
		same, err := h.values(ctx, h.same, n, n.Name)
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
		if _, quantizes := n.Op.(ir.Quantize); quantizes {
			twin = n.Inputs[0].Name
		}
		exact, err := h.values(ctx, h.exact, n, twin)
		if err != nil {
			return fmt.Errorf("the unquantized graph: %w", err)
		}
		if len(exact) == len(same) {
			tally(n.Name).quantization.Add(same, exact)
		}
	}
	return nil
}

// values returns what a shadow wrote for the named node, which stands for n, or nil if it has no such value.
func (h *shadows) values(ctx context.Context, of *shadow.Shadow, n *ir.Node, name string) ([]float32, error) {
	t, err := of.Value(ctx, name)
	if t == nil || err != nil {
		return nil, err
	}
	var in []tensor.Source
	for _, from := range n.Inputs {
		in = append(in, h.inputs[from.Name])
	}
	return written(n.Op, t, in), nil
}

func (h *shadows) finish(ctx context.Context) error {
	if h == nil {
		return nil
	}
	return cmp.Or(h.same.Finish(ctx), h.exact.Finish(ctx))
}

func (h *shadows) close() { _ = h.cpu.Close() } // it holds nothing between nodes
