package conformance

import (
	"fmt"
	"math"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// operands covers what a Linear takes in networks and in training: encoded inputs, and weights that are computed.
func (s *suite) operands() {
	for _, op := range []ir.Encode{{Scale: 0.1, Zero: -3, Lo: -128, Hi: 127}, {Scale: 0x1p-120, Zero: 7, Lo: -8, Hi: 7}} {
		s.deal(fmt.Sprint("encode/", op), func(t *trial) {
			// Beside each tie, multiplying by the inverse of the scale gives another code than dividing does.
			b, values := t.bench(), edges()
			for code := -140; code < 140; code++ {
				tie := (float32(code) + 0.5) * op.Scale
				values = append(values, math.Nextafter32(tie, -infinity), tie, math.Nextafter32(tie, infinity))
			}
			b.check(b.Add("y", ir.Decode{}, b.encoded(b.given("x", tensor.FromFloat32(values[len(values)%7:], len(values)/7, 7)), op)))
		})
	}
	shapes := [][3]int{{1, 33, 160}, {70, 65, 33}, {5, 3, 1}, {33, 31, 288}}
	for i, w := range []tensor.Format{
		symmetric(tensor.Int8, byRow), format(tensor.Int8, byTensor, tensor.ZeroPoint, tensor.F32, tensor.F32), symmetric(tensor.Int4, byRow), fusedInt4, ir.Float,
	} {
		m, n, k := shapes[i%4][0], shapes[i%4][1], shapes[i%4][2]
		s.deal(fmt.Sprintf("encoded×%v/%dx%dx%d", w, m, n, k), func(t *trial) {
			b := t.bench()
			x := b.encoded(b.array("x", 1, m, k), ir.Encode{Scale: 0.03, Zero: int8(60*i - 128), Lo: -128, Hi: 127})
			y := b.Add("y", ir.Linear{Bias: true}, x, b.packed("w", w, normal(seeded(i), n, k), k), b.param("bias", noise("bias", n)))
			b.check(b.Add("sum", ir.Add{}, y, b.array("residual", 1, m, n)))
		})
	}
	cast := func(code tensor.DType, block tensor.Block, powerOfTwo bool) ir.Quantize {
		return ir.Quantize{Format: dynamic(code, block), PowerOfTwo: powerOfTwo}
	}
	for i, casts := range [][2]ir.Quantize{
		{}, {}, {1: cast(tensor.E5M2, byRow, false)},
		{cast(tensor.E4M3, byTensor, false), cast(tensor.E4M3, byTensor, false)},
		{cast(tensor.E5M2, byTensor, true), cast(tensor.E4M3, byTensor, true)},
		{cast(tensor.E4M3, byRow, true), cast(tensor.E4M3, byRow, true)},
		{cast(tensor.E4M3, byRow, false), cast(tensor.E5M2, byTensor, false)},
		{cast(tensor.E5M2, byGroup(32), true), cast(tensor.E4M3, tensor.Block{Rows: 32, Cols: 32}, false)},
		{cast(tensor.Int8, byRow, false)},
	} {
		m, n, k := shapes[i%4][0], shapes[i%4][1], shapes[i%4][2]
		s.deal(fmt.Sprintf("computed/%v×%v/%dx%dx%d", casts[0].Format, casts[1].Format, m, n, k), func(t *trial) {
			b, weights := t.bench(), noise("w", n, k)
			for j := range k {
				codec.View[float32](weights.Data)[j] *= 1e6 // beyond f16, and the host has not seen it
			}
			in := []*ir.Node{b.array("x", m, k), b.given("w", weights)}
			for side, op := range casts {
				if op.Format.Quantized() {
					in[side] = b.Add(fmt.Sprint("cast", side), op, in[side])
				}
			}
			b.check(b.Add("y", ir.Linear{Bias: true}, in[0], in[1], b.array("bias", n)))
		})
	}
	s.deal("one value on both sides", func(t *trial) {
		b := t.bench()
		x := b.Add("cast", cast(tensor.E4M3, byRow, false), b.array("x", 33, 65))
		b.check(b.Add("y", ir.Linear{}, x, x))
	})
}
