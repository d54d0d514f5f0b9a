package main

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/format/safetensors"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/internal/onnx"
	"github.com/vkquant/vkquant/internal/testnets"
	"github.com/vkquant/vkquant/runtime"
	"github.com/vkquant/vkquant/tensor"
)

// savedNet writes a test network to a file of that name, as ONNX or else as a saved program.
func savedNet(t *testing.T, name string, net func(*graph.Builder, testnets.Weights) graph.Value) string {
	var b graph.Builder
	g, err := b.Build(net(&b, nil))
	must(t, err)
	path, save := filepath.Join(t.TempDir(), name), g.Save
	if strings.Contains(name, "onnx") {
		save = g.SaveONNX
	}
	must(t, save(t.Context(), path))
	return path
}

func floatTensor(name string, t *tensor.Tensor) safetensors.Tensor {
	return safetensors.Tensor{Name: name, DType: "F32", Shape: t.Shape, Data: t.Data}
}

// copier writes a network that gives, for each type, out_NAME = in_NAME of that shape.
func copier(t *testing.T, shape []network.Dim, elems ...network.Elem) string {
	n, path := &network.Network{Opset: 21}, filepath.Join(t.TempDir(), "copy.onnx")
	for _, elem := range elems {
		in, out := fmt.Sprint("in_", elem), fmt.Sprint("out_", elem)
		n.Inputs, n.Outputs = append(n.Inputs, network.Port{Name: in, Elem: elem, Shape: shape}), append(n.Outputs, network.Port{Name: out, Elem: elem, Shape: shape})
		n.Nodes = append(n.Nodes, &network.Node{Name: out, Op: "Identity", Inputs: []string{in}, Outputs: []string{out}})
	}
	must(t, onnx.Write(t.Context(), path, n))
	return path
}

func TestInferKeepsEachTypeAndRank(t *testing.T) {
	pairs := map[network.Elem]safetensors.Tensor{
		network.F32:   {DType: "F32", Data: codec.Bytes([]float32{0.1, float32(math.Inf(-1))})},
		network.F64:   {DType: "F64", Data: codec.Bytes([]float64{-0.75, 3})},
		network.F16:   {DType: "F16", Data: codec.Bytes([]uint16{0x3555, 0xFBFF})},
		network.BF16:  {DType: "BF16", Data: codec.Bytes([]uint16{0x3EAB, 0xFF7F})},
		network.Int64: {DType: "I64", Data: codec.Bytes([]int64{-3, math.MaxInt32})},
		network.Int32: {DType: "I32", Data: codec.Bytes([]int32{1<<24 + 1, math.MinInt32})},
		network.Uint8: {DType: "U8", Data: []byte{255, 7}},
		network.Int8:  {DType: "I8", Data: []byte{255, 7}},
		network.Bool:  {DType: "BOOL", Data: []byte{1, 0}},
	}
	for _, shape := range [][]int{{2}, {}} {
		var elems []network.Elem
		var inputs []safetensors.Tensor
		for elem, in := range pairs {
			in.Name, in.Shape, in.Data = fmt.Sprint("in_", elem), shape, in.Data[:len(in.Data)/(2-len(shape))]
			elems, inputs = append(elems, elem), append(inputs, in)
		}
		out := filepath.Join(t.TempDir(), "out")
		succeed(t, "", "infer", copier(t, []network.Dim{{Symbol: "n"}}[:len(shape)], elems...), "-i", writeInput(t, inputs...), "-o", out)
		f, err := safetensors.Open(out)
		must(t, err)
		for _, in := range inputs {
			got, _ := f.Tensor("out" + in.Name[2:])
			if got.DType != in.DType || !slices.Equal(got.Shape, shape) || !slices.Equal(got.Data, in.Data) {
				t.Errorf("%+v became %+v", in, got)
			}
		}
		must(t, f.Close())
	}
}

func TestInferGivesTheLibrarysBits(t *testing.T) {
	x, out := testnets.Seeded("x", 2, 3, 9, 8), filepath.Join(t.TempDir(), "out")
	d, err := runtime.Open(runtime.Options{Device: "cpu"})
	must(t, err)
	defer d.Close()
	for _, name := range []string{"net.onnx", "net.vkq", "program", "onnx-with-no-suffix"} {
		path := savedNet(t, name, testnets.ConvNet)
		g, err := graph.Open(path)
		must(t, err)
		want, err := d.Run(t.Context(), g, map[string]*tensor.Tensor{"x": x})
		must(t, err)
		r := succeed(t, "", "infer", path, "-i", writeInput(t, floatTensor("x", x), row("labels", 1)), "-o", out)
		if got, shape := readFloats(t, out, "logits"); !slices.Equal(got, codec.View[float32](want["logits"].Data)) || !slices.Equal(shape, []int{2, 10}) || !said(r, "labels is ignored") {
			t.Errorf("%s gave %v %v, and said %q", name, shape, got, r.stderr)
		}
	}
}

