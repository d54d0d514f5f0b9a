package cpu

import (
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
)

// Consecutive steps share one loop of the pool where they can, which saves barriers and keeps a row in the cache from one
// step to the next. Each result has the bits that it would have alone, and a watched run writes them all.

// compiled is a step, and the forms in which it can join its neighbours.
type compiled struct {
	node
	run func()
	// row, if set, does one of the rows of over, after begin if that is set too. It reads no other row of a value that has as many.
	row   func(r int)
	over  *value
	begin func()
	// product is set for a Linear, and span for an activation.
	product *linear
	span    func(lo, hi int)
	// block is set for an elementwise step, and also follows begin. Outlet is set for a step that can start their chain.
	block  blockFunc
	outlet *outlet
	// err is why the step could not be built.
	err error
}

// fuse gives the first step of each group the work of all of them.
func (p *program) fuse() {
	for rest := p.steps; len(rest) > 0; {
		count, run := p.fuseProducts(rest)
		if count < 2 {
			count, run = p.fuseRows(rest)
		}
		if count < 2 {
			count, run = p.fuseBlocks(rest)
		}
		if count < 2 {
			rest = rest[1:]
			continue
		}
		p.plan.Share(rest[0].step, count-1)
		rest[0].run = run
		for _, c := range rest[1:count] {
			c.run, c.step.Dispatches = func() {}, 0
		}
		rest = rest[count:]
	}
}

func makes(steps []*compiled, v *value) bool {
	return slices.ContainsFunc(steps, func(c *compiled) bool { return c.out == v })
}

// fuseRows takes each row through a run of row-wise steps, such as a norm and its quantizer, or RoPE and the cache writes.
// A few rows would leave threads idle that the steps alone can use.
func (p *program) fuseRows(steps []*compiled) (count int, run func()) {
	over, width := steps[0].over, 0
	for _, c := range steps {
		alike := func(v *value) bool {
			return v.Layout.Rows == over.Layout.Rows && v.Extent == over.Extent && v.buffer == nil
		}
		if c.row == nil || c.over.Layout.Rows <= maxFew || !alike(c.over) ||
			slices.ContainsFunc(c.in, func(v *value) bool { return makes(steps[:count], v) && !alike(v) }) {
			break
		}
		count, width = count+1, width+c.over.Layout.Cols
	}
	group := steps[:count]
	body := func(_, lo, hi int) {
		for r := lo; r < hi; r++ {
			for _, c := range group {
				c.row(r)
			}
		}
	}
	return count, func() {
		begin(group)
		p.each(over.rows(), perPiece(width), body)
	}
}

func begin(group []*compiled) {
	for _, c := range group {
		if c.begin != nil {
			c.begin()
		}
	}
}

// fuseBlocks takes each block through a chain of elementwise steps, which a Conv or a Pool may start. A result that
// only the chain reads is held in the worker's scratch, unless the run is watched.
func (p *program) fuseBlocks(steps []*compiled) (count int, run func()) {
	first := steps[0]
	if first.block == nil && first.outlet == nil {
		return 0, nil
	}
	var chain []blockFunc
	for i, c := range steps[:min(len(steps), maxChain)] {
		if c.block != nil && ir.Count(c.out.Shape) == ir.Count(first.out.Shape) {
			count, chain = i+1, append(chain, c.block)
		} else if i > 0 && c.out.home == c.out {
			break
		}
	}
	if count < 2 {
		return 0, nil
	}
	group := steps[:count]
	for i, c := range group {
		if c.out.home == c.out && slices.ContainsFunc(group, func(last *compiled) bool { return c.out.EndsAt(last.step) }) {
			c.out.held = i + 1
		}
	}
	all := func(s *blockScratch, lo, count int) {
		for _, do := range chain {
			do(s, lo, count)
		}
	}
	loop := p.overBlocks(first.out, all)
	if first.outlet != nil {
		first.outlet.then, loop = all, first.run
	}
	return count, func() {
		begin(group)
		loop()
	}
}

// fuseProducts runs the products of one x, such as q, k and v, in one loop. For a few tokens, the activation of gate
// and up joins them too.
func (p *program) fuseProducts(steps []*compiled) (count int, run func()) {
	var products []*linear
	for _, c := range steps {
		if c.product == nil || c.in[0] != steps[0].in[0] || slices.ContainsFunc(c.in, func(v *value) bool { return makes(steps[:count], v) }) {
			break
		}
		count, products = count+1, append(products, c.product)
	}
	if count == 2 && len(steps) > 2 && gates(steps[0], steps[1], steps[2]) {
		return 3, p.gated(products[0], products[1], steps[2].span)
	}
	// Each product's pieces follow those of the last.
	counts, grains := make([]int, count), make([]int, count)
	body := func(worker, piece, _ int) {
		for i, l := range products {
			if lo := piece * grains[i]; lo < counts[i] {
				l.body(worker, lo, min(lo+grains[i], counts[i]))
				return
			}
			piece -= codec.CeilDiv(counts[i], grains[i])
		}
	}
	return count, func() {
		pieces := 0
		for i, l := range products {
			counts[i], grains[i] = l.begin()
			pieces += codec.CeilDiv(counts[i], grains[i])
		}
		p.each(pieces, 1, body)
	}
}

// gates reports whether an activation reads two matrix-vector products whose pieces cover the same outputs.
func gates(gate, up, activation *compiled) bool {
	return activation.span != nil && slices.Equal(activation.in, []*value{gate.out, up.out}) &&
		gate.product.streams && up.step.Kernel == gate.step.Kernel
}

func (p *program) gated(gate, up *linear, activate func(lo, hi int)) func() {
	up.then = activate
	body := func(worker, lo, hi int) {
		gate.body(worker, lo, hi)
		up.body(worker, lo, hi)
	}
	return func() {
		count, grain := gate.begin()
		up.begin()
		p.each(count, grain, body)
	}
}
