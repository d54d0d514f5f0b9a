package graph_test

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/gpu"
	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/bound"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/internal/testnets"
	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/runtime"
	"github.com/vkquant/vkquant/tensor"
)

type tensors = map[string]*tensor.Tensor

var none graph.Value

func second[T any](_ T, err error) error { return err }

func device(t *testing.T, name string) *runtime.Device {
	t.Helper()
	if name == "gpu" {
		testenv.NeedVulkan(gpu.List(gpu.Options{}))(t)
	}
	return oracle.Opened(runtime.Open(runtime.Options{Device: name, Validate: testenv.Validate()}))(t)
}

// model is a graph with inputs for it.
type model struct {
	*graph.Graph
	inputs tensors
}

func (m model) run(t *testing.T, d *runtime.Device) tensors {
	t.Helper()
	return oracle.Must(d.Run(t.Context(), m.Graph, m.inputs))(t)
}

func quantized(t *testing.T, src tensor.Source, scheme string) *tensor.Tensor {
	t.Helper()
	method := quant.MinMax
	if strings.Contains(scheme, "offset") {
		method = quant.Search
	}
	return oracle.Must(quant.Quantize(src, scheme, method))(t)
}

// matrices gives seeded weights whose matrices are in a scheme.
func matrices(t *testing.T, scheme string) testnets.Weights {
	return func(name string, shape ...int) tensor.Source {
		if len(shape) != 2 {
			return testnets.Seeded(name, shape...)
		}
		return quantized(t, testnets.Seeded(name, shape...), scheme)
	}
}

func mlp(t *testing.T) model {
	var b graph.Builder
	return model{oracle.Must(b.Build(testnets.MLP(&b, nil, 20, 40, 5)))(t), tensors{"x": oracle.Seeded(1, 1, 3, 20)}}
}

func convNet(t *testing.T) model {
	var b graph.Builder
	return model{oracle.Must(b.Build(testnets.ConvNet(&b, nil)))(t), tensors{"x": oracle.Seeded(1, 1, 2, 3, 11, 14)}}
}

// mobile has the layers of a MobileNet that ConvNet lacks.
func mobile(t *testing.T) model {
	var b graph.Builder
	conv := func(name string, x graph.Value, groups int, shape ...int) graph.Value {
		w, bias := b.Param(name+".weight", testnets.Seeded(name+".weight", shape...)), b.Param(name+".bias", testnets.Seeded(name+".bias", shape[0]))
		return b.Conv(name, x, w, bias, graph.ConvOptions{Groups: groups, Padding: []int{shape[2] / 2}})
	}
	x := b.Input("x", tensor.F32, graph.Symbol("batch"), graph.Size(3), graph.Size(6), graph.Size(6))
	x = b.Clip("clip", conv("expand", x, 1, 8, 3, 1, 1), 0, 1.5)
	y := b.HardSwish("swish", conv("depthwise", x, 8, 8, 1, 3, 3))
	y = b.Concat("both", 1, x, b.Mul("gated", y, b.Sigmoid("gate", conv("excite", y, 1, 8, 8, 1, 1))))
	y = b.Flatten("flat", b.AveragePool("pool", y, graph.PoolOptions{Size: []int{3}}))
	y = b.Linear("logits", y, b.Param("logits.weight", testnets.Seeded("logits.weight", 5, 64)), none)
	return model{oracle.Must(b.Build(y))(t), tensors{"x": oracle.Seeded(1, 1, 2, 3, 6, 6)}}
}

func gpt(t *testing.T, weights testnets.Weights) model {
	var b graph.Builder
	inputs, _ := testnets.GPTInputs(0, 2, 5)
	return model{oracle.Must(b.Build(testnets.GPT(&b, weights)))(t), inputs}
}

