package weights

import (
	"cmp"
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// sorted returns m with the columns of each group side by side, and the column of m that each one is.
// The order is nil if none moves. Groups of unequal sizes are cut into equal ones that repeat their scales.
func (m *matrix) sorted() (*matrix, []int32) {
	if m.groups == nil {
		return m, nil
	}
	l := m.layout()
	sizes, ranked := make([]int, l.Grid.Cols), make([]int, l.Grid.Cols)
	for _, g := range m.groups {
		sizes[g]++
	}
	for g := range ranked {
		ranked[g] = g
	}
	// The shortest goes last, where a block may be partial.
	slices.SortStableFunc(ranked, func(a, b int) int { return cmp.Compare(sizes[b], sizes[a]) })
	next, start, width := make([]int, len(sizes)), 0, 0
	for _, g := range ranked {
		if next[g], start = start, start+sizes[g]; start < m.cols {
			width = gcd(width, start)
		}
	}
	order := make([]int32, m.cols)
	for col, g := range m.groups {
		order[next[g]] = int32(col)
		next[g]++
	}
	picks := make([]int, codec.CeilDiv(m.cols, cmp.Or(width, m.cols)))
	for i := range picks {
		picks[i] = int(m.groups[order[i*width]])
	}

	out := m.remap(func(p plane, size int) plane {
		if len(picks) == len(sizes) && width == l.Block.Cols && slices.IsSorted(picks) && slices.Min(sizes) > 0 {
			return p
		}
		return rewrite(p, len(sizes)*size, func(dst, src []byte) {
			for i, g := range picks {
				copy(dst[i*size:][:size], src[g*size:])
			}
		})
	})
	if out.groups = nil; len(sizes) > 1 {
		out.format.Block.Cols = width
	}
	if slices.IsSorted(order) {
		return out, nil
	}
	bits := m.format.Code.Bits()
	out.codes = rewrite(m.codes, l.RowBytes, func(dst, src []byte) { gather(dst, src, order, bits) })
	return out, order
}

// rewrite passes each row of p, which has stride bytes, through f. One more byte can be read after the row.
func rewrite(p plane, stride int, f func(dst, src []byte)) plane {
	return func(dst []byte, lo, hi int) error {
		src := make([]byte, (hi-lo)*stride+1)
		err, size := p(src[:len(src)-1], lo, hi), len(dst)/(hi-lo)
		for row := range hi - lo {
			f(dst[row*size:][:size], src[row*stride:])
		}
		return err
	}
}

// unsorted gives the values of sorted columns in their first order, which no packed format can hold.
type unsorted struct {
	packed *matrix
	order  []int32
}

func (u unsorted) Describe() (tensor.Format, []int) {
	return tensor.Format{Code: u.packed.format.Model}, []int{u.packed.rows, u.packed.cols}
}

func (u unsorted) ReadRows(lo, hi int) (*tensor.Tensor, error) {
	start := lo - lo%slab.Step(u.packed.layout(), 1)
	part, err := u.packed.ReadRows(start, hi)
	if err != nil {
		return nil, err
	}
	values, err := part.Float32()
	if err != nil {
		return nil, err
	}
	was := make([]float32, u.packed.cols)
	for row := range slices.Chunk(values, u.packed.cols) {
		copy(was, row)
		for i, col := range u.order {
			row[col] = was[i]
		}
	}
	if part, err = tensor.FromFloat32(values, hi-start, u.packed.cols).Cast(u.packed.format.Model); err != nil {
		return nil, err
	}
	return part.ReadRows(lo-start, hi-start)
}
