package cpu

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/vkquant/vkquant/cpu/internal/kernel"
	"github.com/vkquant/vkquant/internal/bound"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/conformance"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/reference"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/tensor"
)

// These cases cross this device's own boundaries, which the conformance suite cannot know: tiles, chunks and spans.

func eachTier(t *testing.T, test func(t *testing.T, tier string)) {
	for _, set := range kernel.Sets() {
		t.Run(set.Name, func(t *testing.T) { test(t, set.Name) })
	}
}

// apply runs op on a new device.
func apply(t *testing.T, opts Options, op ir.Op, in ...*tensor.Tensor) *tensor.Tensor {
	t.Helper()
	d := must(New(opts))(t)
	defer d.Close()
	return prepare(t, d, true, op, in)()
}

// prepare compiles op. Weights and quantized tensors are parameters, and f16 ones are state.
func prepare(t testing.TB, d ir.Device, guard bool, op ir.Op, in []*tensor.Tensor) (run func() *tensor.Tensor) {
	t.Helper()
	var b ir.Builder
	var nodes []*ir.Node
	call, sources := &ir.Call{}, map[string]tensor.Source{}
	for i, v := range in {
		var leaf ir.Op = ir.Input{Type: ir.Type{Format: v.Format, Shape: ir.Fixed(v.Shape...)}}
		switch {
		case v.Format.Quantized() || ir.UseOf(op, i) == ir.Weights:
			leaf = ir.Param{Source: v}
		case v.Format.Code == tensor.F16:
			leaf = ir.State{Code: tensor.F16, Cols: v.Shape[1]}
		default:
			call.Inputs = append(call.Inputs, v.Data)
		}
		nodes = append(nodes, b.Add(fmt.Sprint("in", i), leaf))
		sources[nodes[i].Name] = v
	}
	p := must(d.Compile(must(b.Finish(b.Add("out", op, nodes...)))(t), ir.CompileOptions{
		Guard: guard, Bind: func(n *ir.Node, use ir.Use) (ir.Buffer, error) { return d.Upload(t.Context(), sources[n.Name], use) },
	}))(t)
	out := must(tensor.New(p.Plan().Outputs[0].Format, p.Plan().Outputs[0].Shape...))(t)
	call.Outputs = [][]byte{out.Data}
	return func() *tensor.Tensor {
		must(0, p.Run(t.Context(), call))(t)
		return out
	}
}

func quantized(t testing.TB, f tensor.Format, rows, cols int) *tensor.Tensor {
	t.Helper()
	if f.Shift == tensor.Offset || f.Super > 0 || f.Code == tensor.NL4 {
		return must(conformance.Synthetic(f, rows, cols))(t)
	}
	return must(slab.All(t.Context(), must(quant.Lazy(tensor.FromFloat32(gaussian(rows*cols), rows, cols), f, quant.MinMax))(t)))(t)
}

func grouped(code tensor.DType, group int, shift tensor.Shift, scale tensor.DType) tensor.Format {
	return tensor.Format{Code: code, Scale: scale, Model: tensor.F32, Block: tensor.Block{Rows: 1, Cols: group}, Shift: shift}
}

// kType is one of GGUF's K types.
func kType(code tensor.DType, group int, shift tensor.Shift) tensor.Format {
	f := grouped(code, group, shift, tensor.F16)
	f.Super = 256 / group
	return f
}

// published returns formats that checkpoints bring, by name.
func published() map[string]tensor.Format {
	return map[string]tensor.Format{
		"Q2_K": kType(tensor.Int2, 16, tensor.Offset), "Q3_K": kType(tensor.Int3, 16, tensor.Symmetric),
		"Q4_K": kType(tensor.Int4, 32, tensor.Offset), "Q5_K": kType(tensor.Int5, 32, tensor.Offset),
		"Q6_K": kType(tensor.Int6, 16, tensor.Symmetric), "IQ4_NL": grouped(tensor.NL4, 32, tensor.Symmetric, tensor.F16),
		"Q4_1": grouped(tensor.Int4, 32, tensor.Offset, tensor.F16), "Q5_1": grouped(tensor.Int5, 32, tensor.Offset, tensor.F16),
		"int6,group=192,offset": grouped(tensor.Int6, 192, tensor.Offset, tensor.F16),
	}
}

