package model

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/model/internal/calibrate"
	"github.com/vkquant/vkquant/runtime"
	"github.com/vkquant/vkquant/tensor"
)

// randomText has ids that every small checkpoint knows.
func randomText(seed uint64, sequences, length int) [][]int {
	random, text := rand.New(rand.NewPCG(seed, 1)), make([][]int, sequences)
	for i := range text {
		for range length {
			text[i] = append(text[i], random.IntN(64))
		}
	}
	return text
}

// divergence returns the mean KL divergence of m's predictions from base's.
func divergence(t *testing.T, base, m *Model, text [][]int) (kl float64) {
	logs := func(m *Model, ids []int) (all []float64) {
		for row := range slices.Chunk(allLogits(t, m, ids), m.info.Vocabulary) {
			var sum float64
			for _, v := range row {
				sum += math.Exp(float64(v - row[0]))
			}
			for _, v := range row {
				all = append(all, float64(v-row[0])-math.Log(sum))
			}
		}
		return all
	}
	for _, ids := range text {
		got := logs(m, ids)
		for i, want := range logs(base, ids) {
			kl += math.Exp(want) * (want - got[i])
		}
	}
	return kl / float64(tokensIn(text))
}

func openLoader(t *testing.T, name string, opts Options) *loader {
	l, err := newLoader(t.Context(), name, opts)
	must(t, err)
	l.set, err = l.openWeights(t.Context())
	must(t, err)
	set := l.set
	t.Cleanup(func() { must(t, set.Close()) })
	return l
}

// The first layer's gradients have passed through every op of a family.
func TestSensitivityPredictsTheDivergence(t *testing.T) {
	text := randomText(1, 12, 24)
	for _, dir := range smallCheckpoints(t) {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			exact := Options{Scheme: "f32", Device: "cpu"}
			base, l := load(t, dir, exact), openLoader(t, dir, Options{Scheme: "int6", CalibrationTokens: text})
			n, err := l.finalNet(t.Context(), l.recipe)
			must(t, err)
			for _, name := range slices.Sorted(maps.Keys(n.originals)) {
				if strings.HasPrefix(name, "layers.") && !strings.HasPrefix(name, "layers.0.") {
					continue
				}
				format := tensor.Format{Code: tensor.Int6, Scale: tensor.F32, Model: tensor.F32, Block: tensor.Block{Rows: 1}}
				priced := []calibrate.Option{{Format: format}}
				must(t, l.plan.sensitivity.Price(t.Context(), name, n.originals[name], priced))

				one := openLoader(t, dir, exact)
				one.recipe.plan = plan{formats: map[string]tensor.Format{name: format}, sensitivity: l.plan.sensitivity}
				m, err := one.load(t.Context())
				must(t, err)
				// One draw of rounding errors, in a few thousand weights, strays this far from the mean.
				if got := divergence(t, base, m, text); got > 2*priced[0].Loss || got < priced[0].Loss/2 {
					t.Errorf("%s adds %.3g, and was expected to add %.3g", name, got, priced[0].Loss)
				}
				must(t, m.Close())
			}
		})
	}
}

// One model this small has too few weights to rank two methods, so the measure is a mean over all.
func TestEachMethodBeatsTheLastOnOtherText(t *testing.T) {
	methods, dirs := []Options{{Method: "minmax"}, {Method: "search"}, {Method: "gptq", CalibrationTokens: randomText(1, 64, 24)}}, smallCheckpoints(t)
	means := []float64{1, 1, 1}
	for _, dir := range dirs {
		base := load(t, dir, Options{Scheme: "f32"})
		for i, opts := range methods {
			opts.Scheme = "int3,embed=int3,act=none"
			means[i] *= math.Pow(divergence(t, base, load(t, dir, opts), randomText(2, 16, 24)), 1/float64(len(dirs)))
		}
	}
	if t.Logf("divergences of %.4f", means); !(means[1] < means[0] && means[2] < 0.8*means[1]) {
		t.Error("they should fall")
	}
}

func TestABudgetIsKeptAndSpent(t *testing.T) {
	dir, text := folder(t, "llama", nil), randomText(1, 16, 24)
	base, last := load(t, dir, Options{}), math.Inf(1)
	for _, bits := range []float64{3, 4.25, 6.5} {
		opts := Options{Bits: bits, CalibrationTokens: text}
		m := load(t, dir, opts)
		info, kl := m.Info(), divergence(t, base, m, randomText(2, 16, 24))
		if info.BitsPerWeight > bits || info.BitsPerWeight < bits-0.05 || !(kl < last/2) {
			t.Errorf("a budget of %v gives %.3f bits and a divergence of %.4f, after %.4f", bits, info.BitsPerWeight, kl, last)
		}
		described, err := Describe(t.Context(), dir, opts)
		if must(t, err); described.WeightBytes != info.WeightBytes {
			t.Errorf("%d bytes were described as %d", info.WeightBytes, described.WeightBytes)
		}
		last = kl
	}
}

