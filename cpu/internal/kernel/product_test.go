package kernel

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/tensor"
)

func view[T Vector | Affine](values []float32) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(&values[0])), 4*len(values)/int(unsafe.Sizeof(*new(T))))
}

func (r *trial) affines(blocks, bits int) []Affine {
	return view[Affine](r.values(2*Lanes*blocks, func(i int) float32 {
		if i/Lanes%2 == 1 {
			return float32(r.IntN(1 << bits))
		}
		return float32(int(1)<<r.IntN(3)) / 2
	}))
}

// walk returns any way to step along a panel.
func (r *trial) walk() Walk {
	w := Walk{Group: 1 + r.IntN(3), Stretch: Half << r.IntN(2), Scale: uint8(tensor.F16) + uint8(r.IntN(3)), Shift: uint8(r.IntN(3))}
	if tensor.DType(w.Scale) == tensor.F16 && tensor.Shift(w.Shift) != tensor.ZeroPoint {
		w.Super = 8 * uint8(r.IntN(3))
	}
	return w
}

// records returns count stretches of x, whose codes take size bytes each.
func (r *trial) records(count, size int, walk Walk) []byte {
	n := int(walk.Stretch)
	all, codes, scales := make([]byte, count*(size*n+Trailer)), r.bytes(count*n, 0xFF), r.powers(count)
	if size == 1 {
		stageNarrow(all, codes, scales, 1, n)
	} else {
		stageWide(all, codes, scales, 1, n, r.IntN(256)-128)
	}
	return r.block(all, false)
}

// plane returns a panel's scales or offsets, which are all powers of two.
func (r *trial) plane(groups int, walk Walk) []byte {
	if walk.Super == 0 {
		return r.encoded(tensor.DType(walk.Scale), r.powers(groups*Lanes))
	}
	var plane []byte
	for range codec.CeilDiv(groups, int(walk.Super)) {
		plane = append(plane, r.encoded(tensor.F16, r.powers(Lanes))...)
		for range int(walk.Super) * Lanes {
			plane = append(plane, []byte{0, 1, 4, 0xFE, 0x80}[r.IntN(5)])
		}
	}
	return r.block(plane, false)
}

// encoded returns values, which every float code holds exactly.
func (r *trial) encoded(code tensor.DType, values []float32) []byte {
	cast, _ := tensor.FromFloat32(values).Cast(code)
	return r.block(cast.Data, false)
}

func integers() (all []tensor.DType) {
	for code := range codes {
		if Integer(code) {
			all = append(all, code)
		}
	}
	return all
}

func TestPackedCodesComeBack(t *testing.T) {
	r := &trial{Rand: rand.New(rand.NewPCG(1, 2))}
	for bits := 1; bits <= 8; bits++ {
		for range 10 {
			want, packed, got := r.bytes(BlockCodes, 1<<bits-1), make([]byte, bits*Line), make([]byte, BlockCodes)
			Pack(bits, packed, want)
			if unpack(bits, got, packed); !bytes.Equal(got, want) {
				t.Fatalf("int%d does not unpack to what was packed", bits)
			}
			for i, code := range want {
				if got := Code(bits, packed, i%Line/4, i/Line*4+i%4); got != code {
					t.Fatalf("int%d code %d is %d, want %d", bits, i, got, code)
				}
			}
		}
	}
}

func TestUnpackersMatchTheirTwins(t *testing.T) {
	for _, code := range slices.DeleteFunc(integers(), func(code tensor.DType) bool { return code == tensor.Int8 }) {
		twins(t, "unpack "+code.String(), 0, 0, func(s *Set, r *trial) {
			blocks := 1 + r.IntN(3)
			s.Unpack[code](r.bytes(blocks*BlockCodes, 0xFF), r.bytes(blocks*code.Bits()*Line, 0xFF))
		})
	}
	for code := tensor.Int8; code <= tensor.F32; code++ {
		twins(t, "convert "+code.String(), 0, 0, func(s *Set, r *trial) {
			rows, cols, size := 1+r.IntN(4), 1+r.IntN(100), code.Bits()/8
			dstStride, srcStride := cols+r.IntN(5), size*r.IntN(120)
			s.Convert(code, r.small(rows*dstStride), r.bytes((rows-1)*srcStride+cols*size, 0xFF), rows, cols, dstStride, srcStride)
		})
	}
	twins(t, "super", 0, 0, func(s *Set, r *trial) {
		rows, step := 1+r.IntN(4), Lanes*r.IntN(2)
		s.DecodeSuper(r.small((2*rows-1)*Lanes), r.bytes(2*Lanes, 0xFF), r.bytes((rows-1)*step+Lanes, 0xFF), rows, 2*Lanes, step)
	})
	twins(t, "widen", 0, 0, func(s *Set, r *trial) {
		count, walk := 1+r.IntN(3), r.walk()
		size := count * int(walk.Stretch) * Lanes
		s.Widen(words(r.bytes(2*size, 0xFF)), r.bytes(size, 0xFF), r.affines(count, 8), walk)
	})
	twins(t, "float", 0, 0, func(s *Set, r *trial) {
		n := Line * (1 + r.IntN(9))
		s.Float(r.small(n), r.bytes(n, 0xFF), &r.affines(1, 8)[0])
		s.Values(r.small(n), r.bytes(n, 0xFF), &r.affines(1, 8)[0])
	})
	twins(t, "transpose", 0, 0, func(s *Set, r *trial) {
		cols := Lanes * (1 + r.IntN(4))
		s.Transpose(r.small(Lanes*cols), r.normal(Lanes*cols, 1), cols)
	})
	twins(t, "stage", 0, 0, func(s *Set, r *trial) {
		blocks, step, n := r.IntN(4), r.IntN(2), Half<<r.IntN(2)
		codes, scales := r.bytes(blocks*Block, 0xFF), r.normal(max(blocks*step, 1), 1)
		s.StageNarrow(r.bytes(blocks*Block/n*(n+Trailer), 0xFF), codes, scales, step, n)
		s.StageWide(r.bytes(blocks*Block/n*(2*n+Trailer), 0xFF), codes, scales, step, n, r.IntN(256)-128)
	})
}