// sameInPieces checks that run gives the bits of whole on a few stretches of tokens, at other thread counts.
func sameInPieces(t *testing.T, whole *tensor.Tensor, run func(threads, lo, hi int) *tensor.Tensor) {
	t.Helper()
	m := whole.Shape[0]
	for i, piece := range [][2]int{{0, 1}, {m - 1, m}, {127, 130}, {128, 129}, {m - 7, m}, {101, 134}} {
		if got := run(1+i%5, piece[0], piece[1]); !bytes.Equal(got.Data, must(whole.ReadRows(piece[0], piece[1]))(t).Data) {
			t.Errorf("tokens %v alone differ from those of the whole batch", piece)
		}
	}
}

func TestLinearAcrossTiles(t *testing.T) {
	const m, n, k = 2*maxTokens + 5, 40, 2190
	int8x := grouped(tensor.Int8, 32, tensor.Symmetric, tensor.F32)
	eachTier(t, func(t *testing.T, tier string) {
		for _, c := range [][2]tensor.Format{
			{int8x, grouped(tensor.Int4, 96, tensor.ZeroPoint, tensor.BF16)},
			{int8x, grouped(tensor.Int7, 0, tensor.ZeroPoint, tensor.F16)},
			{grouped(tensor.Int8, 64, tensor.ZeroPoint, tensor.F16), grouped(tensor.Int8, 32, tensor.ZeroPoint, tensor.F32)},
			{grouped(tensor.Int8, 50, tensor.ZeroPoint, tensor.BF16), grouped(tensor.Int3, 7, tensor.ZeroPoint, tensor.F32)},
			{grouped(tensor.E5M2, 96, tensor.Symmetric, tensor.F32), grouped(tensor.E4M3, 100, tensor.Symmetric, tensor.BF16)},
			{ir.Float, {Code: tensor.BF16}},
			{int8x, published()["Q2_K"]},
			{int8x, published()["Q6_K"]},
			{int8x, grouped(tensor.Int4, 48, tensor.Offset, tensor.F32)},
		} {
			x, w := quantized(t, c[0], m, k), quantized(t, c[1], n, k)
			whole := apply(t, Options{Tier: tier, Threads: 1}, ir.Linear{}, x, w)
			if err := bound.Check(ir.Linear{}, ir.Staging{}, []*tensor.Tensor{x, w}, whole); err != nil {
				t.Errorf("%v: %v", c, err)
			}
			sameInPieces(t, whole, func(threads, lo, hi int) *tensor.Tensor {
				return apply(t, Options{Tier: tier, Threads: threads}, ir.Linear{}, must(x.ReadRows(lo, hi))(t), w)
			})
		}
	})
}

func TestPublishedFormatsTakeIntegerKernelsAndKeepTheirBits(t *testing.T) {
	const m, n, k = 7, 20, 1104
	eachTier(t, func(t *testing.T, tier string) {
		d := open(t, Options{Tier: tier})
		for name, f := range published() {
			for _, act := range []tensor.Format{grouped(tensor.Int8, 32, tensor.Symmetric, tensor.F32), ir.Float} {
				var first []byte
				for _, tokens := range []int{1, m} {
					p, call, _ := load(t, d, products(t, act, quantized(t, f, n, k), 1), tokens)
					call.Inputs[0] = codec.Bytes(gaussian(m * k)[:tokens*k])
					must(0, p.Run(t.Context(), call))(t)
					if last := p.Plan().Steps[len(p.Plan().Steps)-1]; (last.Arithmetic == ir.IntegerArithmetic) != act.Quantized() {
						t.Errorf("%v × %s takes %s", act, name, last.Kernel)
					}
					if first == nil {
						first = call.Outputs[0]
					} else if !bytes.HasPrefix(call.Outputs[0], first) {
						t.Errorf("%v × %s: a token alone differs from the same in a batch", act, name)
					}
				}
			}
		}
	})
}

