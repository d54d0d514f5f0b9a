package reference

import (
	"context"
	"math"
	"slices"

	"github.com/vkquant/vkquant/float8"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/minmax"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// Eval computes one op on inputs that its verifier and Plan.Check accept. A Store or an Assign changes and returns its first input.
func Eval(op ir.Op, in []*tensor.Tensor) (*tensor.Tensor, error) {
	return Stream(context.Background(), op, slab.Sources(in))
}

// Stream is Eval for sources. It reads a table or weights in pieces.
func Stream(ctx context.Context, op ir.Op, sources []tensor.Source) (_ *tensor.Tensor, err error) {
	in := make([]*tensor.Tensor, len(sources))
	for i, src := range sources {
		if ir.UseOf(op, i) == ir.Weights {
			continue
		}
		if in[i], err = slab.Whole(ctx, src); err != nil {
			return nil, err
		}
	}
	switch op := op.(type) {
	case ir.Embedding, ir.Gather:
		return lookup(sources[0], in[1])
	case ir.Quantize:
		rule := minmax.Activations(op.Format)
		if op.Scale != 0 {
			rule = minmax.Rule{Format: op.Format, Scale: op.Scale, Zero: op.Zero}
		}
		rule.PowerOfTwo = op.PowerOfTwo
		return rule.Quantize(slab.Floats(in[0]), in[0].Shape, nil)
	case ir.Permute:
		x, order := slab.Floats(in[0]), slab.Ints(in[1])
		return generate(in[0].Shape, func(i int) float64 { return float64(x[i-i%len(order)+int(order[i%len(order)])]) }), nil
	case ir.Linear:
		return linear(ctx, op, in, sources[1])
	case ir.Conv:
		return conv(ctx, op, in, sources[1])
	case ir.RMSNorm:
		return norm(in[0], in[1], nil, op.Epsilon), nil
	case ir.LayerNorm:
		return norm(in[0], in[1], in[2], op.Epsilon), nil
	case ir.RoPE:
		return rope(in[0], in[1]), nil
	case ir.Store:
		store(in[0], slab.Floats(in[1]), slab.Ints(in[2]))
		return in[0], nil
	case ir.Attention:
		return attention(op, in)
	case ir.Add:
		a, b := slab.Floats(in[0]), slab.Floats(in[1])
		return generate(in[0].Shape, func(i int) float64 { return float64(a[i] + b[i]) }), nil
	case ir.Mul:
		a, b := slab.Floats(in[0]), slab.Floats(in[1])
		return generate(in[0].Shape, func(i int) float64 { return float64(a[i] * b[i]) }), nil
	case ir.Activate:
		return activate(op, in), nil
	case ir.ArgMax:
		return argMax(in[0]), nil
	case ir.Sample:
		return sample(in[0], in[1], in[2]), nil
	}
	return evalArray(op, in)
}

func width(t *tensor.Tensor) int { return t.Shape[len(t.Shape)-1] }

// generate returns the f32 tensor whose element i is value(i).
func generate(shape []int, value func(i int) float64) *tensor.Tensor {
	out := make([]float32, ir.Count(shape))
	for i := range out {
		out[i] = float32(value(i))
	}
	return tensor.FromFloat32(out, shape...)
}

func lookup(table tensor.Source, ids *tensor.Tensor) (*tensor.Tensor, error) {
	_, shape := table.Describe()
	out := make([]float32, 0, len(slab.Ints(ids))*shape[1])
	for _, id := range slab.Ints(ids) {
		entry, err := slab.Row(table, int(id))
		if err != nil {
			return nil, err
		}
		values, err := entry.Float32()
		if err != nil {
			return nil, err
		}
		out = append(out, values...)
	}
	return tensor.FromFloat32(out, append(slices.Clone(ids.Shape), shape[1])...), nil
}

// norm is LayerNorm, or RMSNorm if there is no bias.
func norm(x, weight, bias *tensor.Tensor, epsilon float32) *tensor.Tensor {
	n, values, w := width(weight), slab.Floats(x), slab.Floats(weight)
	var mean, scale float64
	return generate(x.Shape, func(i int) float64 {
		if i%n == 0 {
			var sum, squares float64
			if bias != nil {
				for _, v := range values[i : i+n] {
					sum += float64(v)
				}
			}
			mean = sum / float64(n)
			for _, v := range values[i : i+n] {
				squares += (float64(v) - mean) * (float64(v) - mean)
			}
			scale = 1 / math.Sqrt(squares/float64(n)+float64(epsilon))
		}
		y := (float64(values[i]) - mean) * scale * float64(w[i%n])
		if bias != nil {
			y += float64(slab.Floats(bias)[i%n])
		}
		return y
	})
}

func rope(x, angles *tensor.Tensor) *tensor.Tensor {
	values, head := slab.Floats(x), width(angles)
	return generate(x.Shape, func(i int) float64 {
		table, half := slab.Floats(angles)[i/width(x)*head:], head/2
		cos, sin := float64(table[i%half]), float64(table[half+i%half])
		if i%head < half {
			return float64(values[i])*cos - float64(values[i+half])*sin
		}
		return float64(values[i])*cos + float64(values[i-half])*sin
	})
}

func store(state *tensor.Tensor, x []float32, slots []int32) {
	n := width(state)
	for i, v := range x {
		switch at := int(slots[i/n])*n + i%n; state.Format.Code {
		case tensor.F16:
			codec.View[uint16](state.Data)[at] = codec.ToF16(min(max(v, -codec.MaxF16), codec.MaxF16))
		case tensor.E4M3:
			state.Data[at] = float8.E4M3.Saturate(v)
		default:
			slab.Floats(state)[at] = v
		}
	}
}

func activate(op ir.Activate, in []*tensor.Tensor) *tensor.Tensor {
	return generate(in[0].Shape, func(i int) float64 {
		x := float64(slab.Floats(in[0])[i])
		switch op.Function {
		case ir.SiLU:
			x /= 1 + math.Exp(-x)
		case ir.GELU:
			x *= (1 + math.Tanh(math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x))) / 2
		case ir.ExactGELU:
			x *= math.Erfc(-x/math.Sqrt2) / 2
		case ir.Times:
			x *= float64(op.Cap)
		case ir.SoftCap:
			x = float64(op.Cap) * math.Tanh(x/float64(op.Cap))
		}
		if op.Gated {
			x *= float64(slab.Floats(in[1])[i])
		}
		return x
	})
}

func argMax(x *tensor.Tensor) *tensor.Tensor {
	out := make([]int32, x.Shape[0])
	for r := range out {
		values := slab.Floats(x)[r*width(x):][:width(x)]
		out[r] = int32(slices.Index(values, slices.Max(values))) // a NaN is the maximum and equals nothing
	}
	return tensor.FromInt32(out)
}
