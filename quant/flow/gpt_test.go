package flow_test

import (
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/testnets"
	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/quant/flow"
	"github.com/vkquant/vkquant/runtime"
	"github.com/vkquant/vkquant/tensor"
	"github.com/vkquant/vkquant/train"
)

func gpt(t *testing.T, weights testnets.Weights) *graph.Graph {
	var b graph.Builder
	logits := testnets.GPT(&b, weights)
	return oracle.Must(b.Build(logits, b.CrossEntropy("loss", logits, b.Input("labels", tensor.Int32, graph.Symbol("batch"), graph.Symbol("length")))))(t)
}

func text(seed, batch, length int) tensors {
	inputs, labels := testnets.GPTInputs(seed, batch, length)
	inputs["labels"] = labels
	return inputs
}

func mixed() train.Options {
	return train.Options{Optimizer: train.AdamW{WeightDecay: 0.01}, Rate: 0.01, Mixed: &train.Mixed{}, LossScaling: &train.LossScaling{Initial: 256}}
}

// paddleGPT is Paddle's configuration, which leaves tables float.
func paddleGPT(skip ...string) flow.Config {
	spec := paddle
	spec.Scheme = "int8,act=int8,embed=f32"
	return flow.Config{Global: spec, Training: true, Skip: skip}
}

func TestGPTTrainsExportsAndReloads(t *testing.T) {
	onBoth(t, func(t *testing.T, d *runtime.Device) {
		prepared := prepare(t, gpt(t, nil), paddleGPT())
		n, quantizers := networkOf(prepared), map[*network.Node]bool{}
		for _, node := range n.Nodes {
			for i := 0; i < 2 && (node.Op == network.Linear || node.Op == "MatMul"); i++ {
				from := n.Producer(node.Inputs[i])
				faked := from != nil && from.Op == network.FakeQuantize
				if faked != (node.Op == network.Linear && node.Name != testnets.GPTLogits) {
					t.Errorf("%s reads %s", node.Name, node.Inputs[i])
				} else if faked {
					quantizers[from] = true
				}
			}
		}
		if len(quantizers) != testnets.Blocks*(6+4) { // q, k and v share their input's
			t.Errorf("there are %d quantizers", len(quantizers))
		}

		tr := trainer(t, d, prepared, mixed())
		var losses []float32
		for step := range 80 {
			losses = append(losses, oracle.Must(tr.Step(t.Context(), text(step, 4, 8)))(t).Loss)
		}
		t.Logf("the loss went from %v to %v", losses[0], losses[len(losses)-1])
		if !(slices.Max(losses[75:]) < losses[0]/4) {
			t.Errorf("the losses are %v", losses)
		}

		trained := oracle.Must(oracle.Must(tr.Graph(t.Context()))(t).Only(testnets.GPTLogits))(t)
		converted := convert(t, trained)
		inputs, _ := testnets.GPTInputs(3, 3, 5)
		logits := run(t, d, converted, inputs, testnets.GPTLogits)
		if db := sqnr(logits, run(t, d, oracle.Must(flow.Freeze(trained))(t), inputs, testnets.GPTLogits)); !(db > 50) {
			t.Errorf("the converted logits are %.1f dB from the prepared ones", db)
		}
		saved, exported := filepath.Join(t.TempDir(), "gpt.vkq"), filepath.Join(t.TempDir(), "gpt.onnx")
		oracle.Must(0, converted.Save(t.Context(), saved))(t)
		oracle.Must(0, converted.SaveONNX(t.Context(), exported))(t)
		near(t, "saved", run(t, d, oracle.Must(graph.Open(saved))(t), inputs, testnets.GPTLogits), logits, 0, 0)
		if db := sqnr(run(t, d, oracle.Must(graph.Open(exported))(t), inputs, testnets.GPTLogits), logits); !(db > 50) {
			t.Errorf("the exported logits are %.1f dB from the converted ones", db)
		}
	})
}

// A float GPT that holds the quantized layers' weights dequantized, and the others as they are, must give the same bits.
func TestGPTReadsQuantizedWeightsForwardAndBackward(t *testing.T) {
	const scheme = "int3,row,sym"
	cpu, batch := device(t, "cpu"), text(1, 2, 4)
	config := flow.Config{Global: flow.Spec{Scheme: scheme + ",embed=f32", Unmasked: true}, Training: true}
	got := oracle.Must(trainer(t, cpu, prepare(t, gpt(t, nil), config), mixed()).Gradients(t.Context(), batch))(t)
	want := oracle.Must(trainer(t, cpu, gpt(t, func(name string, shape ...int) tensor.Source {
		w := testnets.Seeded(name, shape...)
		if len(shape) == 2 && strings.HasPrefix(name, "blocks.") {
			return oracle.Must(oracle.Must(quant.Quantize(w, scheme, quant.MinMax))(t).Cast(tensor.F32))(t)
		}
		return w
	}), mixed()).Gradients(t.Context(), batch))(t)
	if got.Loss != want.Loss || got.Overflow || len(got.Gradients) != len(want.Gradients) {
		t.Errorf("got the loss %v with %d gradients, want %v with %d", got.Loss, len(got.Gradients), want.Loss, len(want.Gradients))
	}
	for name, gradient := range want.Gradients {
		near(t, name, oracle.Floats(got.Gradients[name]), oracle.Floats(gradient), 0, 0)
	}
}