func TestIntegerSumsAreExactForAnyGroup(t *testing.T) {
	const k = 250
	extreme := func(rows, group int) *tensor.Tensor {
		v := must(tensor.New(grouped(tensor.Int8, group, tensor.ZeroPoint, tensor.F32), rows, k))(t)
		copy(v.Data, bytes.Repeat([]byte{0x80}, len(v.Data)))
		copy(v.Zeros, bytes.Repeat([]byte{0x7F}, len(v.Zeros)))
		copy(v.Scales, codec.Bytes(slices.Repeat([]float32{1}, len(v.Zeros))))
		return v
	}
	eachTier(t, func(t *testing.T, tier string) {
		for _, group := range []int{0, 32, 16, 7, 249} {
			got := apply(t, Options{Tier: tier}, ir.Linear{}, extreme(1, 0), extreme(1, group))
			if y := codec.View[float32](got.Data)[0]; y != k*255*255 {
				t.Errorf("groups of %d sum to %v, want %d", group, y, k*255*255)
			}
		}
	})
}

// sequence returns the inputs of an Attention for the tokens at positions lo to hi−1, on pages in reverse order.
func sequence(q, keys, values *tensor.Tensor, lo, hi int) []*tensor.Tensor {
	pages, lengths := make([]int32, keys.Shape[0]/ir.PageSize), make([]int32, hi-lo)
	for i := range pages {
		pages[i] = int32(len(pages) - 1 - i)
	}
	for i := range lengths {
		lengths[i] = int32(lo + i + 1)
	}
	queries, _ := q.ReadRows(lo, hi)
	return []*tensor.Tensor{queries, keys, values, tensor.FromInt32(pages), tensor.FromInt32(make([]int32, hi-lo)), tensor.FromInt32(lengths)}
}

func TestAttentionAcrossSpans(t *testing.T) {
	const m, rows = 2*spanLength + 21, 2*spanLength + 32
	eachTier(t, func(t *testing.T, tier string) {
		for _, op := range []ir.Attention{
			{Heads: 6, KVHeads: 2, HeadDim: 20, Scale: 1},
			{Heads: 2, KVHeads: 2, HeadDim: 32, Scale: 0.2, Window: 150},
			{Heads: maxQueries + 3, KVHeads: 1, HeadDim: 4, Scale: 0.5, Window: 3},
			{Heads: 1, KVHeads: 1, HeadDim: 16, Scale: 0.5, Window: 5},
		} {
			q, f16 := quantized(t, ir.Float, m, op.Heads*op.HeadDim), tensor.Format{Code: tensor.F16}
			keys := quantized(t, f16, rows, op.KVHeads*op.HeadDim)
			values := must(quantized(t, f16, rows+1, op.KVHeads*op.HeadDim).ReadRows(1, rows+1))(t)
			in := sequence(q, keys, values, 0, m)
			whole := apply(t, Options{Tier: tier, Threads: 2}, op, in...)
			if err := bound.Check(op, ir.Staging{}, in, whole); err != nil {
				t.Errorf("%+v: %v", op, err)
			}
			sameInPieces(t, whole, func(threads, lo, hi int) *tensor.Tensor {
				return apply(t, Options{Tier: tier, Threads: threads}, op, sequence(q, keys, values, lo, hi)...)
			})

			// A NaN among the values reaches the tokens that see it, and leaves the others' bits alone.
			codec.View[uint16](values.Data)[100*op.KVHeads*op.HeadDim] = 0x7E00
			got := codec.View[float32](apply(t, Options{Tier: tier}, op, in...).Data)
			for i, want := range codec.View[float32](must(reference.Eval(op, in))(t).Data) {
				if clean := codec.View[float32](whole.Data)[i]; math.IsNaN(float64(want)) != math.IsNaN(float64(got[i])) || !math.IsNaN(float64(want)) && got[i] != clean {
					t.Fatalf("%+v: element %d is %v beside a NaN, and %v without it", op, i, got[i], clean)
				}
			}
		}
	})
}
