package gpu

import (
	"math"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/reference"
)

func (c *compiler) take(s *ir.Step, op ir.Take) kernel {
	return kernel{"take", func() (launches []launch) {
		shape, x := s.Inputs[0].Shape, c.rows(s.Inputs[0]).by(word)
		missing := reference.Word(s.Output.Format, float32(math.NaN()))
		for first, count := range c.portions(ir.Count(shape), x) {
			launches = append(launches, launch{
				shader: "take",
				push:   words(shape[op.Axis], ir.Count(s.Inputs[1].Shape), ir.Count(shape[op.Axis+1:]), int(missing), first, count),
				views:  []view{x.part(first, count).whole(), c.rows(s.Inputs[1]).whole(), c.rows(s.Output).by(word).written()},
				rows:   extentOf(s.Output, 1), cost: word * operationsPerByte,
			}.perThread(c.device, 1))
		}
		return launches
	}}
}

// The PHASE of scatter.comp.
const (
	scatterEnds = iota
	scatterLinks
	scatterSums
)

func (c *compiler) scatter(plan *ir.Plan, s *ir.Step, op ir.Scatter) kernel {
	count, inner := ir.Count(s.Inputs[1].Shape), ir.Count(s.Output.Shape[op.Axis+1:])
	firsts, lasts, links := plan.Reserve(s, op.Size*word), plan.Reserve(s, op.Size*word), plan.Reserve(s, count*word)
	return kernel{"scatter", func() []launch {
		phase := func(phase, rows int, cost float64, y view) launch {
			return launch{
				shader: "scatter", constants: words(phase), push: words(op.Size, count, inner), rows: fixedRows(rows), cost: cost,
				views: []view{
					c.rows(s.Inputs[0]).whole(), c.rows(s.Inputs[1]).whole(),
					c.scratch(firsts).written(), c.scratch(lasts).written(), c.scratch(links).written(), y,
				},
			}.perThread(c.device, 1)
		}
		const load = word * operationsPerByte
		idle := c.scratch(links).written()
		return []launch{
			c.fillWith(c.scratch(firsts), -1), c.fillWith(c.scratch(lasts), -1),
			phase(scatterEnds, count, 3*load, idle),
			// The searches for one entry's links cover the indices at most once.
			phase(scatterLinks, count, 3*load+4*float64(min(op.Size, count)), idle),
			phase(scatterSums, ir.Count(s.Output.Shape), load*(1+2*float64(count)/float64(op.Size)), c.rows(s.Output).by(word).written()),
		}
	}}
}
