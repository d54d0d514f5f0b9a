package gpu

import (
	"bytes"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/shaders"
)

// offered returns the first device's hardware, which must have the tier.
func offered(t *testing.T, tier string) hardware {
	h := open(t, Options{unchecked: true}).hardware
	if !h.has(tier) {
		testenv.Missing(t, "a driver with the "+tier+" tier", "install micromamba, which brings a recent lavapipe")
	}
	return h
}

// edited returns options with an empty cache, and one shader changed.
func edited(t *testing.T, name string, edit func(words []uint32) []uint32) Options {
	code, err := shaders.SPIRV(name)
	check(t, err)
	opts := Options{ShaderDir: t.TempDir(), cacheDir: t.TempDir()}
	check(t, os.WriteFile(filepath.Join(opts.ShaderDir, name+".spv"), codec.Bytes(edit(codec.View[uint32](code))), 0o600))
	return opts
}

const spirvHeader = 5

// addsForMultiplies leaves valid SPIR-V that gives wrong results.
func addsForMultiplies(words []uint32) []uint32 {
	const opFAdd, opFMul, opVectorTimesScalar = 129, 133, 142
	for i := spirvHeader; i < len(words); i += int(words[i] >> 16) {
		switch words[i] & 0xFFFF {
		case opFMul:
			words[i] -= opFMul - opFAdd
		case opVectorTimesScalar: // becomes the vector plus itself
			words[i] -= opVectorTimesScalar - opFAdd
			words[i+4] = words[i+3]
		}
	}
	return words
}

// firstUse opens the device, and returns its tiers, the warnings, and whether any shader ran.
func firstUse(t *testing.T, opts Options) (tiers, warnings []string, checked bool) {
	t.Helper()
	var log bytes.Buffer
	opts.Logger = slog.New(slog.NewTextHandler(&log, nil))
	d, err := Open(0, opts)
	check(t, err)
	if left := d.(*device).Allocated(); left != 0 {
		t.Errorf("%d bytes are still allocated", left)
	}
	check(t, d.Close())
	return d.Info().Tiers, slices.Collect(strings.Lines(log.String())), len(d.(*device).spirv) > 0
}

func listed(t *testing.T, opts Options) []string {
	list, err := List(opts)
	check(t, err)
	return list[0].Tiers
}

func without(tiers []string, tier string) []string {
	return slices.DeleteFunc(slices.Clone(tiers), func(s string) bool { return s == tier })
}

func TestTheCatalogHasEveryShader(t *testing.T) {
	paths, err := filepath.Glob("../shaders/spv/*.spv")
	check(t, err)
	var names []string
	for _, path := range paths {
		// The loops that measure ceilings are no step's kernel.
		if name := strings.TrimSuffix(filepath.Base(path), ".spv"); !strings.HasPrefix(name, "peak") {
			names = append(names, name)
		}
	}
	if slices.Sort(names); !slices.Equal(names, slices.Sorted(maps.Keys(shaderTiers()))) {
		t.Errorf("the shaders are %v, and shaderTiers has %v", names, shaderTiers())
	}
	h := card()
	if got := h.ownShaders(); !slices.Equal(got, []string{"attention_matrix", "matrix", "matrix_conv_int", "matrix_int", "stage"}) {
		t.Errorf("a card's matrices have the shaders %v", got)
	}
	if h.MatrixInt8 = nil; slices.Contains(h.ownShaders(), "matrix_int") {
		t.Error("matrix_int is expected of a card with no int8 matrices")
	}
}

func TestAPassIsRemembered(t *testing.T) {
	h, opts := offered(t, tierSubgroup), Options{cacheDir: t.TempDir()}
	expect := func(when string, want bool) {
		t.Helper()
		if tiers, warnings, checked := firstUse(t, opts); !slices.Equal(tiers, h.tiers) || len(warnings) > 0 || checked != want {
			t.Errorf("%s: tiers %v, warnings %q, checked %v", when, tiers, warnings, checked)
		}
	}
	expect("at first", true)
	expect("again", false)
	file := h.verdictFile(opts)
	check(t, os.WriteFile(string(file), []byte(`{"passed": tr`), 0o600))
	expect("with a damaged file", true)
	expect("once that is replaced", false)
	opts.cacheDir = string(file)
	expect("with a cache that cannot be written", true)
}

