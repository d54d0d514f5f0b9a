package adaround

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/vkquant/vkquant/gpu"
	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/lower"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/quant/flow"
	"github.com/vkquant/vkquant/runtime"
	"github.com/vkquant/vkquant/tensor"
)

func device(t *testing.T, name string) *runtime.Device {
	t.Helper()
	if name == "gpu" {
		testenv.NeedVulkan(gpu.List(gpu.Options{}))(t)
	}
	return oracle.Opened(runtime.Open(runtime.Options{Device: name, Threads: 1, Validate: testenv.Validate()}))(t)
}

type dice struct{ *rand.Rand }

func seeded(seed int) dice { return dice{rand.New(rand.NewPCG(uint64(seed), 7))} }

func (r dice) uniform(lo, hi float32, shape ...int) *tensor.Tensor {
	values := make([]float32, ir.Count(shape))
	for i := range values {
		values[i] = lo + (hi-lo)*r.Float32()
	}
	return tensor.FromFloat32(values, shape...)
}

// weights are as PyTorch initializes them.
func (r dice) weights(b *graph.Builder, name string, shape ...int) (w, bias graph.Value) {
	bound := float32(1 / math.Sqrt(float64(ir.Count(shape[1:]))))
	return b.Param(name+".weight", r.uniform(-bound, bound, shape...)), b.Param(name+".bias", r.uniform(-bound, bound, shape[0]))
}

func (r dice) batches(count int, shape ...int) (batches []tensors) {
	for range count {
		batches = append(batches, tensors{"x": r.uniform(0, 1, shape...)})
	}
	return batches
}

func (r dice) linears(t *testing.T, widths ...int) *graph.Graph {
	var b graph.Builder
	x := b.Input("x", tensor.F32, graph.Symbol("n"), graph.Size(widths[0]))
	for i, width := range widths[1:] {
		w, bias := r.weights(&b, fmt.Sprint("fc", i), width, widths[i])
		x = b.Linear(fmt.Sprint("fc", i), x, w, bias)
	}
	return oracle.Must(b.Build(x))(t)
}

func images(b *graph.Builder, channels int) graph.Value {
	return b.Input("x", tensor.F32, graph.Symbol("n"), graph.Size(channels), graph.Symbol("h"), graph.Symbol("w"))
}

func (r dice) convs(t *testing.T) *graph.Graph {
	var b graph.Builder
	x := images(&b, 3)
	for i := range 3 {
		w, bias := r.weights(&b, fmt.Sprint("conv", i), 4+i, 3+i, 5, 5)
		x = b.Conv(fmt.Sprint("conv", i), x, w, bias, graph.ConvOptions{Stride: []int{5}})
	}
	return oracle.Must(b.Build(x))(t)
}

// residual has a skip connection, a batch norm, groups and a matrix that is stored as inputs by outputs.
func (r dice) residual(t *testing.T) *graph.Graph {
	var b graph.Builder
	conv := func(name string, x graph.Value, opts graph.ConvOptions, shape ...int) graph.Value {
		w, bias := r.weights(&b, name, shape...)
		return b.Conv(name, x, w, bias, opts)
	}
	stat := func(name string) graph.Value { return b.Param(name, r.uniform(0.5, 1, 8)) }
	x := conv("stem", images(&b, 4), graph.ConvOptions{Stride: []int{2, 1}, Padding: []int{1}}, 8, 4, 3, 3)
	x = b.ReLU("stem.relu", b.BatchNorm("norm", x, stat("gain"), stat("shift"), b.Param("mean", r.uniform(-1, 0, 8)), stat("variance"), 1e-5))
	y := b.ReLU("depthwise.relu", conv("depthwise", x, graph.ConvOptions{Padding: []int{2}, Dilation: []int{2}, Groups: 8}, 8, 1, 3, 3))
	x = b.Add("sum", x, conv("grouped", y, graph.ConvOptions{Groups: 2}, 8, 4, 1, 1))
	return oracle.Must(b.Build(b.MatMul("head", b.Transpose("pixels", x, 0, 2, 3, 1), b.Param("head.weight", r.uniform(-1, 1, 8, 5)))))(t)
}

func nearest(t *testing.T, d *runtime.Device, g *graph.Graph, config flow.Config, batches []tensors) *graph.Graph {
	t.Helper()
	prepared := oracle.Must(flow.Prepare(g, config))(t)
	return oracle.Must(flow.Convert(oracle.Must(flow.Calibrate(t.Context(), d, prepared, batches))(t)))(t)
}

