package gpu

import (
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
)

// box is nested loops over arrays of words. It can be cut into boxes whose arrays each fit a binding.
type box struct {
	// corner is where the box lies in the one that it was cut from.
	corner, sizes []int
	walks         []walk
}

// walk is where a box starts in an array, and how far each of its axes steps. Both count words.
type walk struct {
	view
	start int
	steps []int
	// beyond is how many words past its last place the shader may go, within the array, in a loop that cannot be cut.
	beyond int
}

// stepsOf returns the steps of a dense array.
func stepsOf(shape []int) []int {
	steps := make([]int, len(shape))
	for axis := range shape {
		steps[axis] = ir.Count(shape[axis+1:])
	}
	return steps
}

// wordsInBinding returns how many adjacent words can be bound, wherever they start.
func (d *device) wordsInBinding() int {
	return (largestBinding(&d.Adapter) - d.Limits.OffsetAlignment) / word
}

// narrowed binds only what the box reaches, from an aligned offset on.
func (c *compiler) narrowed(w walk, sizes []int) walk {
	first, last := w.start, w.start+w.beyond
	for axis, step := range w.steps {
		first, last = first+min(step, 0)*(sizes[axis]-1), last+max(step, 0)*(sizes[axis]-1)
	}
	first -= first % codec.CeilDiv(c.Limits.OffsetAlignment, word)
	w.view, w.start = w.whole(), w.start-first
	w.Offset, w.Size = w.Offset+first*word, min((last+1)*word, w.Size)-first*word
	return w
}

// pieces cuts nested loops of these sizes.
func (c *compiler) pieces(sizes []int, walks ...walk) []box {
	return c.halved(box{make([]int, len(sizes)), sizes, walks})
}

// halved halves a box along the axis that reaches furthest in an array that is too large, until none is or none can shrink.
func (c *compiler) halved(b box) []box {
	b.walks = slices.Clone(b.walks)
	for i, w := range b.walks {
		b.walks[i] = c.narrowed(w, b.sizes)
	}
	i := slices.IndexFunc(b.walks, func(w walk) bool { return w.Size > largestBinding(&c.Adapter) })
	if i < 0 || b.walks[i].beyond >= c.wordsInBinding() {
		return []box{b}
	}
	reaches := make([]int, len(b.sizes))
	for axis, step := range b.walks[i].steps {
		reaches[axis] = max(step, -step) * (b.sizes[axis] - 1)
	}
	axis := slices.Index(reaches, slices.Max(reaches))
	head, tail := box{b.corner, slices.Clone(b.sizes), b.walks}, box{slices.Clone(b.corner), slices.Clone(b.sizes), slices.Clone(b.walks)}
	head.sizes[axis] /= 2
	tail.sizes[axis] -= head.sizes[axis]
	tail.corner[axis] += head.sizes[axis]
	for i, w := range tail.walks {
		tail.walks[i].start += head.sizes[axis] * w.steps[axis]
	}
	return append(c.halved(head), c.halved(tail)...)
}
