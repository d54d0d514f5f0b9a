package conformance

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/vkquant/vkquant/internal/ir"
)

// Timing checks a device's timed runs, and returns the plan of the layer that it timed. It asserts no speed.
func Timing(t *testing.T, device ir.Device) *ir.Plan {
	b := (&suite{device: device, kernels: map[string]int{}}).bench(t)
	b.compile(b.layer())
	plan, plain, timed := b.program.Plan(), b.call(), b.call()
	must(0, b.program.Run(t.Context(), plain))(t)

	timed.Timing = &ir.Timing{Steps: make([]ir.Span, 100)}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for range 3 {
		timed.Outputs = [][]byte{make([]byte, len(plain.Outputs[0]))}
		start := time.Now()
		must(0, b.program.Run(t.Context(), timed))(t)
		Spans(t, plan, timed.Timing, time.Since(start))
		if !bytes.Equal(timed.Outputs[0], plain.Outputs[0]) {
			t.Error("a timed run gave other bits")
		}
		if err := b.program.Run(cancelled, timed); !errors.Is(err, context.Canceled) {
			t.Errorf("a cancelled run gave %v", err)
		}
	}

	allocations := testing.AllocsPerRun(3, func() { must(0, b.program.Run(t.Context(), plain))(t) })
	if allocations != 0 && device.Info().Kind != "reference" {
		t.Errorf("after a timed run, a plain one allocates %v times", allocations)
	}
	timed.Watch = func(*ir.Step, ir.Probe) error { return nil }
	if err := b.program.Run(t.Context(), timed); err == nil {
		t.Error("a call was both watched and timed")
	}
	return plan
}

// Spans checks that a timing has its steps in order, all within a call that took that long on the host's clock.
func Spans(t *testing.T, plan *ir.Plan, timing *ir.Timing, took time.Duration) {
	t.Helper()
	if len(timing.Steps) != len(plan.Steps) {
		t.Fatalf("%d steps have %d spans", len(plan.Steps), len(timing.Steps))
	}
	var edges []time.Duration
	var busy time.Duration
	for _, s := range timing.Steps {
		edges, busy = append(edges, s.Start, s.End), busy+s.End-s.Start
	}
	// A GPU's clock may run a little faster than the host's.
	if edges = append(edges, timing.Total, took+took/10); !slices.IsSorted(edges) || edges[0] < 0 || busy <= 0 {
		t.Errorf("a call of %v has the timing %v", took, *timing)
	}
}

// Ceilings checks that a device measures a rate for exactly these kinds of arithmetic. It asserts no speed.
func Ceilings(t *testing.T, device ir.Device, kinds ...ir.Arithmetic) {
	m := device.(ir.Measurer)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := m.Ceilings(cancelled); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled measurement gave %v", err)
	}
	c := must(m.Ceilings(t.Context()))(t)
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