func TestInfoAndBenchOfANetwork(t *testing.T) {
	const parameters = 5*8 + 8 + 8*3 + 3
	mlp := savedNet(t, "mlp.onnx", func(b *graph.Builder, w testnets.Weights) graph.Value { return testnets.MLP(b, w, 5, 8, 3) })
	info := decode[networkInfo](t, "", "info", mlp)
	if info.Parameters != parameters || info.WeightBytes != 4*parameters || *info.BitsPerWeight != 32 ||
		!reflect.DeepEqual(info.Inputs, []portInfo{{"x", "f32", []any{"batch", 5.0}}}) || info.Outputs[0].Name != "logits" {
		t.Errorf("got %+v", info)
	}
	// Each row gains a scale and a zero point, and the biases stay floats.
	if small := decode[networkInfo](t, "", "info", mlp, "-q", "int8,row"); small.Parameters != parameters || small.WeightBytes > 5*8+8*3+(8+3)*(4+1+4) {
		t.Errorf("got %+v", small)
	}
	if text := succeed(t, "", "info", mlp).stdout; !strings.Contains(text, "x: f32 [batch 5]") {
		t.Errorf("got %s", text)
	}
	type timing struct {
		Device      string
		Inputs      map[string][]int
		RunsPerS    float64 `json:"runs_per_s"`
		WeightBytes int64   `json:"weight_bytes"`
	}
	got := decode[timing](t, "", "bench", savedNet(t, "gpt.vkq", testnets.GPT), "-r", "1", "--size", "sequence=7", "--size", "batch=2")
	if got.Device != "cpu" || !(got.RunsPerS > 0) || got.WeightBytes == 0 || !slices.Equal(got.Inputs["mask"], []int{2, 7}) {
		t.Errorf("got %+v", got)
	}
}

func TestSymbolsTakeTheirRolesSizes(t *testing.T) {
	dims := func(symbols ...string) (shape []network.Dim) {
		for _, s := range symbols {
			shape = append(shape, network.Dim{Symbol: s})
		}
		return shape
	}
	got, err := symbolSizes([]network.Port{{Shape: dims("N", "C", "H", "W")}, {Shape: dims("N", "T")}, {Shape: dims("", "Y", "X", "")}}, []string{"W=9", "batch=8"})
	if want := map[string]int{"N": 8, "C": 3, "H": 224, "W": 9, "T": 128, "Y": 224, "X": 224}; err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v and %v", got, err)
	}
}

func TestCompareAndProfileANetwork(t *testing.T) {
	path := savedNet(t, "net.onnx", testnets.ConvNet)
	calibration := writeInput(t, floatTensor("x", testnets.Seeded("x", 4, 3, 8, 8)))
	c := decode[runtime.Comparison](t, "", "compare", path, "-d", "cpu", "-q", "int8,act=int8", "--calibration", calibration, "-i", calibration)
	for _, name := range []string{"conv2", "logits"} {
		i := slices.IndexFunc(c.Nodes, func(n runtime.NodeComparison) bool { return n.Name == name })
		if !c.OK || i < 0 || c.Nodes[i].QuantizationSQNR == nil || *c.Nodes[i].QuantizationSQNR < 20 || *c.Nodes[i].QuantizationSQNR > 80 {
			t.Errorf("%s: got %+v", name, c)
		}
	}
	var onVulkan runtime.Comparison
	r := onGPU(t, "compare", path, "--size", "image=8", "--json")
	if err := json.Unmarshal([]byte(r.stdout), &onVulkan); err != nil || r.status != 0 || !onVulkan.OK || !said(r, "x [1 3 8 8]") {
		t.Errorf("got %+v", r)
	}
	p := decode[runtime.Profile](t, "", "profile", path, "-d", "reference", "--size", "image=8")
	if !slices.ContainsFunc(p.Layers, func(r runtime.ProfileRow) bool { return r.Name == "conv2" && r.Flops > 0 }) {
		t.Errorf("got %+v", p.Layers)
	}
}

