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
	// leastNormal is the size below which a GPU may take an f32 for zero.
	leastNormal = 0x1p-126
	// flushed covers a term lost because a GPU flushed a subnormal scale or product to zero.
	flushed = 0x1p-110
)

// tolerance returns the greatest error allowed in each element of a result other than a Linear's,
// or nil if its bits are promised.
func tolerance(op ir.Op, in []*tensor.Tensor) (func(i int) float64, error) {
	switch op := op.(type) {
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
			if op.Function == ir.Times {
				limit = 2 * unit * abs(floats(in[0])[i]) * float64(op.Cap)
			}
			if op.Gated {
				limit *= abs(floats(in[1])[i])
			}
			return limit + flushed
		}, nil
	case ir.Add:
		return func(int) float64 { return 3 * leastNormal }, nil
	case ir.Mul:
		return func(i int) float64 {
			a, b := abs(floats(in[0])[i]), abs(floats(in[1])[i])
			if min(a, b) < leastNormal {
				return a*b*(1+unit) + leastNormal
			}
			return leastNormal
		}, nil
	}
	return nil, nil
}

// norm allows the row's sums their worst rounding, carried through to the result.
func norm(in []*tensor.Tensor, epsilon float32) func(i int) float64 {
	x, weight, n := floats(in[0]), floats(in[1]), width(in[1])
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

// attention turns the error of a score into the relative error of its weight, which applies to each value's magnitude.
func attention(op ir.Attention, in []*tensor.Tensor) (func(i int) float64, error) {
	keys, err := in[1].Float32()
	if err != nil {
		return nil, err
	}
	values, err := in[2].Float32()
	if err != nil {
		return nil, err
	}
	for i, v := range values {
		values[i] = float32(abs(v))
	}
	sizes, err := reference.Eval(op, slices.Replace(slices.Clone(in), 2, 3, tensor.FromFloat32(values, in[2].Shape...)))
	if err != nil {
		return nil, err
	}
	// Rows that no token sees may hold anything, so they must not widen the bound.
	cols := width(in[1])
	key, value := make([]float64, cols), 0.0
	for _, slot := range VisibleRows(op, in) {
		for c := range key {
			key[c] = max(key[c], largest(keys[slot*cols+c:][:1]))
		}
		value = max(value, largest(values[slot*cols:][:cols]))
	}
	var shares []float64
	for head := range slices.Chunk(floats(in[0]), op.HeadDim) {
		var score float64
		for i, q := range head {
			score += abs(q*op.Scale) * key[len(shares)%op.Heads/(op.Heads/op.KVHeads)*op.HeadDim+i]
		}
		terms := float64(ints(in[5])[len(shares)/op.Heads])
		shares = append(shares, (2*float64(op.HeadDim+8)*score+2*terms+64)*unit)
	}
	return func(i int) float64 { return shares[i/op.HeadDim]*float64(floats(sizes)[i]) + flushed*(1+value) }, nil
}

// VisibleRows returns the rows of an Attention's pools that some token sees, in order.
func VisibleRows(op ir.Attention, in []*tensor.Tensor) (rows []int) {
	seen, pages, firsts := make([]bool, in[1].Shape[0]), ints(in[3]), ints(in[4])
	for t, length := range ints(in[5]) {
		for p := int(length) - 1; p >= 0 && (op.Window == 0 || p >= int(length)-op.Window); p-- {
			seen[int(pages[int(firsts[t])+p/ir.PageSize])*ir.PageSize+p%ir.PageSize] = true
		}
	}
	for row, visible := range seen {
		if visible {
			rows = append(rows, row)
		}
	}
	return rows
}

// largest returns the greatest finite magnitude.
func largest[T float32 | float64](values []T) (peak float64) {
	for _, v := range values {
		if a := math.Abs(float64(v)); a > peak && !math.IsInf(a, 0) {
			peak = a
		}
	}
	return peak
}

func abs(x float32) float64 { return math.Abs(float64(x)) }

func floats(t *tensor.Tensor) []float32 { return codec.View[float32](t.Data) }

func ints(t *tensor.Tensor) []int32 { return codec.View[int32](t.Data) }

func width(t *tensor.Tensor) int { return t.Shape[len(t.Shape)-1] }
