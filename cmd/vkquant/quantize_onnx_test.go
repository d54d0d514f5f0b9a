package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/format/safetensors"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/runtime"
	"github.com/vkquant/vkquant/tensor"
)

func TestInferKeepsItsInput(t *testing.T) {
	dir := t.TempDir()
	net := saveClassifier(t, filepath.Join(dir, "net.onnx"), graph.Symbol("batch"), uniform(1, -0.5, 4, 3, 3, 3))
	in := saveFloats(t, filepath.Join(dir, "in.safetensors"), map[string]*tensor.Tensor{"image": uniform(3, 0, 1, 3, 6, 6)})
	for _, out := range []string{in, net + ".data"} {
		if r := finish(t, command(t, "infer", net, "-i", in, "-o", out), ""); r.status != exitFailure || !strings.Contains(r.stderr[0], "twice") {
			t.Errorf("writing to %s gave %+v", out, r)
		}
	}
}

func uniform(seed uint64, lo float32, shape ...int) *tensor.Tensor {
	random, values := rand.New(rand.NewPCG(seed, 0)), make([]float32, ir.Count(shape))
	for i := range values {
		values[i] = lo + random.Float32()
	}
	return tensor.FromFloat32(values, shape...)
}

func saveFloats(t *testing.T, path string, tensors map[string]*tensor.Tensor) string {
	var list []safetensors.Tensor
	for name, x := range tensors {
		list = append(list, safetensors.Tensor{Name: name, DType: "F32", Shape: x.Shape, Data: x.Data})
	}
	must(t, safetensors.Write(path, list, nil))
	return path
}

// saveClassifier writes a convolution and a linear layer, for images [batch 3 6 6].
func saveClassifier(t *testing.T, path string, batch graph.Dim, filters *tensor.Tensor) string {
	var b graph.Builder
	x := b.Input("image", tensor.F32, batch, graph.Size(3), graph.Size(6), graph.Size(6))
	x = b.ReLU("relu", b.Conv("conv", x, b.Param("conv.weight", filters), graph.Value{}, graph.ConvOptions{}))
	g, err := b.Build(b.Linear("fc", b.Flatten("flat", x), b.Param("fc.weight", uniform(2, -0.5, 5, 64)), graph.Value{}))
	must(t, err)
	if filepath.Ext(path) == ".onnx" {
		must(t, g.SaveONNX(t.Context(), path))
	} else {
		must(t, g.Save(t.Context(), path))
	}
	return path
}

