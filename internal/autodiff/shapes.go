package autodiff

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/vkquant/vkquant/cpu/reference"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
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
	var axes []ir.Axis
	for _, from := range order {
		axes = append(axes, whole(shapeOf(n))[from])
	}
	if op, ok := n.Op.(ir.Rearrange); ok && len(order) == 2 && slices.Equal(op.Axes, []ir.Axis{
		{From: 1, Step: 1, Size: n.Inputs[0].Type.Width().Size}, whole(shapeOf(n.Inputs[0]))[0],
	}) {
		return n.Inputs[0]
	}
	return t.rearranged(n, axes)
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

// move applies an op that only moves elements. On a Param it is done once, by the host.
func (t *Tape) move(op ir.Op, n *ir.Node) *ir.Node {
	if _, constant := n.Op.(ir.Param); !constant {
		return t.emit(op, n)
	}
	n = t.dense(n)
	result, err := ir.Result(op, n)
	if err != nil {
		t.Failf("node %s: %w", t.scope, err)
	}
	return t.derive(n, ir.Describe(op), result, func(x *tensor.Tensor) (*tensor.Tensor, error) { return reference.Eval(op, []*tensor.Tensor{x}) })
}

// dense returns the f32 values of weights that are stored narrower, and any other node as it is.
func (t *Tape) dense(n *ir.Node) *ir.Node {
	if _, constant := n.Op.(ir.Param); !constant || n.Type.Format == ir.Float || n.Type.Format == ir.Index {
		return n
	}
	return t.derive(n, "f32", ir.Type{Format: ir.Float, Shape: n.Type.Shape}, func(x *tensor.Tensor) (*tensor.Tensor, error) { return x.Cast(tensor.F32) })
}

// derive returns a Param that is computed from another when a session first reads it.
func (t *Tape) derive(from *ir.Node, how string, result ir.Type, compute func(*tensor.Tensor) (*tensor.Tensor, error)) *ir.Node {
	return t.param(from.Name+"#"+how, deferred{result, sync.OnceValues(func() (*tensor.Tensor, error) {
		x, err := slab.Whole(context.Background(), from.Op.(ir.Param).Source)
		if err != nil {
			return nil, err
		}
		return compute(x)
	})})
}

// param returns the Param of a name, which must say what it holds.
func (t *Tape) param(name string, src tensor.Source) *ir.Node {
	if n := t.Find(name); n != nil {
		return n
	}
	return t.Add(name, ir.Param{Source: src})
}

// places returns 0 to n−1, along the middle one of three axes.
func (t *Tape) places(n int) *ir.Node {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(i)
	}
	return t.param(fmt.Sprint("#places", n), tensor.FromFloat32(values, 1, n, 1))
}
