package kernel

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/tensor"
)

// Faulty runs a tier's products, unpackers and hottest vector routines on small seeded data, beside their Go twins.
// It returns the name of the first that differs, or "". It is short, since it guards only against a processor or
// an emulator that computes wrongly. The tests cover far more.
func Faulty(s *Set) string {
	twins := goSet()
	twins.NarrowBits = s.NarrowBits
	for _, p := range slices.Concat(productProbes(), vectorProbes(), arrayProbes()) {
		got, want := p.run(s, newSample()), p.run(&twins, newSample())
		limit := 1e-5 * float64(1+max(span(want)))
		for i, w := range want {
			if !(math.Abs(float64(got[i]-w)) <= limit) {
				return p.name
			}
		}
	}
	return ""
}

// The sizes of the probes: whole tiles of tokens and a remainder, over two blocks.
const probeTokens, probeBlocks, probeCols = 13, 2, 2 * Block

type probe struct {
	name string
	run  func(*Set, sample) []float32
}

// sample makes small whole numbers, so that the order of a sum hardly matters.
type sample struct{ *rand.Rand }

func newSample() sample { return sample{rand.New(rand.NewPCG(1, 2))} }

func (r sample) floats(n int) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(r.IntN(9) - 4)
	}
	return values
}

func (r sample) encoded(code tensor.DType, n int) []byte {
	t, _ := tensor.FromFloat32(r.floats(n)).Cast(code)
	return t.Data
}

func (r sample) codes(n, bits int) []byte {
	codes := make([]byte, n)
	for i := range codes {
		codes[i] = byte(r.IntN(1 << bits))
	}
	return codes
}

// affines have scales, and zero points that suit codes of any width.
func (r sample) affines(n int) []Affine {
	affines := make([]Affine, n)
	for i := range affines {
		affines[i] = Affine{Vector(r.floats(Lanes)), {1, 0, 1}}
	}
	return affines
}

// plane holds a scale or an offset for each Half of the probes' columns.
func (r sample) plane(walk Walk) []byte {
	if walk.Super == 0 {
		return r.encoded(tensor.DType(walk.Scale), probeCols/Half*Lanes)
	}
	return append(r.encoded(tensor.F16, Lanes), r.codes(int(walk.Super)*Lanes, 2)...)
}

func (r sample) records(s *Set, tokens int, walk Walk) []byte {
	x := make([]byte, tokens*probeCols/int(walk.Stretch)*(int(walk.Stretch)+Trailer))
	s.StageNarrow(x, r.codes(tokens*probeCols, 8), []float32{0.5}, 0, int(walk.Stretch))
	return x
}

// walking returns a probe that takes each branch of an integer kernel.
func walking(name string, run func(s *Set, r sample, walk Walk) []float32) probe {
	return probe{name, func(s *Set, r sample) (results []float32) {
		for _, walk := range []Walk{
			{Group: 1, Stretch: Block, Scale: uint8(tensor.F32), Shift: uint8(tensor.ZeroPoint)},
			{Group: 2, Stretch: Block, Scale: uint8(tensor.F16), Shift: uint8(tensor.Symmetric)},
			{Group: 1, Stretch: Half, Scale: uint8(tensor.F16), Shift: uint8(tensor.Offset), Super: 8},
		} {
			results = append(results, run(s, r, walk)...)
		}
		return results
	}}
}

