package panel

import (
	"golang.org/x/sys/cpu"

	"github.com/vkquant/vkquant/cpu/internal/kernel"
)

func interleave(dst, src []byte, lanes, size int) {
	stride, done := len(src)/lanes, 0
	if cpu.X86.HasAVX2 && lanes == kernel.Lanes && stride >= 16 {
		done = stride &^ 15
		interleaveAVX2(dst[:done*kernel.Lanes], src, stride, size)
	}
	interleaveGo(dst, src, lanes, size, done)
}

func regroup(blocks []byte, bits int, flip byte) {
	if !cpu.X86.HasAVX2 || len(blocks) == 0 {
		regroupGo(blocks, bits, flip)
		return
	}
	regroupAVX2(blocks, bits, flip)
}

// interleaveAVX2 fills dst, a positive multiple of 256 bytes, from 16 rows.
//
//go:noescape
func interleaveAVX2(dst, src []byte, stride, size int)

//go:noescape
func regroupAVX2(blocks []byte, bits int, flip byte)
