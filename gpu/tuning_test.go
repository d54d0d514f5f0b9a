package gpu

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"sync"
	"testing"

	"github.com/vkquant/vkquant/internal/ir"
)

type label string

func (l label) String() string { return string(l) }

func merge(t *testing.T, f tuningFile, choices ...ir.Choice) {
	t.Helper()
	_, err := f.merge(choices)
	check(t, err)
}

func TestLaterRunsUseTheWinners(t *testing.T) {
	t.Setenv("VKQUANT_UNTUNED", "")
	opts := Options{cacheDir: t.TempDir(), Tier: tierPortable}
	expect := func(when string, d *device, want label, count int64) {
		t.Helper()
		got := pick(d, nil, "a", []label{"x", "y", "z"}) + pick(d, nil, "b", []label{"x", "y"}) + pick(d, nil, "c", []label{"x", "y"})
		if got != want || d.Info().Limits["tuned_shapes"] != count {
			t.Errorf("%s: it picks %s, with the limits %v", when, got, d.Info().Limits)
		}
	}
	first := open(t, opts)
	expect("at first", first, "xxx", 0)
	check(t, first.Remember([]ir.Choice{{Work: "a", Variant: "z"}, {Work: "b", Variant: "no longer offered"}}))
	expect("at once", first, "zxx", 2)
	later := open(t, opts)
	expect("later", later, "zxx", 2)
	later.Force(func(*ir.Step, string, []string) int { return 1 })
	expect("forced", later, "yyy", 2)
	later.Force(nil)
	expect("no longer forced", later, "zxx", 2)
	expect("turned off", open(t, Options{cacheDir: opts.cacheDir, Tier: tierPortable, Untuned: true}), "xxx", 0)
	t.Setenv("VKQUANT_UNTUNED", "1")
	expect("turned off by the environment", open(t, opts), "xxx", 0)
	t.Setenv("VKQUANT_UNTUNED", "")

	later.pipelines.save(&fakeCache{data: []byte("code")})
	check(t, later.Forget())
	expect("forgotten", later, "xxx", 0)
	expect("after forgetting", open(t, opts), "xxx", 0)
	if loaded(t, later.pipelines) != nil {
		t.Error("the pipelines were not forgotten")
	}
}

func TestTuningsMerge(t *testing.T) {
	f := card().tuningFile(Options{cacheDir: t.TempDir()})
	merge(t, f, ir.Choice{Work: "kept", Variant: "y"}, ir.Choice{Work: "beaten", Variant: "y"},
		ir.Choice{Work: "not tried again", Variant: "z"}, ir.Choice{Work: "wrong", Variant: "y"})
	merge(t, f, ir.Choice{Work: "beaten", Variant: "x", Untried: []string{"z"}},
		ir.Choice{Work: "not tried again", Variant: "x", Untried: []string{"z"}}, ir.Choice{Work: "wrong"}, ir.Choice{Work: "new", Variant: "x"})
	if got := f.read(); !maps.Equal(got, map[string]string{"kept": "y", "beaten": "x", "not tried again": "z", "new": "x"}) {
		t.Errorf("got %v", got)
	}
	if _, err := card().tuningFile(Options{cacheDir: f.path}).merge(nil); err == nil {
		t.Error("a file stood for a folder")
	}
}

func TestConcurrentTuningsAllCount(t *testing.T) {
	f := card().tuningFile(Options{cacheDir: t.TempDir()})
	var group sync.WaitGroup
	for i := range 6 {
		group.Go(func() {
			if _, err := f.merge([]ir.Choice{{Work: fmt.Sprint(i), Variant: "y"}}); err != nil {
				t.Error(err)
			}
		})
	}
	if group.Wait(); len(f.read()) != 6 {
		t.Errorf("got %v", f.read())
	}
}

func TestADoubtfulTuningIsIgnoredAndRebuilt(t *testing.T) {
	opts := Options{cacheDir: t.TempDir()}
	f := card().tuningFile(opts)
	merge(t, f, ir.Choice{Work: "a", Variant: "rows=4"})
	for i, change := range []func(*hardware){
		func(h *hardware) { h.DeviceID++ },
		func(h *hardware) { h.DriverVersion = "next" },
		func(h *hardware) { h.tiers = h.tiers[1:] },
	} {
		h := card()
		if change(h); len(h.tuningFile(opts).read()) > 0 {
			t.Errorf("change %d kept the tuning", i)
		}
	}
	newer := f
	if newer.shaderDir = edited(t, "rope", addsForMultiplies).ShaderDir; len(newer.read()) > 0 {
		t.Error("other SPIR-V kept the tuning")
	}
	merge(t, card().tuningFile(Options{cacheDir: opts.cacheDir, ShaderDir: newer.shaderDir}), ir.Choice{Work: "b", Variant: "x"})
	if got := f.read(); !maps.Equal(got, map[string]string{"a": "rows=4"}) {
		t.Errorf("tuning edited shaders left %v", got)
	}
	whole, err := os.ReadFile(f.path)
	check(t, err)
	for _, damaged := range [][]byte{
		nil, []byte("null"), []byte(`{"version": 1}`), whole[:len(whole)/2],
		bytes.Replace(whole, []byte("rows=4"), []byte("rows=2"), 1),
	} {
		check(t, os.WriteFile(f.path, damaged, 0o600))
		if merge(t, f, ir.Choice{Work: "b", Variant: "x"}); !maps.Equal(f.read(), map[string]string{"b": "x"}) {
			t.Errorf("%q led to %v", damaged, f.read())
		}
	}
}
