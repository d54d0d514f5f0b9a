package gpu

import (
	"fmt"
	"slices"

	"github.com/vkquant/vkquant/gpu/internal/driver"
	"github.com/vkquant/vkquant/internal/ir"
)

var _ ir.Inspector = (*program)(nil)

func (p *program) Statistics(s *ir.Step) (map[string]float64, error) {
	if !slices.Contains(p.plan.Steps, s) {
		return nil, fmt.Errorf("node %s is not a step of this program", s.Name)
	}
	figures, err := costliest(p.steps[slices.Index(p.plan.Steps, s.Leader())]).Statistics()
	if err != nil {
		return nil, fmt.Errorf("node %s: %w", s.Name, translate(err))
	}
	return figures, nil
}

// costliest returns the pipeline whose dispatches cost the most in all.
func costliest(commands []driver.Command) *driver.Pipeline {
	best, costs := commands[0].Pipeline, map[*driver.Pipeline]float64{}
	for _, c := range commands {
		if costs[c.Pipeline] += c.Cost; costs[c.Pipeline] > costs[best] {
			best = c.Pipeline
		}
	}
	return best
}