func TestQuantizeNetworks(t *testing.T) {
	dir, filters := t.TempDir(), uniform(1, -0.5, 4, 3, 3, 3)
	symbolic := saveClassifier(t, filepath.Join(dir, "any.onnx"), graph.Symbol("n"), filters)
	fixed := saveClassifier(t, filepath.Join(dir, "fixed.vkq"), graph.Size(16), filters)
	data := saveFloats(t, filepath.Join(dir, "data.safetensors"), map[string]*tensor.Tensor{"image": uniform(3, 0, 203, 3, 6, 6)})
	d, err := runtime.Open(runtime.Options{Device: "cpu", Threads: 1})
	must(t, err)
	defer d.Close()
	run := func(path string) (*graph.Graph, []float32) {
		g, err := graph.Open(path)
		must(t, err)
		out, err := d.Run(t.Context(), g, map[string]*tensor.Tensor{"image": uniform(4, 0, 16, 3, 6, 6)})
		must(t, err)
		return g, codec.View[float32](out["fc"].Data)
	}
	_, want := run(symbolic)
	sqnr := map[string]float64{}
	for _, c := range []struct {
		model, output, flags string
		recipe               networkRecipe
		decibels             float64
	}{
		{symbolic, "same.vkq", "", networkRecipe{}, 100},
		{symbolic, "weights.onnx", "-q int8", networkRecipe{"int8,act=none", "search", "float"}, 35},
		{symbolic, "static.onnx", "-q INT8 --calibration F", networkRecipe{"int8,act=int8", "search", "static"}, 30},
		{fixed, "fixed.onnx", "-q int8 --method minmax --calibration F", networkRecipe{"int8,act=int8", "minmax", "static"}, 30},
		{symbolic, "dynamic.vkq", "-q int6,act=int8", networkRecipe{"int6,act=int8", "search", "dynamic"}, 25},
		{fixed, "fp8.vkq", "-q fp8 --calibration F", networkRecipe{"e4m3,act=e4m3", "search", "static"}, 18},
		{symbolic, "nearest.onnx", "-q int4,row", networkRecipe{"int4,row,act=none", "search", "float"}, 12},
		{symbolic, "rounded.onnx", "-q int4,row --method AdaRound --calibration F", networkRecipe{"int4,row,act=none", "adaround", "float"}, 18},
		{fixed, "skipped.vkq", "-q int4,act=int8 --method adaround --calibration F --skip conv", networkRecipe{"int4,act=int8", "adaround", "static"}, 18},
	} {
		out, args := filepath.Join(dir, "out-"+c.output), strings.Fields(c.flags)
		if i := slices.Index(args, "F"); i >= 0 {
			args[i] = data
		}
		got := decode[struct {
			networkRecipe
			Output string
		}](t, "", append([]string{"quantize", c.model, "-o", out}, args...)...)
		g, values := run(got.Output)
		var signal, noise float64
		for i, w := range want {
			signal, noise = signal+float64(w*w), noise+float64((values[i]-w)*(values[i]-w))
		}
		sqnr[c.output] = 10 * math.Log10(signal/noise)
		w, err := g.Param(t.Context(), "conv.weight")
		must(t, err)
		if float := c.flags == "" || c.output == "skipped.vkq"; got.networkRecipe != c.recipe || !(sqnr[c.output] > c.decibels) || (w.Format == ir.Float) != float ||
			strings.Contains(g.String(), "= QuantizeLinear") != (c.recipe.Activations == "static") {
			t.Errorf("%s gave %+v at %.1f dB:\n%v", c.flags, got, sqnr[c.output], g)
		}
	}
	if gain := sqnr["rounded.onnx"] - sqnr["nearest.onnx"]; gain < 3 {
		t.Errorf("AdaRound gained %.1f dB", gain)
	}
}

