package model

import (
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/format/safetensors"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/internal/textfile"
	"github.com/vkquant/vkquant/tensor"
)

// published is a checkpoint that its format's own package wrote. See tools/oracles/checkpoint_common.py.
type published struct {
	dir     string
	IDs     []int
	Digests map[string]string
	Logits  []float32
}

func openPublished(t testing.TB, name string) (p published) {
	t.Helper()
	p.dir = testenv.Data(t, "checkpoints/"+name)
	must(t, textfile.ReadJSON(filepath.Join(p.dir, "expected.json"), &p))
	return p
}

func copyPublished(t testing.TB, name string) string { return folder(t, "../checkpoints/"+name, nil) }

func onEachPublished(t *testing.T, test func(t *testing.T, name string, p published)) {
	entries, err := os.ReadDir(testenv.Data(t, "checkpoints"))
	must(t, err)
	for _, entry := range entries {
		t.Run(entry.Name(), func(t *testing.T) { test(t, entry.Name(), openPublished(t, entry.Name())) })
	}
}

// netOf builds a folder's graph as a device that prefers int8 activations would have it.
func netOf(t *testing.T, dir string, opts Options) *net {
	t.Helper()
	l, err := newLoader(t.Context(), dir, opts)
	must(t, err)
	l.set, err = l.openWeights(t.Context())
	must(t, err)
	t.Cleanup(func() { must(t, l.set.Close()) })
	l.recipe.integerGroup = 32
	n, err := newNet(l.config, l.set, l.recipe)
	must(t, err)
	return n
}

// lookUp dequantizes each packed weight on m's device, and gives it by the checkpoint's name and in its order.
func lookUp(t *testing.T, m *Model, n *net) map[string][]float32 {
	var b graph.Builder
	var outputs []graph.Value
	inputs := map[string]*tensor.Tensor{}
	packed := slices.DeleteFunc(slices.Clone(n.weights), func(w Weight) bool { return !n.graph.Find(w.Name).Type.Format.Quantized() })
	for _, w := range packed {
		ids := make([]int32, w.Shape[0])
		for i := range ids {
			ids[i] = int32(i)
		}
		inputs[w.Name+".ids"] = tensor.FromInt32(ids)
		table := b.Param(w.Name, n.graph.Find(w.Name).Op.(ir.Param).Source)
		outputs = append(outputs, b.Embedding(w.Name+".rows", table, b.Input(w.Name+".ids", tensor.Int32, graph.Size(len(ids)))))
	}
	g, err := b.Build(outputs...)
	must(t, err)
	session, err := m.device.Load(t.Context(), g)
	must(t, err)
	defer session.Close()
	results, err := session.Run(t.Context(), inputs)
	must(t, err)

	all := map[string][]float32{}
	for _, w := range packed {
		values := codec.View[float32](results[w.Name+".rows"].Data)
		x := n.graph.Find(strings.TrimSuffix(w.Name, ".weight")).Inputs[0]
		if _, ok := x.Op.(ir.Quantize); ok {
			x = x.Inputs[0]
		}
		if x.Op == (ir.Permute{}) {
			for row := range slices.Chunk(values, w.Shape[1]) {
				sorted := slices.Clone(row)
				for i, col := range codec.View[int32](x.Inputs[1].Op.(ir.Param).Source.(*tensor.Tensor).Data) {
					row[col] = sorted[i]
				}
			}
		}
		all[w.Stored] = append(all[w.Stored], values...)
	}
	return all
}

func valuesDigest(values []float32) string {
	for i, v := range values {
		if v == 0 {
			values[i] = 0 // and not −0
		}
	}
	sum := sha256.Sum256(codec.Bytes(values))
	return hex.EncodeToString(sum[:8])
}