// With one token, a row of a layer's weight gradient is its bias gradient times the input that the backward pass read.
func TestGPTReadsQuantizedActivationsBackward(t *testing.T) {
	const skipped = "blocks.1.up"
	cpu, batch := device(t, "cpu"), text(1, 1, 1)
	frozen := oracle.Must(flow.Freeze(calibrate(t, cpu, prepare(t, gpt(t, nil), paddleGPT("skip_quant", skipped)), batch)))(t)
	converted := convert(t, frozen)
	gradients := oracle.Must(trainer(t, cpu, frozen, mixed()).Gradients(t.Context(), batch))(t).Gradients
	for _, block := range []string{"blocks.0.", "blocks.1."} {
		// One token gives q and k no gradient, but they read what v does.
		for layer, value := range map[string]string{"v": "norm1", "out": "attention", "up": "norm2", "down": "gelu"} {
			layer, value = block+layer, block+value
			if layer == skipped {
				value = "blocks.0.norm2" // any grid will do
			}
			step, bias, w := param(t, converted, value+".scale")[0], oracle.Floats(gradients[layer+".bias"]), gradients[layer+".weight"]
			row, furthest := slices.Index(bias, slices.Max(bias)), 0.0
			for _, x := range oracle.Floats(w)[row*w.Shape[1]:][:w.Shape[1]] {
				furthest = max(furthest, math.Abs(math.Remainder(float64(x/bias[row]/step), 1)))
			}
			// Three roundings to f16 move a code of 128 by up to 3/16.
			if onGrid := furthest <= 3.0/16; onGrid == (layer == skipped) {
				t.Errorf("%s read values up to %.2f steps from the grid", layer, furthest)
			}
		}
	}
}

func TestTiedWeightsStayOneTensor(t *testing.T) {
	config := flow.Config{Global: flow.Spec{Scheme: "int4,embed=int4"}, Skip: []string{}}
	converted := convert(t, prepare(t, gpt(t, nil), config))
	n := networkOf(converted)
	if readers := n.Readers("wte.weight"); len(readers) != 2 || oracle.Must(converted.Param(t.Context(), "wte.weight"))(t).Format.Code != tensor.Int4 {
		t.Errorf("the table is not one int4 tensor with two readers:\n%v", converted)
	}

	// A head that is skipped keeps the float table.
	config.Skip = nil
	n = networkOf(convert(t, prepare(t, gpt(t, nil), config)))
	if head, lookup := n.Producer(testnets.GPTLogits).Inputs[1], n.Producer("wte").Inputs[0]; head != "wte.weight" || lookup != "wte.weight.codes" {
		t.Errorf("the head reads %s, and the lookup %s", head, lookup)
	}
}

func TestMasksAndLossesAreLeftFloat(t *testing.T) {
	list := strings.Join(quantized(prepare(t, gpt(t, nil), flow.Config{Training: true})), "\n")
	for part, want := range map[string]bool{"attention/MatMul": true, "attention/Softmax": true, "sum1": true, "attention/Add": false, "attention/Where": false, "loss": false, "logits": false} {
		if strings.Contains(list, part) != want {
			t.Errorf("%s is quantized: %v, among\n%s", part, !want, list)
		}
	}
}

func TestAMaskIsSparedOnAnyWayToItsSoftmax(t *testing.T) {
	var b graph.Builder
	scores := b.Linear("scores", input(&b, "x", 2, 4), b.Param("w", oracle.Seeded(1, 1, 4, 4)), none)
	viewed := b.Reshape("viewed", b.Add("masked", scores, input(&b, "mask", 2, 4)), graph.Size(1), graph.Size(2), graph.Size(4))
	g := oracle.Must(b.Build(b.Softmax("y", b.Mul("scaled", viewed, graph.Scalar(0.5)))))(t)
	if got, want := quantized(prepare(t, g, flow.Config{})), []string{"scores" + affine, "w" + byChannel, "x" + affine}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTrainingRefusesWhatItCouldNotQuantizeOrLookUp(t *testing.T) {
	cpu := device(t, "cpu")
	uncalibrated := prepare(t, gpt(t, nil), flow.Config{Global: flow.Spec{Observer: flow.Histogram}, Training: true})
	oracle.Refused(t, second(train.New(t.Context(), cpu, uncalibrated, train.Options{})), ".fake", "flow.Calibrate")

	batch := text(1, 1, 2)
	batch["tokens"] = tensor.FromInt32([]int32{3, -1}, 1, 2)
	oracle.Refused(t, second(trainer(t, cpu, gpt(t, nil), train.Options{}).Step(t.Context(), batch)), "tokens", "-1")
}