// The scales here are powers of two, so that a fused product rounds as a plain one does and the bits must agree.
func TestProductsMatchTheirTwins(t *testing.T) {
	twins(t, "narrow", 0, 0, func(s *Set, r *trial) {
		tokens, count, walk := 1+r.IntN(15), 1+r.IntN(4), r.walk()
		n := int(walk.Stretch)
		c, w := view[Vector](r.small(tokens*Lanes)), r.bytes(count*n*Lanes, 15)
		s.GemmNarrow(c, w, r.affines(count, 4), r.records(tokens*(count+1)-1, 1, walk), w, (count+1)*(n+Trailer), walk)
	})
	twins(t, "narrow on whole bytes", 0, 0, func(s *Set, r *trial) {
		tokens, count, walk, product := 1+r.IntN(30), 1+r.IntN(4), r.walk(), s.GemmNarrow
		if s.NarrowBits < 8 {
			product = gemmNarrow
		}
		n := int(walk.Stretch)
		product(view[Vector](r.small(tokens*Lanes)), r.bytes(count*n*Lanes, 0xFF), r.affines(count, 8), r.records(tokens*count, 1, walk), nil, count*(n+Trailer), walk)
	})
	twins(t, "wide", 0, 0, func(s *Set, r *trial) {
		tokens, count, walk := 1+r.IntN(15), 1+r.IntN(4), r.walk()
		n := int(walk.Stretch)
		w, affines := words(r.bytes(2*count*n*Lanes, 0)), r.affines(count, 8)
		widen(w, r.bytes(count*n*Lanes, 0xFF), affines, walk)
		s.GemmWide(view[Vector](r.small(tokens*Lanes)), w, affines, r.records(tokens*count, 2, walk), nil, count*(2*n+Trailer), walk)
	})
	twins(t, "gemm", 0, 0, func(s *Set, r *trial) {
		tokens, k, cStride, wStride, scaleStride := 1+r.IntN(30), 1+r.IntN(20), Lanes+r.IntN(3), Lanes+r.IntN(3), r.IntN(3)
		s.GemmFloat(r.small((tokens-1)*cStride+Lanes), r.small((k-1)*wStride+Lanes), r.small(tokens*(k+1)-1), (*Vector)(r.powers(Lanes)),
			r.powers((tokens-1)*scaleStride+1), r.bytes(99, 0), tokens, k, cStride, wStride, k+1, scaleStride)
	})
	for _, code := range integers() {
		twins(t, "matvec "+code.String(), 0, 0, func(s *Set, r *trial) {
			walk := r.walk()
			count := 1 + r.IntN(7+5*int(walk.Super))
			groups, blocks := codec.CeilDiv(count, walk.Group), codec.CeilDiv(count*int(walk.Stretch), Block)
			zeros := [...][]byte{
				tensor.Symmetric: r.bytes(Lanes, 0xFF), tensor.ZeroPoint: r.bytes(groups*Lanes, 0xFF), tensor.Offset: r.plane(groups, walk),
			}[walk.Shift]
			s.MatVecInt[code]((*Vector)(r.small(Lanes)), r.bytes(blocks*code.Bits()*Line, 0xFF), r.plane(groups, walk), zeros, r.records(count, 1, walk), walk)
		})
	}
	for code := tensor.E4M3; code <= tensor.F32; code++ {
		twins(t, "matvec "+code.String(), 0, 0, func(s *Set, r *trial) {
			k := 1 + r.IntN(70)
			// Small powers of two reach e4m3's subnormals, and products with powers of two are exact.
			w := func() []byte { return r.encoded(code, r.normal(k*Lanes, 1/float64(int(1)<<r.IntN(10)))) }
			s.MatVecFloat[code](&view[Affine](r.small(2 * Lanes))[0], w(), w(), r.powers(k), (*[2]Affine)(r.affines(2, 1)), 0.5)
		})
	}
	twins(t, "matvec quads", 0, 0, func(s *Set, r *trial) {
		k := 4 * (1 + r.IntN(20))
		c := &view[Affine](r.small(2 * Lanes))[0]
		s.MatVecFloat[tensor.Int8](c, r.bytes(k*Lanes, 0xFF), r.bytes(k*Lanes, 0xFF), r.small(k), (*[2]Affine)(r.affines(2, 8)), 0.5)
		s.MatVecOffsets(c, r.bytes(k*Lanes, 0xFF), r.bytes(k*Lanes, 0xFF), r.small(k), (*[2]Affine)(r.affines(2, 8)), 0.5)
	})
	twins(t, "finish", 0, 0, func(s *Set, r *trial) {
		tokens, stride := 1+r.IntN(5), Lanes+r.IntN(9)
		size := (tokens-1)*stride + Lanes
		s.Finish(r.small(size), r.normal(size*r.IntN(2), 1), view[Vector](r.normal(tokens*Lanes, 1)), (*Vector)(r.normal(Lanes, 1)), stride)
	})
}

func words(b []byte) []int16 { return unsafe.Slice((*int16)(unsafe.Pointer(&b[0])), len(b)/2) }