func TestABudgetHonoursTheSchemeAndSkips(t *testing.T) {
	opts := Options{Bits: 7, Scheme: "int4,sym,embed=int3", Skip: []string{"layers.1.mlp.up"}, CalibrationTokens: randomText(1, 4, 24)}
	for _, w := range load(t, folder(t, "llama", nil), opts).Info().Weights {
		want := map[string]string{"embed.weight": "int3", "layers.1.mlp.up.weight": "bf16"}[w.Name]
		if want == "" && len(w.Shape) == 2 {
			want = ",sym"
		}
		if !strings.Contains(w.Format, want) {
			t.Errorf("%s is %s, want %s", w.Name, w.Format, want)
		}
	}
}

func TestCalibrationGivesTheSameWeightsWhateverTheThreadsAndContext(t *testing.T) {
	dir := folder(t, "llama", keys{"max_position_embeddings": 48})
	want := numerics(t, dir, Options{Bits: 4, Method: "gptq", Threads: 1})
	if got := numerics(t, dir, Options{Bits: 4, Method: "gptq", Threads: 3, Context: 48}); !maps.Equal(got, want) {
		t.Error("the weights differ")
	}
}

func TestCalibratedModelsAreSavedAsTheyLoad(t *testing.T) {
	for i, dir := range []string{"models/llama", "models/gpt2", "families/phi3"} {
		for _, opts := range []Options{{Bits: 9}, {Bits: 8.5, Method: "gptq"}, {Scheme: []string{"int4", "fp8", "int3,offset"}[i], Method: "gptq"}} {
			opts.CalibrationTokens = randomText(1, 4, 24)
			saved := save(t, testenv.Data(t, dir), opts)
			if sameAsAtLoad(t, saved, opts, "cpu"); opts.Bits > 0 && saved.BitsPerWeight > opts.Bits {
				t.Errorf("%s was saved with %v bits", dir, saved.BitsPerWeight)
			}
		}
	}
}

func TestBadCalibrationIsRefusedByName(t *testing.T) {
	llama, text := folder(t, "llama", nil), randomText(1, 2, 8)
	damaged := folder(t, "llama", nil)
	editTensors(t, damaged, func(all tensors) { copy(all["model.layers.0.mlp.up_proj.weight"].Data, []byte{0xC0, 0x7F}) })
	for _, c := range []struct {
		name string
		opts Options
		want string
	}{
		{llama, Options{Bits: 1.5}, "the least is 2."},
		{llama, Options{Bits: math.NaN()}, "not NaN"},
		{llama, Options{Bits: -4}, "not -4"},
		{llama, Options{Bits: 5, Scheme: "fp8"}, "integer widths"},
		{llama, Options{Method: "gptq"}, "quantizes no layer"},
		{llama, Options{Method: "gtpq", Scheme: "int4"}, `"gtpq"`},
		{llama, Options{Method: "minmax", Scheme: "int4", Calibration: "a"}, "takes no calibration"},
		{llama, Options{Bits: 5, Calibration: " \n"}, "empty"},
		{llama, Options{Bits: 5, CalibrationTokens: [][]int{{1, 264}}}, "id 264"},
		{"random:tiny", Options{Bits: 5, Calibration: "words"}, "cannot be read"},
		{testenv.Data(t, "encoders/bert"), Options{Bits: 5}, "predicts no tokens"},
		{damaged, Options{Bits: 5, CalibrationTokens: text}, "layers.0.mlp.up"},
		{damaged, Options{Scheme: "int4", Method: "gptq", CalibrationTokens: text}, "layers.0.mlp.up"},
	} {
		c.opts.Device = "cpu"
		_, err := Load(t.Context(), c.name, c.opts)
		wantError(t, err, c.want)
	}

	l := openLoader(t, llama, Options{Bits: 5})
	l.describe = func(*runtime.Device) runtime.Info { return runtime.Info{Memory: 1 << 20} }
	if _, err := l.finalNet(t.Context(), l.recipe); !errors.Is(err, ErrOutOfMemory) {
		t.Errorf("with too little memory, the error is %v", err)
	}
}

func TestCalibrationReportsEachStageAndStopsInAny(t *testing.T) {
	dir := folder(t, "llama", keys{"max_position_embeddings": 32})
	stages := []string{"writing calibration text", "measuring sensitivity", "choosing widths", "quantizing by gptq"}
	for i, stage := range stages {
		ctx, cancel := context.WithCancel(t.Context())
		var seen []string
		_, err := Load(ctx, dir, Options{Device: "cpu", Bits: 4, Method: "gptq", Progress: func(p Progress) {
			if seen = append(seen, p.Task); p.Task == stage {
				cancel()
			}
		}})
		if equal(t, slices.Compact(seen), stages[:i+1]); !errors.Is(err, context.Canceled) {
			t.Errorf("cancelled while %s, the error is %v", stage, err)
		}
		cancel()
	}
}

func TestShortCalibrationTextGetsAWarning(t *testing.T) {
	log := &logbook{}
	load(t, folder(t, "llama", nil), Options{Scheme: "int4", Method: "gptq", Calibration: "a few words", Logger: slog.New(log)})
	if len(log.warnings) != 1 || !strings.Contains(log.warnings[0], "has only") {
		t.Errorf("the warnings are %q", log.warnings)
	}
}