// compare returns the mean squared errors of nearest rounding and of AdaRound on fresh inputs.
// It fails the test unless AdaRound changed only codes, and each by at most a step.
func compare(t *testing.T, d *runtime.Device, g *graph.Graph, spec flow.Spec, batches []tensors, fresh tensors, opts Options) (plain, rounded float64) {
	t.Helper()
	config := flow.Config{Global: spec}
	before, after := nearest(t, d, g, config, batches), oracle.Must(Quantize(t.Context(), d, g, config, batches, opts))(t)
	half := float32(int(1) << (oracle.Must(quant.ParseScheme(spec.Scheme))(t).WeightFormat(ir.Float).Code.Bits() - 1))
	for _, name := range before.Params() {
		was, scales, zeros, _ := oracle.Must(before.Param(t.Context(), name))(t).Unpack()
		is := oracle.Must(after.Param(t.Context(), name))(t)
		codes, newScales, newZeros, _ := is.Unpack()
		if len(codes) == 0 || len(codes) != len(was) || !slices.Equal(scales, newScales) || !slices.Equal(zeros, newZeros) {
			t.Fatalf("%s has another grid", name)
		}
		for i, code := range codes {
			if code != was[i] && (is.Format.Code.IsFloat() || max(code-was[i], was[i]-code) != 1 || code < -half || code >= half) {
				t.Fatalf("element %d of %s went from %v to %v", i, name, was[i], code)
			}
		}
	}
	run := func(g *graph.Graph) []float32 {
		return oracle.Floats(oracle.Must(d.Run(t.Context(), g, fresh))(t)[g.Outputs()[0].Name])
	}
	want, a, b := run(g), run(before), run(after)
	for i, w := range want {
		plain, rounded = plain+float64((a[i]-w)*(a[i]-w))/float64(len(want)), rounded+float64((b[i]-w)*(b[i]-w))/float64(len(want))
	}
	return plain, rounded
}

func TestBeatsNearestRoundingOverTwentySeeds(t *testing.T) {
	d, spec := device(t, "cpu"), flow.Spec{Scheme: "int8,tensor,sym"}
	for name, trial := range map[string]func(r dice) (float64, float64){
		"linear": func(r dice) (float64, float64) {
			return compare(t, d, r.linears(t, 3, 4, 5, 6), spec, r.batches(50, 10, 3), r.batches(1, 500, 3)[0], Options{})
		},
		"conv": func(r dice) (float64, float64) {
			return compare(t, d, r.convs(t), spec, r.batches(1, 8, 3, 125, 125), r.batches(1, 1, 3, 256, 256)[0], Options{})
		},
	} {
		var plain, rounded float64
		wins := 0
		for seed := range 20 {
			a, b := trial(seeded(seed))
			if plain, rounded = plain+a/20, rounded+b/20; b < a {
				wins++
			}
		}
		t.Logf("%s: nearest %.3g, AdaRound %.3g, better for %d seeds", name, plain, rounded, wins)
		if !(rounded < plain) {
			t.Errorf("%s: the mean error is %g, and that of nearest rounding %g", name, rounded, plain)
		}
	}
}

func TestEveryGrid(t *testing.T) {
	d := device(t, "cpu")
	for i, spec := range []flow.Spec{
		{Scheme: "int2,row,asym"},
		{Scheme: "int3,tensor,sym", Method: quant.Search},
		{Scheme: "int4,group=3,asym", Method: quant.Search},
		{Scheme: "int4,row,sym,act=int8"},
		{Scheme: "int5,row,sym,act=int8", Observer: flow.Dynamic},
		{Scheme: "int6,group=2,sym"},
		{Scheme: "int7,tensor,asym"},
	} {
		r := seeded(i)
		batches := append(r.batches(2, 2, 4, 12, 9), r.batches(1, 3, 4, 8, 11)...)
		if plain, rounded := compare(t, d, r.residual(t), spec, batches, r.batches(1, 4, 4, 10, 10)[0], Options{Steps: 100}); !(rounded < plain/2) {
			t.Errorf("%+v: the residual net's error went from %g to %g", spec, plain, rounded)
		}
		if plain, rounded := compare(t, d, r.linears(t, 32, 32, 32), spec, r.batches(2, 200, 32), r.batches(1, 99, 32)[0], Options{Steps: 100}); !(rounded < plain/2) {
			t.Errorf("%+v: the linear net's error went from %g to %g", spec, plain, rounded)
		}
	}
}

