package autodiff

import "github.com/vkquant/vkquant/internal/ir"

// Casts says how the operands of a Linear's three products are quantized: x and w for its output, g and w for x's gradient,
// and g and x for w's. Each is cast afresh, with the axis that the product sums over last. A zero Quantize leaves it as it is.
type Casts struct{ Output, InputGradient, WeightGradient [2]ir.Quantize }

// product is a Linear that has casts, with its operands from before them.
type product struct {
	casts    *Casts
	operands []*ir.Node
}

// operands returns the nodes to which n's gradient goes.
func (t *Tape) operands(n *ir.Node) []*ir.Node {
	if p, ok := t.products[n]; ok {
		return p.operands
	}
	return n.Inputs
}

func (t *Tape) cast(n *ir.Node, op ir.Quantize) *ir.Node {
	if op == (ir.Quantize{}) {
		return n
	}
	return t.emit(op, t.dense(n))
}

// stack sees n as a stack of one matrix.
func (t *Tape) stack(n *ir.Node) *ir.Node {
	return t.view(n, append([]int{1}, shapeOf(t.rows(n))...)...)
}

func (t *Tape) linear(n *ir.Node, op ir.Linear, g *ir.Node, wanted []bool) []*ir.Node {
	x, w, casts := t.operands(n)[0], t.operands(n)[1], t.products[n].casts
	if casts == nil {
		casts = &Casts{}
	}
	for i, factor := range []*ir.Node{x, w} {
		if _, stored := factor.Op.(ir.Param); stored || !factor.Type.Format.Quantized() {
			continue
		}
		if wanted[i] {
			t.refuse(factor)
		}
		if wanted[1-i] {
			t.Failf("node %s passes no gradient, since its operand %s is quantized", n.Name, factor.Name)
		}
	}
	flipped := func(n *ir.Node) *ir.Node { return t.transposed(t.rows(n), 1, 0) }
	scaled := func(what string, a, b *ir.Node, casts [2]ir.Quantize) *ir.Node {
		return t.Add(n.Name+"."+what, ir.Linear{}, t.cast(a, casts[0]), t.cast(b, casts[1]))
	}
	var dx, dw *ir.Node
	switch _, frozen := w.Op.(ir.Param); {
	case !wanted[0]:
	case frozen || casts.InputGradient != [2]ir.Quantize{}:
		dx = scaled("input_gradient", g, flipped(w), casts.InputGradient)
	default:
		dx = t.view(t.Add(n.Name+".input_gradient", ir.MatMul{}, t.stack(g), t.stack(w)), shapeOf(x)...)
	}
	switch {
	case !wanted[1]:
	case casts.WeightGradient != [2]ir.Quantize{}:
		dw = scaled("weight_gradient", flipped(g), flipped(x), casts.WeightGradient)
	default:
		dw = t.view(t.Add(n.Name+".weight_gradient", ir.MatMul{TransposeA: true}, t.stack(g), t.stack(x)), shapeOf(w)...)
	}
	gradients := []*ir.Node{dx, dw}
	if op.Bias {
		gradients = append(gradients, t.columnSums(g))
	}
	if op.Residual {
		gradients = append(gradients, g)
	}
	return gradients
}

func (t *Tape) matMul(n *ir.Node, op ir.MatMul, g *ir.Node) []*ir.Node {
	a, b := n.Inputs[0], n.Inputs[1]
	// times returns left·right, or its transpose, summed over the stack if its operand is one matrix.
	times := func(of *ir.Node, swap bool, left, right *ir.Node, op ir.MatMul) *ir.Node {
		if swap {
			left, right, op = right, left, ir.MatMul{TransposeA: !op.TransposeB, TransposeB: !op.TransposeA}
		}
		return t.summed(t.emit(op, left, right), shapeOf(of))
	}
	return []*ir.Node{
		times(a, op.TransposeA, g, b, ir.MatMul{TransposeB: !op.TransposeB}),
		times(b, op.TransposeB, a, g, ir.MatMul{TransposeA: !op.TransposeA}),
	}
}

// conv gives the weights nothing, since they are a Param.
func (t *Tape) conv(n *ir.Node, op ir.Conv, g *ir.Node) []*ir.Node {
	x, w := shapeOf(n.Inputs[0]), n.Inputs[1]
	var patches *ir.Node
	if op.Groups == 1 {
		patches = t.emit(ir.Linear{}, g, t.transposed(w, 1, 0))
	} else {
		rows, filters, taps := ir.Count(shapeOf(n)[:3]), shapeOf(w)[0]/op.Groups, op.Window.Taps()
		byGroup := t.emit(ir.MatMul{}, t.transposed(t.view(g, rows, op.Groups, filters), 1, 0, 2), t.view(w, op.Groups, filters, shapeOf(w)[1]))
		patches = t.transposed(t.view(byGroup, op.Groups, rows, taps, x[3]/op.Groups), 1, 2, 0, 3)
	}
	return []*ir.Node{t.fold(op.Window, patches, x), nil, t.columnSums(g)}[:len(n.Inputs)]
}
