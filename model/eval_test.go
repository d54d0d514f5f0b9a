package model

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/internal/textfile"
)

func license(t *testing.T) string {
	t.Helper()
	text, err := textfile.Read(filepath.Join(testenv.Root(t), "LICENSE"))
	must(t, err)
	return text
}

// withTokenizer copies a small checkpoint, and gives it another's tokenizer with one change.
func withTokenizer(t *testing.T, base, from string, changes keys, oldNew ...string) string {
	t.Helper()
	dir := folder(t, base, changes)
	text, err := textfile.Read(testenv.Data(t, "models/"+from+"/tokenizer.json"))
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, "tokenizer.json"), []byte(strings.NewReplacer(oldNew...).Replace(text)), 0o600))
	return dir
}

// scratch gives temporary files a folder of their own, which must end up empty.
func scratch(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	t.Cleanup(func() {
		if left, _ := os.ReadDir(dir); len(left) > 0 {
			t.Errorf("%v was left behind", left)
		}
	})
}

func within(t *testing.T, what string, got, want, share float64) {
	t.Helper()
	if t.Logf("%s is %.7g against %.7g", what, got, want); !(math.Abs(got-want) <= share*want) {
		t.Errorf("%s is off by more than %g of itself", what, share)
	}
}

// See tools/oracles/eval_cases.py.
func TestEvaluateAgreesWithTransformers(t *testing.T) {
	var cases []struct {
		Name, Model, Base, Scheme         string
		Context, Chunks, Tokens, Agreeing int
		Perplexity, KL                    [2]float64
		BasePerplexity                    [2]float64 `json:"base_perplexity"`
	}
	must(t, textfile.ReadJSON(testenv.Data(t, "eval.json"), &cases))
	for _, c := range cases {
		run := func(t *testing.T, device string) {
			name := c.Model
			if strings.Contains(name, "/") {
				download(t, name)
			} else {
				name = testenv.Data(t, "models/"+name)
			}
			if device == "gpu" {
				load(t, name, Options{Device: device}) // skips if there is no driver
			}
			opts := EvalOptions{Options: Options{Scheme: c.Scheme, Context: c.Context, Device: device}, Chunks: c.Chunks}
			if c.Base != "" {
				opts.Base = withTokenizer(t, c.Base, c.Model, nil)
			}
			scratch(t)
			results, err := Evaluate(t.Context(), name, license(t), opts)
			must(t, err)
			r := results[0]
			equal(t, []int{len(results), r.Model.Context, r.Chunks, r.Tokens}, []int{1, c.Context, c.Chunks, c.Tokens})
			within(t, "perplexity", r.Perplexity, c.Perplexity[0], 1e-3)
			within(t, "its error", r.PerplexityStdErr, c.Perplexity[1], 1e-3)
			within(t, "the base's perplexity", r.BasePerplexity, c.BasePerplexity[0], 1e-3)
			within(t, "its error", r.BasePerplexityStdErr, c.BasePerplexity[1], 1e-3)
			// Our KV cache is f16, which shows in a small KL and can turn a near tie.
			within(t, "KL", r.KL, c.KL[0], 0.02)
			within(t, "its error", r.KLStdErr, c.KL[1], 0.05)
			if got := r.Top1Agreement * float64(r.Tokens); math.Abs(got-float64(c.Agreeing)) > 1.001 {
				t.Errorf("%g predictions agree, want %d", got, c.Agreeing)
			}
		}
		t.Run(c.Name, func(t *testing.T) {
			if c.Name == "another base" {
				onEachDeviceIfLong(t, run)
			} else {
				run(t, "cpu")
			}
		})
	}
}

// GPT-2's tied head magnifies any error in its table. llama.cpp's Q4_K_M has a KL divergence of 0.467 on WikiText-2.
func TestTheDefaultInt4DoesNotWreckGPT2(t *testing.T) {
	download(t, gpt2Model)
	scratch(t)
	results, err := Evaluate(t.Context(), gpt2Model, license(t), EvalOptions{Options: Options{Scheme: "int4", Context: 128, Device: "cpu"}, Chunks: 2})
	must(t, err)
	if kl := results[0].KL; !(kl < 0.467/2) {
		t.Errorf("the KL divergence is %.3f", kl)
	}
}

