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

// threads returns how many a part takes for so many of its columns.
func (r collapse) threads(wide, columns int) int {
	across, depth := r.team(wide)
	return codec.RoundUp(columns, across) * depth
}

// join returns the reduction of r's parts.
func (r collapse) join() collapse {
	return collapse{r.reduction, r.outer, r.parts(), r.inner, r.parts()}
}

// reduce takes more than one pass where one would leave cores idle, give a thread a long chain, or outgrow a binding.
func (c *compiler) reduce(plan *ir.Plan, s *ir.Step, op ir.Reduce) kernel {
	const threadsPerCore, shortestChain, longestChain = 1024, 16, 1024
	shape := s.Inputs[0].Shape
	length := ir.Count(shape[op.Lo:op.Hi])
	r := collapse{op.Reduction, ir.Count(shape[:op.Lo]), length, ir.Count(shape[op.Hi:]), length}
	_, depth := r.team(c.wide())
	wanted := codec.CeilDiv(c.cores()*threadsPerCore, r.outer*r.threads(c.wide(), r.inner))
	r.stretch = min(depth*min(max(codec.CeilDiv(length, depth*wanted), shortestChain), longestChain), length)

	var passes []collapse
	var parts []*ir.Slot
	for ; ; r = r.join() {
		r.stretch = min(r.stretch, max(c.wordsInBinding()/r.inner, 2))
		if passes = append(passes, r); r.parts() == 1 {
			break
		}
		parts = append(parts, plan.Reserve(s, r.outer*r.parts()*r.inner*word))
	}
	return kernel{"collapse", func() (launches []launch) {
		x := c.rows(s.Inputs[0])
		for i, slot := range parts {
			launches, x = append(launches, c.collapse(passes[i], x, c.scratch(slot))...), c.scratch(slot)
		}
		return append(launches, c.collapse(r, x, c.rows(s.Output))...)
	}}
}

func (c *compiler) collapse(r collapse, x, y view) (launches []launch) {
	across, depth := r.team(c.wide())
	xOuter, yOuter := r.length*r.inner, r.parts()*r.inner
	for _, b := range c.pieces([]int{r.outer, r.parts(), r.inner},
		walk{view: x, steps: []int{xOuter, r.stretch * r.inner, 1}, beyond: (r.stretch - 1) * r.inner},
		walk{view: y, steps: []int{yOuter, r.inner, 1}},
	) {
		parts, columns := b.sizes[1], b.sizes[2]
		launches = append(launches, launch{
			shader: "collapse", constants: words(int(r.reduction)),
			push: words(r.length-b.corner[1]*r.stretch, r.inner, parts, r.stretch,
				columns, b.walks[0].start, xOuter, b.walks[1].start, yOuter, across, depth),
			views: []view{b.walks[0].view, b.walks[1].written()},
			rows:  fixedRows(b.sizes[0] * parts), cost: float64((r.stretch+1)*columns) * word * operationsPerByte,
		}.perThread(c.device, r.threads(c.wide(), columns)))
	}
	return launches
}
