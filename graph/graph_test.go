package graph_test

import (
	"testing"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/tensor"
)

func TestEachMethodAddsItsNode(t *testing.T) {
	var b graph.Builder
	table := b.Param("table", oracle.Must(quant.Quantize(oracle.Seeded(1, 1, 32, 32), "fp8", quant.MinMax))(t))
	v := b.Param("v", oracle.Seeded(2, 1, 32))
	x := b.Embedding("x", table, b.Input("ids", tensor.Int32, graph.Symbol("n")))
	x = b.LayerNorm("layer", b.RMSNorm("rms", x, v, 0.5), v, v, 0.25)
	x = b.Mul("mul", b.SiLU("silu", x), b.GELUTanh("gelu", x))
	b.Quantize("groups", x, tensor.Int8, tensor.Block{Rows: 1, Cols: 32})
	y := b.Linear("linear", b.Quantize("rows", x, tensor.Int8, tensor.Block{Rows: 1}), table, graph.Value{})
	y = b.Add("add", y, b.ScaledMatMul("scaled", b.Quantize("whole", x, tensor.E5M2, tensor.Block{}), table, v))
	const want = `table = Param(): e4m3,row,scale=f32 [32 32]
v = Param(): f32 [32]
ids = Input(): int32 [n]
x = Embedding(table, ids): f32 [n 32]
rms = RMSNorm{Epsilon:0.5}(x, v): f32 [n 32]
layer = LayerNorm{Epsilon:0.25}(rms, v, v): f32 [n 32]
silu = Activate{Function:silu Cap:0 Gated:false}(layer): f32 [n 32]
gelu = Activate{Function:gelu Cap:0 Gated:false}(layer): f32 [n 32]
mul = Mul(silu, gelu): f32 [n 32]
groups = Quantize{Format:int8,group=32,sym,scale=f32 Scale:0 Zero:0}(mul): int8,group=32,sym,scale=f32 [n 32]
rows = Quantize{Format:int8,row,asym,scale=f32 Scale:0 Zero:0}(mul): int8,row,asym,scale=f32 [n 32]
linear = Linear(rows, table): f32 [n 32]
whole = Quantize{Format:e5m2,tensor,scale=f32 Scale:0 Zero:0}(mul): e5m2,tensor,scale=f32 [n 32]
scaled = Linear{Bias:true Residual:false}(whole, table, v): f32 [n 32]
add = Add(linear, scaled): f32 [n 32]
best = ArgMax(add): int32 [n]
return add, best
`
	g := oracle.Must(b.Build(y, b.ArgMax("best", y)))(t)
	b.SiLU("later", y)
	if g.String() != want {
		t.Errorf("got\n%vwant\n%s", g, want)
	}
}

func TestBuildReportsTheFirstMistake(t *testing.T) {
	var none graph.Value
	for want, mistake := range map[string]func(b *graph.Builder, x graph.Value){
		"node y (ScaledMatMul): x must be e4m3 or e5m2": func(b *graph.Builder, x graph.Value) { b.ScaledMatMul("y", x, x, none) },
		"node y (Linear) has an input that is not":      func(b *graph.Builder, _ graph.Value) { b.ScaledMatMul("y", none, none, none) },
		"node y (Input): must be f32 or int32, not f16": func(b *graph.Builder, _ graph.Value) { b.Input("y", tensor.F16, graph.Size(1)) },
		"node y (Input): a value needs at least one":    func(b *graph.Builder, _ graph.Value) { b.Input("y", tensor.F32) },
		"node y (Input): each axis of [0]":              func(b *graph.Builder, _ graph.Value) { b.Input("y", tensor.F32, graph.Dim{}) },
		"node y (Param): has no tensor":                 func(b *graph.Builder, _ graph.Value) { b.Param("y", nil) },
		"node y (Param): tensor is nil":                 func(b *graph.Builder, _ graph.Value) { b.Param("y", (*tensor.Tensor)(nil)) },
		"node y (Param): a f32 tensor of shape [2 2]":   func(b *graph.Builder, _ graph.Value) { b.Param("y", tensor.FromFloat32(nil, 2, 2)) },
		"node y (Quantize): makes int8, e4m3 or e5m2":   func(b *graph.Builder, x graph.Value) { b.Quantize("y", x, 0, tensor.Block{}) },
		"every node needs a name":                       func(b *graph.Builder, x graph.Value) { b.SiLU("", x) },
	} {
		var b graph.Builder
		x := b.Input("x", tensor.F32, graph.Size(1), graph.Size(32))
		mistake(&b, x)
		_, err := b.Build(b.ScaledMatMul("second mistake", x, none, none))
		oracle.Refused(t, err, want)
	}
}

func TestZeroValues(t *testing.T) {
	var b graph.Builder
	g, err := b.Build()
	oracle.Refused(t, err, "at least one output")
	if text := g.String() + new(graph.Graph).String(); text != "" {
		t.Errorf("a graph that was not built prints as %q", text)
	}
}
