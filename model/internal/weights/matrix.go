package weights

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"sync/atomic"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/parallel"
	"github.com/vkquant/vkquant/tensor"
)

// plane writes rows lo to hi−1 of one plane of a tensor to dst, which is zeroed. Calls may be concurrent.
type plane func(dst []byte, lo, hi int) error

// matrix is quantized weights that are repacked as they are read.
type matrix struct {
	format     tensor.Format
	rows, cols int
	// codes counts rows of the matrix, and the others count rows of blocks.
	codes, scales, zeros plane
	// groups, if set, is each column's group, where that does not follow from its place. See sorted.
	groups []int32
	// release lets go of the file's pages once rows lo to hi−1 have been read.
	release func(lo, hi int)
}

func (m *matrix) Describe() (tensor.Format, []int) { return m.format, []int{m.rows, m.cols} }

func (m *matrix) layout() tensor.Layout {
	l, _ := m.format.Layout(m.rows, m.cols) // which the file checks
	return l
}

func (m *matrix) ReadRows(lo, hi int) (*tensor.Tensor, error) {
	l := m.layout()
	if lo < 0 || hi < lo || hi > m.rows || l.Grid.Rows > 1 && lo < hi && lo%l.Block.Rows != 0 {
		return nil, fmt.Errorf("cannot read rows %d to %d of a %v tensor of %d rows", lo, hi, m.format, m.rows)
	}
	part, err := tensor.New(m.format, hi-lo, m.cols)
	if err != nil || lo == hi {
		return part, err
	}
	if err := m.fill(part, lo, parallel.Ranges); err != nil {
		return nil, err
	}
	return part, nil
}

// FillRows keeps to one goroutine, since its callers have their own.
func (m *matrix) FillRows(dst *tensor.Tensor, first int) error {
	clear(dst.Data)
	clear(dst.Scales)
	clear(dst.Zeros)
	return m.fill(dst, first, func(n, _ int, body func(lo, hi int) error) error { return body(0, n) })
}

func (m *matrix) fill(part *tensor.Tensor, lo int, ranges func(n, cost int, body func(lo, hi int) error) error) error {
	l, hi := m.layout(), lo+part.Shape[0]
	defer m.release(lo, hi)
	// Bands of 16 rows use whole cache lines of the layouts that store columns.
	const band = 16
	err := ranges(codec.CeilDiv(hi-lo, band), band*m.cols/4, func(a, b int) error {
		a, b = a*band, min(b*band, hi-lo)
		return m.codes(part.Data[a*l.RowBytes:b*l.RowBytes], lo+a, lo+b)
	})
	first, end := lo/l.Block.Rows, codec.CeilDiv(hi, l.Block.Rows)
	err = cmp.Or(err, m.scales(part.Scales, first, end), finite(part.Scales, m.format.Scale, "a scale"))
	if m.format.Shift != tensor.Symmetric {
		err = cmp.Or(err, m.zeros(part.Zeros, first, end))
	}
	if m.format.Shift == tensor.Offset {
		err = cmp.Or(err, finite(part.Zeros, m.format.Scale, "an offset"))
	}
	if err != nil {
		return fmt.Errorf("rows %d to %d: %w", lo, hi-1, err)
	}
	return nil
}

// finite looks for an exponent of all ones, which lies in the last two bytes of each type.
func finite(data []byte, d tensor.DType, what string) error {
	exponent, step := uint16(0x7F80), d.Bits()/16
	if d == tensor.F16 {
		exponent = 0x7C00
	}
	// Adding one to such an exponent carries into the sign.
	each := [...]uint64{1: 0x0001000100010001, 2: 0x0001000000010000}[step]
	for mask, one := each*uint64(exponent), each*uint64(exponent&-exponent); len(data) >= 8; data = data[8:] {
		if (binary.LittleEndian.Uint64(data)&mask+one)&(each<<15) != 0 {
			break
		}
	}
	halves := codec.View[uint16](data)
	for i := step - 1; i < len(halves); i += step {
		if halves[i]&exponent == exponent {
			return fmt.Errorf("%s is NaN or infinite", what)
		}
	}
	return nil
}

// remap returns m with its scales and zero points passed through f, which is told the size of an element.
func (m *matrix) remap(f func(p plane, size int) plane) *matrix {
	out, size := *m, m.format.Scale.Bits()/8
	if out.scales = f(m.scales, size); m.format.Shift == tensor.ZeroPoint {
		size = 1
	}
	out.zeros = f(m.zeros, size)
	return &out
}

// window returns count rows from first on. Where that cuts a block, the blocks become shorter and repeat their scales.
func (m *matrix) window(first, count int) *matrix {
	l := m.layout()
	height := gcd(l.Block.Rows, first)
	if l.Grid.Rows == 1 {
		height = l.Block.Rows
	}
	out := m.remap(func(p plane, size int) plane {
		if height == l.Block.Rows {
			return func(dst []byte, lo, hi int) error { return p(dst, first/height+lo, first/height+hi) }
		}
		return eachRow(func(dst []byte, row int) error {
			row = (first + row*height) / l.Block.Rows
			return p(dst[:l.Grid.Cols*size], row, row+1)
		})
	})
	if out.rows = count; height != l.Block.Rows {
		out.format.Block.Rows = height
	}
	out.codes = func(dst []byte, lo, hi int) error { return m.codes(dst, first+lo, first+hi) }
	out.release = func(lo, hi int) { m.release(first+lo, first+hi) }
	return out
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// eachRow is a plane that is written a row at a time.
func eachRow(write func(dst []byte, row int) error) plane {
	return func(dst []byte, lo, hi int) error {
		size := len(dst) / (hi - lo)
		for row := lo; row < hi; row++ {
			if err := write(dst[(row-lo)*size:][:size], row); err != nil {
				return err
			}
		}
		return nil
	}
}

// releaseRows lets go of rows of a row-major tensor.
func (m *module) releaseRows(data []byte) func(lo, hi int) {
	stride := len(data) / m.rows
	return func(lo, hi int) { m.file.Release(data[lo*stride : hi*stride]) }
}

// releaseColumns lets go of a column-major tensor once as many rows have been read as it has, and after its last one,
// since every slab reads from most of its pages.
func (m *module) releaseColumns(data []byte) func(lo, hi int) {
	var read atomic.Int64
	return func(lo, hi int) {
		if read.Add(int64(hi-lo))%int64(m.rows) == 0 || hi == m.rows {
			m.file.Release(data)
		}
	}
}
