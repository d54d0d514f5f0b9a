package tensor

import (
	"fmt"
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
)

// Unpack returns each element's decoded code, and each block's scale and zero point, in row-major order.
// A dense tensor has no scales or zero points. Symmetric blocks have zero points of 0.
// With offsets, the codes count up from 0, and the offsets take the zero points' place.
func (t *Tensor) Unpack() (codes, scales, zeros []float32, err error) {
	l, err := t.Layout()
	if err != nil {
		return nil, nil, nil, err
	}
	codes = decode(t.Format.Code, t.Data, l.Rows, l.Cols)
	if !t.Format.Quantized() {
		return codes, nil, nil, nil
	}
	if scales = t.Format.factors(t.Scales, l.Grid); t.Format.Shift == Offset {
		for i := range codes {
			codes[i] += float32(int(1) << (t.Format.Code.Bits() - 1))
		}
		return codes, scales, t.Format.factors(t.Zeros, l.Grid), nil
	}
	zeros = make([]float32, len(scales))
	for i, z := range t.Zeros {
		zeros[i] = float32(int8(z))
	}
	return codes, scales, zeros, nil
}

// factors decodes a plane of scales or offsets. The product of an f16 and an int8 is exact.
func (f Format) factors(plane []byte, grid Block) []float32 {
	if f.Super == 0 {
		return decode(f.Scale, plane, grid.Rows, grid.Cols)
	}
	out, records := make([]float32, grid.Rows*grid.Cols), codec.CeilDiv(grid.Cols, f.Super)
	for i := range out {
		g := i % grid.Cols
		record := plane[(i/grid.Cols*records+g/f.Super)*(2+f.Super):]
		out[i] = codec.FromF16(uint16(record[0])|uint16(record[1])<<8) * float32(int8(record[2+g%f.Super]))
	}
	return out
}

// Float32 returns a copy of the tensor's values. Quantized values are rounded to Format.Model,
// before an offset is added and again after.
func (t *Tensor) Float32() ([]float32, error) {
	values, scales, zeros, err := t.Unpack()
	if err != nil || !t.Format.Quantized() {
		return values, err
	}
	l, _ := t.Layout()
	model := t.Format.Model
	for r := range l.Rows {
		row := values[r*l.Cols:][:l.Cols]
		for g := range l.Grid.Cols {
			block := r/l.Block.Rows*l.Grid.Cols + g
			for c := g * l.Block.Cols; c < min((g+1)*l.Block.Cols, l.Cols); c++ {
				if t.Format.Shift == Offset {
					row[c] = model.Round(model.Round(float32(row[c]*scales[block])) + zeros[block])
				} else {
					row[c] = model.Round((row[c] - zeros[block]) * scales[block])
				}
			}
		}
	}
	return values, nil
}

// Int32 returns a copy of an Int32 tensor's values.
func (t *Tensor) Int32() ([]int32, error) {
	if _, err := t.Layout(); err != nil {
		return nil, err
	}
	if t.Format.Code != Int32 {
		return nil, fmt.Errorf("tensor is %v, not int32", t.Format)
	}
	return slices.Clone(codec.View[int32](t.Data)), nil
}

// Cast returns the tensor's values as a new dense tensor of a float or float8 type, rounded as PyTorch's plain cast does.
func (t *Tensor) Cast(to DType) (*Tensor, error) {
	if !to.IsFloat() && !to.IsFloat8() {
		return nil, fmt.Errorf("cannot cast to %v: integers need scales, which package quant chooses", to)
	}
	values, err := t.Float32()
	if err != nil {
		return nil, err
	}
	out := &Tensor{Shape: slices.Clone(t.Shape), Format: Format{Code: to}}
	switch to {
	case F32:
		out.Data = codec.Bytes(values)
	case F16:
		out.Data = codec.Bytes(convert(values, codec.ToF16))
	case BF16:
		out.Data = codec.Bytes(convert(values, codec.ToBF16))
	default:
		out.Data = convert(values, to.float8().Cast)
	}
	return out, nil
}

func decode(d DType, data []byte, rows, cols int) []float32 {
	out := make([]float32, rows*cols)
	switch d {
	case F32:
		copy(codec.Bytes(out), data)
	case F16:
		for i := range out {
			out[i] = codec.FromF16(uint16(data[2*i]) | uint16(data[2*i+1])<<8)
		}
	case BF16:
		codec.DecodeBF16(out, data)
	case E4M3, E5M2:
		for i, code := range data {
			out[i] = d.float8().Decode(code)
		}
	case Int32:
		for i, v := range codec.View[int32](data) {
			out[i] = float32(v)
		}
	default:
		codes, rowBytes, table := make([]int8, cols), codec.CeilDiv(cols*d.Bits(), 8), codec.NL4()
		for r := range rows {
			codec.Unpack(codes, data[r*rowBytes:], d.Bits())
			for c, code := range codes {
				if d == NL4 {
					code = table[code&15]
				}
				out[r*cols+c] = float32(code)
			}
		}
	}
	return out
}

func convert[T any](values []float32, f func(float32) T) []T {
	out := make([]T, len(values))
	for i, v := range values {
		out[i] = f(v)
	}
	return out
}
