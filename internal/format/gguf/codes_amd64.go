package gguf

import "golang.org/x/sys/cpu"

func (b *block) stream(dst, stored []byte) {
	// The vector loops write up to 12 bytes too many, so the last block is left to Go.
	if most := len(stored) - b.bytes; cpu.X86.HasAVX2 && most > 0 {
		width := b.low.bits + b.high.bits
		var order [16]byte // of the bytes that two words of 64 bits use
		for i := range width {
			order[i], order[width+i] = byte(i), byte(8+i)
		}
		rest := dst[most/b.bytes*b.values*width/8:]
		streamAVX2(dst, stored[:most], b, &order, b.flip())
		dst, stored = rest, stored[most:]
	}
	b.streamGo(dst, stored)
}

func splitQ80(data, scales, stored []byte) {
	if !cpu.X86.HasAVX2 || len(data) == 0 {
		splitQ80Go(data, scales, stored)
		return
	}
	splitQ80AVX2(data, scales, stored)
}

//go:noescape
func splitQ80AVX2(data, scales, stored []byte)

//go:noescape
func streamAVX2(dst, stored []byte, b *block, order *[16]byte, flip byte)
