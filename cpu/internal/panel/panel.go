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
type Matrix struct {
	Format tensor.Format
	Layout tensor.Layout
	Panels int
	// ScaleStep and ZeroStep are the bytes from one group's scales and zero points to the next group's.
	// A symmetric matrix has one set of zero points, and a step of 0.
	ScaleStep, ZeroStep int
	// HasNaN reports e4m3's NaN among the codes.
	HasNaN bool

	panelBytes int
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
	if format.Code.IsInt() {
		cols = codec.RoundUp(cols, kernel.Block)
	}
	m.panelBytes = kernel.Lanes * cols * format.Code.Bits() / 8
	m.ScaleStep = kernel.Lanes * format.Scale.Bits() / 8
	if format.Shift == tensor.ZeroPoint {
		m.ZeroStep = kernel.Lanes
	}
	if l.Grid.Rows <= 1 {
		m.band = max(m.Panels, 1)
	} else if l.Block.Rows%kernel.Lanes == 0 {
		m.band = l.Block.Rows / kernel.Lanes
	}
	return m, nil
}

func (m *Matrix) planes() (codes, scales, zeros int) {
	groups := codec.CeilDiv(m.Panels, m.band) * m.Layout.Grid.Cols
	if m.Format.Code.IsInt() {
		zeros = max(groups*m.ZeroStep, kernel.Lanes)
	}
	return m.Panels * m.panelBytes, groups * m.ScaleStep, zeros
}

// Bytes returns the memory that the matrix needs.
func (m *Matrix) Bytes() int {
	codes, scales, zeros := m.planes()
	return codes + scales + zeros
}

// Codes returns a panel's codes.
func (m *Matrix) Codes(panel int) []byte { return m.codes[panel*m.panelBytes:][:m.panelBytes] }

// Affines returns a panel's scales and zero points, from its first group on.
func (m *Matrix) Affines(panel int) (scales, zeros []byte) {
	if m.band > 1 {
		panel /= m.band
	}
	first := panel * m.Layout.Grid.Cols
	return m.scales[first*m.ScaleStep:], m.zeros[first*m.ZeroStep:]
}

// Row dequantizes a row into dst, rounding to the model's type.
func (m *Matrix) Row(dst []float32, row int) {
	code, cols, lane := m.Format.Code, m.Layout.Cols, row%kernel.Lanes
	codes, bits := m.Codes(row/kernel.Lanes), code.Bits()
	for c := range dst[:cols] {
		if code.IsInt() {
			dst[c] = float32(kernel.Code(bits, codes[c/kernel.Block*bits*kernel.Line:], lane, c%kernel.Block))
		} else {
			dst[c] = kernel.Value(code, codes, c*kernel.Lanes+lane)
		}
	}
	scales, zeros := m.Affines(row / kernel.Lanes)
	for g, width := 0, m.Layout.Block.Cols; g < m.Layout.Grid.Cols; g++ {
		scale, zero := kernel.Value(m.Format.Scale, scales, g*kernel.Lanes+lane), float32(0)
		if code.IsInt() {
			zero = float32(zeros[g*m.ZeroStep+lane])
		}
		for c := g * width; c < min((g+1)*width, cols); c++ {
			dst[c] = m.Format.Model.Round((dst[c] - zero) * scale)
		}
	}
}