func TestEvaluateRunsTheBaseOnce(t *testing.T) {
	name, log := testenv.Data(t, "models/llama"), &logbook{}
	scratch(t)
	var finished []string
	opts := EvalOptions{
		Options: Options{Device: "cpu", Skip: []string{"head"}, Logger: slog.New(log), Progress: func(p Progress) {
			if p.Task != "" && p.Done == p.Total {
				finished = append(finished, p.Task)
			}
		}},
		Schemes: []string{"int4", "BF16", "", "fp8"}, Chunks: 3,
	}
	results, err := Evaluate(t.Context(), name, license(t)[:1100], opts)
	must(t, err)
	equal(t, finished, []string{"scoring the base", "scoring int4", "scoring fp8"})
	equal(t, log.warnings, []string{"the text has only 2 of the 3 chunks that were asked for"})
	for i, r := range results {
		opts.Scheme, opts.Context, opts.Progress = opts.Schemes[i], 512, nil
		want := load(t, name, opts.Options).Info()
		if r.Model.Scheme != want.Scheme || r.Model.WeightBytes != want.WeightBytes || r.Model.Device != "cpu" || r.Tokens != 2*255 {
			t.Errorf("%q gave %+v", opts.Scheme, r)
		}
		if same := r.KL == 0 && r.Top1Agreement == 1 && r.Perplexity == r.BasePerplexity; same != (i == 1 || i == 2) {
			t.Errorf("%q gave KL %g and agreement %g", opts.Scheme, r.KL, r.Top1Agreement)
		}
	}
}

func TestEvaluateTellsActivationsFromAQuantizedBases(t *testing.T) {
	scratch(t)
	opts := EvalOptions{Options: Options{Device: "cpu", Context: 32}, Schemes: []string{"stored", "stored,act=none"}, Chunks: 1}
	r, err := Evaluate(t.Context(), ggufPath(t, "llama-packed"), license(t), opts)
	must(t, err)
	if r[0].KL != 0 || r[1].KL <= 0 || !strings.Contains(r[1].Model.Scheme, "act=none") {
		t.Errorf("the KL divergences are %g and %g, the second as %s", r[0].KL, r[1].KL, r[1].Model.Scheme)
	}
}

func TestEvaluateGoesOnAfterABadScheme(t *testing.T) {
	scratch(t)
	log := &logbook{}
	// lost reports which schemes have no figures when one weight has that value.
	lost := func(weight float64, schemes ...string) (lost []bool, err error) {
		dir := folder(t, "gpt2", nil)
		editTensors(t, dir, func(all tensors) {
			codec.View[float32](all["transformer.h.0.mlp.c_proj.weight"].Data)[0] = float32(weight)
		})
		results, err := Evaluate(t.Context(), dir, license(t), EvalOptions{
			Options: Options{Device: "cpu", Logger: slog.New(log)}, Schemes: schemes, Base: testenv.Data(t, "models/gpt2"), Chunks: 1,
		})
		for _, r := range results {
			lost = append(lost, math.IsNaN(r.Perplexity))
			if math.IsNaN(r.KL) != math.IsNaN(r.Perplexity) || math.IsNaN(r.Top1Agreement) != math.IsNaN(r.KL) ||
				math.IsNaN(r.BasePerplexity) || r.Model.Context != 128 {
				t.Errorf("got %+v", r)
			}
		}
		return lost, err
	}
	got, err := lost(1e6, "f16", "bf16")
	equal(t, got, []bool{true, false})
	wantError(t, err, "f16 has no figures", "cannot become f16")

	got, err = lost(math.NaN(), "", "f32")
	must(t, err)
	equal(t, got, []bool{true, true})
	if len(log.warnings) != 2 || !strings.Contains(log.warnings[1], "f32 has no figures: the model gave NaN") {
		t.Errorf("got the warnings %q", log.warnings)
	}
}

