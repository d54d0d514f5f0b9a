package calibrate

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"gonum.org/v1/gonum/mat"

	"github.com/vkquant/vkquant/internal/minmax"
)

// hessian is xᵀx for a layer's inputs x, damped and factored. A row of errors e then costs Σⱼ costs[j] × dⱼ², where,
// with the columns in order, dⱼ = eⱼ + Σ carry[j][i] × eᵢ over i > j.
type hessian struct {
	// order lists the columns by rising diagonal. They are rounded from the last, which has the most others to make up for it.
	order []int
	carry matrix
	// costs is by the original column, and for one token.
	costs []float32
}

var errNotFinite = errors.New("its inputs are not finite on the calibration text, so a weight before it is damaged")

// gram returns the lower triangle of xᵀx.
func (m *machine) gram(x matrix) matrix {
	const tokens, width = 1024, 192
	h := newMatrix(x.cols, x.cols)
	for first := 0; first < x.rows && m.err == nil; first += tokens {
		t := x.band(first, min(first+tokens, x.rows)).transposed()
		for lo := 0; lo < t.rows; lo += width {
			hi := min(lo+width, t.rows)
			m.addProduct(h.band(lo, t.rows).strip(lo, hi), t.band(lo, t.rows), t.band(lo, hi), 1)
		}
	}
	return h
}

// damping returns the share of a typical diagonal that is added to each. Fewer tokens tell less of how columns go together.
func damping(x matrix) float32 { return 0.01 + float32(x.cols)/float32(2*x.rows) }

// hessian factors xᵀx + damp × the median of its diagonal. The mean would follow the few huge inputs that most models have.
func (m *machine) hessian(x matrix, damp float32) hessian {
	k, gram := x.cols, m.gram(x)
	h := hessian{order: make([]int, k), costs: make([]float32, k)}
	diagonal := func(j int) float32 { return gram.row(j)[j] }
	for j := range h.order {
		if h.order[j] = j; !minmax.Finite(diagonal(j)) {
			m.fail(errNotFinite)
		}
	}
	slices.SortStableFunc(h.order, func(a, b int) int { return cmp.Compare(diagonal(a), diagonal(b)) })
	floor := damp * max(diagonal(h.order[k/2]), 1e-8*diagonal(h.order[k-1]), 1e-20)
	l, sizes := newMatrix(k, k), make([]float32, k)
	// Each column also gets a share of its own diagonal, which is raised until the sums' rounding does no harm.
	for own := float32(1e-4); m.err == nil; own *= 10 {
		for i, column := range h.order {
			sizes[i] = float32(math.Sqrt(float64((1+own)*diagonal(column) + floor)))
		}
		eachRow(l, func(i int, row []float32) {
			for j, b := range h.order[:i] {
				row[j] = gram.row(max(h.order[i], b))[min(h.order[i], b)] / (sizes[i] * sizes[j])
			}
			row[i] = 1
		})
		if m.cholesky(l) {
			break
		} else if own > 1 {
			m.fail(errNotFinite)
		}
	}
	h.carry = l.transposed()
	eachRow(h.carry, func(j int, row []float32) {
		pivot := row[j] * sizes[j]
		for i := j + 1; i < k; i++ {
			row[i] *= sizes[i] / pivot
		}
		h.costs[h.order[j]] = pivot * pivot / float32(x.rows)
	})
	return h
}

// cholesky replaces the lower triangle of a by L, where a = L·Lᵀ, and reports whether a is positive definite.
// gonum factors the blocks on the diagonal, and the device does the products, which are nearly all of the work.
func (m *machine) cholesky(a matrix) bool {
	const width = 96
	for lo := 0; lo < a.rows && m.err == nil; lo += width {
		hi := min(lo+width, a.rows)
		n, panel := hi-lo, a.band(lo, a.rows).strip(lo, hi)
		m.addProduct(panel, a.band(lo, a.rows).strip(0, lo), a.band(lo, hi).strip(0, lo), -1)
		block := mat.NewSymDense(n, nil)
		for i := range n {
			for j, v := range panel.row(i)[:i+1] {
				block.SetSym(i, j, float64(v))
			}
		}
		var factor mat.Cholesky
		var l, inverse mat.TriDense
		if !factor.Factorize(block) {
			return false
		}
		if factor.LTo(&l); inverse.InverseTri(&l) != nil {
			return false
		}
		solve := newMatrix(n, n)
		for i := range n {
			for j := range n {
				panel.row(i)[j], solve.row(i)[j] = float32(l.At(i, j)), float32(inverse.At(i, j))
			}
		}
		below := panel.band(n, panel.rows)
		below.set(m.product(below, solve))
	}
	return true
}
