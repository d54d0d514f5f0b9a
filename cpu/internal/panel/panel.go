// Package panel keeps a weight matrix in the order that the kernels read: panels of kernel.Lanes interleaved rows,
// still packed. docs/cpu.md draws it.
package panel

import (
	"fmt"

	"github.com/vkquant/vkquant/cpu/internal/kernel"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/tensor"
)

// Matrix is a repacked matrix. Integer codes and zero points are stored plus 2ᵇ⁻¹, which makes them unsigned.
// NL4 keeps its indices, and has the zero point 128.
type Matrix struct {
	Format tensor.Format
	Layout tensor.Layout
	Panels int
	// HasNaN reports e4m3's NaN among the codes.
	HasNaN bool

	// The sizes of a panel in each plane. A symmetric matrix has one set of zero points, and 0 here.
	panelBytes, scaleBytes, zeroBytes int
	// band is the number of consecutive panels that lie in the same blocks, and so share their scales.
	band                 int
	codes, scales, zeros []byte
}

// New returns a matrix that has no memory yet.
func New(format tensor.Format, l tensor.Layout) (*Matrix, error) {
	if !format.Quantized() && !format.Code.IsFloat() {
		return nil, fmt.Errorf("weights must be floats or quantized codes, not %v", format)
	}
	m := &Matrix{Format: format, Layout: l, Panels: codec.CeilDiv(l.Rows, kernel.Lanes), band: 1}
	cols := l.Cols
	if kernel.Integer(format.Code) {
		cols = codec.RoundUp(cols, kernel.Block)
	}
	m.panelBytes = kernel.Lanes * cols * format.Code.Bits() / 8
	if l.Grid.Rows > 0 {
		m.scaleBytes, m.zeroBytes = kernel.Lanes*(l.ScaleBytes/l.Grid.Rows), kernel.Lanes*(l.ZeroBytes/l.Grid.Rows)
	}
	if l.Grid.Rows <= 1 {
		m.band = max(m.Panels, 1)
	} else if l.Block.Rows%kernel.Lanes == 0 {
		m.band = l.Block.Rows / kernel.Lanes
	}
	return m, nil
}

func (m *Matrix) planes() (codes, scales, zeros int) {
	bands := codec.CeilDiv(m.Panels, m.band)
	if kernel.Integer(m.Format.Code) {
		zeros = max(bands*m.zeroBytes, kernel.Lanes)
	}
	return m.Panels * m.panelBytes, bands * m.scaleBytes, zeros
}

// Bytes returns the memory that the matrix needs.
func (m *Matrix) Bytes() int {
	codes, scales, zeros := m.planes()
	return codes + scales + zeros
}

// PanelBytes returns the size of a panel's codes.
func (m *Matrix) PanelBytes() int { return m.panelBytes }

// Codes returns a panel's codes.
func (m *Matrix) Codes(panel int) []byte { return m.codes[panel*m.panelBytes:][:m.panelBytes] }

// Planes returns a panel's scales, and its zero points or offsets, from its first group on.
func (m *Matrix) Planes(panel int) (scales, zeros []byte) {
	if m.band > 1 {
		panel /= m.band
	}
	return m.scales[panel*m.scaleBytes:], m.zeros[panel*m.zeroBytes:]
}

// Affines decodes count of a panel's groups, each to a kernel.Affine that lies stride values after the last in dst.
// With a step of 1 they are consecutive groups, and with 0 the same one.
func (m *Matrix) Affines(set *kernel.Set, dst []float32, panel, group, count, step, stride int) {
	scales, zeros := m.Planes(panel)
	switch m.factors(set, dst, scales, group, count, step, stride); {
	case m.Format.Shift == tensor.Offset:
		m.factors(set, dst[kernel.Lanes:], zeros, group, count, step, stride)
	case m.Format.Shift == tensor.ZeroPoint:
		set.Decode[tensor.Int8](dst[kernel.Lanes:], zeros[group*kernel.Lanes:], count, kernel.Lanes, stride, step*kernel.Lanes)
	case len(zeros) > 0:
		set.Decode[tensor.Int8](dst[kernel.Lanes:], zeros, count, kernel.Lanes, stride, 0)
	}
}

func (m *Matrix) factors(set *kernel.Set, dst []float32, plane []byte, group, count, step, stride int) {
	super := m.Format.Super
	if super == 0 {
		size := kernel.Lanes * m.Format.Scale.Bits() / 8
		set.Decode[m.Format.Scale](dst, plane[group*size:], count, kernel.Lanes, stride, step*size)
		return
	}
	for i, run := 0, count; i < count; i += run {
		if step > 0 {
			run = min(count-i, super-(group+i)%super)
		}
		shared, own := kernel.Place(super, group+i)
		set.DecodeSuper(dst[i*stride:], plane[shared:], plane[own:], run, stride, step*kernel.Lanes)
	}
}

// Row dequantizes a row into dst, rounding to the model's type.
func (m *Matrix) Row(dst []float32, row int) {
	f, cols, lane := m.Format, m.Layout.Cols, row%kernel.Lanes
	codes, bits, table := m.Codes(row/kernel.Lanes), f.Code.Bits(), codec.NL4()
	for c := range dst[:cols] {
		if !kernel.Integer(f.Code) {
			dst[c] = kernel.Value(f.Code, codes, c*kernel.Lanes+lane)
		} else if code := kernel.Code(bits, codes[c/kernel.Block*bits*kernel.Line:], lane, c%kernel.Block); f.Code == tensor.NL4 {
			dst[c] = float32(table[code])
		} else {
			dst[c] = float32(code)
		}
	}
	scales, zeros := m.Planes(row / kernel.Lanes)
	for g, width := 0, m.Layout.Block.Cols; g < m.Layout.Grid.Cols; g++ {
		values, scale := dst[g*width:min((g+1)*width, cols)], kernel.Factor(f.Scale, f.Super, scales, g, lane)
		var zero float32
		if f.Shift == tensor.ZeroPoint {
			zero = float32(zeros[g*kernel.Lanes+lane])
		} else if f.Shift == tensor.Symmetric && f.Code.IsInt() {
			zero = float32(m.bias())
		}
		for c, code := range values {
			values[c] = f.Model.Round(float32((code - zero) * scale))
		}
		if f.Shift == tensor.Offset {
			offset := kernel.Factor(f.Scale, f.Super, zeros, g, lane)
			for c, v := range values {
				values[c] = f.Model.Round(v + offset)
			}
		}
	}
}
