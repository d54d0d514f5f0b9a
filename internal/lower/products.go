package lower

import (
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/tensor"
)

// weights returns w as a matrix whose rows are its axis order[0], as narrow as it is stored if a kernel can read that.
func (l *lowering) weights(w *value, order ...int) *ir.Node {
	if w.packed != nil {
		if n := l.pack(w.packed, order); n != nil {
			return n
		}
	}
	if w.stored != nil && w.rank() == 2 && slices.Equal(w.order, order) && (w.stored.Type.Format.Quantized() || w.stored.Type.Format.Code.IsFloat()) {
		return w.stored
	}
	rows := w.shape[order[0]]
	return l.view(l.laid(w, order), rows, ir.Count(w.shape)/rows)
}

// factor returns x in an order of axes, as codes if both it and the weights are integers.
func (l *lowering) factor(x *value, order []int, w *ir.Node) *ir.Node {
	if x.grid != nil && w.Type.Format.Code.IsInt() {
		return l.encode(x.grid, order)
	}
	return l.laid(x, order)
}

// linear is x·wᵀ + bias. The bias may be nil.
func (l *lowering) linear(x, w, bias *value) *value {
	if w.rank() != 2 || x.rank() == 0 || x.shape[x.rank()-1] != w.shape[1] {
		failf("rows of %v do not fit weights of %v, as outputs by inputs", x.shape, w.shape)
	}
	order, weights := identity(x.rank()), l.weights(w, 0, 1)
	inputs := []*ir.Node{l.factor(x, order, weights), weights}
	if bias != nil {
		inputs = append(inputs, l.plain(bias))
	}
	return held(x.elem, l.emit(ir.Linear{Bias: bias != nil}, inputs...), order)
}

func lowerGemm(l *lowering) *value {
	a, b, c, alpha, beta := l.in(0), l.in(1), l.optional(2), l.float("alpha", 1), l.float("beta", 1)
	if a.rank() != 2 || b.rank() != 2 {
		failf("it takes matrices, not %v and %v", a.shape, b.shape)
	}
	if l.flag("transA") {
		a = transposed(a, 1, 0)
	}
	if l.flag("transB") {
		b = transposed(b, 1, 0)
	}
	if alpha == 1 && beta == 1 && c != nil && a.elem.IsFloat() && slices.Equal(c.shape, b.shape[1:]) {
		return l.linear(a, transposed(b, 1, 0), c)
	}
	y, scaled := l.matMul(a, b), ir.Arg(0).Mul(ir.Num(alpha))
	switch {
	case c != nil && !slices.Equal(commonShape(y, c), y.shape):
		failf("the bias %v does not fit a product of shape %v", c.shape, y.shape)
	case c != nil:
		return l.apply(a.elem, scaled.Add(ir.Arg(1).Mul(ir.Num(beta))), y, l.raised(c, 2))
	case alpha != 1:
		return l.apply(a.elem, scaled, y)
	}
	return y
}

// matMul is NumPy's.
func (l *lowering) matMul(a, b *value) *value {
	if a.rank() == 0 || b.rank() == 0 || a.shape[a.rank()-1] != b.shape[max(b.rank()-2, 0)] {
		failf("the shapes %v and %v do not multiply", a.shape, b.shape)
	}
	switch {
	case b.rank() == 2 && a.elem.IsFloat():
		return l.linear(a, transposed(b, 1, 0), nil)
	case b.rank() == 1:
		return l.reshape(l.matMul(a, l.along(b, 0, 2)), a.shape[:a.rank()-1])
	case a.rank() == 1:
		return l.reshape(l.matMul(l.raised(a, 2), b), without(b.shape, []int{b.rank() - 2}))
	}
	batch := commonShape(&value{shape: a.shape[:a.rank()-2]}, &value{shape: b.shape[:b.rank()-2]})
	left, transposeA := l.stack(a, batch)
	right, transposeB := l.stack(b, batch)
	product := l.emit(ir.MatMul{TransposeA: transposeA, TransposeB: transposeB}, left, right)
	return l.shaped(a.elem, product, append(batch, product.Type.Sizes()[1:]...)...)
}

// stack returns v as one matrix, or one for each index of batch. They are transposed if they lie that way already.
func (l *lowering) stack(v *value, batch []int) (n *ir.Node, swapped bool) {
	rows, cols := v.shape[v.rank()-2], v.shape[v.rank()-1]
	if ir.Count(v.shape) != rows*cols {
		v = l.expand(v, append(slices.Clone(batch), rows, cols))
	}
	order, last := identity(v.rank()), v.rank()-1
	if swapped = v.node != nil && v.order[last] == last-1; swapped {
		order[last-1], order[last], rows, cols = last, last-1, cols, rows
	}
	n = l.laid(v, order)
	return l.view(n, ir.Count(v.shape)/(rows*cols), rows, cols), swapped
}

func lowerQuantize(l *lowering) *value {
	x, name, block := l.in(0), attr(l, "code", ""), attr(l, "block", []int{1, 0})
	codes := []tensor.DType{tensor.Int8, tensor.E4M3, tensor.E5M2}
	at := slices.IndexFunc(codes, func(d tensor.DType) bool { return d.String() == name })
	if at < 0 || len(block) != 2 {
		failf("it makes int8, e4m3 or e5m2 in blocks of rows and columns, not %s in %v", name, block)
	}
	format := tensor.Format{Code: codes[at], Scale: tensor.F32, Model: tensor.F32, Block: tensor.Block{Rows: block[0], Cols: block[1]}}
	if format.Code.IsInt() && block[1] == 0 {
		format.Shift = tensor.ZeroPoint
	}
	return held(network.F32, l.emit(ir.Quantize{Format: format}, l.plain(x)), identity(x.rank()))
}
