package cpu

import (
	"errors"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/cpu/internal/kernel"
	"github.com/vkquant/vkquant/internal/conformance/conformancetest"
	"github.com/vkquant/vkquant/internal/ir"
)

func TestTiming(t *testing.T) {
	for _, s := range conformancetest.Timing(t, open(t, Options{Threads: 2})).Steps {
		want := ir.FloatArithmetic
		if s.Name == "y" {
			want = ir.IntegerArithmetic
		}
		if s.Arithmetic != want || (s.Dispatches == 0) != s.Follows() {
			t.Errorf("%s on %s has %d dispatches of %s", s.Name, s.Kernel, s.Dispatches, s.Arithmetic)
		}
	}
}

func TestCeilings(t *testing.T) {
	for i, set := range kernel.Sets() {
		t.Run(set.Name, func(t *testing.T) {
			d := open(t, Options{Tier: set.Name, Threads: max(2-i, 1)})
			conformancetest.Ceilings(t, d, ir.FloatArithmetic, ir.IntegerArithmetic)
			must(0, d.Close())(t)
			if _, err := d.(ir.Measurer).Ceilings(t.Context()); !errors.Is(err, ir.ErrClosed) {
				t.Errorf("measuring a closed device gave %v", err)
			}
		})
	}
}

func TestAPeakThatSkipsWorkIsRefused(t *testing.T) {
	d := open(t, Options{}).(*device)
	lazy := func(rounds, one int) int { return d.kernels.PeakFloat(rounds-1, one) }
	if _, err := d.peak(t.Context(), lazy, kernel.PeakFloats); err == nil || !strings.Contains(err.Error(), d.kernels.Name) {
		t.Errorf("got %v", err)
	}
}
