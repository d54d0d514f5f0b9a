// Package plant spoils one node's result on a real device, for tests of what should find the fault.
package plant

import (
	"context"
	"math"
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/reference"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// Fault returns what a wrong kernel would add to one sum of a product. Last says that w is the last row of the weights.
type Fault func(x, w []float64, last bool) float64

// Faults returns what kernels get wrong, by name.
func Faults() map[string]Fault {
	return map[string]Fault{
		"wrong scale": func(x, w []float64, last bool) float64 {
			if !last {
				return 0
			}
			return dot(x[:32], w[:32], exactly) / 4 // of one group in one row
		},
		"dropped tail": func(x, w []float64, _ bool) float64 { return -x[len(x)-1] * w[len(w)-1] },
		"f16 sums": func(x, w []float64, _ bool) float64 {
			return dot(x, w, func(v float64) float64 { return float64(tensor.F16.Round(float32(v))) }) - dot(x, w, exactly)
		},
		"one NaN": func(_, _ []float64, last bool) float64 {
			if !last {
				return 0
			}
			return math.NaN()
		},
	}
}

func exactly(v float64) float64 { return v }

func dot(x, w []float64, round func(float64) float64) (sum float64) {
	for i := range x {
		sum = round(sum + x[i]*w[i])
	}
	return sum
}

// InLinear returns a context under which a comparison's device has the fault in the named Linear, fused or not.
func InLinear(ctx context.Context, node string, fault Fault) context.Context {
	return Change(ctx, node, func(s *ir.Step, probe ir.Probe, result []float32) error {
		in, err := probe.Read(s.Inputs[0])
		if err != nil {
			return err
		}
		x, err := slab.Exact(nil, in)
		if err != nil {
			return err
		}
		n, k := s.Inputs[1].Layout.Rows, s.Inputs[1].Layout.Cols
		return slab.ExactRows(ctx, s.Inputs[1].Source, len(x), func(col int, _ *tensor.Tensor, w []float64) {
			for r := range len(x) / k {
				result[r*n+col] += float32(fault(x[r*k:][:k], w, col == n-1 && r == len(x)/k-1))
			}
		})
	})
}

// Change returns a context under which change edits the result of each step that computes the named node.
// What the same dispatch made of that result is made again, as a faulty kernel would have carried the fault on.
func Change(ctx context.Context, node string, change func(s *ir.Step, probe ir.Probe, result []float32) error) context.Context {
	changed := map[*ir.Value]bool{} // in this dispatch
	return ir.WithTampering(ctx, func(s *ir.Step, probe ir.Probe) error {
		if !s.Follows() {
			clear(changed)
		}
		if slices.ContainsFunc(s.Inputs, func(v *ir.Value) bool { return changed[v] }) {
			changed[s.Output] = true
			return redo(ctx, s, probe)
		}
		if !slices.Contains(s.Origins, node) {
			return nil
		}
		result, err := probe.Read(s.Output)
		if err != nil {
			return err
		}
		if err := change(s, probe, codec.View[float32](result.Data)); err != nil {
			return err
		}
		changed[s.Output] = true
		return probe.Write(s.Output, result)
	})
}

func redo(ctx context.Context, s *ir.Step, probe ir.Probe) (err error) {
	in := make([]tensor.Source, len(s.Inputs))
	for i, v := range s.Inputs {
		if in[i] = v.Source; v.Source == nil {
			if in[i], err = probe.Read(v); err != nil {
				return err
			}
		}
	}
	result, err := reference.Stream(ctx, s.Op, in)
	if err != nil {
		return err
	}
	return probe.Write(s.Output, result)
}
