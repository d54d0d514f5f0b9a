package gpu

import (
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
)

// integerSum is the reduction that combine.glsl adds to ir's.
const integerSum = ir.Least + 1

// collapse is a reduction of [outer, length, inner] to [outer, parts, inner], each part covering a stretch.
type collapse struct {
	reduction            ir.Reduction
	outer, length, inner int
	stretch              int
}

func (r collapse) parts() int { return codec.CeilDiv(r.length, r.stretch) }

// team returns collapse.comp's across and depth. A thread has a few values to repay its share of the tree.
func (r collapse) team(threads int) (across, depth int) {
	across = threadsFor(r.inner, 1, 32)
	return across, threadsFor(r.stretch/8, 1, threads/across)
}

// threads returns how many a row takes.
func (r collapse) threads(wide int) int {
	across, depth := r.team(wide)
	return r.parts() * codec.RoundUp(r.inner, across) * depth
}

// reduce takes two dispatches where one would leave cores idle, give a thread a long chain, or outgrow a binding.
func (c *compiler) reduce(plan *ir.Plan, s *ir.Step, op ir.Reduce) kernel {
	const threadsPerCore, shortestChain, longestChain = 1024, 16, 1024
	shape := s.Inputs[0].Shape
	length := ir.Count(shape[op.Lo:op.Hi])
	r := collapse{op.Reduction, ir.Count(shape[:op.Lo]), length, ir.Count(shape[op.Hi:]), length}
	_, depth := r.team(c.wide())
	wanted := codec.CeilDiv(c.cores()*threadsPerCore, r.outer*r.threads(c.wide()))
	r.stretch = depth * min(max(codec.CeilDiv(length, depth*wanted), shortestChain), longestChain)
	if rowBytes := r.inner * word; length*rowBytes > largestBinding(&c.Adapter) {
		step := c.alignedStep(1, rowBytes)
		r.stretch = max(min(r.stretch, largestBinding(&c.Adapter)/rowBytes)/step, 1) * step
	}
	if r.parts() == 1 {
		r.stretch = length
		return single("collapse", func() launch { return c.collapse(r, c.rows(s.Inputs[0]), c.rows(s.Output)) })
	}
	parts := plan.Reserve(s, r.outer*r.parts()*r.inner*word)
	return kernel{"collapse", func() []launch {
		join := collapse{r.reduction, r.outer, r.parts(), r.inner, r.parts()}
		return []launch{c.collapse(r, c.rows(s.Inputs[0]), c.scratch(parts)), c.collapse(join, c.scratch(parts), c.rows(s.Output))}
	}}
}

func (c *compiler) collapse(r collapse, x, y view) launch {
	total := r.outer * r.length
	if r.outer == 1 { // the parts can be the rows, and so be bound apart
		r.outer, r.length = r.parts(), r.stretch
	}
	across, depth := r.team(c.wide())
	return launch{
		shader: "collapse", constants: words(int(r.reduction)), push: words(r.length, total, r.inner, r.parts(), r.stretch, across, depth),
		views: []view{x.by(r.length * r.inner * word), y.by(r.parts() * r.inner * word).written()}, rows: fixedRows(r.outer),
	}.perThread(c.device, r.threads(c.wide()))
}