func TestANetworkFromTheHub(t *testing.T) {
	data, err := os.ReadFile(savedNet(t, "net.onnx", testnets.ConvNet))
	must(t, err)
	hub := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Repo-Commit", strings.Repeat("a", 40))
		if !strings.HasSuffix(r.URL.Path, "/onnx/net.onnx") {
			w.Header().Set("X-Error-Code", "EntryNotFound")
			w.WriteHeader(http.StatusNotFound)
			return
		}
		w.Header().Set("ETag", fmt.Sprintf(`"%x"`, sha256.Sum256(data)))
		w.Header().Set("Content-Length", fmt.Sprint(len(data)))
		_, _ = w.Write(data)
	}))
	defer hub.Close()
	info := func(name string) result {
		cmd := command(t, "info", name)
		cmd.Env = append(cmd.Env, "HF_HUB_OFFLINE=0", "HF_TOKEN=test", "HF_ENDPOINT="+hub.URL)
		return finish(t, cmd, "")
	}
	if r := info("org/name:onnx/net.onnx"); r.status != 0 || !strings.Contains(r.stdout, "3 Conv") {
		t.Errorf("got %+v", r)
	}
	checkFailure(t, info("org/name:none.onnx"), "org/name", "none.onnx")
}

func TestEachFailureOnANetworkIsOneLine(t *testing.T) {
	net, out := savedNet(t, "net.onnx", testnets.ConvNet), filepath.Join(t.TempDir(), "out")
	infer := func(model string, in safetensors.Tensor) []string {
		return []string{"infer", model, "-i", writeInput(t, in), "-o", out}
	}
	image := func(shape ...int) safetensors.Tensor { return floatTensor("x", testnets.Seeded("x", shape...)) }
	spoilt, bytes := image(1, 3, 4, 4), copier(t, []network.Dim{{Size: 1}, {Size: 1}}, network.Uint8)
	codec.View[float32](spoilt.Data)[5] = float32(math.NaN())
	for name, c := range map[string]struct{ args, want []string }{
		"NaN":                 {infer(net, spoilt), []string{"in.safetensors", "tensor x", "NaN at element 5"}},
		"wrong channels":      {infer(net, image(1, 4, 8, 8)), []string{"in.safetensors", "input x", "[1 4 8 8]"}},
		"too small":           {infer(net, image(1, 3, 1, 1)), []string{"net.onnx", "in.safetensors", "input x [1 3 1 1]", "node pool"}},
		"missing input":       {infer(net, row("y", 1)), []string{"in.safetensors", "input x", `"y"`}},
		"integers for floats": {infer(net, row("x", 1)), []string{"tensor x is I64", "f32"}},
		"out of range":        {infer(bytes, row("in_uint8", 256)), []string{"in_uint8", "256", "0 to 255"}},
		"over the model":      {append(infer(net, spoilt)[:5], net), []string{"named twice"}},
		"no file":             {[]string{"info", "none.onnx"}, []string{"none.onnx"}},
		"run":                 {[]string{"run", net}, []string{"run takes a language model", "infer"}},
		"eval":                {[]string{"eval", net, "--text", net}, []string{"eval takes a language model"}},
		"tokens to time":      {[]string{"bench", net, "-p", "512"}, []string{"--prefill"}},
		"a context":           {[]string{"--context", "8", "info", net}, []string{"--context"}},
		"a method alone":      {[]string{"info", net, "--method", "minmax"}, []string{"--method", "-q"}},
		"sizes and inputs":    {[]string{"bench", net, "--size", "batch=2", "-i", net}, []string{"--size", "--input"}},
		"unknown size":        {[]string{"bench", net, "--size", "n=2"}, []string{"n=2", "batch, height, image, width"}},
		"no size":             {[]string{"bench", net, "--size", "batch=0"}, []string{"batch=0"}},
		"vast size":           {[]string{"bench", net, "--size", "image=4000000000"}, []string{"input x", "too large"}},
		"a model's size":      {[]string{"bench", "llama", "--size", "batch=2"}, []string{"--size", "ONNX"}},
	} {
		t.Run(name, func(t *testing.T) { checkFailure(t, finish(t, command(t, c.args...), ""), c.want...) })
	}
	if _, err := os.Stat(out); err == nil {
		t.Error("a failure left an output")
	}
}