func TestImportedLayers(t *testing.T) {
	r := seeded(1)
	constant := func(shape ...int) *network.Constant {
		return network.Floats(oracle.Floats(r.uniform(-1, 1, shape...)), shape...)
	}
	node := func(name, op string, attrs network.Attrs, inputs ...string) *network.Node {
		return &network.Node{Name: name, Op: op, Inputs: inputs, Outputs: []string{name + ".out"}, Attrs: attrs}
	}
	n := &network.Network{
		Opset:     21,
		Inputs:    []network.Port{{Name: "x", Elem: network.F32, Shape: []network.Dim{{Symbol: "n"}, {Size: 3}, {Size: 9}}}},
		Outputs:   []network.Port{{Name: "last.out", Elem: network.F32}},
		Constants: map[string]*network.Constant{"a": constant(4, 3, 3), "b": constant(12, 20), "c": constant(12, 12), "d": constant(12, 6)},
		Nodes: []*network.Node{
			node("signal", "Conv", network.Attrs{"auto_pad": "SAME_LOWER", "strides": []int{2}}, "x", "a"),
			node("flat", "Flatten", nil, "signal.out"),
			node("gemm", "Gemm", network.Attrs{"transB": 1, "alpha": float32(0.5)}, "flat.out", "b"),
			node("once", "MatMul", nil, "gemm.out", "c"),
			node("twice", "MatMul", nil, "once.out", "c"),
			node("turned", "Transpose", nil, "twice.out"),
			node("last", "Gemm", network.Attrs{"transA": 1}, "turned.out", "d"),
		},
	}
	var layers []string
	opts := Options{Steps: 100, Progress: func(layer string, _, _ int) { layers = append(layers, layer) }}
	g := (*graph.Graph)(oracle.Must(lower.Seal(n))(t))
	plain, rounded := compare(t, device(t, "cpu"), g, flow.Spec{Scheme: "int4,row,sym"}, r.batches(2, 99, 3, 9), r.batches(1, 99, 3, 9)[0], opts)
	if layers = slices.Compact(layers); !(rounded < plain/2) || !slices.Equal(layers, []string{"signal", "gemm", "last"}) {
		t.Errorf("rounding %q took the error from %g to %g", layers, plain, rounded)
	}
}

func TestLongRowsTakeSamples(t *testing.T) {
	r, d := seeded(1), device(t, "cpu")
	if o, _ := (&rounding{Options: Options{Steps: 60}, random: r.Rand}).objective(sides{1, 2, 3000}, 600); len(o.parts()) != 1 {
		t.Errorf("with no memory it holds %d blocks", len(o.parts()))
	}
	// The memory holds these rows, but not their moments.
	plain, rounded := compare(t, d, r.linears(t, 600, 8), flow.Spec{Scheme: "int3,row,sym"}, r.batches(1, 2000, 600), r.batches(1, 50, 600)[0], Options{Memory: 10 << 20})
	if !(rounded < plain) {
		t.Errorf("the error went from %g to %g", plain, rounded)
	}
}

func TestOnTheGPU(t *testing.T) {
	r := seeded(1)
	plain, rounded := compare(t, device(t, "gpu"), r.linears(t, 16, 16, 16), flow.Spec{Scheme: "int4,row,sym"}, r.batches(1, 99, 16), r.batches(1, 99, 16)[0], Options{Steps: 40})
	if !(rounded < plain/2) {
		t.Errorf("the error went from %g to %g", plain, rounded)
	}
}