func TestPublishedCheckpointsAgreeWithTheirPackages(t *testing.T) {
	onEachDeviceIfLong(t, func(t *testing.T, device string) {
		onEachPublished(t, func(t *testing.T, name string, p published) {
			if device == "gpu" && !testenv.Full() && !slices.Contains([]string{"gptq-actorder-phi3", "fp8-tensor", "mlx-tied"}, name) {
				return // each format costs the software driver seconds of compiling
			}
			m := load(t, p.dir, Options{Device: device, Scheme: "stored,kv=f32", FloatActivations: true})
			got := map[string]string{}
			for stored, values := range lookUp(t, m, netOf(t, p.dir, Options{})) {
				got[stored] = valuesDigest(values)
			}
			want := maps.Clone(p.Digests)
			if name == "ct-fp8-channel" {
				delete(want, "lm_head.weight") // a copy of the table, which is held once
			}
			if !maps.Equal(got, want) {
				t.Errorf("the packed weights have digests\n%v, want\n%v", got, want)
			}
			floor := float64(smallFloor)
			if name == "ct-w8a8" {
				floor = 30 // the package's dynamic scale is absmax/127.5 and ours absmax/127, so each has noise of its own
			}
			atLeast(t, sqnr(t, allLogits(t, m, p.IDs), p.Logits), floor)
		})
	})
}

// preparations lists the nodes that permute and quantize the layers' inputs.
func preparations(n *net) (list []string) {
	for _, node := range n.graph.Nodes {
		switch name := strings.TrimPrefix(node.Name, "layers.0."); op := node.Op.(type) {
		case ir.Permute:
			list = append(list, name)
		case ir.Quantize:
			if name += " " + strings.TrimSuffix(op.Format.String(), ",scale=f32"); op.Scale != 0 {
				name += " static"
			}
			list = append(list, name)
		}
	}
	return list
}

func TestInputsArePreparedAsTheCheckpointOrTheSchemeSays(t *testing.T) {
	four := func(format string) (list []string) {
		for _, x := range []string{"attn.norm", "attn.context", "mlp.norm", "mlp.product"} {
			list = append(list, x+".quantized "+format)
		}
		return list
	}
	const auto, static = "int8,group=32,sym", "e4m3,row static"
	for _, c := range []struct {
		name, scheme string
		want         []string
	}{
		{"ct-w8a8", "", four("int8,row,sym")},
		{"ct-w8a8", "int8,embed=f16,act=none", nil},
		{"ct-w8a8", "stored,act=int8", four("int8,row,asym")},
		{"ct-w8a8", "int4", append(four(auto), "norm.quantized "+auto)},
		{"fp8-block", "", four("e4m3,group=32")},
		{"fp8-block", "stored,act=e5m2", four("e5m2,row")},
		{"fp8-block", "bf16", nil},
		{"fp8-tensor", "stored,act=e4m3", four("e4m3,row")},
		{"fp8-tensor", "", []string{
			"attn.norm.quantized " + static, "attn.k.quantized " + static, "attn.v.quantized " + static, "attn.context.quantized " + static,
			"mlp.norm.quantized " + static, "mlp.up.quantized " + static, "mlp.product.quantized " + static,
		}},
		{"awq", "stored,act=none", nil},
		{"gptq-v1-widths", "stored,act=none", nil},
		{"ct-actorder", "stored,act=none", []string{"attn.q.permuted", "attn.out.permuted", "mlp.gate.permuted", "mlp.down.permuted"}},
		{"ct-actorder", "int4,act=none", []string{"attn.q.permuted", "attn.out.permuted"}},
		{"ct-actorder", "int8,act=none", nil},
	} {
		t.Run(c.name+" "+c.scheme, func(t *testing.T) {
			equal(t, preparations(netOf(t, openPublished(t, c.name).dir, Options{Scheme: c.scheme})), c.want)
		})
	}
}

