package kernel

import (
	"math"
	"testing"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/tensor"
)

const ulp = 0x1p-23

func TestVectorsMatchTheirTwins(t *testing.T) {
	twins(t, "arithmetic", 0, 0, func(s *Set, r *trial) {
		n := 1 + r.IntN(40)
		s.Add(r.small(n), r.wild(n), r.wild(n))
		s.Mul(r.small(n), r.wild(n), r.wild(n))
		s.Scale(r.small(n), r.wild(n), 0.3)
		s.Blend(r.small(n), r.normal(n, 1), r.normal(n, 1), 0.3, 0.25)
		s.Normalize(r.small(n), r.wild(n), r.normal(n, 1), 0.1, 0.7)
		s.Rotate(r.small(2*n), r.normal(2*n, 1), r.powers(2*n))
		r.result(float32(s.Sum(r.small(n))), float32(s.Squares(r.small(n), 0.5)))
	})
	twins(t, "search", 0, 0, func(s *Set, r *trial) {
		for _, x := range [][]float32{r.wild(1 + r.IntN(40)), r.small(1 + r.IntN(40)), r.values(1+r.IntN(9), func(i int) float32 { return float32(i - 20) })} {
			below, above := s.Range(x)
			r.result(s.Max(x)+0, float32(s.Index(x, s.Max(x))), float32(s.Index(x, 0)), below, above)
		}
	})
	twins(t, "silu and soft cap", 4*ulp, 1e-29, func(s *Set, r *trial) {
		n := 1 + r.IntN(40)
		for _, x := range [][]float32{r.normal(n, 3), r.normal(n, 60), r.wild(n)} {
			s.SiLU(r.small(n), x, 0)
			s.SoftCap(r.small(n), x, 30)
		}
	})
	// Rounding GELU's cubic leaves an error that is small beside x, though not beside its tiny results.
	twins(t, "gelu", 4*ulp, 0.25, func(s *Set, r *trial) {
		n := 1 + r.IntN(40)
		for _, x := range [][]float32{r.normal(n, 3), r.normal(n, 60), r.wild(n)} {
			s.GELU(r.small(n), x, 0)
		}
	})
	// The error is at most 10⁻⁷ of x, which is below 6 wherever the tail counts.
	twins(t, "exact gelu", 4*ulp, 1, func(s *Set, r *trial) {
		n := 1 + r.IntN(40)
		for _, x := range [][]float32{r.normal(n, 3), r.normal(n, 60), r.wild(n)} {
			s.ExactGELU(r.small(n), x, 0)
		}
	})
	twins(t, "exp", 4*ulp, 1e-30, func(s *Set, r *trial) {
		x := r.normal(1+r.IntN(40), []float64{1, 30, 1e30}[r.IntN(3)])
		if r.IntN(4) == 0 {
			x[0] = float32([]float64{math.NaN(), math.Inf(-1)}[r.IntN(2)])
		}
		r.result(s.Exp(x, max(0, maximum(x))))
	})
}

func TestEncodersMatchTheirTwins(t *testing.T) {
	twins(t, "groups", 0, 0, func(s *Set, r *trial) {
		groups := 1 + r.IntN(4)
		s.QuantizeGroups(r.bytes(groups*Block, 0xFF), r.small(groups), r.wild(groups*Block))
	})
	twins(t, "int8", 0, 0, func(s *Set, r *trial) {
		n := 1 + r.IntN(40)
		x := r.values(n, func(int) float32 { return float32(r.IntN(1100)-550) / 8 })
		s.EncodeInt8(r.bytes(n, 0xFF), x, []float32{4, 4, 1e9, 1e38}[r.IntN(4)], float32(r.IntN(256)-128), float32(r.IntN(2)-128))
	})
	for _, code := range []tensor.DType{tensor.E4M3, tensor.E5M2, tensor.F16} {
		twins(t, code.String(), 0, 0, func(s *Set, r *trial) {
			n := 1 + r.IntN(200)
			dst := r.bytes(n*code.Bits()/8, 0xFF)
			s.Encode[code](dst, r.wild(n), []float32{1, 1, 0.37, 1000}[r.IntN(4)])
			for i := 0; i < n && code == tensor.F16; i++ {
				if halves := codec.View[uint16](dst); halves[i]&0x7FFF > 0x7C00 {
					halves[i] = 0x7E00 // Go leaves a NaN's payload open
				}
			}
		})
	}
}
