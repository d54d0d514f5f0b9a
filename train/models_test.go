package train

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"math"
	"testing"

	"github.com/vkquant/vkquant/gpu"
	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/measure"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/runtime"
	"github.com/vkquant/vkquant/tensor"
)

// The models of tools/oracles/training_cases.py.

type tensors = map[string]*tensor.Tensor

// The oracle's files, from the folder in which package oracle looks.
const resultsFile, castsFile = "../training/results", "../training/casts"

func named(name string, times float32, shape ...int) *tensor.Tensor {
	return oracle.Seeded(uint64(crc32.ChecksumIEEE([]byte(name))&0xFFFF), times, shape...)
}

func labels(classes, step int, shape ...int) *tensor.Tensor {
	values := make([]int32, ir.Count(shape))
	for i := range values {
		values[i] = int32((i*i + 3*i + step) / 2 % classes)
	}
	return tensor.FromInt32(values, shape...)
}

func filled(value float32, shape ...int) *tensor.Tensor {
	t := named("", 0, shape...)
	for i := range oracle.Floats(t) {
		oracle.Floats(t)[i] = value
	}
	return t
}

type net struct{ graph.Builder }

func (b *net) weight(name string, shape ...int) graph.Value {
	return b.Param(name, named(name, 0.25, shape...))
}

// batch declares an input whose first axis is symbolic.
func (b *net) batch(name string, code tensor.DType, sizes ...int) graph.Value {
	shape := []graph.Dim{graph.Symbol("batch")}
	for _, size := range sizes {
		shape = append(shape, graph.Size(size))
	}
	return b.Input(name, code, shape...)
}

func (b *net) linear(name string, x graph.Value, inputs, outputs int) graph.Value {
	return b.Linear(name, x, b.weight(name+".weight", outputs, inputs), b.weight(name+".bias", outputs))
}

func (b *net) layerNorm(name string, x graph.Value, width int) graph.Value {
	return b.LayerNorm(name, x, b.weight(name+".weight", width), b.weight(name+".bias", width), 1e-5)
}

type model struct {
	name   string
	define func(b *net) []graph.Value
	inputs func(step int) tensors
}

func (m model) build(t *testing.T) *graph.Graph {
	var b net
	return oracle.Must(b.Build(m.define(&b)...))(t)
}

var mlp = model{"mlp", func(b *net) []graph.Value {
	x := b.ReLU("relu", b.linear("first", b.batch("x", tensor.F32, 7), 7, 12))
	last := b.linear("last", b.Tanh("tanh", b.linear("second", x, 12, 9)), 9, 3)
	return []graph.Value{b.MeanSquaredError("loss", last, b.batch("y", tensor.F32, 3)), last}
}, func(step int) tensors {
	return tensors{"x": named(fmt.Sprint("x", step), 1, 5+step/2, 7), "y": named(fmt.Sprint("y", step), 1, 5+step/2, 3)}
}}

var conv = model{"conv", func(b *net) []graph.Value {
	one, two := []int{1}, []int{2}
	x := b.Conv("stem", b.batch("x", tensor.F32, 3, 13, 11), b.weight("stem.weight", 6, 3, 3, 3), graph.Value{}, graph.ConvOptions{Stride: two, Padding: one})
	x = b.BatchNorm("norm", x, b.weight("norm.weight", 6), b.weight("norm.bias", 6), b.Param("norm.mean", filled(0, 6)), b.Param("norm.variance", filled(1, 6)), 1e-5)
	x = b.MaxPool("max", b.ReLU("relu", x), graph.PoolOptions{Size: []int{3}, Stride: one, Padding: one})
	x = b.Conv("grouped", x, b.weight("grouped.weight", 4, 3, 2, 3), b.weight("grouped.bias", 4), graph.ConvOptions{Padding: []int{1, 2}, Dilation: two, Groups: 2})
	x = b.Mean("mean", b.AveragePool("average", x, graph.PoolOptions{Size: two, Padding: one}), 2, 3)
	return []graph.Value{b.CrossEntropy("loss", b.linear("head", x, 4, 5), b.batch("labels", tensor.Int32))}
}, func(step int) tensors {
	return tensors{"x": named(fmt.Sprint("x", step), 1, 3, 3, 13, 11), "labels": labels(5, step, 3)}
}}

var gpt = model{"gpt", func(b *net) []graph.Value {
	const tokens, width = 6, 12
	none, table := graph.Value{}, b.weight("tokens", 11, width)
	x := b.Add("embedded", b.Embedding("rows", table, b.batch("ids", tensor.Int32, tokens)), b.weight("positions", tokens, width))
	h := b.layerNorm("norm1", x, width)
	q, k, v := b.linear("q", h, width, width), b.Linear("k", h, b.weight("k.weight", width, width), none), b.linear("v", h, width, width)
	x = b.Add("attended", x, b.linear("out", b.Attention("attention", q, k, v, none, graph.AttentionOptions{Heads: 3, Causal: true}), width, width))
	h = b.GELUTanh("gelu", b.linear("up", b.layerNorm("norm2", x, width), width, 2*width))
	x = b.RMSNorm("final", b.Add("fed", x, b.linear("down", h, 2*width, width)), b.weight("final.weight", width), 1e-5)
	return []graph.Value{b.CrossEntropy("loss", b.Linear("logits", x, table, none), b.batch("labels", tensor.Int32, tokens))}
}, func(step int) tensors {
	return tensors{"ids": labels(11, step, 2, 6), "labels": labels(11, step+5, 2, 6)}
}}

