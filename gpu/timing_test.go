package gpu

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vkquant/vkquant/gpu/internal/driver"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/conformance"
	"github.com/vkquant/vkquant/internal/conformance/conformancetest"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/shaders"
)

func TestTiming(t *testing.T) {
	for _, opts := range []Options{{}, {Tier: tierPortable, forceDiscrete: true, minimumLimits: true}} {
		plan := conformancetest.Timing(t, open(t, opts))
		for _, s := range plan.Steps {
			multiplies := slices.ContainsFunc(plan.Together(s), func(s *ir.Step) bool { return s.Name == "y" })
			if (s.Dispatches == 0) != s.Follows() || (s.Arithmetic == ir.IntegerArithmetic) != multiplies {
				t.Errorf("%s on %s has %d dispatches of %s", s.Name, s.Kernel, s.Dispatches, s.Arithmetic)
			}
		}
	}
}

func TestTimingAStepOfSeveralSubmits(t *testing.T) {
	d := open(t, Options{Tier: tierPortable})
	const n, k = 1024, 1024
	// The cost of a dispatch counts its capacity, so this is cut up while only one row is live.
	p, call := compileProduct(t, d, "bf16", false, int(d.submitCost())/(n*k), n, k)
	call.Timing = new(ir.Timing)
	for range 2 {
		start := time.Now()
		check(t, p.Run(t.Context(), call))
		check(t, conformance.Spans(p.plan, call.Timing, time.Since(start)))
	}
	got := codec.View[float32](call.Outputs[0])
	if dispatches := p.plan.Steps[0].Dispatches; dispatches < 2 || p.timed.Submits() < 2 || got[n-1] != k {
		t.Errorf("%d dispatches in %d submits gave %v", dispatches, p.timed.Submits(), got[n-1])
	}
}

func TestStepsNameTheirArithmetic(t *testing.T) {
	d := open(t, Options{})
	want := map[string]ir.Arithmetic{"matrix": ir.FloatMatrixArithmetic, "matrix_int": ir.IntMatrixArithmetic}
	for _, s := range allShaders() {
		if want[s.name] == "" {
			want[s.name] = map[bool]ir.Arithmetic{false: ir.FloatArithmetic, true: ir.IntegerArithmetic}[strings.Contains(s.name, "_int")]
		}
	}
	for _, tokens := range []int{1, 16} {
		for _, quantized := range []bool{false, true} {
			p, _ := compileProduct(t, d, "int8,row", quantized, tokens, 32, 64)
			s := p.plan.Steps[len(p.plan.Steps)-1]
			_, shader, _ := strings.Cut(s.Kernel, "/")
			// Only that kernel stages x.
			if s.Arithmetic != want[shader] || s.Leader().Dispatches != 1+flag(shader == "matrix") {
				t.Errorf("%s has %d dispatches of %s", s.Kernel, s.Dispatches, s.Arithmetic)
			}
		}
	}
}

func TestCeilings(t *testing.T) {
	for _, opts := range []Options{{}, {Tier: tierPortable, forceDiscrete: true, minimumLimits: true}} {
		d := open(t, opts)
		kinds := []ir.Arithmetic{ir.FloatArithmetic, ir.IntegerArithmetic}
		if d.has(tierMatrix) {
			kinds = append(kinds, ir.FloatMatrixArithmetic)
		}
		if _, ok := pickFragment(&d.Adapter, d.MatrixInt8); ok && d.has(tierMatrix) && d.has(tierDot) {
			kinds = append(kinds, ir.IntMatrixArithmetic)
		}
		conformancetest.Ceilings(t, d, kinds...)
		if left := d.Allocated(); left != 0 {
			t.Errorf("%d bytes are still allocated", left)
		}
		check(t, d.Close())
		if _, err := d.Ceilings(t.Context()); !errors.Is(err, ir.ErrClosed) {
			t.Errorf("measuring a closed device gave %v", err)
		}
	}
}

func TestAWorkloadThatSkipsWorkIsRefused(t *testing.T) {
	dir := t.TempDir()
	code, err := shaders.SPIRV("peak_dispatch")
	check(t, err)
	check(t, os.WriteFile(filepath.Join(dir, "peak.spv"), code, 0o600))
	if _, err := open(t, Options{ShaderDir: dir}).Ceilings(t.Context()); err == nil || !strings.Contains(err.Error(), "f32 peak") {
		t.Errorf("got %v", err)
	}
}

// The sizes that only a real card reaches must still be whole, in bounds and within one submit.
func TestWorkloadsAtTheSizesOfALargeCard(t *testing.T) {
	m := meter{device: &device{hardware: hardware{Adapter: driver.Adapter{Kind: driver.Discrete}}}}
	for _, results := range []int{128, 256, matrixSubgroups * 16 * 16, matrixSubgroups * 48 * 64} {
		for _, operations := range []int{256 * results, 1024 * results} {
			w := m.looping(driver.Command{}, operations, results, nil)
			for units, last := w.least, 0; units != last; units, last = min(2*units, w.most), units {
				c := w.commands(units)[0]
				groups, rounds := c.Groups[0], int(c.Push[0])
				if float64(groups*rounds*operations) != w.each*float64(units) || c.Cost > m.submitCost() ||
					rounds > mostRounds || groups*results*word > resultBytes {
					t.Errorf("%d units of %g operations are %d workgroups of %d rounds", units, w.each, groups, rounds)
				}
			}
		}
	}
}
