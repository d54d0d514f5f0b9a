package model

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/gpu"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/runtime"
)

// forwardPass returns a decoder's logits, or an encoder's states.
func forwardPass(t *testing.T, m *Model) []float32 {
	t.Helper()
	ids := []int{5, 1, m.Info().Vocabulary - 2, 23, 8, 8, 30, 2, 17, 0, 9}
	if !m.IsEncoder() {
		return allLogits(t, m, ids)
	}
	states, err := m.HiddenStates(t.Context(), ids, nil)
	must(t, err)
	return states
}

func largestShare(info Info) (share float64) {
	for _, s := range info.Shards {
		share = max(share, float64(s.WeightBytes)/float64(info.WeightBytes))
	}
	return share
}

// The reference sums in float64, so that a split changes little enough to flip no code of an activation or of the cache.
func TestEveryCheckpointSplits(t *testing.T) {
	var paths []string
	for _, pattern := range []string{"models/*/config.json", "families/*/config.json", "encoders/*/config.json", "checkpoints/*/config.json", "gguf/models/*.gguf"} {
		found, err := filepath.Glob(testenv.Data(t, pattern))
		must(t, err)
		paths = append(paths, slices.DeleteFunc(found, func(path string) bool { return strings.Contains(path, "-split-") })...)
	}
	for i, path := range paths {
		name := strings.TrimSuffix(path, "config.json")
		t.Run(filepath.Base(name), func(t *testing.T) {
			opts := Options{Device: "reference", Scheme: "stored,kv=f32"}
			want := forwardPass(t, load(t, name, opts))
			opts.Device = strings.Repeat("reference,", 1+i%3) + "reference"
			atLeast(t, sqnr(t, forwardPass(t, load(t, name, opts)), want), 100)
		})
	}
	if len(paths) < 40 {
		t.Errorf("found only %d checkpoints", len(paths))
	}
}

func TestSplitWeightsAndActivationsHaveOneDevicesCodes(t *testing.T) {
	for _, scheme := range []string{"int4", "int3,row", "int8,tensor,act=int8", "int8,act=int8,act-group=32", "fp8,act=e4m3", "e5m2,block=16,embed=int2", "int5,group=24,offset"} {
		t.Run(scheme, func(t *testing.T) {
			opts := Options{Device: "reference", Scheme: scheme + ",kv=f32"}
			want := forwardPass(t, load(t, "random:tiny", opts))
			opts.Device = "reference,reference"
			m := load(t, "random:tiny", opts)
			if atLeast(t, sqnr(t, forwardPass(t, m), want), 100); largestShare(m.Info()) > 0.6 {
				t.Errorf("the shards are %v, of %d bytes", m.Info().Shards, m.Info().WeightBytes)
			}
		})
	}
}

func TestSplitsGiveWhatTransformersDoes(t *testing.T) {
	want := oracle(t)
	testenv.NeedVulkan(gpu.List(gpu.Options{}))(t)
	splits := map[string]int{"cpu, cpu, cpu": 0, "gpu:0,cpu": 0, "gpu": 1}
	if testenv.Full() {
		splits["gpu:0,gpu:0"], splits["gpu:0"] = 0, 2
	}
	for device, layers := range splits {
		t.Run(device, func(t *testing.T) {
			m := load(t, folder(t, "llama", nil), Options{Scheme: "f32", Device: device, GPULayers: layers, Validate: testenv.Validate()})
			atLeast(t, againstOracle(t, m, want.Small[0]), smallFloor)
			equal(t, generate(t, m, Request{Messages: want.Chat.Messages, MaxTokens: len(want.Chat.Greedy)}).Tokens, want.Chat.Greedy)
			if info := m.Info(); len(info.Shards) < 2 || layers > 0 && (info.Device != "gpu:0,cpu" || info.Shards[0].WeightBytes != int64(layers)*layerBytes(info)) {
				t.Errorf("%s holds %v", info.Device, info.Shards)
			}
		})
	}
	if info := load(t, "random:tiny", Options{Device: "gpu", GPULayers: 99}).Info(); info.Device != "gpu:0" || info.Shards != nil {
		t.Errorf("with more layers than there are, %s holds %v", info.Device, info.Shards)
	}
}

func layerBytes(info Info) (bytes int64) {
	for _, w := range info.Weights {
		if strings.HasPrefix(w.Name, "layers.0.") {
			bytes += w.Bytes
		}
	}
	return bytes
}

// SmolLM2 has three KV heads.
func TestUnevenHeadsStillHalveWhatADeviceHolds(t *testing.T) {
	opts := Options{Scheme: "f32", Context: 64}
	one := load(t, smolLM2, opts)
	opts.Device = "cpu,cpu"
	two := load(t, smolLM2, opts)
	atLeast(t, sqnr(t, forwardPass(t, two), forwardPass(t, one)), 70)
	if share, held := largestShare(two.Info()), float64(two.session.Bytes())/float64(one.session.Bytes()); share > 0.51 || held > 1.02 {
		t.Errorf("the larger shard has %.3f of the weights, and both hold %.3f of one device's memory", share, held)
	}
}

