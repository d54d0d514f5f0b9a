package kernel

import (
	"bytes"
	"math/rand/v2"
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

func (r *trial) narrow(blocks int) []byte {
	records := r.bytes(blocks*NarrowRecord, 0)
	stageNarrow(records, r.bytes(blocks*Block, 0xFF), r.powers(blocks), 1)
	return records
}

// encoded returns values, which every float code holds exactly.
func (r *trial) encoded(code tensor.DType, values []float32) []byte {
	cast, _ := tensor.FromFloat32(values).Cast(code)
	return r.block(cast.Data, false)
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
	for code := tensor.Int1; code < tensor.Int8; code++ {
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
	twins(t, "widen", 0, 0, func(s *Set, r *trial) {
		blocks := 1 + r.IntN(3)
		s.Widen(words(r.bytes(2*blocks*BlockCodes, 0xFF)), r.bytes(blocks*BlockCodes, 0xFF), r.affines(blocks, 8))
	})
	twins(t, "float", 0, 0, func(s *Set, r *trial) {
		n := Line * (1 + r.IntN(9))
		s.Float(r.small(n), r.bytes(n, 0xFF), &r.affines(1, 8)[0][1])
	})
	twins(t, "transpose", 0, 0, func(s *Set, r *trial) {
		cols := Lanes * (1 + r.IntN(4))
		s.Transpose(r.small(Lanes*cols), r.normal(Lanes*cols, 1), cols)
	})
	twins(t, "stage", 0, 0, func(s *Set, r *trial) {
		blocks, step := r.IntN(4), r.IntN(2)
		codes, scales := r.bytes(blocks*Block, 0xFF), r.normal(max(blocks*step, 1), 1)
		s.StageNarrow(r.bytes(blocks*NarrowRecord, 0xFF), codes, scales, step)
		s.StageWide(r.bytes(blocks*WideRecord, 0xFF), codes, scales, step, r.IntN(256)-128)
	})
}

// The scales here are powers of two, so that a fused product rounds as a plain one does and the bits must agree.
func TestProductsMatchTheirTwins(t *testing.T) {
	twins(t, "narrow", 0, 0, func(s *Set, r *trial) {
		tokens, blocks := 1+r.IntN(15), 1+r.IntN(4)
		c, w := view[Vector](r.small(tokens*Lanes)), r.bytes(blocks*BlockCodes, 1<<NarrowBits-1)
		s.GemmNarrow(c, w, r.affines(blocks, NarrowBits), r.narrow(tokens*(blocks+1)-1), w, (blocks+1)*NarrowRecord)
	})
	twins(t, "wide", 0, 0, func(s *Set, r *trial) {
		tokens, blocks := 1+r.IntN(15), 1+r.IntN(4)
		w, x, affines := words(r.bytes(2*blocks*BlockCodes, 0)), r.bytes(tokens*blocks*WideRecord, 0), r.affines(blocks, 8)
		widen(w, r.bytes(blocks*BlockCodes, 0xFF), affines)
		stageWide(x, r.bytes(tokens*blocks*Block, 0xFF), r.powers(tokens*blocks), 1, r.IntN(256)-128)
		s.GemmWide(view[Vector](r.small(tokens*Lanes)), w, affines, x, nil, blocks*WideRecord)
	})
	twins(t, "gemm", 0, 0, func(s *Set, r *trial) {
		tokens, k, cStride, wStride, scaleStride := 1+r.IntN(15), 1+r.IntN(20), Lanes+r.IntN(3), Lanes+r.IntN(3), r.IntN(3)
		s.GemmFloat(r.small((tokens-1)*cStride+Lanes), r.small((k-1)*wStride+Lanes), r.small(tokens*(k+1)-1), (*Vector)(r.powers(Lanes)),
			r.powers((tokens-1)*scaleStride+1), r.bytes(99, 0), tokens, k, cStride, wStride, k+1, scaleStride)
	})
	for code := tensor.Int1; code <= tensor.Int8; code++ {
		twins(t, "matvec "+code.String(), 0, 0, func(s *Set, r *trial) {
			blocks, group, zeroStep, scaleType := 1+r.IntN(7), 1+r.IntN(3), Lanes*r.IntN(2), tensor.F16+tensor.DType(r.IntN(3))
			groups := codec.CeilDiv(blocks, group)
			scales, zeros := r.encoded(scaleType, r.powers(groups*Lanes)), r.bytes((groups-1)*zeroStep+Lanes, 1<<code.Bits()-1)
			s.MatVecInt[code]((*Vector)(r.small(Lanes)), r.bytes(blocks*code.Bits()*Line, 0xFF), scales, zeros, r.narrow(blocks), uint8(scaleType), group, zeroStep)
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
	})
	twins(t, "finish", 0, 0, func(s *Set, r *trial) {
		tokens, stride := 1+r.IntN(5), Lanes+r.IntN(9)
		size := (tokens-1)*stride + Lanes
		s.Finish(r.small(size), r.normal(size*r.IntN(2), 1), view[Vector](r.normal(tokens*Lanes, 1)), (*Vector)(r.normal(Lanes, 1)), stride)
	})
}

func words(b []byte) []int16 { return unsafe.Slice((*int16)(unsafe.Pointer(&b[0])), len(b)/2) }