func productProbes() []probe {
	list := []probe{
		walking("GemmNarrow", func(s *Set, r sample, walk Walk) []float32 {
			c, x := make([]Vector, probeTokens), r.records(s, probeTokens, walk)
			s.GemmNarrow(c, r.codes(probeCols*Lanes, s.NarrowBits), r.affines(probeCols/int(walk.Stretch)), x, nil, len(x)/probeTokens, walk)
			return Flat(c)
		}),
		walking("GemmWide", func(s *Set, r sample, walk Walk) []float32 {
			affines, c, w := r.affines(probeCols/int(walk.Stretch)), make([]Vector, probeTokens), make([]int16, probeCols*Lanes)
			x := make([]byte, probeTokens*(2*probeCols+len(affines)*Trailer))
			s.StageWide(x, r.codes(probeTokens*probeCols, 8), []float32{0.5}, 0, int(walk.Stretch), 3)
			s.Widen(w, r.codes(len(w), 8), affines, walk)
			s.GemmWide(c, w, affines, x, nil, len(x)/probeTokens, walk)
			return Flat(c)
		}),
		{"GemmFloat", func(s *Set, r sample) []float32 {
			c := r.floats(probeTokens * Lanes)
			s.GemmFloat(c, r.floats(Block*Lanes), r.floats(probeTokens*Block), (*Vector)(r.floats(Lanes)), r.floats(probeTokens), nil,
				probeTokens, Block, Lanes, Lanes, Block, 1)
			return c
		}},
		{"MatVecOffsets", func(s *Set, r sample) []float32 { return r.twoPanels(s.MatVecOffsets, r.codes(2*probeCols*Lanes, 8)) }},
		{"MatVecFloat for integers", func(s *Set, r sample) []float32 {
			return r.twoPanels(s.MatVecFloat[tensor.Int8], r.codes(2*probeCols*Lanes, 8))
		}},
	}
	for code := range codes {
		switch {
		case Integer(code):
			list = append(list, walking("MatVecInt for "+code.String(), func(s *Set, r sample, walk Walk) []float32 {
				var c Vector
				zeros := r.codes(probeBlocks*Lanes, code.Bits())
				if hasOffsets(walk) {
					zeros = r.plane(walk)
				}
				s.MatVecInt[code](&c, r.codes(probeBlocks*code.Bits()*Line, 8), r.plane(walk), zeros, r.records(s, 1, walk), walk)
				return c[:]
			}))
		case code.IsFloat() || code.IsFloat8():
			list = append(list, probe{"MatVecFloat for " + code.String(), func(s *Set, r sample) []float32 {
				return r.twoPanels(s.MatVecFloat[code], r.encoded(code, 2*probeCols*Lanes))
			}})
		}
	}
	return list
}

func (r sample) twoPanels(product func(c *[2]Vector, w0, w1 []byte, x []float32, affines *[2]Affine, xScale float32), w []byte) []float32 {
	var c [2]Vector
	product(&c, w, w[len(w)/2:], r.floats(probeCols-4), (*[2]Affine)(r.affines(2)), 0.5)
	return Flat(c[:])
}

func unsigned(codes []byte) []float32 {
	values := make([]float32, len(codes))
	decode(tensor.Int8, values, codes, 1, len(codes), 0, 0)
	return values
}

func vectorProbes() []probe {
	activation := func(f func(dst, x []float32, limit float32), r sample) []float32 {
		x := r.floats(37)
		f(x, x, 0)
		return x
	}
	list := []probe{
		{"SiLU", func(s *Set, r sample) []float32 { return activation(s.SiLU, r) }},
		{"GELU", func(s *Set, r sample) []float32 { return activation(s.GELU, r) }},
		{"Exp", func(s *Set, r sample) []float32 {
			x := r.floats(37)
			return append(x, s.Exp(x, s.Max(x)))
		}},
		{"QuantizeGroups", func(s *Set, r sample) []float32 {
			codes, scales := make([]byte, probeCols), make([]float32, probeBlocks)
			s.QuantizeGroups(codes, scales, r.floats(probeCols))
			return unsigned(append(codes, codec.Bytes(scales)...))
		}},
	}
	for code := range codes {
		switch {
		case Integer(code) && code != tensor.Int8:
			list = append(list, probe{"Unpack for " + code.String(), func(s *Set, r sample) []float32 {
				dst := make([]byte, BlockCodes)
				s.Unpack[code](dst, r.codes(code.Bits()*Line, 8))
				return unsigned(dst)
			}})
		case code.IsFloat() || code.IsFloat8():
			list = append(list, probe{"Decode for " + code.String(), func(s *Set, r sample) []float32 {
				dst := make([]float32, probeCols)
				s.Decode[code](dst, r.encoded(code, probeCols), 1, probeCols, 0, 0)
				return dst
			}})
		}
	}
	return list
}
