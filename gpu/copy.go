package gpu

import (
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/reference"
)

// The MODE of copy.comp.
const (
	copyPlain = iota
	copyTranspose
	copyFill
)

// duplicate serves Reshape and Assign, whose last input has the result's words in order.
func (c *compiler) duplicate(s *ir.Step) kernel {
	return kernel{"copy", func() []launch {
		x := s.Inputs[len(s.Inputs)-1]
		return c.copyBox(x.Shape, walk{view: c.rows(x), steps: stepsOf(x.Shape)}, walk{view: c.rows(s.Output), steps: stepsOf(x.Shape)})
	}}
}

func (c *compiler) concat(s *ir.Step, op ir.Concat) kernel {
	return kernel{"copy", func() (launches []launch) {
		y := walk{view: c.rows(s.Output), steps: stepsOf(s.Output.Shape)}
		for _, x := range s.Inputs {
			launches = append(launches, c.copyBox(x.Shape, walk{view: c.rows(x), steps: stepsOf(x.Shape)}, y)...)
			y.start += x.Shape[op.Axis] * y.steps[op.Axis]
		}
		return launches
	}}
}

// rearrange copies the box that lies within the operand, over a fill if that is not all of the result.
func (c *compiler) rearrange(s *ir.Step, op ir.Rearrange) kernel {
	return kernel{"copy", func() (launches []launch) {
		shape := s.Inputs[0].Shape
		x, y := walk{view: c.rows(s.Inputs[0])}, walk{view: c.rows(s.Output), steps: stepsOf(s.Output.Shape)}
		var sizes []int
		for axis, a := range op.Axes {
			first, count := within(a, shape[a.From])
			step := stepsOf(shape)[a.From]
			sizes, x.steps = append(sizes, count), append(x.steps, a.Step*step)
			x.start, y.start = x.start+(a.Start+first*a.Step)*step, y.start+first*y.steps[axis]
		}
		if !slices.Equal(sizes, s.Output.Shape) {
			launches = append(launches, c.fillWith(y.view, reference.Word(s.Output.Format, op.Fill)))
		}
		if ir.Count(sizes) > 0 {
			launches = append(launches, c.copyBox(sizes, x, y)...)
		}
		return launches
	}}
}

// within returns the run of an axis's indices that stand for one from 0 to length−1.
func within(a ir.Axis, length int) (first, count int) {
	if a.Step == 0 {
		return 0, a.Size * flag(a.Start >= 0 && a.Start < length)
	}
	if a.Step < 0 {
		a.Start, a.Step = length-1-a.Start, -a.Step
	}
	reaching := func(index int) int { return min(codec.CeilDiv(max(index-a.Start, 0), a.Step), a.Size) }
	return reaching(0), reaching(length) - reaching(0)
}

func (c *compiler) fillWith(y view, value int32) launch {
	return launch{
		shader: "copy", constants: words(copyFill), push: words(int(value)),
		views: []view{c.unused(), y.by(word).written()}, rows: fixedRows(y.Size / word),
	}.perThread(c.device, 1)
}

// copyAxis is an axis of a copy: its size, and its steps in x and y.
type copyAxis struct{ size, x, y int }

// copyBox copies between two walks. The steps of y must fall from axis to axis.
func (c *compiler) copyBox(sizes []int, x, y walk) (launches []launch) {
	const side, leastSide = 32, 8 // of a transposed tile, and of a matrix that is worth one
	for _, b := range c.pieces(sizes, x, y) {
		axes := copyAxes(b)
		l := launch{
			shader: "copy", constants: words(copyPlain), views: []view{b.walks[0].view, b.walks[1].written()},
			rows: fixedRows(ir.Count(b.sizes)), cost: 2 * word * operationsPerByte,
		}.perThread(c.device, 1)
		if i := slices.IndexFunc(axes, func(a copyAxis) bool { return a.x == 1 }); i > 0 && min(axes[0].size, axes[i].size) >= leastSide {
			axes[1], axes[i] = axes[i], axes[1]
			tiles := l.rows.count / axes[0].size / axes[1].size * codec.CeilDiv(axes[0].size, side) * codec.CeilDiv(axes[1].size, side)
			l.constants, l.rows, l.cost = words(copyTranspose), fixedRows(tiles), l.cost*side*side
			l = l.perGroup(side*side, c.wide())
		}
		var table [3][ir.MaxRank]int
		for i, a := range axes {
			table[0][i], table[1][i], table[2][i] = a.size, a.x, a.y
		}
		l.push = words(slices.Concat([]int{b.walks[0].start, b.walks[1].start, len(axes)}, table[0][:], table[1][:], table[2][:])...)
		launches = append(launches, l)
	}
	return launches
}

// copyAxes lists a box's axes from the last, joining those that continue each other on both sides.
func copyAxes(b box) []copyAxis {
	axes := []copyAxis{{size: 1}}
	for i, size := range slices.Backward(b.sizes) {
		next, last := copyAxis{size, b.walks[0].steps[i], b.walks[1].steps[i]}, &axes[len(axes)-1]
		switch {
		case size == 1:
		case last.size == 1:
			*last = next
		case next.x == last.size*last.x && next.y == last.size*last.y:
			last.size *= size
		default:
			axes = append(axes, next)
		}
	}
	return axes
}
