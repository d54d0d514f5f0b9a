package flow_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/quant/flow"
	"github.com/vkquant/vkquant/runtime"
	"github.com/vkquant/vkquant/tensor"
	"github.com/vkquant/vkquant/train"
)

// The expected values come from tools/oracles/flow_cases.py.

func TestPreparedAndConvertedEmbeddingsAreTorchaos(t *testing.T) {
	digests, table := oracle.ReadDigests(t, "fake"), oracle.ReadTensors(t, "floats")(t, "awkward")
	if len(digests) != 3*8*3*3 {
		t.Fatalf("the oracle has %d cases", len(digests))
	}
	ids := tensors{"ids": tensor.FromInt32([]int32{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12})}
	sample := []string{"f32/int1,row,sym,scale=f16", "bf16/int4,group=32,sym,scale=bf16", "f16/int8,group=128,sym,scale=f32"}
	onBoth(t, func(t *testing.T, d *runtime.Device) {
		for name := range digests {
			if strings.HasSuffix(t.Name(), "gpu") && !slices.Contains(sample, name) && !testenv.Full() {
				continue
			}
			model, scheme, _ := strings.Cut(name, "/")
			var b graph.Builder
			rows := b.Embedding("rows", b.Param("table", oracle.Must(quant.Quantize(table, model, ""))(t)), b.Input("ids", tensor.Int32, graph.Size(13)))
			g := oracle.Must(b.Build(rows, b.Mean("loss", rows)))(t)
			prepared := prepare(t, g, flow.Config{ByOp: map[string]flow.Spec{"Embedding": {Scheme: scheme}}, Training: true})

			// A trainer's table is a variable, so the device itself quantizes it.
			tr := trainer(t, d, prepared, train.Options{Outputs: []string{"rows"}})
			digests.Expect(t, name, 0, "prepared rows", oracle.Must(tr.Gradients(t.Context(), ids))(t).Outputs["rows"].Data)
			converted := oracle.Must(convert(t, oracle.Must(tr.Graph(t.Context()))(t)).Only("rows"))(t)
			digests.Expect(t, name, 0, "converted rows", codec.Bytes(run(t, d, converted, ids, "rows")))
			if packed := oracle.Must(converted.Param(t.Context(), "table"))(t); packed.Format.String() != scheme {
				t.Errorf("%s: the table is %v", name, packed.Format)
			}
		}
	})
}

func TestStraightThroughGradientsAreTorchaos(t *testing.T) {
	want := oracle.ReadTensors(t, "flow")
	var b graph.Builder
	h := b.Linear("h", input(&b, "x", 6, 64), b.Param("w1", oracle.Seeded(1, 0.125, 32, 64)), none)
	y := b.Linear("y", h, b.Param("w2", oracle.Seeded(2, 0.125, 8, 32)), none)
	g := oracle.Must(b.Build(y, b.Sum("loss", b.Mul("weighted", y, input(&b, "pull", 6, 8)))))(t)
	inputs := tensors{"x": oracle.Seeded(3, 1, 6, 64), "pull": oracle.Seeded(4, 1, 6, 8)}
	spec := flow.Spec{Scheme: "int4,group=32,sym,act=int8", Observer: flow.Dynamic}
	onBoth(t, func(t *testing.T, d *runtime.Device) {
		prepared := prepare(t, g, flow.Config{Global: spec, Training: true})
		got := oracle.Must(trainer(t, d, prepared, train.Options{Outputs: []string{"y"}}).Gradients(t.Context(), inputs))(t)
		near(t, "y", oracle.Floats(got.Outputs["y"]), oracle.Floats(want(t, "through/y")), 1e-5, 1e-5)
		near(t, "converted y", run(t, d, convert(t, prepared), inputs, "y"), oracle.Floats(want(t, "through/y")), 1e-5, 1e-5)
		for _, name := range []string{"w1", "w2"} {
			near(t, name, oracle.Floats(got.Gradients[name]), oracle.Floats(want(t, "through/"+name)), 1e-5, 1e-5)
		}
	})

	// The last layer's gradient differs without the mask only where torchao's is 0.
	spec.Unmasked = true
	tr := trainer(t, device(t, "cpu"), prepare(t, g, flow.Config{Global: spec, Training: true}), train.Options{})
	unmasked, masked := oracle.Floats(oracle.Must(tr.Gradients(t.Context(), inputs))(t).Gradients["w2"]), oracle.Floats(want(t, "through/w2"))
	if slices.Contains(unmasked, 0) || !slices.Contains(masked, 0) {
		t.Error("the masked gradient should have zeros, and the unmasked one none")
	}
	for i, x := range masked {
		if x == 0 {
			unmasked[i] = 0
		}
	}
	near(t, "unmasked", unmasked, masked, 1e-5, 1e-5)
}

func convLayer(b *graph.Builder, shape ...int) graph.Value {
	w, bias := b.Param("w", oracle.Seeded(1, 1.0/16, 16, 3, 3, 3)), b.Param("bias", oracle.Seeded(2, 0.125, 16))
	return b.Conv("conv", input(b, "x", shape...), w, bias, graph.ConvOptions{Padding: []int{1}})
}

