package search

import "math"

// strands is how many interleaved parts a sum is kept in, so that a vector unit can add to all at once.
const strands = 4

// moments is the range of some values, and Σ w, Σ w x and Σ w x².
type moments struct {
	lo, hi     [strands]float32
	w, wx, wxx [strands]float64
}

var noMoments = moments{
	lo: [strands]float32{math.MaxFloat32, math.MaxFloat32, math.MaxFloat32, math.MaxFloat32},
	hi: [strands]float32{-math.MaxFloat32, -math.MaxFloat32, -math.MaxFloat32, -math.MaxFloat32},
}

// addGo takes in finite values. It defines add, which gives the same bits.
func (m *moments) addGo(x, w []float32) {
	for i, v := range x {
		s := i % strands
		if v < m.lo[s] {
			m.lo[s] = v
		}
		if v > m.hi[s] {
			m.hi[s] = v
		}
		wx := float64(float64(w[i]) * float64(v))
		m.w[s], m.wx[s], m.wxx[s] = m.w[s]+float64(w[i]), m.wx[s]+wx, m.wxx[s]+float64(wx*float64(v))
	}
}

func total(s *[strands]float64) float64 { return (s[0] + s[1]) + (s[2] + s[3]) }
