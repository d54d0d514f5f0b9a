package split

import (
	"context"
	"fmt"
	"math"
	"testing"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/reference"
	"github.com/vkquant/vkquant/tensor"
)

func references(ranks int) (devices []ir.Device) {
	for range ranks {
		devices = append(devices, reference.New())
	}
	return devices
}

// evaluate runs a graph of fixed shapes once, with its inputs in order.
func evaluate(ctx context.Context, d ir.Device, g *ir.Graph, inputs ...*tensor.Tensor) ([][]float32, error) {
	buffers := map[string]ir.Buffer{}
	p, err := d.Compile(g, ir.CompileOptions{Bind: func(n *ir.Node, use ir.Use) (_ ir.Buffer, err error) {
		key := fmt.Sprint(n.Name, use)
		if buffers[key] == nil {
			buffers[key], err = d.Upload(ctx, n.Op.(ir.Param).Source, use)
		}
		return buffers[key], err
	}})
	if err != nil {
		return nil, err
	}
	defer p.Close()
	var call ir.Call
	var results [][]float32
	for _, in := range inputs {
		call.Inputs = append(call.Inputs, in.Data)
	}
	for _, n := range g.Outputs {
		out, _ := tensor.New(ir.Float, n.Type.Sizes()...)
		call.Outputs, results = append(call.Outputs, out.Data), append(results, oracle.Floats(out))
	}
	return results, p.Run(ctx, &call)
}

// agree allows for another order of summation, and no more.
func agree(t *testing.T, what string, got, want [][]float32) {
	t.Helper()
	for i, values := range want {
		peak := 1.0
		for _, x := range values {
			peak = max(peak, math.Abs(float64(x)))
		}
		for j, x := range values {
			if !(math.Abs(float64(got[i][j]-x)) <= 1e-5*peak) {
				t.Fatalf("element %d of output %d is %v, want %v, in %s", j, i, got[i][j], x, what)
			}
		}
	}
}

func input(b *ir.Builder, name string, format tensor.Format, shape ...int) *ir.Node {
	return b.Add(name, ir.Input{Type: ir.Type{Format: format, Shape: ir.Fixed(shape...)}})
}

// feedForward takes x [3, 8] through two layers.
func feedForward(t *testing.T) *ir.Graph {
	var b ir.Builder
	h := b.Add("up", ir.Linear{}, input(&b, "x", ir.Float, 3, 8), b.Add("up.weight", ir.Param{Source: oracle.Seeded(1, 1, 6, 8)}))
	h = b.Add("activation", ir.Activate{Function: ir.SiLU}, h)
	return oracle.Must(b.Finish(b.Add("down", ir.Linear{}, h, b.Add("down.weight", ir.Param{Source: oracle.Seeded(2, 1, 8, 6)}))))(t)
}
