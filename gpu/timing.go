package gpu

import (
	"context"
	"slices"

	"github.com/vkquant/vkquant/gpu/internal/driver"
	"github.com/vkquant/vkquant/internal/ir"
)

// time runs the program's commands from a second recording, so that other runs pay for no stamps or extra barriers.
func (p *program) time(ctx context.Context, timing *ir.Timing) (err error) {
	if p.timed == nil {
		sections := slices.Concat([][]driver.Command{p.copiesIn}, p.steps, [][]driver.Command{p.copiesOut})
		if p.timed, err = p.RecordTimed(sections, p.submitCost()); err != nil {
			return err
		}
	}
	intervals, err := p.timed.Time(ctx)
	if err != nil {
		return err
	}
	last := len(intervals) - 1
	timing.Steps, timing.Total = timing.Steps[:0], intervals[last].End
	for _, step := range intervals[1:last] {
		timing.Steps = append(timing.Steps, ir.Span(step))
	}
	return nil
}
