// Package stopwatch holds what devices share in timing their runs and measuring their ceilings.
package stopwatch

import (
	"slices"
	"time"

	"github.com/vkquant/vkquant/internal/ir"
)

// Watch fills in a Timing from the host's monotonic clock. With no Timing it does nothing.
type Watch struct {
	timing *ir.Timing
	origin time.Time
}

// Start begins a run of that many steps.
func Start(timing *ir.Timing, steps int) Watch {
	if timing == nil {
		return Watch{}
	}
	*timing = ir.Timing{Steps: slices.Grow(timing.Steps[:0], steps)[:steps]}
	clear(timing.Steps)
	return Watch{timing, time.Now()}
}

// Begin marks the start of a step.
func (w *Watch) Begin(step int) {
	if w.timing != nil {
		w.timing.Steps[step].Start = time.Since(w.origin)
	}
}

// End marks the end of a step.
func (w *Watch) End(step int) {
	if w.timing != nil {
		w.timing.Steps[step].End = time.Since(w.origin)
	}
}

// Stop marks the end of the run.
func (w *Watch) Stop() {
	if w.timing != nil {
		w.timing.Total = time.Since(w.origin)
	}
}
