package cpu

import (
	"math"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// byRow returns a step that calls do for each live row of v.
func (n node) byRow(v *value, do func(r int)) func() {
	grain := perPiece(v.Layout.Cols)
	body := func(_, lo, hi int) {
		for r := lo; r < hi; r++ {
			do(r)
		}
	}
	return func() { n.each(v.rows(), grain, body) }
}

// rowwise is byRow for a step that may share its loop with its neighbours.
func (n node) rowwise(v *value, do func(r int)) func() {
	n.forms.row, n.forms.over = do, v
	return n.byRow(v, do)
}

func buildEmbedding(n node) func() {
	table, ids := n.in[0].buffer.matrix, n.in[1]
	return n.byRow(n.out, func(r int) { table.Row(n.out.row(r), int(ids.ints()[r])) })
}

func buildGather(n node) func() {
	return n.byRow(n.out, func(r int) { copy(n.out.row(r), n.in[0].row(int(n.in[1].ints()[r]))) })
}

func buildPermute(n node) func() {
	return n.rowwise(n.out, func(r int) {
		x, y, order := n.in[0].row(r), n.out.row(r), n.in[1].ints()
		for i := range y {
			y[i] = x[order[i]]
		}
	})
}

func buildRMSNorm(n node) func() {
	epsilon, run := n.step.Op.(ir.RMSNorm).Epsilon, n.in[1].Layout.Cols
	return n.rowwise(n.out, func(r int) {
		x, y := n.in[0].row(r), n.out.row(r)
		for at := 0; at < len(x); at += run {
			n.normalize(y[at:][:run], x[at:][:run], 0, epsilon)
		}
	})
}

func buildLayerNorm(n node) func() {
	epsilon := n.step.Op.(ir.LayerNorm).Epsilon
	return n.rowwise(n.out, func(r int) {
		x, y := n.in[0].row(r), n.out.row(r)
		n.normalize(y, x, n.Sum(x)/float64(len(x)), epsilon)
		n.Add(y, y, n.in[2].floats())
	})
}

func (n node) normalize(y, x []float32, mean float64, epsilon float32) {
	variance := n.Squares(x, mean) / float64(len(x))
	n.Normalize(y, x, n.in[1].floats(), mean, 1/math.Sqrt(variance+float64(epsilon)))
}

func buildRoPE(n node) func() {
	return n.rowwise(n.out, func(r int) {
		x, y, angles := n.in[0].row(r), n.out.row(r), n.in[1].row(r)
		for at := 0; at < len(x); at += len(angles) {
			n.Rotate(y[at:][:len(angles)], x[at:], angles)
		}
	})
}

func buildStore(n node) func() {
	state, x, slots := n.in[0], n.in[1], n.in[2]
	code, rowBytes := state.Format.Code, state.Layout.RowBytes
	write := n.rowwise(x, func(r int) {
		if dst := state.data[int(slots.ints()[r])*rowBytes:][:rowBytes]; code == tensor.F32 {
			copy(dst, codec.Bytes(x.row(r)))
		} else {
			n.Encode[code](dst, x.row(r), 1)
		}
	})
	n.forms.begin = func() {
		for _, slot := range slots.ints()[:slots.leading] {
			state.buffer.written = max(state.buffer.written, (int(slot)+1)*rowBytes)
		}
	}
	return func() {
		n.forms.begin()
		write()
	}
}

func buildBinary(n node, op func(dst, x, y []float32)) func() {
	if n.out.Extent < 0 { // so that it can join a chain
		return n.elementwise(func(s *blockScratch, lo, count int) {
			op(n.wordsOf(s, n.out, lo, count), n.wordsOf(s, n.in[0], lo, count), n.wordsOf(s, n.in[1], lo, count))
		})
	}
	body := func(_, lo, hi int) { op(n.out.floats()[lo:hi], n.in[0].floats()[lo:hi], n.in[1].floats()[lo:hi]) }
	return func() { n.each(n.out.elements(), pieceElements, body) }
}

func buildActivate(n node) func() {
	op := n.step.Op.(ir.Activate)
	function := map[ir.Function]func(dst, x []float32, limit float32){
		ir.SiLU: n.SiLU, ir.GELU: n.GELU, ir.SoftCap: n.SoftCap, ir.ExactGELU: n.ExactGELU, ir.Times: n.Scale,
	}[op.Function]
	body := func(_, lo, hi int) {
		y := n.out.floats()[lo:hi]
		if function(y, n.in[0].floats()[lo:hi], op.Cap); op.Gated {
			n.Mul(y, y, n.in[1].floats()[lo:hi])
		}
	}
	n.forms.span = func(lo, hi int) { body(0, lo, hi) }
	if cols := n.out.Layout.Cols; len(n.out.Shape) > 1 {
		n.forms.row, n.forms.over = func(r int) { body(0, r*cols, (r+1)*cols) }, n.out
	}
	return func() { n.each(n.out.elements(), pieceElements/2, body) }
}

func buildArgMax(n node) func() {
	return n.byRow(n.in[0], func(r int) {
		x := n.in[0].row(r)
		n.out.ints()[r] = int32(n.Index(x, n.Max(x))) // a NaN is the maximum and equals nothing
	})
}
