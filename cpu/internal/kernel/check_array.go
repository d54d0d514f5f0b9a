package kernel

import (
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

func (r sample) words(n int) []int16 {
	words := make([]int16, n)
	for i := range words {
		words[i] = int16(r.IntN(9) - 4)
	}
	return words
}

// integers returns small int32.
func (r sample) integers(n int) []float32 {
	words := make([]float32, n)
	unary(Truncate)(words, r.floats(n), nil, nil)
	return words
}

func valuesOf(integers []float32) []float32 {
	values := make([]float32, len(integers))
	unary(fromInt)(values, integers, nil, nil)
	return values
}

func verbProbe(name string, verb func(*Set) Verb) probe {
	return probe{name, func(s *Set, r sample) []float32 {
		const n = 37
		dst, a := make([]float32, n), r.floats(n)
		for i := range a {
			a[i] = a[i]*0.3 + 1.3 // which every verb can take
		}
		verb(s)(dst, a, []float32{1.5}, r.floats(n))
		return dst
	}}
}

func arrayProbes() []probe {
	grid, size := Grid{probeTokens, probeTokens, Lanes, Lanes}, Lanes*Lanes
	onGrid := func(name string, run func(s *Set, r sample, dst []float32)) probe {
		return probe{name, func(s *Set, r sample) []float32 {
			dst := r.floats(size)
			run(s, r, dst)
			return dst
		}}
	}
	list := []probe{
		onGrid("MulAdd", func(s *Set, r sample, dst []float32) { s.MulAdd(dst, r.floats(size), r.floats(Lanes), grid) }),
		onGrid("Flip", func(s *Set, r sample, dst []float32) { s.Flip(dst, r.floats(size), grid) }),
		onGrid("Rescale", func(s *Set, r sample, dst []float32) { s.Rescale(dst, dst, r.floats(Lanes), r.floats(Lanes), grid) }),
		onGrid("RescaleInts", func(s *Set, r sample, dst []float32) {
			s.RescaleInts(dst, r.integers(size), r.floats(Lanes), r.floats(Lanes), grid)
		}),
		onGrid("Min", func(s *Set, _ sample, dst []float32) { dst[0] = s.Min(dst) }),
		onGrid("ToInt and FromInt", func(s *Set, r sample, dst []float32) {
			words := make([]float32, size)
			s.ToInt(words, r.floats(size), nil, nil)
			s.FromInt(dst, words, nil, nil)
		}),
		onGrid("EncodeSteps and DecodeSteps", func(s *Set, _ sample, dst []float32) {
			codes := make([]byte, 43)
			s.EncodeSteps(codes, dst[:len(codes)], 0.4, 3, -5, 9)
			s.DecodeSteps(dst, codes, 0.5, 1)
		}),
		{"GemmInt32", func(s *Set, r sample) []float32 {
			c := r.integers(size)
			s.GemmInt32(c, r.integers(size), r.integers(size), probeTokens, Lanes, Lanes, Lanes)
			return valuesOf(c)
		}},
		{"SumWords", func(s *Set, r sample) []float32 {
			c, x := make([]float32, 7*Lanes), make([]int16, probeCols)
			s.Centre(x, r.codes(len(x), 8), 3)
			s.SumWords(c, r.words(2*5*2*Lanes), x, nil, []int{0, 3, 4, 9, 11, 20, 30}, []int{0, 13}, 5, Lanes)
			return valuesOf(c)
		}},
		{"SumBand", func(s *Set, r sample) []float32 {
			const lanes = BandPanels * Lanes
			c := make([]float32, 7*lanes)
			s.SumBand(c, ints(r.integers(lanes)), r.codes(2*2*4*lanes, 8), r.codes(probeCols, 8), []int{0, 3, 4, 9, 11, 20, 30}, []int{0, 13}, 2, lanes)
			return valuesOf(c)
		}},
		{"SpreadTiles", func(s *Set, r sample) (values []float32) {
			points := make([]int16, TilePoints*Lanes)
			s.SpreadTiles(points, r.words(len(points)), []int{0}, Lanes, 4*Lanes, Lanes)
			for _, v := range points {
				values = append(values, float32(v))
			}
			return values
		}},
		{"GatherTiles", func(s *Set, r sample) []float32 {
			c := make([]float32, 4*Lanes)
			s.GatherTiles(c, r.integers(TilePoints*Lanes), 1, Lanes)
			return valuesOf(c)
		}},
	}
	for how := ir.Sum; how <= ir.Least; how++ {
		list = append(list, onGrid("Combine for "+how.String(), func(s *Set, r sample, dst []float32) { s.Combine[how](dst, r.floats(size), grid) }))
	}
	for v := ir.Negate; v <= ir.Choose; v++ {
		if v != ir.Rounded {
			list = append(list, verbProbe("the verb "+v.String(), func(s *Set) Verb { return s.Verbs[v] }))
		}
	}
	for code := tensor.E4M3; code <= tensor.BF16; code++ {
		list = append(list, verbProbe("Round for "+code.String(), func(s *Set) Verb { return s.Round[code] }))
	}
	return list
}
