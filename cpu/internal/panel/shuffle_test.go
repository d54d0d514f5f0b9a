package panel

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/vkquant/vkquant/cpu/internal/kernel"
	"github.com/vkquant/vkquant/internal/codec"
)

func noise(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n)}).Read(data)
	return data
}

func TestInterleaveGivesEachRowALane(t *testing.T) {
	const guard = 64
	for _, size := range []int{1, 2, 4} {
		for _, lanes := range []int{1, 15, kernel.Lanes} {
			for cols := range 40 {
				src, want := noise(lanes*cols*size), noise(kernel.Lanes*cols*size+guard)
				fast, plain := slices.Clone(want), slices.Clone(want)
				for i := range lanes * cols {
					copy(want[(i%cols*kernel.Lanes+i/cols)*size:], src[i*size:][:size])
				}
				interleave(fast[:len(fast)-guard], src, lanes, size)
				interleaveGo(plain[:len(plain)-guard], src, lanes, size, 0)
				if !bytes.Equal(fast, want) || !bytes.Equal(plain, want) {
					t.Fatalf("%d rows of %d elements of %d bytes are out of place", lanes, cols, size)
				}
			}
		}
	}
}

func TestRegroupKeepsEveryCode(t *testing.T) {
	const blocks, cols = 3, 3 * kernel.Block
	for bits := 1; bits <= 8; bits++ {
		for _, flip := range []byte{0, 1 << (bits - 1)} {
			size := blocks * bits * kernel.Line
			src, fast := noise(size), noise(size+kernel.Line)
			interleaveGo(fast, src, kernel.Lanes, 4, 0)
			plain := slices.Clone(fast)
			regroup(fast[:size], bits, flip)
			regroupGo(plain[:size], bits, flip)
			if !bytes.Equal(fast, plain) {
				t.Errorf("%d bits, flip %d: the twins differ", bits, flip)
			}
			codes := make([]int8, kernel.Lanes*cols)
			codec.Unpack(codes, src, bits)
			for i, code := range codes {
				lane, col := i/cols, i%cols
				got := kernel.Code(bits, plain[col/kernel.Block*bits*kernel.Line:], lane, col%kernel.Block)
				if want := byte(code)&(0xFF>>(8-bits)) ^ flip; got != want {
					t.Fatalf("%d bits, flip %d: row %d, column %d is %d, want %d", bits, flip, lane, col, got, want)
				}
			}
		}
	}
}

func TestZeroPointsAreComparedAndBiasedByTheWord(t *testing.T) {
	for bits := range 8 {
		bias := byte(1) << bits
		for i := range 256 * 11 {
			zeros := bytes.Repeat([]byte{-bias}, 11)
			zero := byte(i)
			zeros[i/256] = zero
			if got := anyBelow(zeros, bias); got != (int(int8(zero)) < -int(bias)) {
				t.Fatalf("%v against the bias %d gave %v", zeros, bias, got)
			}
			if got := addToBytes(uint64(zero)*eachByte, bias); got != uint64(zero+bias)*eachByte {
				t.Fatalf("%d plus %d gave %#x", zero, bias, got)
			}
		}
	}
}