func TestMemoryChangesNothingAndTheSeedChoosesRows(t *testing.T) {
	r, d := seeded(1), device(t, "cpu")
	codes := func(g *graph.Graph, batches []tensors, opts Options) (all []byte) {
		opts.Steps = 30
		rounded := oracle.Must(Quantize(t.Context(), d, g, flow.Config{Global: flow.Spec{Scheme: "int4,row,act=int8"}}, batches, opts))(t)
		for _, name := range rounded.Params() {
			all = append(all, oracle.Must(rounded.Param(t.Context(), name))(t).Data...)
		}
		return all
	}
	g, batches := r.residual(t), r.batches(3, 2, 4, 8, 8)
	want := codes(g, batches, Options{})
	for _, memory := range []int64{1, 4 * 5000} { // none of the batches, and some
		if !slices.Equal(codes(g, batches, Options{Memory: memory}), want) {
			t.Errorf("%d bytes gave other codes", memory)
		}
	}
	g, batches = r.linears(t, 16, 32), r.batches(1, 2*enoughRows, 16)
	if want = codes(g, batches, Options{Seed: 1}); !slices.Equal(codes(g, batches, Options{Seed: 1}), want) || slices.Equal(codes(g, batches, Options{Seed: 2}), want) {
		t.Error("the codes should follow the seed")
	}
}

func TestEachNodeRunsOnce(t *testing.T) {
	r := seeded(1)
	batch, n := r.batches(1, 2, 4, 8, 8)[0], networkOf(r.residual(t))
	walk := track{device: device(t, "cpu"), net: n, layers: []string{"stem", "depthwise", "grouped", "head"}, room: 1 << 20, kept: map[int]tensors{}}
	convs := 0
	for layer := range walk.layers {
		oracle.Must(walk.input(t.Context(), layer, 0, batch))(t)
		for _, node := range walk.loaded {
			if _, ok := node.Op.(ir.Conv); ok {
				convs++
			}
		}
		oracle.Must(0, walk.turn())(t)
	}
	if convs != 3 || walk.room != 1<<20 {
		t.Errorf("it ran %d convolutions, and still holds %d bytes", convs, 1<<20-walk.room)
	}
}

func TestProgressAndCancelling(t *testing.T) {
	r := seeded(1)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var seen []string
	_, err := Quantize(ctx, device(t, "cpu"), r.linears(t, 3, 4, 5), flow.Config{}, r.batches(1, 9, 3), Options{Steps: 2, Progress: func(layer string, done, total int) {
		if seen = append(seen, fmt.Sprintf("%s %d/%d", layer, done, total)); done == 3 {
			cancel()
		}
	}})
	if !errors.Is(err, context.Canceled) || !slices.Equal(seen, []string{"fc0 1/4", "fc0 2/4", "fc1 3/4"}) {
		t.Errorf("got %v after %q", err, seen)
	}
}

func TestZeroInputsKeepTheNearestCodes(t *testing.T) {
	r := seeded(1)
	zeros := []tensors{{"x": r.uniform(0, 0, 4, 8)}}
	if plain, rounded := compare(t, device(t, "cpu"), r.linears(t, 8, 4), flow.Spec{Scheme: "int4,row"}, zeros, r.batches(1, 9, 8)[0], Options{Steps: 10}); plain != rounded {
		t.Errorf("the error went from %g to %g", plain, rounded)
	}
}

func TestRefusals(t *testing.T) {
	r, d := seeded(1), device(t, "cpu")
	g, good, nan := r.linears(t, 3, 4), r.batches(1, 2, 3), float32(math.NaN())
	weightsOnly := flow.Config{Global: flow.Spec{Scheme: "int8"}}
	for _, c := range []struct {
		config  flow.Config
		batches []tensors
		opts    Options
		want    string
	}{
		{weightsOnly, nil, Options{}, "calibration set is empty"},
		{weightsOnly, []tensors{nil}, Options{}, "x"},
		{weightsOnly, []tensors{{"x": nil}}, Options{}, "x"},
		{weightsOnly, r.batches(1, 2, 5), Options{}, "[2 5]"},
		{weightsOnly, []tensors{{"x": r.uniform(nan, nan, 2, 3)}}, Options{}, "NaN"},
		{weightsOnly, good, Options{Steps: -1}, "steps"},
		{weightsOnly, good, Options{Rate: math.NaN()}, "NaN"},
		{flow.Config{Training: true}, good, Options{}, "Training"},
		{flow.Config{Global: flow.Spec{Scheme: "fp8"}}, good, Options{}, "integer weights"},
	} {
		_, err := Quantize(t.Context(), d, g, c.config, c.batches, c.opts)
		oracle.Refused(t, err, c.want)
	}
	_, err := Quantize(t.Context(), d, nil, weightsOnly, good, Options{})
	oracle.Refused(t, err, "graph")
	_, err = Quantize(t.Context(), nil, g, weightsOnly, good, Options{})
	oracle.Refused(t, err, "device")
}