func TestAWrongShaderDropsItsTierAlone(t *testing.T) {
	for name, tier := range shaderTiers() {
		// No software driver has float8, so TestFloat8NeedsF32Sums emulates it.
		if tier == tierPortable || tier == tierFloat8 {
			continue
		}
		if !testenv.Full() && !slices.Contains([]string{"matrix", "matvec_fused_int_dot", "matvec_subgroup"}, name) {
			continue // one of each tier
		}
		t.Run(name, func(t *testing.T) {
			h, opts := offered(t, tier), edited(t, name, addsForMultiplies)
			if got := listed(t, opts); !slices.Equal(got, h.tiers) {
				t.Errorf("before any check the list has %v", got)
			}
			for _, first := range []bool{true, false} {
				tiers, warnings, checked := firstUse(t, opts)
				if !slices.Equal(tiers, without(h.tiers, tier)) || len(warnings) != 1 || checked != first {
					t.Fatalf("tiers %v, warnings %q, checked %v", tiers, warnings, checked)
				}
				for _, want := range []string{"the " + tier + " tier", "element", "vkquant selftest"} {
					if !strings.Contains(warnings[0], want) {
						t.Errorf("%q lacks %q", warnings[0], want)
					}
				}
			}
			if got := listed(t, opts); !slices.Equal(got, without(h.tiers, tier)) {
				t.Errorf("the list has %v", got)
			}
			opts.Tier = tier
			if tiers, warnings, _ := firstUse(t, opts); tiers[0] != tier || len(warnings) != 1 || !strings.Contains(warnings[0], "forced") {
				t.Errorf("forcing it gave %v and %q", tiers, warnings)
			}
		})
	}
}

func TestWhichShadersCountAgainstATier(t *testing.T) {
	offered(t, tierSubgroup)
	for name, want := range map[string]string{"norm_subgroup": tierPortable, "store": tierSubgroup} {
		opts := edited(t, name, func(words []uint32) []uint32 { return words[:6] })
		d, err := openUnchecked(0, opts)
		check(t, err)
		d.tiers = []string{tierSubgroup, tierPortable}
		if check(t, d.dropFaultyTiers(opts)); d.tiers[0] != want {
			t.Errorf("with a %s that does not compile, the tiers are %v", name, d.tiers)
		}
		check(t, d.Close())
	}
}

func TestALossDuringTheCheck(t *testing.T) {
	offered(t, tierSubgroup)
	d, opts := open(t, Options{Tier: tierSubgroup, unchecked: true}), Options{cacheDir: t.TempDir()}
	file := d.verdictFile(opts)
	d.InjectLoss()
	check(t, d.dropFaultyTiers(opts))
	if _, known := file.recall(); d.has(tierSubgroup) || known {
		t.Errorf("the tiers are %v, and %+v is remembered", d.tiers, file.read())
	}
	p, call, err := ones(t, d, 1, 4, 32)
	check(t, err)
	check(t, p.Run(t.Context(), call))
}

func TestWhatIsRecalled(t *testing.T) {
	file, now := card().verdictFile(Options{cacheDir: t.TempDir()}), time.Now()
	file.begin()(verdict{})
	for _, c := range []struct {
		verdict
		faulty, known bool
	}{
		{verdict{}, false, false},
		{verdict{Passed: true}, false, true},
		{verdict{Failure: "wrong"}, true, true},
		{verdict{Failure: "wrong", Program: thisProgram()}, true, true},
		{verdict{Failure: "wrong", Program: "an older build"}, false, false},
		{verdict{Unfinished: 1, Began: now}, false, false},
		{verdict{Unfinished: 2, Began: now}, true, true},
		{verdict{Unfinished: 2, Began: now.AddDate(0, 0, -2)}, false, false},
		{verdict{Unfinished: 3, Began: now.AddDate(0, 0, -2)}, true, true},
		{verdict{Unfinished: 9, Began: now.AddDate(0, 0, -31)}, false, false},
	} {
		file.write(c.verdict)
		if fault, known := file.recall(); (fault != "") != c.faulty || known != c.known {
			t.Errorf("%+v gave %q, known %v", c.verdict, fault, known)
		}
	}
}

func TestConcurrentChecksCondemnNothing(t *testing.T) {
	file := card().verdictFile(Options{cacheDir: t.TempDir()})
	file.begin()(verdict{Unfinished: 1})
	first, second := file.begin(), file.begin()
	if fault, known := file.recall(); known || file.read().Unfinished != 2 {
		t.Errorf("checks in progress gave %q from %+v", fault, file.read())
	}
	second(verdict{})
	if first(verdict{}); file.read().Unfinished != 1 {
		t.Errorf("checks that learnt nothing left %+v", file.read())
	}
	if file.begin()(verdict{Passed: true}); file.read() != (verdict{Passed: true}) {
		t.Errorf("a pass left %+v", file.read())
	}
}

func TestWhatAVerdictIsKeyedBy(t *testing.T) {
	seen := map[verdictFile]bool{}
	for i, change := range []func(*hardware, *Options){
		func(*hardware, *Options) {},
		func(h *hardware, _ *Options) { h.VendorID++ },
		func(h *hardware, _ *Options) { h.DeviceID++ },
		func(h *hardware, _ *Options) { h.DriverVersion = "next" },
		func(h *hardware, _ *Options) { h.Subgroup.Size = 64 },
		func(h *hardware, _ *Options) { h.tiers = without(h.tiers, tierDot) },
		func(_ *hardware, o *Options) { o.ShaderDir = edited(t, "matrix", addsForMultiplies).ShaderDir },
	} {
		h, opts := card(), Options{cacheDir: "cache"}
		change(h, &opts)
		if seen[h.verdictFile(opts)] = true; len(seen) != i+1 {
			t.Fatalf("change %d kept the key", i)
		}
	}
}
