package model

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/plant"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/runtime"
)

const gpt2Model = "openai-community/gpt2"

func compare(ctx context.Context, t *testing.T, m *Model, opts CompareOptions, blamed ...string) *runtime.Comparison {
	t.Helper()
	c, err := m.Compare(ctx, opts)
	must(t, err)
	blames(t, c, blamed...)
	return c
}

func blames(t *testing.T, c *runtime.Comparison, names ...string) {
	t.Helper()
	var failed []string
	for _, n := range c.Nodes {
		if !n.OK {
			t.Logf("%s on %s: %s", n.Name, n.Kernel, n.Failure)
			failed = append(failed, n.Name)
		}
	}
	if !slices.Equal(failed, names) || c.OK != (names == nil) || c.FirstFailure != cmp.Or(names...) {
		t.Fatalf("ok is %v, the first failure %q and all %q; want %q", c.OK, c.FirstFailure, failed, names)
	}
}

func TestAHealthyDeviceRaisesNoAlarm(t *testing.T) {
	schemes := []string{"fp8", "e5m2", "int8", "int4", "int2"}
	passes := func(name, device, scheme string, opts CompareOptions) {
		t.Run(filepath.Base(name)+"/"+device+"/"+scheme, func(t *testing.T) {
			c := compare(t.Context(), t, load(t, name, Options{Device: device, Scheme: scheme, Context: 64}), opts)
			worst := slices.MaxFunc(c.Nodes, func(a, b runtime.NodeComparison) int { return cmp.Compare(a.BoundShare, b.BoundShare) })
			t.Logf("%s used %.2f of its bound", worst.Name, worst.BoundShare)
			for _, n := range c.Nodes {
				if n.Name != "best" && (n.OwnSQNR == nil || n.DriftSQNR == nil || n.QuantizationSQNR == nil) {
					t.Errorf("%s lacks a figure: %+v", n.Name, n)
				}
				if n.Name == "layers.1.mlp.down" && (device == "gpu" && len(n.Kernels) != 2 || *n.OwnSQNR < 110) {
					t.Errorf("prefill and decode ran %q, with an own error of %v dB", n.Kernels, *n.OwnSQNR)
				}
			}
		})
	}
	for _, device := range []string{"cpu", "gpu"} {
		for i, scheme := range append(slices.Clone(schemes), "e4m3,act=e4m3,kv=e4m3", "int8,act=int8", "f16", "") {
			short, long := scheme == "fp8" || scheme == "int4", !slices.Contains([]string{"e5m2", "int8", "f16"}, scheme)
			if device == "gpu" && !short && (!long || !testenv.Long()) && !testenv.Full() {
				continue // a software driver takes seconds to compile each scheme's shaders
			}
			against := []string{"reference", "cpu"}[i%2]
			passes(testenv.Data(t, "models/"+[]string{"llama", "gpt2"}[i/2%2]), device, scheme, CompareOptions{Decode: 6, Against: against})
		}
	}
	if !testenv.Full() {
		return
	}
	for _, name := range []string{smolLM2, gpt2Model} {
		for _, device := range []string{"cpu", "gpu"} {
			for _, scheme := range schemes {
				passes(name, device, scheme, CompareOptions{Decode: 1})
			}
		}
	}
}

func TestAFaultInOneLayerOfARealModel(t *testing.T) {
	type site struct{ name, device, scheme, layer string }
	sites := []site{{smolLM2, "cpu", "int4", "layers.12.mlp.down"}}
	if testenv.Full() {
		sites = append(sites, site{smolLM2, "gpu", "fp8", "layers.11.mlp.down"}, site{gpt2Model, "gpu", "int4", "layers.5.attn.k"})
	}
	for _, s := range sites {
		m := load(t, s.name, Options{Device: s.device, Scheme: s.scheme, Context: 64})
		for kind, fault := range plant.Faults() {
			if kind != "one NaN" && !testenv.Long() {
				continue // the small models meet every kind
			}
			t.Run(strings.Join([]string{filepath.Base(s.name), s.device, kind}, "/"), func(t *testing.T) {
				opts := CompareOptions{Against: "cpu"}
				if !testenv.Full() {
					opts.Tokens = []int{504, 6376}
				}
				compare(plant.InLinear(t.Context(), s.layer, fault), t, m, opts, s.layer)
			})
		}
	}
}

// Each kind of node is spoilt in turn. Nothing after it may be blamed, and its saved case must fail alone.
func TestAnyNodeCanBeBlamedAndReplayed(t *testing.T) {
	for _, device := range []string{"cpu", "gpu"} {
		m := load(t, testenv.Data(t, "models/llama"), Options{Device: device, Scheme: "int4,act=int8,act-group=32,kv=f32", Context: 64})
		for _, name := range []string{
			"embed", "layers.0.attn.norm", "layers.0.attn.k_rope", "layers.0.attn.v_store", "layers.1.attn.context", "layers.0.mlp.product", "scored", "best",
		} {
			t.Run(device+"/"+name, func(t *testing.T) {
				ctx := plant.Change(t.Context(), name, func(s *ir.Step, _ ir.Probe, result []float32) error {
					if _, stores := s.Op.(ir.Store); !stores {
						result[0]++
						return nil
					}
					for i := range result {
						result[i]++
					}
					return nil
				})
				path := filepath.Join(t.TempDir(), "case")
				must(t, compare(ctx, t, m, CompareOptions{}, name).Case.Save(t.Context(), path))
				saved, err := runtime.ReadCase(path)
				must(t, err)
				for ctx, want := range map[context.Context][]string{ctx: {name}, t.Context(): nil} {
					again, err := m.device.Compare(ctx, saved, runtime.CompareOptions{})
					must(t, err)
					blames(t, again, want...)
				}
			})
		}
	}
}