// rest has the builder's operators that the others lack.
var rest = model{"rest", func(b *net) []graph.Value {
	none, x := graph.Value{}, b.batch("x", tensor.F32, 4, 5, 3)
	deep := b.HardSwish("swish", b.Conv("deep", x, b.weight("deep.weight", 4, 1, 3, 3), b.weight("deep.bias", 4), graph.ConvOptions{Padding: []int{1}, Groups: 4}))
	gate := b.Sigmoid("gate", b.Conv("point", deep, b.weight("point.weight", 4, 4, 1, 1), none, graph.ConvOptions{}))
	both := b.Concat("both", 1, b.Sub("less", x, deep), b.Div("ratio", deep, b.Add("raised", gate, graph.Scalar(1))))
	rows := b.Transpose("rows", b.Reshape("pixels", b.Slice("some", both, 1, 1, 7), graph.Symbol("batch"), graph.Size(6), graph.Size(15)), 0, 2, 1)
	keys := b.SiLU("silu", b.MatMul("keys", rows, b.weight("keys.weight", 6, 6)))
	seen := b.Attention("attention", b.GELU("gelu", rows), keys, rows, b.batch("mask", tensor.Int32, 1, 1, 15), graph.AttentionOptions{Heads: 2})
	logits := b.MatMul("logits", b.Softmax("softmax", b.weight("mix", 1, 4, 15)), seen)
	aside := b.Mean("aside", b.linear("flat", b.Flatten("flatten", gate), 60, 2))
	return []graph.Value{b.Add("loss", b.CrossEntropy("entropy", logits, b.batch("labels", tensor.Int32, 4)), aside)}
}, func(step int) tensors {
	mask := make([]int32, 30)
	for i := range 26 {
		mask[i] = 1
	}
	return tensors{
		"x": named(fmt.Sprint("x", step), 1, 2, 4, 5, 3), "mask": tensor.FromInt32(mask, 2, 1, 1, 15),
		"labels": tensor.FromInt32([]int32{0, 5, -1, 2, 2, -1, 3, 1}, 2, 4),
	}
}}

var ties = model{"ties", func(b *net) []graph.Value {
	values, _ := labels(5, 0, 48).Float32()
	for i := range values {
		values[i] -= 2
	}
	w := b.Param("w", tensor.FromFloat32(values, 1, 2, 4, 6))
	corners := b.Add("two", b.ReLU("relu", w), b.Mul("twice", b.Clip("clip", w, -1, 1), graph.Scalar(2)))
	corners = b.Add("three", corners, b.Mul("four_times", b.LeakyReLU("leaky", w, 0.25), graph.Scalar(4)))
	pooled := b.MaxPool("pool", w, graph.PoolOptions{Size: []int{3}, Stride: []int{1}, Padding: []int{1}})
	return []graph.Value{b.Add("loss", b.Sum("left", b.Mul("weighed", corners, b.batch("x", tensor.F32, 2, 4, 6))), b.Sum("right", pooled))}
}, func(step int) tensors { return tensors{"x": named(fmt.Sprint("x", step), 1, 1, 2, 4, 6)} }}

func needVulkan(t *testing.T) {
	testenv.NeedVulkan(gpu.List(gpu.Options{}))(t)
}

func open(t *testing.T, name string) *runtime.Device {
	t.Helper()
	if name == "gpu" {
		needVulkan(t)
	}
	return oracle.Opened(runtime.Open(runtime.Options{Device: name, Validate: testenv.Validate()}))(t)
}

func onDevices(t *testing.T, test func(t *testing.T, d *runtime.Device)) {
	for _, name := range []string{"cpu", "gpu"} {
		t.Run(name, func(t *testing.T) { test(t, open(t, name)) })
	}
}

func start(t *testing.T, d *runtime.Device, g *graph.Graph, opts Options) *Trainer {
	t.Helper()
	trainer := oracle.Must(New(t.Context(), d, g, opts))(t)
	t.Cleanup(func() { oracle.Must(0, trainer.Close())(t) })
	return trainer
}

func constants(t *testing.T, g *graph.Graph) tensors {
	all := tensors{}
	for _, name := range g.Params() {
		all[name] = oracle.Must(g.Param(t.Context(), name))(t)
	}
	return all
}

func current(t *testing.T, trainer *Trainer) tensors {
	return constants(t, oracle.Must(trainer.Graph(t.Context()))(t))
}

// sqnr is in dB. Each 6 dB is one bit of agreement.
func sqnr(got, want []float32) float64 {
	var d measure.Deviation
	if d.Add(got, want); d.SQNR() == nil {
		return math.NaN()
	}
	return *d.SQNR()
}

// agreement keeps the worst SQNR of several tensors, and fails the test for any below the least.
type agreement struct{ least, worst float64 }

func (a *agreement) check(t *testing.T, name string, got, want []float32) {
	t.Helper()
	if len(got) != len(want) {
		t.Fatalf("%s has %d values, want %d", name, len(got), len(want))
	}
	dB := sqnr(got, want)
	if a.worst = min(cmp.Or(a.worst, dB), dB); !(dB > a.least) {
		t.Errorf("%s has an SQNR of %.1f dB, want over %v", name, dB, a.least)
	}
}
