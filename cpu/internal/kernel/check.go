package kernel

import (
	"math"
	"math/rand/v2"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/tensor"
)

// Faulty runs a tier's products and hottest vector routines on small seeded data, beside their Go twins. It returns the
// name of the first that differs, or "". It takes about a millisecond, and guards against a processor or an emulator
// that lacks what it advertises. The tests cover far more.
func Faulty(s *Set) string {
	twins := goSet()
	for _, p := range probes() {
		got, want := p.run(s, newSample()), p.run(&twins, newSample())
		for i, w := range want {
			if !(math.Abs(float64(got[i]-w)) <= 1e-5*(math.Abs(float64(w))+1)) {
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

// sample makes small whole numbers, whose sums are exact in any order.
type sample struct{ *rand.Rand }

func newSample() sample { return sample{rand.New(rand.NewPCG(1, 2))} }

func (r sample) floats(n int) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(r.IntN(9) - 4)
	}
	return values
}

func (r sample) codes(n, bits int) []byte {
	codes := make([]byte, n)
	for i := range codes {
		codes[i] = byte(r.IntN(1 << bits))
	}
	return codes
}

func (r sample) records(s *Set, tokens int) []byte {
	x := make([]byte, tokens*probeBlocks*(Block+Trailer))
	s.StageNarrow(x, r.codes(tokens*probeCols, 8), []float32{0.5}, 0, Block)
	return x
}

func probes() []probe {
	walk := Walk{Group: 1, Stretch: Block, Scale: uint8(tensor.F32), Shift: uint8(tensor.ZeroPoint)}
	list := []probe{
		{"GemmNarrow", func(s *Set, r sample) []float32 {
			c, affines := make([]Vector, probeTokens), []Affine{{Vector(r.floats(Lanes))}, {Vector(r.floats(Lanes)), {3, 1}}}
			s.GemmNarrow(c, r.codes(probeBlocks*BlockCodes, 4), affines, r.records(s, probeTokens), nil, probeBlocks*(Block+Trailer), walk)
			return Flat(c)
		}},
		{"GemmFloat", func(s *Set, r sample) []float32 {
			c := r.floats(probeTokens * Lanes)
			s.GemmFloat(c, r.floats(Block*Lanes), r.floats(probeTokens*Block), (*Vector)(r.floats(Lanes)), r.floats(probeTokens), nil,
				probeTokens, Block, Lanes, Lanes, Block, 1)
			return c
		}},
		{"Exp", func(s *Set, r sample) []float32 {
			x := r.floats(37)
			return append(x, s.Exp(x, s.Max(x)))
		}},
		{"SiLU", func(s *Set, r sample) []float32 {
			x := r.floats(37)
			s.SiLU(x, x, 0)
			return x
		}},
		{"QuantizeGroups", func(s *Set, r sample) []float32 {
			codes, values := make([]byte, probeCols), make([]float32, probeCols+probeBlocks)
			s.QuantizeGroups(codes, values[probeCols:], r.floats(probeCols))
			s.Convert(tensor.Int8, values, codes, 1, probeCols, 0, 0)
			return values
		}},
	}
	for code := range codes {
		switch {
		case Integer(code):
			list = append(list, probe{"MatVecInt for " + code.String(), func(s *Set, r sample) []float32 {
				var c Vector
				w, scales := r.codes(probeBlocks*code.Bits()*Line, 8), codec.Bytes(r.floats(probeBlocks*Lanes))
				s.MatVecInt[code](&c, w, scales, r.codes(probeBlocks*Lanes, code.Bits()), r.records(s, 1), walk)
				return c[:]
			}})
		case code.IsFloat() || code.IsFloat8():
			list = append(list, probe{"MatVecFloat for " + code.String(), func(s *Set, r sample) []float32 {
				var c [2]Vector
				w, _ := tensor.FromFloat32(r.floats(9 * Lanes)).Cast(code)
				s.MatVecFloat[code](&c, w.Data, w.Data, r.floats(9), &[2]Affine{{Vector(r.floats(Lanes))}, {Vector(r.floats(Lanes))}}, 0.5)
				return Flat(c[:])
			}})
		}
	}
	return list
}
