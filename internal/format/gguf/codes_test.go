package gguf

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestStreamMatchesItsTwinAndStaysInBounds(t *testing.T) {
	rng, tried := rand.NewChaCha8([32]byte{}), 0
	for kind := range Type(64) {
		b := kind.block()
		for count := 0; count < 5 && b.low.bits > 0; count++ {
			stored, fast := make([]byte, count*b.bytes), make([]byte, count*b.values*b.format.Code.Bits()/8+32)
			_, _ = rng.Read(stored)
			_, _ = rng.Read(fast)
			plain := slices.Clone(fast)
			b.stream(fast[:len(fast)-32], stored)
			b.streamGo(plain[:len(plain)-32], stored)
			if tried++; !bytes.Equal(fast, plain) {
				t.Errorf("%d blocks of %v differ", count, kind)
			}
		}
	}
	if tried == 0 {
		t.Error("no type has packed codes")
	}
}

func TestSplitQ80MatchesItsTwinAndStaysInBounds(t *testing.T) {
	for count := range 4 {
		stored := make([]byte, 34*count)
		_, _ = rand.NewChaCha8([32]byte{}).Read(stored)
		var fast, plain [256]byte
		splitQ80(fast[:32*count], fast[128:][:2*count], stored)
		if splitQ80Go(plain[:32*count], plain[128:][:2*count], stored); fast != plain {
			t.Errorf("%d blocks differ", count)
		}
	}
}