func TestQuantizeNetworkRefusals(t *testing.T) {
	dir, nan := t.TempDir(), float32(math.NaN())
	file := func(name, input string, x *tensor.Tensor) string {
		return saveFloats(t, filepath.Join(dir, name+".safetensors"), map[string]*tensor.Tensor{input: x})
	}
	net, out := saveClassifier(t, filepath.Join(dir, "net.onnx"), graph.Symbol("n"), uniform(1, 0, 4, 3, 3, 3)), filepath.Join(dir, "out.onnx")
	broken := saveClassifier(t, filepath.Join(dir, "broken.vkq"), graph.Symbol("n"), uniform(1, nan, 4, 3, 3, 3))
	good, spoilt := file("good", "image", uniform(1, 0, 2, 3, 6, 6)), file("spoilt", "image", uniform(1, nan, 2, 3, 6, 6))
	for _, c := range []struct{ args, want []string }{
		{[]string{net, "--calibration", file("none", "image", uniform(1, 0, 0, 3, 6, 6))}, []string{"none.safetensors", "empty"}},
		{[]string{net, "--calibration", file("other", "x", uniform(1, 0, 2, 3, 6, 6))}, []string{"other.safetensors", "image"}},
		{[]string{net, "--calibration", file("wide", "image", uniform(1, 0, 2, 3, 6, 7))}, []string{"wide.safetensors", "image", "[2 3 6 7]"}},
		{[]string{net, "--calibration", spoilt}, []string{"spoilt.safetensors", "image", "NaN"}},
		{[]string{net, "--calibration", spoilt, "--method", "adaround", "-q", "int4"}, []string{"spoilt.safetensors", "NaN"}},
		{[]string{net, "--calibration", "expected.json"}, []string{"expected.json", "safetensors"}},
		{[]string{broken}, []string{"broken.vkq", "conv.weight", "NaN"}},
		{[]string{net, "--method", "adaround"}, []string{"needs --calibration"}},
		{[]string{net, "--method", "adaround", "--calibration", good, "-q", "fp8"}, []string{"integer weights"}},
		{[]string{net, "--method", "gptq"}, []string{"gptq", "adaround"}},
		{[]string{net, "--bits", "4"}, []string{"--bits"}},
		{[]string{net, "--skip", "absent"}, []string{"absent"}},
		{[]string{net, "-q", "f16"}, []string{"f16"}},
		{[]string{net, "-o", filepath.Join(dir, "out.bin")}, []string{"out.bin", ".vkq"}},
		{[]string{net, "-o", net}, []string{"net.onnx", "twice"}},
		{[]string{"llama", "--method", "adaround"}, []string{"ONNX", "gptq"}},
	} {
		args := append([]string{"quantize"}, c.args...)
		for flag, value := range map[string]string{"-q": "int8", "-o": out} {
			if !slices.Contains(args, flag) {
				args = append(args, flag, value)
			}
		}
		r := finish(t, command(t, args...), "")
		_, err := os.Stat(out)
		if last := r.stderr[len(r.stderr)-1]; r.status != exitFailure || err == nil || slices.ContainsFunc(c.want, func(s string) bool { return !strings.Contains(last, s) }) {
			t.Errorf("%q gave %+v, want an error with %q", c.args, r, c.want)
		}
	}
}

func TestCalibrationBatches(t *testing.T) {
	quiet, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	must(t, err)
	defer quiet.Close()
	n, length, two := graph.Symbol("n"), graph.Symbol("t"), graph.Size(2)
	for _, c := range []struct {
		a, b   []graph.Dim
		as, bs []int
		want   string
	}{
		{[]graph.Dim{n, length}, []graph.Dim{length, length}, []int{10, 10}, []int{10, 10}, "[8 10][10 10] [2 10][10 10] "},
		{[]graph.Dim{n, two}, []graph.Dim{graph.Symbol("m")}, []int{9, 2}, []int{9}, "[8 2][8] [1 2][1] "},
		{[]graph.Dim{n}, []graph.Dim{two}, []int{5}, []int{5}, "[2][2] [2][2] "},
		{[]graph.Dim{two}, []graph.Dim{two}, []int{2}, []int{2}, "[2][2] "},
		{[]graph.Dim{n}, []graph.Dim{n}, []int{5}, []int{6}, "do not make the same number"},
		{[]graph.Dim{two}, []graph.Dim{two}, []int{1}, []int{2}, "takes batches of [2]"},
	} {
		whole := uniform(1, 0, c.as...)
		path := saveFloats(t, filepath.Join(t.TempDir(), "in.safetensors"), map[string]*tensor.Tensor{"a": whole, "b": uniform(2, 0, c.bs...)})
		var b graph.Builder
		g, err := b.Build(b.ReLU("y", b.Input("a", tensor.F32, c.a...)), b.ReLU("z", b.Input("b", tensor.F32, c.b...)))
		must(t, err)
		batches, err := (&app{console: newConsole(nil, nil, quiet)}).readBatches(path, g)
		var got, data string
		for _, batch := range batches {
			got, data = got+fmt.Sprintf("%v%v ", batch["a"].Shape, batch["b"].Shape), data+string(batch["a"].Data)
		}
		if err != nil && !strings.Contains(err.Error(), c.want) || err == nil && (got != c.want || !strings.HasPrefix(string(whole.Data), data)) {
			t.Errorf("%v and %v gave %q and %v, want %q", c.as, c.bs, got, err, c.want)
		}
	}
}