// sampler has an output for each method that the test networks leave out.
func sampler(t *testing.T) model {
	var b graph.Builder
	param := func(name string, shape ...int) graph.Value { return b.Param(name, testnets.Seeded(name, shape...)) }
	n, length := graph.Symbol("n"), graph.Symbol("length")
	x := b.Input("x", tensor.F32, n, length, graph.Size(8))
	labels := b.Input("labels", tensor.Int32, n, length)
	signals, images := b.Transpose("signals", x, 0, 2, 1), b.Reshape("images", x, n, graph.Size(1), length, graph.Size(-1))
	row, memory := param("row", 8), b.Slice("memory", x, 1, 1, 4)
	outputs := []graph.Value{
		b.LeakyReLU("leaky", x, 0.25), b.Clip("clip", x, -0.5, 1), b.Sigmoid("sigmoid", x), b.Tanh("tanh", x),
		b.SiLU("silu", x), b.HardSwish("hardswish", x), b.GELU("gelu", x), b.Softmax("softmax", x), b.ArgMax("argmax", x),
		b.Div("arithmetic", b.Sub("less", graph.Scalar(2), b.Mul("times", x, row)), graph.Scalar(3)),
		b.Cast("truncated", b.Add("plus", row, x), tensor.Int32),
		b.RMSNorm("rms", x, row, 0.5), b.RMSNorm("heads", x, param("head", 4), 0.5), b.LayerNorm("layer", x, row, none, 0.25),
		b.Sum("sum", x, -1, 0), b.Sum("total", x), b.Mean("mean", x, 1),
		b.MatMul("gram", signals, x), b.Flatten("flat", signals), b.Reshape("swapped", x, length, graph.Size(2), n, graph.Size(4)),
		b.Concat("joined", -1, b.Slice("tail", x, 2, 5, 8), x),
		b.Conv("conv1d", signals, param("filters", 4, 4, 2), param("bias", 4), graph.ConvOptions{Stride: []int{2}, Groups: 2}),
		b.Conv("conv2d", images, param("kernels", 2, 1, 1, 3), none, graph.ConvOptions{Padding: []int{0, 2}, Dilation: []int{1, 2}}),
		b.AveragePool("average", images, graph.PoolOptions{Size: []int{3, 2}, Padding: []int{1}}),
		b.MaxPool("greatest", signals, graph.PoolOptions{Size: []int{3}, Stride: []int{2}, Padding: []int{1}}),
		b.Attention("cross", x, memory, b.Tanh("values", memory), param("mask", 2, 1, 3), graph.AttentionOptions{Heads: 2}),
		b.MeanSquaredError("mse", b.Tanh("guess", x), x), b.CrossEntropy("entropy", x, labels),
	}
	inputs := tensors{"x": oracle.Seeded(1, 2, 2, 5, 8), "labels": tensor.FromInt32([]int32{0, 7, -1, 3, 3, 1, -1, -1, 6, 2}, 2, 5)}
	return model{oracle.Must(b.Build(outputs...))(t), inputs}
}

// feedForward is Llama's, in a 16-bit type.
func feedForward(t *testing.T, code tensor.DType) model {
	var b graph.Builder
	param := func(name string, shape ...int) graph.Value {
		return b.Param(name, oracle.Must(testnets.Seeded(name, shape...).Cast(code))(t))
	}
	x := b.Cast("narrow", b.Input("x", tensor.F32, graph.Symbol("n"), graph.Size(16)), code)
	gate := b.SiLU("silu", b.Linear("gate", x, param("gate.weight", 24, 16), none))
	y := b.Linear("down", b.Mul("gated", gate, b.Linear("up", x, param("up.weight", 24, 16), none)), param("down.weight", 16, 24), param("down.bias", 16))
	y = b.Cast("y", b.Add("sum", x, b.Mul("scaled", y, graph.Scalar(0.3))), tensor.F32)
	return model{oracle.Must(b.Build(y))(t), tensors{"x": oracle.Seeded(1, 1, 4, 16)}}
}

// rounding is how far two orders of f32 sums may differ, as a share of the greatest magnitude.
const rounding = 0x1p-18

// near fails the test unless got is within a share of want's greatest magnitude.
func near(t *testing.T, what string, got, want *tensor.Tensor, share float64) {
	t.Helper()
	values, peak := oracle.Must(want.Float32())(t), 0.0
	for _, v := range values {
		peak = max(peak, math.Abs(float64(v)))
	}
	err := bound.Compare(oracle.Must(got.Float32())(t), values, func(int) float64 { return share * peak })
	if got.Format != want.Format || !slices.Equal(got.Shape, want.Shape) {
		err = fmt.Errorf("got %v %v, want %v %v", got.Format, got.Shape, want.Format, want.Shape)
	}
	if peak == 0 {
		err = errors.New("all that is expected is zeros")
	}
	if err != nil {
		t.Errorf("%s: %v", what, err)
	}
}
