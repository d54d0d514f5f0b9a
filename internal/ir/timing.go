package ir

import (
	"context"
	"time"
)

// Timing is what a timed run measures, on the device's own clock, from the start of the run's work.
type Timing struct {
	// Steps has a span for each step of the plan. The device sets its length. Spans do not overlap.
	Steps []Span
	// Total is when the run's last work ended, transfers included.
	Total time.Duration
}

// Span is when a step began and ended.
type Span struct{ Start, End time.Duration }

// Arithmetic names the instructions that do a step's sums.
type Arithmetic string

// The kinds of arithmetic.
const (
	FloatArithmetic       Arithmetic = "f32"
	IntegerArithmetic     Arithmetic = "int8"
	FloatMatrixArithmetic Arithmetic = "f16_matrix"
	IntMatrixArithmetic   Arithmetic = "int8_matrix"
)

// Ceilings are the best rates that a device reaches on work that does nothing else.
type Ceilings struct {
	// Bandwidth is the bytes a second that it reads from its memory, past its caches.
	Bandwidth float64
	// Peaks holds the operations a second of each Arithmetic that its tiers use. A multiply-add is two.
	Peaks map[Arithmetic]float64
	// Dispatch is the cost of a step that does no work and waits for the one before.
	Dispatch time.Duration
}

// Measurer is a Device that can measure its ceilings, which takes about a second.
type Measurer interface {
	Ceilings(ctx context.Context) (Ceilings, error)
}

// Inspector is a Program whose driver describes the code that it compiled.
type Inspector interface {
	// Statistics returns figures such as registers and spills for a step's main shader, under the driver's own names.
	// It is nil if the driver gives none.
	Statistics(s *Step) (map[string]float64, error)
}