// The faults lie in the middle of dispatches that run several nodes, whose other nodes must all pass.
func TestAFaultWithinAFusedDispatch(t *testing.T) {
	m := load(t, testenv.Data(t, "models/llama"), Options{Device: "gpu", Scheme: "int4", Context: 64})
	for kind, fault := range plant.Faults() {
		for _, layer := range []string{"layers.1.attn.k", "layers.0.mlp.up", "head"} {
			t.Run(kind+"/"+layer, func(t *testing.T) {
				c := compare(plant.InLinear(t.Context(), layer, fault), t, m, CompareOptions{Tokens: []int{7}, Decode: 1}, layer)
				if i := slices.IndexFunc(c.Nodes, func(n runtime.NodeComparison) bool { return n.Name == layer }); !strings.Contains(c.Nodes[i].Kernel, "fused") {
					t.Errorf("it ran on %s", c.Nodes[i].Kernel)
				}
			})
		}
	}

	// A fault that only the fused kernel has needs all its nodes to show again.
	const layer = "layers.0.attn.k"
	ctx := plant.Change(t.Context(), layer, func(s *ir.Step, _ ir.Probe, result []float32) error {
		if s.Follows() {
			result[1]++
		}
		return nil
	})
	path := filepath.Join(t.TempDir(), "case")
	must(t, compare(ctx, t, m, CompareOptions{Tokens: []int{7}}, layer).Case.Save(t.Context(), path))
	saved, err := runtime.ReadCase(path)
	must(t, err)
	again, err := m.device.Compare(ctx, saved, runtime.CompareOptions{})
	must(t, err)
	if blames(t, again, layer); len(again.Nodes) < 8 || !strings.Contains(saved.Note, "fails again") {
		t.Errorf("the case has %d nodes, and the note %q", len(again.Nodes), saved.Note)
	}
}

func TestANaNIsBlamedOnlyWhereItArose(t *testing.T) {
	onEachDevice(t, func(t *testing.T, device string) {
		for _, scheme := range []string{"int4,act=int8", "fp8,kv=e4m3"} {
			m := load(t, testenv.Data(t, "models/llama"), Options{Device: device, Scheme: scheme})
			for _, layer := range []string{"layers.0.attn.q", "layers.0.attn.k", "layers.0.attn.v", "layers.0.mlp.gate", "head"} {
				compare(plant.InLinear(t.Context(), layer, plant.Faults()["one NaN"]), t, m, CompareOptions{Decode: 1}, layer)
			}
		}
	})
}

func TestCompareCoversLongPromptsAndReportsProgress(t *testing.T) {
	var last Progress
	m := load(t, "random:tiny", Options{Scheme: "int8", Progress: func(p Progress) {
		if p.Task == last.Task && p.Done < last.Done {
			t.Errorf("progress went from %v to %v", last, p)
		}
		last = p
	}})
	c := compare(t.Context(), t, m, CompareOptions{Tokens: m.randomTokens(m.engine.Chunk() + 9), Decode: 1, Against: "cpu"})
	if head := c.Nodes[len(c.Nodes)-2]; *head.DriftSQNR != 300 || last != (Progress{Task: "comparing", Done: 100, Total: 100}) {
		t.Errorf("the CPU drifts from itself by %v dB, and the last progress was %v", *head.DriftSQNR, last)
	}

	for want, opts := range map[string]CompareOptions{
		"empty": {Tokens: []int{}}, "vocab_size": {Tokens: []int{512}}, "-1": {Decode: -1}, "4096 decode steps": {Decode: 4096}, `"gpu"`: {Against: "gpu"},
	} {
		_, err := m.Compare(t.Context(), opts)
		wantError(t, err, want)
	}
	must(t, m.Close())
	if _, err := m.Compare(t.Context(), CompareOptions{}); !errors.Is(err, ErrClosed) {
		t.Errorf("a closed model gave %v", err)
	}
}

func TestProfileCountsAModelsWork(t *testing.T) {
	m := load(t, "random:tiny", Options{Scheme: "int8,act=none"})
	p, err := m.Profile(t.Context(), ProfileOptions{Prefill: 20, Decode: 3})
	must(t, err)
	// Four heads of 16 see 20·21/2 pairs in the prompt, and 1+2+3 in decoding. Keys and values are 32 f16 each.
	want := map[string][2]int64{
		"prefill": {210 * 4 * (4*16 + 3), 20*2*64 + 20*(2*64*4+2*4) + 16*4},
		"decode":  {6 * 4 * (4*16 + 3), 6*2*64 + 3*(2*64*4+2*4+16*4)},
	}
	for _, r := range p.Layers {
		if r.Name == "layers.1.attn.context" && [2]int64{r.Flops, r.Bytes} == want[r.Phase] {
			delete(want, r.Phase)
		}
	}
	if len(want) > 0 || len(p.Runs) != 4 || p.DispatchesPerToken != float64(len(p.Runs[3].Steps)) || p.Ceilings.BytesPerSecond <= 0 {
		t.Errorf("%v not found in %d runs, with %v dispatches a token", want, len(p.Runs), p.DispatchesPerToken)
	}
	_, err = m.Profile(t.Context(), ProfileOptions{})
	wantError(t, err, "at least 1 token")
}
