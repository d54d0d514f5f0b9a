package conformance

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/vkquant/vkquant/internal/ir"
)

// Timing is the case for timed runs, which a driver need not offer. It leaves in plan that of the layer it timed.
func Timing(allocsPerRun func(int, func()) float64, plan **ir.Plan) Case {
	return Case{"timing", func(t *trial) {
		b := t.bench()
		b.compile(b.layer())
		plain, timed := b.call(), b.call()
		must(0, b.program.Run(t.ctx, plain))(t)

		*plan, timed.Timing = b.program.Plan(), &ir.Timing{Steps: make([]ir.Span, 100)}
		cancelled, cancel := context.WithCancel(t.ctx)
		cancel()
		for range 3 {
			timed.Outputs = [][]byte{make([]byte, len(plain.Outputs[0]))}
			start := time.Now()
			must(0, b.program.Run(t.ctx, timed))(t)
			must(0, Spans(*plan, timed.Timing, time.Since(start)))(t)
			if !bytes.Equal(timed.Outputs[0], plain.Outputs[0]) {
				t.failf("a timed run gave other bits")
			}
			if err := b.program.Run(cancelled, timed); !errors.Is(err, context.Canceled) {
				t.failf("a cancelled run gave %v", err)
			}
		}

		allocations := allocsPerRun(3, func() {
			if err := b.program.Run(t.ctx, plain); err != nil { // must may allocate
				t.failf("%w", err)
			}
		})
		if allocations != 0 && t.device.Info().Kind != "reference" {
			t.failf("after a timed run, a plain one allocates %v times", allocations)
		}
		timed.Watch = func(*ir.Step, ir.Probe) error { return nil }
		if err := b.program.Run(t.ctx, timed); err == nil {
			t.failf("a call was both watched and timed")
		}
	}}
}

// Spans checks that a timing has its steps in order, all within a call that took that long on the host's clock.
func Spans(plan *ir.Plan, timing *ir.Timing, took time.Duration) error {
	if len(timing.Steps) != len(plan.Steps) {
		return fmt.Errorf("%d steps have %d spans", len(plan.Steps), len(timing.Steps))
	}
	var edges []time.Duration
	var busy time.Duration
	for _, s := range timing.Steps {
		edges, busy = append(edges, s.Start, s.End), busy+s.End-s.Start
	}
	// A GPU's clock may run a little faster than the host's.
	if edges = append(edges, timing.Total, took+took/10); !slices.IsSorted(edges) || edges[0] < 0 || busy <= 0 {
		return fmt.Errorf("a call of %v has the timing %v", took, *timing)
	}
	return nil
}