func TestPublishedCheckpointsCanBeQuantizedAgain(t *testing.T) {
	for _, name := range []string{"gptq-v2-actorder", "gptq-actorder-gpt2", "gptq-actorder-phi3", "ct-actorder", "awq", "mlx-tied"} {
		t.Run(name, func(t *testing.T) {
			p := openPublished(t, name)
			// Values are rounded to the model's 16 bits first. Columns out of place would leave about 0 dB.
			for scheme, floor := range map[string]float64{"f32": 40, "int8,group=16,asym,act=none": 30, "stored,act=int8,act-group=32": 30} {
				atLeast(t, sqnr(t, allLogits(t, load(t, p.dir, Options{Scheme: scheme}), p.IDs), p.Logits), floor)
			}
		})
	}
}

func TestInfoTellsWhatACheckpointHolds(t *testing.T) {
	for _, c := range []struct{ name, scheme, want string }{
		{"awq", "", "stored(int4,group=32,asym,scale=f16 + f16),act=none,kv=f16"},
		{"awq", "int8", "int8,row,sym,scale=f16,act=none,embed=int8,kv=f16"},
		{"ct-fp8-static", "", "stored(e4m3,tensor,scale=bf16 + bf16; inputs static e4m3),kv=f16"},
		{"ct-fp8-static", "stored,act=none,kv=f32", "stored(e4m3,tensor,scale=bf16 + bf16),act=none,kv=f32"},
		{"ct-packed-tied", "", "int4,group=32,asym,scale=f32,act=none,embed=int4,kv=f16"},
	} {
		info, err := Describe(t.Context(), openPublished(t, c.name).dir, Options{Scheme: c.scheme})
		if must(t, err); info.Scheme != c.want {
			t.Errorf("%s as %q is %q, want %q", c.name, c.scheme, info.Scheme, c.want)
		}
	}
	onEachPublished(t, func(t *testing.T, _ string, p published) {
		for _, scheme := range []string{"", "int4", "fp8"} {
			m := load(t, p.dir, Options{Scheme: scheme})
			again := load(t, p.dir, Options{Scheme: m.Info().Scheme})
			if !slices.Equal(allLogits(t, again, p.IDs), allLogits(t, m, p.IDs)) {
				t.Errorf("%q resolves to %q, which gives other logits", scheme, m.Info().Scheme)
			}
		}
	})
}

// rewriteTensors is editTensors for a file whose metadata matters.
func rewriteTensors(t *testing.T, from, to string, edit func(*safetensors.Tensor)) {
	f, err := safetensors.OpenDir(from)
	must(t, err)
	defer f.Close()
	var list []safetensors.Tensor
	for _, name := range f.Names() {
		entry, _ := f.Tensor(name)
		if edit(&entry); entry.Name != "" {
			list = append(list, entry)
		}
	}
	must(t, safetensors.Write(filepath.Join(to, safetensors.SingleName), list, f.Metadata()))
}

func TestADroppedOrRenamedTensorIsNamed(t *testing.T) {
	onEachPublished(t, func(t *testing.T, name string, p published) {
		f, err := safetensors.OpenDir(p.dir)
		must(t, err)
		defer f.Close()
		dir := copyPublished(t, name)
		for _, victim := range f.Names() {
			optional := strings.HasSuffix(victim, ".g_idx") && !strings.Contains(name, "actorder")
			if optional || !strings.Contains(victim, "down_proj") {
				continue
			}
			for _, newName := range []string{"", victim + "2"} {
				rewriteTensors(t, p.dir, dir, func(entry *safetensors.Tensor) {
					if entry.Name == victim {
						entry.Name = newName
					}
				})
				if _, err := Describe(t.Context(), dir, Options{}); newName != "" || !strings.HasSuffix(victim, "act_quant_zero_point") {
					wantError(t, err, safetensors.SingleName, victim+`"`)
				}
			}
		}
	})
}

