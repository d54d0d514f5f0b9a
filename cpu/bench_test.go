package cpu

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/tensor"
)

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func gaussian(n int) []float32 {
	rng, values := rand.New(rand.NewPCG(1, uint64(n))), make([]float32, n)
	for i := range values {
		values[i] = float32(rng.NormFloat64())
	}
	return values
}

// product is products for an n × k matrix of a scheme, or of a published format.
func product(t testing.TB, scheme string, n, k, copies int) *ir.Graph {
	t.Helper()
	if f, ok := published()[scheme]; ok {
		return products(t, grouped(tensor.Int8, 32, tensor.Symmetric, tensor.F32), quantized(t, f, n, k), copies)
	}
	stored := tensor.Format{Code: tensor.BF16}
	s := must(quant.ParseScheme(scheme))(t).Resolve(stored, 32)
	format := s.WeightFormat(stored)
	act, _ := s.ActivationFormat(format)
	return products(t, act, quantized(t, format, n, k), copies)
}

// products is a graph of copies Linear nodes that read one x, each with its own copy of w.
func products(t testing.TB, act tensor.Format, w *tensor.Tensor, copies int) *ir.Graph {
	t.Helper()
	var b ir.Builder
	x := b.Add("x", ir.Input{Type: ir.Type{Format: ir.Float, Shape: []ir.Dim{{Symbol: "m"}, {Size: w.Shape[1]}}}})
	if act.Quantized() {
		x = b.Add("quantized", ir.Quantize{Format: act}, x)
	}
	var y *ir.Node
	for i := range copies {
		y = b.Add(fmt.Sprint("y", i), ir.Linear{}, x, b.Add(fmt.Sprint("w", i), ir.Param{Source: w}))
	}
	return must(b.Finish(y))(t)
}

// load compiles a product for m tokens. It returns a call for it, and the buffers that it uploaded.
func load(t testing.TB, d ir.Device, g *ir.Graph, m int) (p ir.Program, call *ir.Call, buffers []ir.Buffer) {
	t.Helper()
	p = must(d.Compile(g, ir.CompileOptions{Sizes: map[string]int{"m": m}, Bind: func(n *ir.Node, use ir.Use) (ir.Buffer, error) {
		buffers = append(buffers, must(d.Upload(t.Context(), n.Op.(ir.Param).Source, use))(t))
		return buffers[len(buffers)-1], nil
	}}))(t)
	sizes := []int{m}
	return p, &ir.Call{
		Sizes:   sizes,
		Inputs:  [][]byte{codec.Bytes(gaussian(p.Plan().Inputs[0].Elements(sizes)))},
		Outputs: [][]byte{make([]byte, 4*p.Plan().Outputs[0].Elements(sizes))},
	}, buffers
}

// BenchmarkLinear times products on weights that outgrow the caches. Its MB/s are bytes of weights.
func BenchmarkLinear(b *testing.B) {
	schemes := []string{"int4", "int8", "int2", "int3", "int5", "int6", "int4,act=none", "int8,act=int8", "fp8", "bf16", "f32"}
	schemes = append(schemes, slices.Sorted(maps.Keys(published()))...)
	for _, shape := range [][4]int{{1, 1536, 576, 200}, {1, 2048, 8192, 12}, {8, 1536, 576, 200}, {512, 1536, 576, 4}, {512, 512, 8192, 1}} {
		m, n, k, copies := shape[0], shape[1], shape[2], shape[3]
		for _, scheme := range schemes {
			b.Run(fmt.Sprintf("%dx%dx%d/%s", m, n, k, scheme), func(b *testing.B) {
				p, call, buffers := load(b, open(b, Options{}), product(b, scheme, n, k, copies), m)
				b.SetBytes(int64(copies * buffers[0].Bytes()))
				for b.Loop() {
					if err := p.Run(b.Context(), call); err != nil {
						b.Fatal(err)
					}
				}
				b.ReportMetric(2*float64(b.N*copies)*float64(m*n*k)/float64(b.Elapsed()), "GOP/s")
			})
		}
	}
}

// BenchmarkAttention times the last tokens of a sequence. Its MB/s are bytes of f16 cache.
func BenchmarkAttention(b *testing.B) {
	for _, shape := range [][2]int{{1, 65536}, {512, 512}, {512, 4096}} {
		m, length := shape[0], shape[1]
		for _, op := range []ir.Attention{{Heads: 9, KVHeads: 3, HeadDim: 64, Scale: 0.1}, {Heads: 8, KVHeads: 8, HeadDim: 64, Scale: 0.1}} {
			b.Run(fmt.Sprintf("%dof%d/%dover%d", m, length, op.Heads, op.KVHeads), func(b *testing.B) {
				pool := quantized(b, tensor.Format{Code: tensor.F16}, length, op.KVHeads*op.HeadDim)
				in := sequence(quantized(b, ir.Float, length, op.Heads*op.HeadDim), pool, pool, length-m, length)
				run := prepare(b, open(b, Options{}), false, op, in)
				b.SetBytes(int64(2 * len(pool.Data)))
				for b.Loop() {
					run()
				}
				b.ReportMetric(4*float64(b.N)*float64(m*(length-m/2)*op.Heads*op.HeadDim)/float64(b.Elapsed()), "GOP/s")
			})
		}
	}
}
