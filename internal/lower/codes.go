package lower

import (
	"slices"

	"github.com/vkquant/vkquant/float8"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/tensor"
)

// grid says that a value is what encode makes of another, so that a product can take the codes themselves.
type grid struct {
	encode ir.Encode
	from   *value
}

// narrow returns how kernels hold an integer type of up to 8 bits: signed, and so less a bias.
func narrow(elem network.Elem) (code tensor.DType, bias int32) {
	switch bits := elem.Bits(); elem {
	case network.Int8, network.Int4, network.Int2:
		return tensor.DType(bits), 0
	case network.Uint8, network.Uint4, network.Uint2:
		return tensor.DType(bits), 1 << (bits - 1)
	case network.E4M3, network.E5M2:
		return elem.DType(), 0
	}
	return 0, 0
}

// encoding returns the op that makes x's codes, if they are narrow integers with one constant scale and zero point.
func (l *lowering) encoding(x *value, a affine, elem network.Elem) (op ir.Encode, ok bool) {
	single := func(v *value) bool { return v == nil || v.isConstant() && ir.Count(v.shape) == 1 }
	code, bias := narrow(elem)
	if x.isConstant() || !code.IsInt() || !single(a.scale) || !single(a.zero) || a.scale.elem != network.F32 {
		return op, false
	}
	zero, half := 0, 1<<(code.Bits()-1)
	if a.zero != nil {
		zero = only(l.ints(a.zero))
	}
	op = ir.Encode{Scale: only(l.numbers(a.scale)), Zero: int8(zero - int(bias)), Lo: int8(-half), Hi: int8(half - 1)}
	return op, op.Scale >= 0x1p-120 && op.Scale <= 0x1p120 && int(op.Zero) == zero-int(bias)
}

func (l *lowering) encode(g *grid, order []int) *ir.Node {
	x := l.laid(g.from, order)
	if _, decoded := x.Op.(ir.Decode); decoded && x.Inputs[0].Op == g.encode {
		return x.Inputs[0]
	}
	return l.emit(g.encode, x)
}

// packed is the constant codes behind a value, with scales and zero points of their rank.
type packed struct {
	codes, scale, zero *value
	block              int
}

// pack returns the codes as a matrix whose rows are axis order[0], or nil if no format has their scales.
func (l *lowering) pack(p *packed, order []int) *ir.Node {
	code, bias := narrow(p.codes.elem)
	shape, grid := permuted(p.codes.shape, order), permuted(commonShape(p.scale, p.zero), order)
	rows, cols := shape[0], ir.Count(shape[1:])
	format := tensor.Format{Code: code, Scale: tensor.F32, Model: tensor.F32}
	last := len(shape) - 1
	switch across := ir.Count(grid[1:]); {
	case code == 0:
		return nil
	case grid[0] == 1 && across == 1:
	case grid[0] == rows && across == 1:
		format.Block = tensor.Block{Rows: 1}
	case p.block > 1 && slices.Equal(grid[:last], shape[:last]) && grid[last] == codec.CeilDiv(shape[last], p.block) &&
		(cols == shape[last] || shape[last]%p.block == 0): // no block spans two of a filter's taps
		format.Block = tensor.Block{Rows: 1, Cols: p.block}
	default:
		return nil
	}
	zeros := l.numbers(transposed(l.expand(p.zero, commonShape(p.scale, p.zero)), order...))
	if slices.ContainsFunc(zeros, func(z float32) bool { return z != float32(bias) }) {
		if format.Shift = tensor.ZeroPoint; !code.IsInt() {
			return nil
		}
	}
	from := []*ir.Node{l.laid(p.codes, order), l.laid(l.expand(p.scale, commonShape(p.scale, p.zero)), order), l.plain(p.zero)}
	return l.derive("pack "+p.codes.elem.String(), format, []int{rows, cols}, from, func(in []*tensor.Tensor) (*tensor.Tensor, error) {
		out, err := tensor.New(format, rows, cols)
		if err != nil {
			return nil, err
		}
		copy(out.Scales, in[1].Data)
		for i := range out.Zeros {
			out.Zeros[i] = byte(int32(zeros[i]) - bias)
		}
		packCodes(out, in[0], bias)
		return out, nil
	})
}

// packCodes fills out's codes from an array of their values.
func packCodes(out, values *tensor.Tensor, bias int32) {
	if code := out.Format.Code; code.IsFloat8() {
		format := map[tensor.DType]float8.Format{tensor.E4M3: float8.E4M3, tensor.E5M2: float8.E5M2}[code]
		for i, v := range codec.View[float32](values.Data) {
			out.Data[i] = format.Cast(v)
		}
		return
	}
	row, rowBytes := make([]int8, out.Shape[1]), len(out.Data)/out.Shape[0]
	for r := range out.Shape[0] {
		for i, v := range codec.View[int32](values.Data)[r*len(row):][:len(row)] {
			row[i] = int8(v - bias)
		}
		codec.Pack(out.Data[r*rowBytes:], row, out.Format.Code.Bits())
	}
}
