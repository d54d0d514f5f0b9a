// Package random makes seeded weights, quickly and a piece at a time.
package random

import (
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/tensor"
)

// deviation is what transformers gives fresh weights.
const deviation = 0.02

// Normal looks values up, so that one draw of 64 bits makes five of them.
type Normal struct{ quantiles [1 << 12]uint16 }

// NewNormal returns the distribution of fresh weights.
func NewNormal() *Normal {
	n := &Normal{}
	for i := range n.quantiles {
		p := (float64(i) + 0.5) / float64(len(n.quantiles))
		n.quantiles[i] = codec.ToBF16(float32(deviation * math.Sqrt2 * math.Erfinv(2*p-1)))
	}
	return n
}

// Source returns a bf16 tensor whose values depend only on the seed and their row.
func (n *Normal) Source(seed uint64, shape ...int) tensor.Source { return &source{n, seed, shape} }

type source struct {
	*Normal
	seed  uint64
	shape []int
}

func (s *source) Describe() (tensor.Format, []int) { return tensor.Format{Code: tensor.BF16}, s.shape }

func (s *source) ReadRows(lo, hi int) (*tensor.Tensor, error) {
	format, _ := s.Describe()
	l, err := format.Layout(s.shape...)
	if err != nil {
		return nil, err
	}
	if lo < 0 || hi < lo || hi > l.Rows {
		return nil, fmt.Errorf("rows %d to %d are outside a tensor of %d rows", lo, hi, l.Rows)
	}
	part, err := tensor.New(format, hi-lo, l.Cols)
	for r := lo; err == nil && r < hi; r++ {
		s.fill(codec.View[uint16](part.Data)[(r-lo)*l.Cols:][:l.Cols], rand.NewPCG(s.seed, uint64(r)))
	}
	return part, err
}

func (n *Normal) fill(row []uint16, source *rand.PCG) {
	for i := 0; i < len(row); {
		bits := source.Uint64()
		for end := min(i+5, len(row)); i < end; i++ {
			row[i], bits = n.quantiles[bits%uint64(len(n.quantiles))], bits>>12
		}
	}
}
