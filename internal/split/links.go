package split

import (
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// end is an axis of an operand or a result, which may be cut at multiples of unit. The zero end leaves the value whole.
type end struct{ axis, unit int }

func on(axis int) end { return end{axis, 1} }

// link is one way in which the ranks can share a node's work: the axes that are then cut alike.
type link struct {
	in  []end
	out end
	// reduction, if set, is what makes the result from those of the ranks.
	reduction ir.Reduction
	// single says that the axes must be one run each.
	single bool
}

// links lists the ways for a node. A Reshape's depend on the cut, and an op with none runs whole on every rank.
func links(n *ir.Node) []link {
	last := len(n.Type.Shape) - 1
	switch op := n.Op.(type) {
	case ir.Add, ir.Mul, ir.Activate, ir.Map, ir.Assign, ir.Quantize, ir.Encode, ir.Decode:
		return alike(n, len(n.Inputs), entire)
	case ir.Concat:
		return alike(n, len(n.Inputs), op.Axis)
	case ir.LayerNorm:
		return alike(n, 1, last)
	case ir.RMSNorm:
		list := alike(n, 1, last)
		if head := n.Inputs[1].Type.Width().Size; head < n.Type.Width().Size {
			list = append(list, link{in: []end{{last, head}}, out: on(last)})
		}
		return list
	case ir.Reduce:
		list := alike(n, 1, entire)
		for axis := op.Lo; axis < op.Hi; axis++ {
			list = append(list, link{in: []end{on(axis)}, reduction: op.Reduction})
		}
		return list
	case ir.Linear:
		return linear(n, op)
	case ir.MatMul:
		return matMul(n, op)
	case ir.Rearrange:
		return rearrange(n, op)
	case ir.RoPE:
		return []link{{in: []end{{1, n.Inputs[1].Type.Width().Size}}, out: on(1)}}
	case ir.Store:
		return []link{{in: []end{on(1), on(1)}, out: on(1)}}
	case ir.Attention:
		head := end{1, op.HeadDim}
		return []link{{in: []end{on(1), head, head}, out: on(1), single: true}}
	case ir.Permute:
		if run := closedRun(n.Inputs[1]); run < n.Type.Width().Size {
			return []link{{in: []end{{last, run}, on(0)}, out: on(last), single: true}}
		}
	case ir.Embedding, ir.Take:
		if looksUp(n) {
			return []link{{in: []end{on(0)}, reduction: ir.Sum, single: true}}
		}
	case ir.Scatter:
		if op.Axis == 0 {
			return []link{{out: on(0), single: true}}
		}
	}
	return nil
}

// looksUp reports whether a node takes rows of a table of floats.
func looksUp(n *ir.Node) bool {
	take, takes := n.Op.(ir.Take)
	return n.Op == ir.Op(ir.Embedding{}) || takes && take.Axis == 0 && n.Type.Format == ir.Float
}

// alike links each axis of the result, but one, to the same axis of the first operands, unless they are broadcast along it.
func alike(n *ir.Node, operands, but int) (list []link) {
	for axis, d := range n.Type.Shape {
		if axis == but || d.Size < 2 {
			continue
		}
		l := link{in: make([]end, operands), out: on(axis)}
		for i := range l.in {
			if n.Inputs[i].Type.Shape[axis] == d {
				l.in[i] = on(axis)
			}
		}
		list = append(list, l)
	}
	return list
}

// linear has the column split, the row split, and the splits of x's own rows that gradients need.
func linear(n *ir.Node, op ir.Linear) []link {
	last, w := len(n.Type.Shape)-1, n.Inputs[1].Type.Sizes()
	columns := link{in: []end{{}, {0, tidy(w[0])}}, out: on(last)}
	if op.Bias {
		columns.in = append(columns.in, on(0))
	}
	list := append(alike(n, 1, last), columns)
	for i := 0; op.Residual && i < len(list); i++ {
		list[i].in = append(append(list[i].in, make([]end, len(n.Inputs)-1-len(list[i].in))...), list[i].out)
	}
	return append(list, link{in: []end{on(last), {1, tidy(w[1])}}, reduction: ir.Sum})
}

// tidy keeps the parts of a long axis to multiples that the fast kernels take.
func tidy(size int) int {
	if size < 512 {
		return 1
	}
	return 32
}

func matMul(n *ir.Node, op ir.MatMul) []link {
	rows, aInner, bInner, cols := 1, 2, 1, 2
	if op.TransposeA {
		rows, aInner = aInner, rows
	}
	if op.TransposeB {
		bInner, cols = cols, bInner
	}
	list := slices.DeleteFunc(alike(n, 2, entire), func(l link) bool { return l.out.axis != 0 })
	list = append(list, link{in: []end{on(rows)}, out: on(1)}, link{in: []end{{}, on(cols)}, out: on(2)})
	if n.Type.Format == ir.Float {
		list = append(list, link{in: []end{on(aInner), on(bInner)}, reduction: ir.Sum})
	}
	return list
}

// rearrange links the axes that are only moved, or that repeat one element.
func rearrange(n *ir.Node, op ir.Rearrange) (list []link) {
	for axis, a := range op.Axes {
		switch {
		case a.Step == 0:
			list = append(list, link{out: on(axis)})
		case a == ir.Axis{From: a.From, Step: 1, Size: n.Inputs[0].Type.Shape[a.From].Size}:
			list = append(list, link{in: []end{on(a.From)}, out: on(axis)})
		}
	}
	return list
}

func orderOf(n *ir.Node) []int32 {
	return codec.View[int32](n.Op.(ir.Param).Source.(*tensor.Tensor).Data)
}

// closedRun returns the shortest length of runs out of which a permutation moves nothing.
func closedRun(order *ir.Node) int {
	values := orderOf(order)
	for run := 1; ; run++ {
		closed := len(values)%run == 0
		for i := 0; closed && i < len(values); i++ {
			closed = int(values[i])/run == i/run
		}
		if closed {
			return run
		}
	}
}

// grain returns the multiple at which a value's format lets an axis be cut, or 0 if it cannot be.
// A part must have the codes and scales that it has in the whole.
func grain(n *ir.Node, axis int) int {
	f, sizes := n.Type.Format, n.Type.Sizes()
	last := axis == len(sizes)-1
	switch op := n.Op.(type) {
	case ir.State:
		return 4
	case ir.Quantize:
		side := f.Block.Rows
		if last {
			side = f.Block.Cols
		}
		switch {
		case op.Scale != 0:
			return 1
		case !last && side > 1 && len(sizes) > 2:
			return 0
		}
		return side // which is 0 if one range spans the axis
	case ir.Param:
		l, _ := f.Layout(sizes...)
		switch bytes := 8 / gcd(8, f.Code.Bits()); {
		case f.Quantized() && len(sizes) != 2:
			return 0
		case last && l.Grid.Cols > 1:
			return lcm(bytes, l.Block.Cols*max(f.Super, 1))
		case last:
			return bytes
		case l.Grid.Rows > 1:
			return l.Block.Rows
		}
	}
	return 1
}