// sameParameters compares the scales and zero points of x, y and w with a case of the oracle.
func sameParameters(t *testing.T, converted *graph.Graph, name string, rtol float64) {
	t.Helper()
	want := oracle.ReadTensors(t, "flow")
	for i, value := range []string{"x", "y"} {
		pair := oracle.Floats(want(t, name+"/activations"))[2*i:]
		near(t, name+": the scale of "+value, param(t, converted, value+".scale"), pair[:1], rtol, 0)
		near(t, name+": the zero point of "+value, param(t, converted, value+".zero_point"), pair[1:2], 0, 0)
	}
	var scales []float32
	if w := oracle.Must(converted.Param(t.Context(), "w"))(t); w.Format.Quantized() {
		scales = codec.View[float32](w.Scales)
	} else {
		scales = param(t, converted, "w.scale")
	}
	near(t, name+": the weights' scales", scales, oracle.Floats(want(t, name+"/weights")), rtol, 0)
}

func TestSingleLayersFollowPT2E(t *testing.T) {
	type mode struct {
		observer flow.Observer
		training bool
	}
	modes := []mode{{flow.MinMax, false}, {flow.MovingAverage, false}, {flow.Histogram, false}, {flow.MovingAverage, true}, {flow.MinMax, true}}
	onBoth(t, func(t *testing.T, d *runtime.Device) {
		for kind, shape := range map[string][]int{"conv": {1, 3, 256, 256}, "linear": {64, 5}} {
			var b graph.Builder
			var y graph.Value
			if kind == "conv" {
				y = b.ReLU("y", convLayer(&b, shape...))
			} else {
				y = b.Linear("y", input(&b, "x", shape...), b.Param("w", oracle.Seeded(1, 0.25, 10, 5)), b.Param("bias", oracle.Seeded(2, 0.125, 10)))
			}
			g := oracle.Must(b.Build(y))(t)
			var batches []tensors
			for i, size := range []float32{0.25, 0.125, 0.5} {
				batches = append(batches, tensors{"x": oracle.Seeded(uint64(10+i), size, shape...)})
			}
			float := run(t, d, g, batches[0], "y")
			for i := range 2 * len(modes) {
				m, symmetric := modes[i/2], i%2 == 1
				if strings.HasSuffix(t.Name(), "gpu") && !testenv.Full() && i != map[string]int{"conv": 6, "linear": 1}[kind] {
					continue
				}
				name := fmt.Sprintf("%s/%s/training=%v/symmetric=%v", kind, m.observer, m.training, symmetric)
				spec := flow.Spec{Observer: m.observer, WeightObserver: flow.MovingAverage, Symmetric: symmetric}
				converted := convert(t, calibrate(t, d, prepare(t, g, flow.Config{Global: spec, Training: m.training}), batches...))
				sameParameters(t, converted, name, 1e-6)
				near(t, name, run(t, d, converted, batches[0], "y"), float, 0.05, 0.05)
			}
		}
	})
}

func TestBatchNormTrainsAndFreezesAsInPT2E(t *testing.T) {
	want := oracle.ReadTensors(t, "flow")
	aboutOne := func(seed uint64) *tensor.Tensor {
		v := oracle.Seeded(seed, 0.5, 16)
		for i := range oracle.Floats(v) {
			oracle.Floats(v)[i]++
		}
		return v
	}
	var b graph.Builder
	gamma, beta := b.Param("gamma", aboutOne(3)), b.Param("beta", oracle.Seeded(4, 0.125, 16))
	y := b.ReLU("y", b.BatchNorm("norm", convLayer(&b, 2, 3, 6, 6), gamma, beta, b.Param("mean", oracle.Seeded(5, 0.125, 16)), b.Param("variance", aboutOne(6)), 1e-5))
	g := oracle.Must(b.Build(y, b.MeanSquaredError("loss", y, input(&b, "target", 2, 16, 6, 6))))(t)
	onBoth(t, func(t *testing.T, d *runtime.Device) {
		milestones := &flow.Milestones{Quantize: 1, FreezeObservers: new(3), FreezeStatistics: new(4)}
		prepared := prepare(t, g, flow.Config{Global: flow.Spec{WeightObserver: flow.MovingAverage}, Training: true, Milestones: milestones})
		tr := trainer(t, d, prepared, train.Options{Optimizer: train.SGD{}, Rate: 0.5})
		var losses []float32
		var batch tensors
		for step := range uint64(5) {
			batch = tensors{"x": oracle.Seeded(10+step, 1, 2, 3, 6, 6), "target": oracle.Seeded(20+step, 0.25, 2, 16, 6, 6)}
			losses = append(losses, oracle.Must(tr.Step(t.Context(), batch))(t).Loss)
		}
		near(t, "losses", losses, oracle.Floats(want(t, "norm/losses")), 1e-4, 0)
		trained := oracle.Must(tr.Graph(t.Context()))(t)
		for ours, theirs := range map[string]string{"w": "0.weight", "gamma": "1.weight", "mean": "1.running_mean", "variance": "1.running_var"} {
			near(t, ours, param(t, trained, ours), oracle.Floats(want(t, "norm/"+theirs)), 1e-4, 1e-4)
		}
		converted := convert(t, trained)
		sameParameters(t, converted, "norm", 1e-4)
		if strings.Contains(converted.String(), "BatchNorm") {
			t.Errorf("the batch norm was not folded:\n%v", converted)
		}
		step := float64(param(t, converted, "y.scale")[0])
		near(t, "y", run(t, d, converted, batch, "y"), run(t, d, oracle.Must(flow.Freeze(trained))(t), batch, "y"), 0, 1.001*step)
	})
}