func TestCancelledEvaluationKeepsFinishedSchemes(t *testing.T) {
	scratch(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	opts := EvalOptions{Options: Options{Device: "cpu"}, Schemes: []string{"int8", "int4", "int2"}, Chunks: 2}
	opts.Progress = func(p Progress) {
		if p.Task == "scoring int4" && p.Done > 0 {
			cancel()
		}
	}
	results, err := Evaluate(ctx, testenv.Data(t, "models/gpt2"), license(t), opts)
	if !errors.Is(err, context.Canceled) || len(results) != 1 {
		t.Errorf("got %d results and %v", len(results), err)
	}
}

func TestEvaluateRefusesBeforeLoading(t *testing.T) {
	llama, text := testenv.Data(t, "models/llama"), license(t)
	refused := func(name, text string, opts EvalOptions, parts ...string) {
		t.Helper()
		opts.Device, opts.Progress = "cpu", func(Progress) { t.Errorf("loaded a model before saying %q", parts) }
		_, err := Evaluate(t.Context(), name, text, opts)
		wantError(t, err, parts...)
	}
	refused(llama, "", EvalOptions{}, "empty")
	refused(llama, "short", EvalOptions{}, "6 of the 512", "a context of 6")
	refused(llama, text, EvalOptions{Chunks: -1}, "chunks", "-1")
	refused(llama, text, EvalOptions{Options: Options{Context: 2}}, "at least 3")
	refused(llama, text, EvalOptions{Options: Options{Context: 2000}}, "1024")
	refused(llama, text, EvalOptions{Schemes: []string{"int8", "int9"}}, "int9")
	refused(llama, text, EvalOptions{Options: Options{Scheme: "int8", Skip: []string{"tail"}}}, `"tail" matches no layer`)
	refused("random:tiny", text, EvalOptions{}, "no tokenizer")
	refused(withTokenizer(t, "llama", "llama", keys{"vocab_size": 200}), text, EvalOptions{}, "vocab_size")
	refused(llama, text, EvalOptions{Base: "random:tiny"}, "base", "no tokenizer")
	refused(llama, text, EvalOptions{Base: testenv.Data(t, "models/gpt2")}, "cannot be the base", "BOS")
	refused(llama, text, EvalOptions{Base: folder(t, "llama", keys{"vocab_size": 300})}, "300 tokens, not 264")
	refused(llama, text, EvalOptions{Base: withTokenizer(t, "llama", "llama", nil, `"~"`, `"^"`, `"^"`, `"~"`)}, `"~" in the base`)
	refused(llama, text, EvalOptions{Base: withTokenizer(t, "llama", "llama", nil, "<|end|>", "License")}, "different ids")
	t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "absent"))
	refused(llama, text, EvalOptions{Schemes: []string{"int8"}}, "temporary file of 2.96 MB", "TMPDIR")
}

func TestLogitStoreDoesNotBiasKL(t *testing.T) {
	const rows, width = 16, 20000
	scratch(t)
	s, err := newLogitStore(rows, width, slog.New(slog.DiscardHandler))
	must(t, err)
	defer s.Close()
	random, base := rand.New(rand.NewPCG(1, 2)), make([]float32, rows*width)
	for i := range base {
		base[i] = float32(100 + 4*random.NormFloat64()) // some are out of range
	}
	must(t, s.write(0, slices.Collect(slices.Chunk(base, width))))
	stored, err := s.read(0, rows)
	must(t, err)
	for _, noise := range []float64{0, 0.01, 3} {
		var got, want float64
		for i := range rows {
			p, row := softmax(base[i*width:][:width]), make([]float32, width)
			for id, x := range p.logits {
				row[id] = x + float32(noise*random.NormFloat64())
			}
			q := softmax(row)
			for id := range row {
				want += math.Exp(-p.loss(id)) * (q.loss(id) - p.loss(id)) / rows
			}
			got += s.divergence(stored[i], q) / rows
		}
		if t.Logf("KL is %g against %g", got, want); !(math.Abs(got-want) < 1e-8+3e-5*noise) {
			t.Errorf("that is too far for a noise of %g", noise)
		}
	}
}

func TestLogitStoreChecksTheDisk(t *testing.T) {
	scratch(t)
	if _, known := freeSpace(scratchFolder()); known {
		_, err := newLogitStore(1<<30, 1<<30, nil)
		wantError(t, err, "2.31 EB", "is free", "fewer chunks")
	}
}
