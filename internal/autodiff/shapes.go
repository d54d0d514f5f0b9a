package autodiff

import (
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
)

func shapeOf(n *ir.Node) []int { return n.Type.Sizes() }

func ones(rank int) []int { return slices.Repeat([]int{1}, rank) }

// whole returns the axes with which a Rearrange changes nothing.
func whole(shape []int) []ir.Axis {
	axes := make([]ir.Axis, len(shape))
	for i, size := range shape {
		axes[i] = ir.Axis{From: i, Step: 1, Size: size}
	}
	return axes
}

// view gives n's elements a shape.
func (t *Tape) view(n *ir.Node, shape ...int) *ir.Node {
	if _, reshaped := n.Op.(ir.Reshape); reshaped && !slices.Equal(shapeOf(n), shape) {
		n = n.Inputs[0]
	}
	if slices.Equal(shapeOf(n), shape) {
		return n
	}
	return t.move(ir.Reshape{Shape: slices.Clone(shape)}, n)
}

// rows sees n as a matrix.
func (t *Tape) rows(n *ir.Node) *ir.Node {
	width := n.Type.Width().Size
	return t.view(n, ir.Count(shapeOf(n))/width, width)
}

func (t *Tape) rearranged(n *ir.Node, axes []ir.Axis) *ir.Node {
	if slices.Equal(axes, whole(shapeOf(n))) {
		return n
	}
	return t.move(ir.Rearrange{Axes: axes}, n)
}

// transposed returns the node whose axis i is n's axis order[i].
func (t *Tape) transposed(n *ir.Node, order ...int) *ir.Node {
	if op, ok := n.Op.(ir.Rearrange); ok && slices.Equal(order, []int{1, 0}) && slices.Equal(op.Axes, inOrder(n.Inputs[0], order)) {
		return n.Inputs[0]
	}
	return t.rearranged(n, inOrder(n, order))
}

func inOrder(n *ir.Node, order []int) (axes []ir.Axis) {
	for _, from := range order {
		axes = append(axes, whole(shapeOf(n))[from])
	}
	return axes
}

// spread repeats n's axes of 1 until it has the shape.
func (t *Tape) spread(n *ir.Node, shape []int) *ir.Node {
	axes := whole(shapeOf(n))
	for i, size := range shape {
		if axes[i].Size != size {
			axes[i].Step, axes[i].Size = 0, size
		}
	}
	return t.rearranged(n, axes)
}

// summed is the transpose of spread: it sums the axes on which the shape has 1.
func (t *Tape) summed(n *ir.Node, shape []int) *ir.Node {
	from := shapeOf(n)
	for lo := 0; lo < len(shape); lo++ {
		hi := lo
		for hi < len(shape) && shape[hi] == 1 {
			hi++
		}
		if ir.Count(from[lo:hi]) > 1 {
			n = t.emit(ir.Reduce{Reduction: ir.Sum, Lo: lo, Hi: hi}, n)
		}
		lo = hi
	}
	return n
}

// columnSums returns the sum of n's rows, as a vector.
func (t *Tape) columnSums(n *ir.Node) *ir.Node {
	width := n.Type.Width().Size
	return t.view(t.summed(n, append(ones(len(n.Type.Shape)-1), width)), width)
}

// Total returns the sum of n's elements, with the shape [1].
func (t *Tape) Total(n *ir.Node) *ir.Node {
	t.scope = n.Name
	return t.view(t.summed(n, ones(len(n.Type.Shape))), 1)
}
