package bound

import (
	"math"
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/parallel"
	"github.com/vkquant/vkquant/internal/reference"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

const (
	// weightRounding is the relative error of a weight that is rounded to f16's 11 bits.
	weightRounding = 0x1p-11
	// leastWeight is the share of the total below which a weight that is narrowed to f16 may be flushed.
	leastWeight = 0x1p-24
)

// expectAttention turns the error of a score into the relative error of its weight, which applies to each value's
// magnitude. Rows that a token does not see may hold anything, and play no part.
//
// A kernel that stages in f16 narrows its queries, which is repeated here, and its weights, which is bounded instead
// because their bits depend on the order of the keys.
func expectAttention(op ir.Attention, staging ir.Staging, in []*tensor.Tensor) (e *Expected, err error) {
	a := attention{Attention: op, staged: staging.Type != 0, cols: width(in[1])}
	if in = slices.Clone(in); a.staged {
		in[0] = tensor.FromFloat32(slices.Clone(slab.Floats(in[0])), in[0].Shape...)
		a.least = narrowQueries(slab.Floats(in[0]), op.HeadDim)
	}
	e = &Expected{}
	if e.Want, err = reference.Eval(op, in); err != nil {
		return nil, err
	}
	if a.keys, err = in[1].Float32(); err != nil {
		return nil, err
	}
	if a.values, err = in[2].Float32(); err != nil {
		return nil, err
	}
	for i, v := range a.values {
		a.values[i] = float32(abs(v))
	}
	in[2] = tensor.FromFloat32(a.values, in[2].Shape...)
	sizes, err := reference.Eval(op, in)
	if err != nil {
		return nil, err
	}
	a.q, a.sizes = slab.Floats(in[0]), slab.Floats(sizes)
	worst := make([]float64, len(a.q))
	e.Limit, e.typical = func(i int) float64 { return worst[i] }, make([]float64, len(a.q))
	return e, parallel.Ranges(len(a.q)/op.HeadDim, len(a.keys)/op.KVHeads, func(lo, hi int) error {
		for head := lo; head < hi; head++ {
			a.bound(head, rowsSeen(op, in, head/op.Heads), worst[head*op.HeadDim:], e.typical[head*op.HeadDim:])
		}
		return nil
	})
}

// attention is what the bound on an Attention is made from. Heads count through all tokens.
type attention struct {
	ir.Attention
	staged bool
	cols   int
	// values holds magnitudes, and sizes the result that those give.
	q, keys, values, sizes []float32
	// least is, for each head of a staged kernel, the size below which an element of its query may be flushed.
	least []float64
}

// bound fills in the errors allowed in one head, which sees some rows of the pools.
func (a *attention) bound(head int, rows []int, worst, typical []float64) {
	q := a.q[head*a.HeadDim:][:a.HeadDim]
	var score, value, lostScore float64
	// These sum each column's magnitudes, and hold the greatest of them that may be flushed.
	columns, lostValues := make([]float64, len(q)), make([]float64, len(q))
	for _, row := range rows {
		kv := row*a.cols + head%a.Heads/(a.Heads/a.KVHeads)*a.HeadDim
		var sum, lost float64
		for i, k := range a.keys[kv:][:len(q)] {
			if sum += abs(q[i]) * abs(k); !a.staged {
				continue
			}
			if abs(q[i]) < a.least[head] || abs(k) < leastNormalF16 {
				lost += abs(q[i]) * abs(k)
			}
			v := float64(a.values[kv+i])
			if columns[i] += v; v < leastNormalF16 {
				lostValues[i] = max(lostValues[i], v)
			}
		}
		// A key that is not finite may only lose its own weight.
		score, lostScore = largest([]float64{score, sum * abs(a.Scale)}), largest([]float64{lostScore, lost * abs(a.Scale)})
		value = max(value, largest(a.values[kv:][:len(q)]))
	}
	u, narrowing := unit, 0.0
	if a.staged {
		u, narrowing = 2*unit, weightRounding+math.Expm1(2*lostScore) // matrix units may truncate their sums
	}
	steps, sums := float64(len(q)+8), float64(2*len(rows)+64)
	for i := range q {
		size := float64(a.sizes[head*len(q)+i])
		rest := (sums*u+narrowing)*size + leastWeight*columns[i] + lostValues[i] + flushed*(1+value)
		worst[i], typical[i] = 2*steps*score*u*size+rest, 4*math.Sqrt(steps)*score*u*size+rest
	}
}

// narrowQueries rounds each head to 11 bits, as if divided by the power of two that puts its largest element in
// [2¹⁴, 2¹⁵). It leaves alone what is then below f16's normal range, and returns where that begins.
func narrowQueries(q []float32, dim int) (least []float64) {
	for head := range slices.Chunk(q, dim) {
		_, exponent := math.Frexp(largest(head))
		scale := math.Ldexp(1, max(exponent-15, -126))
		least = append(least, leastNormalF16*scale)
		for i, v := range head {
			if abs(v) >= leastNormalF16*scale && abs(v) <= math.MaxFloat32 {
				head[i] = float32(float64(toElevenBits(float32(float64(v)/scale))) * scale)
			}
		}
	}
	return least
}

func rowsSeen(op ir.Attention, in []*tensor.Tensor, token int) (rows []int) {
	pages, length := slab.Ints(in[3])[slab.Ints(in[4])[token]:], int(slab.Ints(in[5])[token])
	for p := length - 1; p >= 0 && (op.Window == 0 || p >= length-op.Window); p-- {
		rows = append(rows, int(pages[p/ir.PageSize])*ir.PageSize+p%ir.PageSize)
	}
	return rows
}

// VisibleRows returns the rows of an Attention's pools that some token sees, in order.
func VisibleRows(op ir.Attention, in []*tensor.Tensor) (rows []int) {
	seen := make([]bool, in[1].Shape[0])
	for token := range slab.Ints(in[5]) {
		for _, row := range rowsSeen(op, in, token) {
			seen[row] = true
		}
	}
	for row, visible := range seen {
		if visible {
			rows = append(rows, row)
		}
	}
	return rows
}
