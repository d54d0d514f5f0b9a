package bound

import (
	"math"
	"slices"

	"github.com/vkquant/vkquant/cpu/reference"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

const (
	// unit is the relative error of one rounding to f32.
	unit = 0x1p-24
	// flushed covers a term lost because a GPU flushed a subnormal scale or product to zero.
	flushed = 0x1p-110
)

// Tolerance returns the greatest error allowed in each element of op's result, or nil if its bits are promised.
func Tolerance(op ir.Op, staging tensor.DType, in []*tensor.Tensor) (func(i int) float64, error) {
	switch op := op.(type) {
	case ir.Linear:
		return linear(op, staging, in)
	case ir.RMSNorm:
		return norm(in, op.Epsilon), nil
	case ir.LayerNorm:
		return norm(in, op.Epsilon), nil
	case ir.RoPE:
		x, head := floats(in[0]), width(in[1])
		peak := largest(floats(in[1]))
		return func(i int) float64 {
			pair := i - i%head + (i+head/2)%head
			return 4*unit*peak*(abs(x[i])+abs(x[pair])) + flushed
		}, nil
	case ir.Attention:
		return attention(op, in)
	case ir.Activate:
		// Each function is x, or its cap, times a factor of at most 1 that comes from one exponential.
		return func(i int) float64 {
			limit := 32 * unit * max(abs(floats(in[0])[i]), float64(op.Cap))
			if op.Gated {
				limit *= abs(floats(in[1])[i])
			}
			return limit + flushed
		}, nil
	}
	return nil, nil
}

// linear bounds a sum of K terms in any order by (K+8) roundings of the sum of their magnitudes.
func linear(op ir.Linear, staging tensor.DType, in []*tensor.Tensor) (func(i int) float64, error) {
	k := float64(width(in[0]))
	spans, _, err := magnitudeProduct(op, in, true)
	if err != nil || staging == 0 {
		return func(i int) float64 { return (k+8)*unit*float64(spans[i]) + k*flushed }, err
	}
	// Staging rounds both factors of a term to 11 bits, and loses what is 28 binades below its operand's largest.
	sums, peak, err := magnitudeProduct(op, in, false)
	return func(i int) float64 {
		return (k+8)*2*unit*float64(spans[i]) + 0x1p-10*float64(sums[i]) + k*(0x1p-27*peak+flushed)
	}, err
}

// magnitudeProduct runs op on the magnitudes of its inputs, and also multiplies the largest of x by that of w.
func magnitudeProduct(op ir.Linear, in []*tensor.Tensor, offset bool) (sums []float32, peak float64, err error) {
	magnitudes := make([]*tensor.Tensor, len(in))
	for i, t := range in {
		if magnitudes[i], err = magnitude(t, offset); err != nil {
			return nil, 0, err
		}
	}
	out, err := reference.Eval(op, magnitudes)
	if err != nil {
		return nil, 0, err
	}
	return floats(out), largest(floats(magnitudes[0])) * largest(floats(magnitudes[1])), nil
}

// magnitude returns |t|. With offset, an integer counts as its whole range, because a kernel may sum
// unsigned codes and subtract the zero point's share afterwards.
func magnitude(t *tensor.Tensor, offset bool) (*tensor.Tensor, error) {
	values, scales, zeros, err := t.Unpack()
	if err != nil {
		return nil, err
	}
	l, _ := t.Layout()
	for i, v := range values {
		if t.Format.Quantized() {
			block := i/l.Cols/l.Block.Rows*l.Grid.Cols + i%l.Cols/l.Block.Cols
			if v -= zeros[block]; offset && t.Format.Code.IsInt() {
				v = float32(int(1) << t.Format.Code.Bits())
			}
			v *= scales[block]
		}
		values[i] = float32(abs(v))
	}
	return tensor.FromFloat32(values, t.Shape...), nil
}

// norm allows the row's sums their worst rounding, carried through to the result.
func norm(in []*tensor.Tensor, epsilon float32) func(i int) float64 {
	x, weight, n := floats(in[0]), floats(in[1]), width(in[0])
	centred := len(in) == 3
	limits := make([]float64, len(x))
	for at := 0; at < len(x); at += n {
		var mean, spread, squares float64
		for _, v := range x[at : at+n] {
			if centred {
				mean, spread = mean+float64(v)/float64(n), spread+abs(v)/float64(n)
			}
		}
		for _, v := range x[at : at+n] {
			squares += (float64(v) - mean) * (float64(v) - mean) / float64(n)
		}
		for c := range n {
			size := (abs(x[at+c]) + spread) * abs(weight[c]) / math.Sqrt(squares+float64(epsilon))
			if centred {
				size += abs(floats(in[2])[c])
			}
			limits[at+c] = float64(n+16)*unit*size + flushed
		}
	}
	return func(i int) float64 { return limits[i] }
}

// attention turns the error of a score into the relative error of its weight, which applies to the largest value.
func attention(op ir.Attention, in []*tensor.Tensor) (func(i int) float64, error) {
	keys, err := in[1].Float32()
	if err != nil {
		return nil, err
	}
	values, err := in[2].Float32()
	if err != nil {
		return nil, err
	}
	key, value, lengths := largest(keys), largest(values), codec.View[int32](in[5].Data)
	var limits []float64
	for head := range slices.Chunk(floats(in[0]), op.HeadDim) {
		var score float64
		for _, q := range head {
			score += abs(q*op.Scale) * key
		}
		terms := float64(lengths[len(limits)/op.Heads])
		limits = append(limits, (2*float64(op.HeadDim+8)*score+2*terms+64)*unit*value+flushed)
	}
	return func(i int) float64 { return limits[i/op.HeadDim] }, nil
}

// largest returns the greatest finite magnitude.
func largest(values []float32) (peak float64) {
	for _, v := range values {
		if a := abs(v); a > peak && !math.IsInf(a, 0) {
			peak = a
		}
	}
	return peak
}

func abs(x float32) float64 { return math.Abs(float64(x)) }

func floats(t *tensor.Tensor) []float32 { return codec.View[float32](t.Data) }

func width(t *tensor.Tensor) int { return t.Shape[len(t.Shape)-1] }
