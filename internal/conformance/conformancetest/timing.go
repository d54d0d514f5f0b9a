package conformancetest

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/vkquant/vkquant/internal/conformance"
	"github.com/vkquant/vkquant/internal/ir"
)

// Timing checks a device's timed runs, and returns the plan of the layer that it timed. It asserts no speed.
func Timing(t *testing.T, device ir.Device) (plan *ir.Plan) {
	if r := conformance.Timing(testing.AllocsPerRun, &plan).Run(t.Context(), device); r.Err != nil {
		t.Fatal(r.Err)
	}
	return plan
}

// Ceilings checks that a device measures a rate for exactly these kinds of arithmetic. It asserts no speed.
func Ceilings(t *testing.T, device ir.Device, kinds ...ir.Arithmetic) {
	m := device.(ir.Measurer)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := m.Ceilings(cancelled); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled measurement gave %v", err)
	}
	c, err := m.Ceilings(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Logf("%+v", c)
	if got := slices.Sorted(maps.Keys(c.Peaks)); !slices.Equal(got, slices.Sorted(slices.Values(kinds))) {
		t.Errorf("there are peaks for %v, want %v", got, kinds)
	}
	for _, figure := range append(slices.Collect(maps.Values(c.Peaks)), c.Bandwidth, c.Dispatch.Seconds()) {
		if !(figure > 0) || math.IsInf(figure, 0) {
			t.Errorf("the ceilings are %+v", c)
		}
	}
}
