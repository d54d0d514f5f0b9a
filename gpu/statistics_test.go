package gpu

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/gpu/internal/driver"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/tensor"
)

// productGraph is x·wᵀ for an n×k matrix of ones. If quantized, x becomes int8 with a scale for each block of w's.
func productGraph(t *testing.T, scheme string, quantized bool, n, k int) (*ir.Graph, *tensor.Tensor) {
	t.Helper()
	w, err := quant.Quantize(tensor.FromFloat32(slices.Repeat([]float32{1}, n*k), n, k), scheme, quant.MinMax)
	check(t, err)
	var b ir.Builder
	x := b.Add("x", ir.Input{Type: ir.Type{Format: ir.Float, Shape: []ir.Dim{{Symbol: "m"}, {Size: k}}}})
	if quantized {
		block := tensor.Block{Rows: 1, Cols: w.Format.Block.Cols}
		x = b.Add("quantized", ir.Quantize{Format: tensor.Format{Code: tensor.Int8, Scale: tensor.F32, Model: tensor.F32, Block: block}}, x)
	}
	g, err := b.Finish(b.Add("y", ir.Linear{}, x, b.Add("w", ir.Param{Source: w})))
	check(t, err)
	return g, w
}

// compileProduct compiles productGraph for m tokens, and returns a call on one token of ones.
func compileProduct(t *testing.T, d *device, scheme string, quantized bool, m, n, k int) (*program, *ir.Call) {
	t.Helper()
	g, w := productGraph(t, scheme, quantized, n, k)
	p, err := d.Compile(g, ir.CompileOptions{
		Sizes: map[string]int{"m": m},
		Bind:  func(_ *ir.Node, use ir.Use) (ir.Buffer, error) { return d.Upload(t.Context(), w, use) },
	})
	check(t, err)
	x := codec.Bytes(slices.Repeat([]float32{1}, k))
	return p.(*program), &ir.Call{Sizes: []int{1}, Inputs: [][]byte{x}, Outputs: [][]byte{make([]byte, word*n)}}
}

func TestStatistics(t *testing.T) {
	d := open(t, Options{})
	p, _ := compileProduct(t, d, "int4", false, 1, 32, 64)
	step := p.plan.Steps[0]
	if figures, err := p.Statistics(step); err != nil || figures != nil && !d.Features.Statistics {
		t.Errorf("got %v and %v", figures, err)
	}
	if _, err := p.Statistics(&ir.Step{Name: "stranger"}); err == nil || !strings.Contains(err.Error(), "stranger") {
		t.Errorf("another program's step gave %v", err)
	}
	check(t, d.Close())
	if _, err := p.Statistics(step); !errors.Is(err, ir.ErrClosed) {
		t.Errorf("a closed device gave %v", err)
	}
}

func TestTheMainShaderCostsTheMostInAll(t *testing.T) {
	stage, product := new(driver.Pipeline), new(driver.Pipeline)
	if costliest([]driver.Command{{Pipeline: stage, Cost: 3}, {Pipeline: product, Cost: 2}, {Pipeline: product, Cost: 2}}) != product {
		t.Error("the shards of a product do not count together")
	}
}
