package kernel

import (
	"math"
	"testing"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// edges returns values of which many are equal, or special to some verb.
func (r *trial) edges(n int) []float32 {
	list := []float64{0, math.Copysign(0, -1), 1, -1, 2, -3, 0.5, -2.5, 0x1p31, -0x1p31, 1e-40, 88.6, -100, math.Inf(1), math.Inf(-1), math.NaN()}
	return r.values(n, func(int) float32 { return float32(list[r.IntN(len(list))]) })
}

// words returns int16 within ±limit. In some trials all are at one end.
func (r *trial) words(n, limit int) []int16 {
	words, mode := make([]int16, n), r.IntN(6)
	for i := range words {
		words[i] = int16([]int{limit, -limit, r.IntN(2*limit+1) - limit}[min(mode, 2)])
	}
	return codec.View[int16](r.block(codec.Bytes(words), false))
}

// ints returns any int32, which are compared by their bits.
func (r *trial) ints(n int) []float32 { return codec.View[float32](r.bytes(4*n, 0xFF)) }

// apply runs a verb on each kind of data. Now and then an operand is repeated.
func (r *trial) apply(verb Verb, result func(n int) []float32) {
	for _, data := range []func(int) []float32{r.wild, r.edges, func(n int) []float32 { return r.normal(n, 3) }} {
		n := 1 + r.IntN(80)
		operand := func() []float32 { return data([]int{1, n, n, n}[r.IntN(4)]) }
		verb(result(n), operand(), operand(), operand())
	}
}

func TestVerbsMatchTheirTwins(t *testing.T) {
	// The floors are sizes of result below which the error is absolute.
	inexact := map[ir.Verb][2]float64{
		ir.Exp: {ulp, 0x1p-126}, ir.Log: {ulp, 0}, ir.Power: {ulp, 0x1p-126}, ir.Tanh: {4 * ulp, 1e-29}, ir.Erf: {4 * ulp, 1e-29}, ir.Sigmoid: {4 * ulp, 1e-29},
	}
	for v := ir.Negate; v <= ir.Choose; v++ {
		if v != ir.Rounded {
			twins(t, v.String(), inexact[v][0], inexact[v][1], func(s *Set, r *trial) { r.apply(s.Verbs[v], r.small) })
		}
	}
	for code := tensor.E4M3; code <= tensor.BF16; code++ {
		twins(t, code.String(), 0, 0, func(s *Set, r *trial) { r.apply(s.Round[code], r.small) })
	}
	twins(t, "int32", 0, 0, func(s *Set, r *trial) {
		r.apply(s.ToInt, r.ints)
		r.apply(s.FromInt, r.small)
		s.Verbs[ir.Through](r.ints(41), r.ints(1), nil, nil)
	})
}

func TestGridsMatchTheirTwins(t *testing.T) {
	twins(t, "grids", 0, 0, func(s *Set, r *trial) {
		g := Grid{Rows: 1 + r.IntN(20), Cols: 1 + r.IntN(20)}
		g.DstStride, g.SrcStride = (g.Cols+r.IntN(3))*r.IntN(2), g.Cols+r.IntN(3)
		to, from := (g.Rows-1)*g.DstStride+g.Cols, (g.Rows-1)*g.SrcStride+g.Cols
		for how := ir.Sum; how <= ir.Least; how++ {
			s.Combine[how](r.edges(to), r.edges(from), g)
		}
		s.MulAdd(r.small(to), r.small(from), r.small(g.Cols), g)
		s.Rescale(r.small(to), r.wild(from), r.normal(g.Cols, 1), r.normal(g.Cols, 1), g)
		s.RescaleInts(r.small(to), r.ints(from), r.normal(g.Cols, 1), r.normal(g.Cols, 1), g)
		g.DstStride = g.Rows + r.IntN(3)
		s.Flip(r.ints((g.Cols-1)*g.DstStride+g.Rows), r.ints(from), g)
		r.result(s.Min(r.wild(from))+0, s.Min(r.powers(g.Cols)))
	})
}

func TestWordsMatchTheirTwins(t *testing.T) {
	twins(t, "codes", 0, 0, func(s *Set, r *trial) {
		n, zero := 1+r.IntN(80), r.IntN(256)-128
		for _, x := range [][]float32{r.edges(n), r.values(n, func(int) float32 { return float32(r.IntN(1100)-550) * 0.15 })} {
			s.EncodeSteps(r.bytes(n, 0xFF), x, 0.3, float32(zero), float32(-r.IntN(129)), float32(r.IntN(128)))
		}
		s.DecodeSteps(r.small(n), r.bytes(n, 0xFF), 0.3, float32(zero))
		s.Centre(r.words(n, 9), r.bytes(n, 0xFF), zero)
	})
	twins(t, "products", 0, 0, func(s *Set, r *trial) {
		tokens, k, stride := 1+r.IntN(14), 1+r.IntN(11), Lanes+r.IntN(3)
		size := (tokens-1)*stride + Lanes
		s.GemmInt32(r.ints(size), r.ints(k*Lanes), r.ints(tokens*(k+1)), tokens, k, stride, k+1)
		runs := r.Perm(5)[:1+r.IntN(3)]
		s.SumWords(r.ints(size), r.words(len(runs)*k*2*Lanes, 2295), r.words(19+4+2*k, 1020), r.words(r.IntN(200), 1), r.Perm(20)[:tokens], runs, k, stride)
	})
	twins(t, "bands", 0, 0, func(s *Set, r *trial) {
		tokens, quads, lanes, runs := 1+r.IntN(14), 1+r.IntN(11), Lanes*(1+r.IntN(BandPanels)), r.Perm(5)[:1+r.IntN(3)]
		s.SumBand(r.ints(tokens*(lanes+1)-1), ints(r.ints(lanes)), r.bytes(len(runs)*quads*4*lanes, 0xFF), r.bytes(19+4+4*quads, 0xFF), r.Perm(20)[:tokens], runs, quads, lanes+1)
	})
	twins(t, "tiles", 0, 0, func(s *Set, r *trial) {
		tiles, channels, stride := 1+r.IntN(3), Lanes*(1+r.IntN(2)), Lanes+r.IntN(3)
		s.SpreadTiles(r.words(TilePoints*(tiles*channels+1), 9), r.words(4+19*channels, 255), r.Perm(5)[:tiles], channels, 5*channels, tiles*channels+1)
		s.GatherTiles(r.ints((4*tiles-1)*stride+Lanes), r.ints(tiles*TilePoints*Lanes), tiles, stride)
	})
}