func TestUnknownTensorsAndTiesOfQuantizedCheckpoints(t *testing.T) {
	const layer = "model.layers.0.mlp.up_proj."
	vector := func(first byte) safetensors.Tensor {
		return safetensors.Tensor{DType: "F16", Shape: []int{96}, Data: append([]byte{first}, make([]byte, 191)...)}
	}
	for _, c := range []struct {
		name, want string
		edit       func(tensors)
	}{
		{"gptq-v1-widths", "", func(all tensors) { all[layer+"bias"] = vector(0) }},
		{"gptq-v1-widths", layer + `bias" has no place`, func(all tensors) { all[layer+"bias"] = vector(1) }},
		{"ct-w8a8", layer + `input_scale" has no place`, func(all tensors) { all[layer+"input_scale"] = vector(1) }},
		{"ct-w8a8", layer + `weight_zero_point" is not all zeros`, func(all tensors) { all[layer+"weight_zero_point"] = vector(1) }},
		{"ct-fp8-static", layer + `input_scale" is 0`, func(all tensors) { clear(all[layer+"input_scale"].Data) }},
		{"ct-fp8-channel", `"lm_head.weight_scale" differs`, func(all tensors) { all["lm_head.weight_scale"].Data[0]++ }},
		{"ct-fp8-channel", "", func(all tensors) {
			maps.DeleteFunc(all, func(name string, _ safetensors.Tensor) bool { return strings.Contains(name, "embed_tokens") })
		}},
		{"ct-packed", layer + `weight_shape" holds [97 64]`, func(all tensors) { all[layer+"weight_shape"].Data[0]++ }},
		{"gptq-v2-actorder", layer + `g_idx" puts column 0 in group 9`, func(all tensors) { all[layer+"g_idx"].Data[0] = 9 }},
		{"awq", layer + `weight": rows 0 to 95: a scale is NaN`, func(all tensors) { all[layer+"scales"].Data[1] = 0x7E }},
	} {
		t.Run(c.name+" "+c.want, func(t *testing.T) {
			p, dir := openPublished(t, c.name), copyPublished(t, c.name)
			if editTensors(t, dir, c.edit); c.want == "" {
				equal(t, allLogits(t, load(t, dir, Options{}), p.IDs), allLogits(t, load(t, p.dir, Options{}), p.IDs))
				return
			}
			_, err := Load(t.Context(), dir, Options{Device: "cpu"})
			wantError(t, err, safetensors.SingleName, c.want)
		})
	}
}

func TestSettingsAreCheckedBeforeTheWeights(t *testing.T) {
	dir := copyPublished(t, "awq")
	must(t, os.Remove(filepath.Join(dir, safetensors.SingleName)))
	editJSON(t, filepath.Join(dir, "config.json"), keys{"quantization_config": keys{"quant_method": "awq", "version": "gemv"}})
	_, err := Load(t.Context(), dir, Options{Device: "cpu"})
	wantError(t, err, "config.json", `quantization_config.version is "gemv"`)
}

func TestQuantizedWeightsWithNoSettings(t *testing.T) {
	dir := copyPublished(t, "awq")
	editJSON(t, filepath.Join(dir, "config.json"), keys{"quantization_config": nil})
	_, err := Load(t.Context(), dir, Options{Device: "cpu"})
	wantError(t, err, `q_proj.qweight" is quantized`, "no quantization_config")
}

func TestTargetsMayNameAMultimodalModelAsPyTorchDoes(t *testing.T) {
	dir := save(t, testenv.Data(t, "families/gemma3-multimodal"), Options{Scheme: "int8", Skip: []string{"layers.0"}}).Dir
	want := results(t, load(t, dir, Options{}))
	ints := keys{"type": "int", "num_bits": 8, "strategy": "channel"}
	editJSON(t, filepath.Join(dir, "config.json"), keys{"quantization_config": keys{
		"quant_method": "compressed-tensors", "format": "pack-quantized", "ignore": []string{"lm_head", `re:model\.language_model\.layers\.0\.`},
		"config_groups": keys{"group_0": keys{"targets": []string{`re:model\.language_model\..*_proj$`}, "weights": ints}},
	}})
	equal(t, results(t, load(t, dir, Options{})), want)
}
