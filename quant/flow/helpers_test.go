package flow_test

import (
	"math"
	"slices"
	"testing"

	"github.com/vkquant/vkquant/gpu"
	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/lower"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/internal/testnets"
	"github.com/vkquant/vkquant/quant/flow"
	"github.com/vkquant/vkquant/runtime"
	"github.com/vkquant/vkquant/tensor"
	"github.com/vkquant/vkquant/train"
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

func onBoth(t *testing.T, test func(t *testing.T, d *runtime.Device)) {
	for _, name := range []string{"cpu", "gpu"} {
		t.Run(name, func(t *testing.T) { test(t, device(t, name)) })
	}
}

func input(b *graph.Builder, name string, shape ...int) graph.Value {
	var dims []graph.Dim
	for _, n := range shape {
		dims = append(dims, graph.Size(n))
	}
	return b.Input(name, tensor.F32, dims...)
}

func convNet(t *testing.T) *graph.Graph {
	var b graph.Builder
	return oracle.Must(b.Build(testnets.ConvNet(&b, nil)))(t)
}

func images(seed uint64) tensors { return tensors{"x": oracle.Seeded(seed, 0.5, 2, 3, 8, 8)} }

func prepare(t *testing.T, g *graph.Graph, config flow.Config) *graph.Graph {
	t.Helper()
	return oracle.Must(flow.Prepare(g, config))(t)
}

func calibrate(t *testing.T, d *runtime.Device, g *graph.Graph, batches ...tensors) *graph.Graph {
	t.Helper()
	return oracle.Must(flow.Calibrate(t.Context(), d, g, batches))(t)
}

func convert(t *testing.T, g *graph.Graph) *graph.Graph {
	t.Helper()
	return oracle.Must(flow.Convert(g))(t)
}

func trainer(t *testing.T, d *runtime.Device, g *graph.Graph, opts train.Options) *train.Trainer {
	t.Helper()
	return oracle.Opened(train.New(t.Context(), d, g, opts))(t)
}

func run(t *testing.T, d *runtime.Device, g *graph.Graph, inputs tensors, output string) []float32 {
	t.Helper()
	return oracle.Floats(oracle.Must(d.Run(t.Context(), g, inputs))(t)[output])
}

func param(t *testing.T, g *graph.Graph, name string) []float32 {
	t.Helper()
	return oracle.Must(oracle.Must(g.Param(t.Context(), name))(t).Float32())(t)
}

func networkOf(g *graph.Graph) *network.Network { return ir.NetworkOf((*ir.Sealed)(g)) }

func sealed(t *testing.T, n *network.Network) *graph.Graph {
	t.Helper()
	return (*graph.Graph)(oracle.Must(lower.Seal(n))(t))
}

// quantized returns the tensors that have fake quantizers, with their formats.
func quantized(g *graph.Graph) (list []string) {
	for _, node := range networkOf(g).Nodes {
		if node.Op == network.FakeQuantize {
			list = append(list, node.Inputs[0]+" "+network.Attr(node, "format", ""))
		}
	}
	slices.Sort(list)
	return list
}

// near fails the test unless |got − want| ≤ atol + rtol × |want| throughout.
func near(t *testing.T, what string, got, want []float32, rtol, atol float64) {
	t.Helper()
	if len(got) != len(want) || len(want) == 0 {
		t.Fatalf("%s: got %d values, want %d", what, len(got), len(want))
	}
	for i, w := range want {
		if !(math.Abs(float64(got[i])-float64(w)) <= atol+rtol*math.Abs(float64(w))) {
			t.Errorf("%s: element %d is %v, want %v", what, i, got[i], w)
			return
		}
	}
}

// sqnr returns the ratio of want to got's error, in decibels.
func sqnr(got, want []float32) float64 {
	var signal, noise float64
	for i, w := range want {
		signal, noise = signal+float64(w)*float64(w), noise+math.Pow(float64(got[i]-w), 2)
	}
	return 10 * math.Log10(signal/noise)
}