func TestASplitModelGrowsItsCache(t *testing.T) {
	dir, opts := folder(t, "llama", keys{"max_position_embeddings": 1024}), Options{Scheme: "f32"}
	request := Request{Prompt: strings.Repeat("sky ", 60), MaxTokens: 40}
	want := generate(t, load(t, dir, opts), request).Tokens
	opts.Device = "cpu,cpu"
	equal(t, generate(t, load(t, dir, opts), request).Tokens, want)
}

func TestATooLargeModelNamesTheSplitsThatFit(t *testing.T) {
	card := runtime.Info{ID: "gpu:0", Kind: "discrete", Memory: 8e9}
	opts := Options{Device: "cpu", Scheme: "int8"}
	_, err := loadAs(t, "random:llama3-8b", opts, card, 0)
	wantError(t, err, "needs 8.69 GB", "the scheme int6", "of its 32 layers on the GPU (--gpu-layers 32)", "a split among 2 such GPUs")

	small := card
	small.ID, small.Memory = "gpu:1", 3e9
	_, err = loadAs(t, "random:llama3-8b", opts, runtime.Info{ID: "gpu:0,gpu:1", Kind: "discrete", Parts: []runtime.Info{card, small}}, 0)
	wantError(t, err, "a part of random:llama3-8b needs 4.4 GB", "gpu:1 has 3 GB free", "the scheme int4", "among 3 such GPUs")

	opts.Device, opts.GPULayers = "auto", 2
	_, err = loadAs(t, "random:llama3-8b", opts, runtime.Info{ID: "gpu:0,cpu", Kind: "discrete", Parts: []runtime.Info{card, {ID: "cpu", Memory: 6e9}}}, 0)
	wantError(t, err, "cpu has 6 GB free", "GB in all)", "(--gpu-layers 32)")
}

func TestSplitsThatCannotBeAreRefused(t *testing.T) {
	for want, opts := range map[string]Options{
		"not both":            {Device: "cpu,cpu", GPULayers: 1},
		"need the device":     {Device: "cpu", GPULayers: 1},
		"gpu or gpu:N":        {Device: "cpu", GPULayers: 99},
		"must be positive":    {GPULayers: -1},
		"must be gpu:N":       {Device: "auto,cpu"},
		`unknown device ""`:   {Device: "cpu,"},
		`unknown device "np"`: {Device: "cpu,np"},
	} {
		_, err := Load(t.Context(), "random:tiny", opts)
		wantError(t, err, want)
	}
}

// The sample is testdata/families/qwen2, as two ranks wrote it.
func TestShardsOfVersion1Open(t *testing.T) {
	dir := testenv.Data(t, "shards/v1")
	m := load(t, dir, Options{Device: "reference,reference"})
	want := load(t, testenv.Data(t, "families/qwen2"), Options{Device: "reference", Scheme: "int4,group=8,kv=f32", Method: "minmax"})
	atLeast(t, sqnr(t, forwardPass(t, m), forwardPass(t, want)), 100)
	if info, err := Describe(t.Context(), dir, Options{}); err != nil || info.Scheme != want.Info().Scheme || info.WeightBytes != want.Info().WeightBytes {
		t.Errorf("described as %s in %d bytes, with error %v", info.Scheme, info.WeightBytes, err)
	}
}

func TestShardsThatDoNotFitAreRefused(t *testing.T) {
	sample, two := testenv.Data(t, "shards/v1"), Options{Device: "cpu,cpu"}
	edited := func(file, old, with string) string {
		dir := t.TempDir()
		must(t, os.CopyFS(dir, os.DirFS(sample)))
		data, err := os.ReadFile(filepath.Join(dir, file))
		must(t, err)
		must(t, os.WriteFile(filepath.Join(dir, file), []byte(strings.Replace(string(data), old, with, 1)), 0o600))
		return dir
	}
	mixed := edited("rank-0-of-2/config.json", "", "")
	must(t, os.Mkdir(filepath.Join(mixed, "rank-0-of-3"), 0o700))
	const second = "rank-1-of-2/model.safetensors"
	for want, c := range map[string]struct {
		name string
		Options
	}{
		"for both 2 and 3":      {mixed, two},
		"shards for 2 ranks":    {sample, Options{Device: "cpu"}},
		"on a list of 2":        {sample, Options{Device: "cpu,cpu,cpu"}},
		"already quantized":     {sample, Options{Device: "cpu,cpu", Scheme: "int8"}},
		"one rank's shard":      {filepath.Join(sample, "rank-0-of-2"), two},
		"update it":             {edited(second, `"vkquant_shard":"1"`, `"vkquant_shard":"2"`), two},
		"not written together":  {edited(second, `{\"set\":`, `{\"old\":`), two},
		"shard of rank 0 of 2":  {edited(second, `\"rank\":1`, `\"rank\":0`), two},
		"is damaged":            {edited(second, `\"ends\":[0,`, `\"ends\":[9,`), two},
		"where the config impl": {edited("rank-0-of-2/config.json", `"intermediate_size": 40`, `"intermediate_size": 48`), two},
	} {
		_, err := Load(t.Context(), c.name, c.Options)
		wantError(t, err, want)
	}
}
