package flow_test

import (
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/collective/mpitest"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/internal/testnets"
	"github.com/vkquant/vkquant/runtime"
)

// followsOneDevice trains the GPT with quantizers, mixed precision and a skip pattern, on a split device and on one.
func followsOneDevice(t *testing.T, opts runtime.Options, steps int) {
	split, training := oracle.Opened(runtime.Open(opts))(t), mixed()
	// Flipped codes make any two orders of summation drift apart. At this rate the CPU and the reference do so by 0.4%.
	training.Rate = 0.002
	prepared := prepare(t, gpt(t, nil), paddleGPT("skip_quant", "blocks.1.up"))
	one, two := trainer(t, device(t, "cpu"), prepared, training), trainer(t, split, prepared, training)

	want := oracle.Must(one.Gradients(t.Context(), text(0, 4, 8)))(t).Gradients
	for name, got := range oracle.Must(two.Gradients(t.Context(), text(0, 4, 8)))(t).Gradients {
		// A key's bias shifts all scores alike, so its true gradient is 0.
		if db := sqnr(oracle.Floats(got), oracle.Floats(want[name])); !(db > 40) && !strings.HasSuffix(name, "k.bias") {
			t.Errorf("the gradient of %s is %.1f dB from one device's", name, db)
		}
	}
	var first, last, furthest float64
	for step := range steps {
		batch := text(step, 4, 8)
		if step == 1 {
			batch = text(step, 1, 8) // whose graph has other shapes
		}
		a, b := oracle.Must(one.Step(t.Context(), batch))(t), oracle.Must(two.Step(t.Context(), batch))(t)
		if last, furthest = float64(b.Loss), max(furthest, math.Abs(float64(b.Loss/a.Loss-1))); step == 0 {
			first = last
		}
	}
	t.Logf("the loss went from %v to %v, within %.2g of one device's", first, last, furthest)
	if !(furthest < 0.02 && last < 0.9*first) {
		t.Error("it does not fall as one device's does")
	}

	path := filepath.Join(t.TempDir(), "gpt.vkq")
	converted := convert(t, oracle.Must(oracle.Must(two.Graph(t.Context()))(t).Only(testnets.GPTLogits))(t))
	oracle.Must(0, converted.Save(t.Context(), path))(t)
	inputs, _ := testnets.GPTInputs(3, 3, 5)
	db := sqnr(run(t, split, oracle.Must(graph.Open(path))(t), inputs, testnets.GPTLogits), run(t, device(t, "cpu"), converted, inputs, testnets.GPTLogits))
	if !(db > 50) {
		t.Errorf("the reloaded logits are %.1f dB from one device's", db)
	}
}

func TestQATOnSeveralDevices(t *testing.T) {
	followsOneDevice(t, runtime.Options{Device: "cpu,cpu,cpu"}, 40)
	if testenv.Full() { // each of some hundred pieces compiles shaders
		followsOneDevice(t, runtime.Options{Device: "gpu:0,gpu:0"}, 40)
	}
}

// The test runs itself as each rank.
func TestQATOnTwoRanks(t *testing.T) {
	if os.Getenv("VKQUANT_TEST_RANK") == "1" {
		followsOneDevice(t, runtime.Options{Device: "cpu", TensorParallel: true}, 40)
		if !t.Failed() {
			oracle.Must(0, runtime.EndJob())(t)
		}
		return
	}
	job := mpitest.Command(t, 2, oracle.Must(os.Executable())(t), "-test.run=^TestQATOnTwoRanks$", "-test.v")
	job.Env = append(job.Env, "VKQUANT_TEST_RANK=1")
	output, err := job.CombinedOutput()
	if t.Logf("%s", output); err != nil {
		t.Error(err)
	}
}
