package reference_test

import (
	"math"
	"slices"
	"testing"

	"github.com/vkquant/vkquant/internal/bound"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/reference"
	"github.com/vkquant/vkquant/tensor"
)

const tokens, heads, kvHeads, headDim, positions = 5, 6, 2, 8, 37

// attentionInputs stores one sequence in pages that are out of order, and attends from its last tokens.
func attentionInputs(t *testing.T, q *tensor.Tensor) []*tensor.Tensor {
	pages, in := []int32{3, 0, 2}, []*tensor.Tensor{q}
	var slots, lengths []int32
	for p := range int32(positions) {
		slots, lengths = append(slots, pages[p/ir.PageSize]*ir.PageSize+p%ir.PageSize), append(lengths, p+1)
	}
	for _, seed := range []uint64{12, 13} {
		pool := oracle.Must(tensor.New(ir.Float, 4*ir.PageSize, kvHeads*headDim))(t)
		rows := oracle.Seeded(seed, 1, positions, kvHeads*headDim)
		in = append(in, oracle.Must(reference.Eval(ir.Store{}, []*tensor.Tensor{pool, rows, tensor.FromInt32(slots)}))(t))
	}
	// The sequence's pages start at entry 1 of the list.
	return append(in, tensor.FromInt32(append([]int32{1}, pages...)),
		tensor.FromInt32(slices.Repeat([]int32{1}, tokens)), tensor.FromInt32(lengths[positions-tokens:]))
}

func TestOpsAgreeWithPyTorch(t *testing.T) {
	const width = heads * headDim
	type inputs = []*tensor.Tensor
	stored := oracle.ReadTensors(t, "ops")
	x, up, wide := oracle.Seeded(8, 1, tokens, width), oracle.Seeded(9, 1, tokens, width), stored(t, "wide")
	weight, bias := oracle.Seeded(10, 1, width), oracle.Seeded(11, 1, width)
	causal := ir.Attention{Heads: heads, KVHeads: kvHeads, HeadDim: headDim, Scale: 0.375}
	windowed := causal
	windowed.Window = 7
	for name, c := range map[string]struct {
		op ir.Op
		in inputs
	}{
		"rms":       {ir.RMSNorm{Epsilon: 0x1p-10}, inputs{x, weight}},
		"layer":     {ir.LayerNorm{Epsilon: 0x1p-10}, inputs{x, weight, bias}},
		"rope":      {ir.RoPE{}, inputs{x, stored(t, "angles")}},
		"silu":      {ir.Activate{Function: ir.SiLU}, inputs{wide}},
		"gelu":      {ir.Activate{Function: ir.GELU}, inputs{wide}},
		"softcap":   {ir.Activate{Function: ir.SoftCap, Cap: 7}, inputs{wide}},
		"gated":     {ir.Activate{Function: ir.SiLU, Gated: true}, inputs{x, up}},
		"add":       {ir.Add{}, inputs{x, up}},
		"mul":       {ir.Mul{}, inputs{x, up}},
		"gather":    {ir.Gather{}, inputs{x, tensor.FromInt32([]int32{4, 0, 4})}},
		"linear":    {ir.Linear{Bias: true}, inputs{x, up, oracle.Seeded(11, 1, tokens)}},
		"attention": {causal, attentionInputs(t, x)},
		"window":    {windowed, attentionInputs(t, x)},
		"argmax":    {ir.ArgMax{}, inputs{stored(t, "ties")}},
	} {
		t.Run(name, func(t *testing.T) {
			got, want := oracle.Must(reference.Eval(c.op, c.in))(t), stored(t, name)
			if got.Format != want.Format || !slices.Equal(got.Shape, want.Shape) {
				t.Fatalf("got %v %v, want %v %v", got.Format, got.Shape, want.Format, want.Shape)
			}
			// Both sides round a float64 result once, so they differ by one ulp, or by float64's error where terms cancel.
			values := oracle.Must(want.Float32())(t)
			limit := func(i int) float64 { return 0x1p-23*math.Abs(float64(values[i])) + 0x1p-44 }
			oracle.Must(0, bound.Compare(oracle.Must(got.Float32())(t), values, limit))(t)
		})
	}
}
